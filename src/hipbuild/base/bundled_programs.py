"""Programs that come with hipbuild's own dependencies."""

import functools
import shutil
from pathlib import Path

from hipbuild.base import files, process
from hipbuild.base.errors import BuildError, MissingError


@functools.cache
def bundled(name: str) -> Path:
    """Return the program `name` from the wheel of that name: cmake, ninja, patchelf or uv."""
    from importlib import metadata

    paths = [Path(file.locate()) for file in metadata.files(name) or () if file.name == name]
    for path in paths:
        # Skip console scripts: they would start a Python for every call.
        if path.is_file() and path.parent.name == "bin" and files.starts_with(path, b"\x7fELF"):
            return path.resolve()
    if on_path := shutil.which(name):
        return Path(on_path)
    raise MissingError("missing-program", f"{name} is missing", hint="install hipbuild again")


def patchelf(file: Path, *arguments: str | Path) -> None:
    """Edit an ELF file with patchelf."""
    result = process.run([bundled("patchelf"), *arguments, file])
    if not result.ok:
        raise BuildError(
            "patchelf-failed",
            f"patchelf could not edit {file}",
            detail=result.stderr,
            hint="check that the disk has room and that the file is a whole ELF file",
        )
