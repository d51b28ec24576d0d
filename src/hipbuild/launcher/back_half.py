"""The back half of a pass: clang optimises the IR that the front half wrote, and makes code of it.

It is three quarters of a device pass, and most edits to a header leave the IR as it was.
"""

import hashlib
import os
import subprocess
from pathlib import Path

from hipbuild.launcher.driver import steps_of
from hipbuild.launcher.scan import BITCODE_FLAGS

# The order of each value's uses decides the code too, and only the third flag keeps it.
FRONT_FLAGS = "-S -Xclang -emit-llvm-bc -Xclang -emit-llvm-uselists -Xclang -disable-llvm-passes"
_HEAD_SIZE = 1 << 20


def digest_of_ir(ir: Path, source: str) -> str:
    """Hash a bitcode file, but for its two notes of the source's path, which reach no object.

    The path has the build's folder in it. Where the program itself holds the path, that counts.
    """
    path = os.fsencode(source)
    # One note is in the table of names, which comes after all data.
    content = b"path".join(ir.read_bytes().rsplit(path, 1))
    head, rest = content[:_HEAD_SIZE], content[_HEAD_SIZE:]
    # The other comes before all data. It may start at any bit, and has 7 to a letter if it can.
    width = 7 if path.isascii() else 8
    bits = format(int.from_bytes(head, "little"), f"0{8 * len(head)}b")[::-1]
    note = "".join(format(letter, f"0{width}b")[::-1] for letter in path)
    return hashlib.sha256(bits.replace(note, "path", 1).encode() + rest).hexdigest()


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
