"""Locate and run the programs that are installed as hipbuild's dependencies."""

import functools
import re
import shutil
from pathlib import Path

from hipbuild.base import files, process
from hipbuild.base.errors import BuildError, MissingError


@functools.cache
def bundled(name: str) -> Path:
    """Return the path of cmake, ninja, patchelf or uv, from its wheel or otherwise from PATH."""
    from importlib import metadata

    # Not `metadata.files`, which takes a tenth of a second for CMake's thousands of files.
    package = metadata.distribution(name)
    for entry in re.findall(rf"(?m)^(.*/{name}),", package.read_text("RECORD") or ""):
        path = Path(str(package.locate_file(entry)))
        # Skip console scripts: they would start a Python interpreter for every call.
        if path.is_file() and path.parent.name == "bin" and files.starts_with(path, b"\x7fELF"):
            return path.resolve()
    if on_path := shutil.which(name):
        return Path(on_path)
    raise MissingError("missing-program", f"{name} was not found", hint="reinstall hipbuild")


def patchelf(file: Path, *arguments: str | Path) -> None:
    """Edit an ELF file with patchelf."""
    result = process.run([bundled("patchelf"), *arguments, file])
    if not result.ok:
        raise BuildError(
            "patchelf-failed",
            f"patchelf failed to modify {file}",
            detail=result.stderr,
            hint="check that the disk is not full and that the file is a valid ELF file",
        )
