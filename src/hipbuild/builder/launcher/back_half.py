"""Compile LLVM IR to an object file, and hash the IR so that this work can be cached.

The launcher runs clang in two halves. The front half parses the source and writes unoptimized IR.
The back half optimizes the IR and generates machine code, which takes three quarters of the time
for device code. Most edits to a header do not change the IR, so the back half is cached by a hash
of the IR.
"""

import hashlib
import re
import subprocess
from collections import Counter
from pathlib import Path

from hipbuild.builder.launcher.driver import steps_of
from hipbuild.builder.launcher.scan import BITCODE_FLAGS

# The order of each value's uses affects the generated code. -emit-llvm-uselists preserves it.
FRONT_FLAGS = "-S -Xclang -emit-llvm -Xclang -emit-llvm-uselists -Xclang -disable-llvm-passes"

_SOURCE_NAME = re.compile(rb"\A; ModuleID = .*\nsource_filename = .*")
_LOCATION_NODE = re.compile(rb"\n(!\d+) = !\{i64 [i\d, ]+\}(?=\n)")


def digest_of_ir(ir: Path) -> str:
    """Hash an LLVM IR file, ignoring the parts that do not affect the object file.

    Those are the source path, which contains the build directory, and the source locations of
    inline assembly, which move with every edit and are only used in error messages.
    """
    text = _SOURCE_NAME.sub(b"", ir.read_bytes(), count=1)
    if locations := Counter(re.findall(rb"!srcloc (!\d+)", text)):
        mentions = Counter(re.findall(rb"!\d+", text))
        # LLVM merges equal metadata nodes, so keep any that is also used for something else.
        unshared = {node for node, count in locations.items() if mentions[node] == count + 1}
        text = _LOCATION_NODE.sub(lambda match: b"" if match[1] in unshared else match[0], text)
    return hashlib.sha256(text).hexdigest()


def compile_ir(command: list[str], source: list[str], ir: Path, output: Path) -> bytes | None:
    """Compile the LLVM IR file `ir` to the object `output`, and return clang's messages.

    The options are those that `command` would use for `source`. Returns None if the compile fails,
    or if clang would run unexpected subcommands.
    """
    steps = steps_of([*command, "-c", *source, "-o", str(output)])
    if not (steps and "-emit-obj" in steps[0] and steps[0][-3] == "-x"):
        return None
    steps[0] = [*_without_device_libraries(steps[0][:-3]), "-x", "ir", str(ir)]
    # A device pass ends with a link step. Its input is a temporary file that -### did not create.
    driver_output = steps[0][steps[0].index("-o") + 1]
    actual_output = str(output.with_name("unlinked.o") if steps[1:] else output)
    messages = b""
    for step in steps:
        arguments = [actual_output if argument == driver_output else argument for argument in step]
        result = subprocess.run(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
        if result.returncode:
            return None
        messages += result.stdout
    return messages


def _without_device_libraries(arguments: list[str]) -> list[str]:
    """Remove the flags that link device bitcode libraries, which the IR already contains."""
    pairs = zip(["", *arguments], arguments, strict=False)
    return [
        argument for previous, argument in pairs if {previous, argument}.isdisjoint(BITCODE_FLAGS)
    ]
