"""Programs that come with hipbuild's own dependencies."""

import functools
import shutil
from importlib import metadata
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import BuildError, MissingError


@functools.cache
def bundled(name: str) -> Path:
    """Return the program `name` from the wheel of that name: cmake, ninja, patchelf or uv."""
    files = [Path(file.locate()) for file in metadata.files(name) or () if file.name == name]
    for path in files:
        # Skip console scripts: they would start a Python for every call.
        if path.is_file() and path.parent.name == "bin" and _is_native(path):
            return path.resolve()
    if on_path := shutil.which(name):
        return Path(on_path)
    raise MissingError("missing-program", f"{name} is missing", hint="install hipbuild again")


def _is_native(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def patchelf(file: Path, *arguments: str | Path) -> None:
    result = process.run([bundled("patchelf"), *arguments, file])
    if not result.ok:
        raise BuildError(
            "patchelf-failed",
            f"patchelf could not edit {file}",
            detail=result.stderr,
            hint="check that the disk has room and that the file is a whole ELF file",
        )
