"""The back half of a pass: clang optimises the IR that the front half wrote, and makes code of it.

It is three quarters of a device pass, and most edits to a header leave the IR as it was.
"""

import hashlib
import re
import subprocess
from collections import Counter
from pathlib import Path

from hipbuild.builder.launcher.driver import steps_of
from hipbuild.builder.launcher.scan import BITCODE_FLAGS

# The order of each value's uses decides the code too, and only the third flag keeps it.
FRONT_FLAGS = "-S -Xclang -emit-llvm -Xclang -emit-llvm-uselists -Xclang -disable-llvm-passes"

_SOURCE_NAME = re.compile(rb"\A; ModuleID = .*\nsource_filename = .*")
_NODE_OF_PLACES = re.compile(rb"\n(!\d+) = !\{i64 [i\d, ]+\}(?=\n)")


def digest_of_ir(ir: Path) -> str:
    """Hash the IR, but for what reaches no object: the source's path, and places for messages.

    The path has the build's folder in it. Inline assembly notes its place, which every edit moves.
    """
    text = _SOURCE_NAME.sub(b"", ir.read_bytes(), count=1)
    if places := Counter(re.findall(rb"!srcloc (!\d+)", text)):
        mentions = Counter(re.findall(rb"!\d+", text))
        # Equal nodes are one node, so another kind of note could share one.
        unshared = {node for node, count in places.items() if mentions[node] == count + 1}
        text = _NODE_OF_PLACES.sub(lambda found: b"" if found[1] in unshared else found[0], text)
    return hashlib.sha256(text).hexdigest()


def compile_ir(command: list[str], source: list[str], ir: Path, output: Path) -> bytes | None:
    """Make `output` from `ir`, as `command` would from `source`. Return the compiler's messages.

    Return None if that fails, or if clang would not take the known steps.
    """
    steps = steps_of([*command, "-c", *source, "-o", str(output)])
    if not (steps and "-emit-obj" in steps[0] and steps[0][-3] == "-x"):
        return None
    steps[0] = [*_without_device_libraries(steps[0][:-3]), "-x", "ir", str(ir)]
    # For a device, a linker follows. It is handed a temporary file, which the driver only named.
    handed_on = steps[0][steps[0].index("-o") + 1]
    own = str(output.with_name("unlinked.o") if steps[1:] else output)
    messages = b""
    for step in steps:
        words = [own if word == handed_on else word for word in step]
        ran = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        if ran.returncode:
            return None
        messages += ran.stdout
    return messages


def _without_device_libraries(words: list[str]) -> list[str]:
    """Leave out the bitcode files, since the front half has linked them in."""
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if {before, word}.isdisjoint(BITCODE_FLAGS)]
