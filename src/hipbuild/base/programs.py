"""Identify the versions of build tools, so that upgrading a tool changes the build key."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.records import digest_of
from hipbuild.base.value_cache import ValueCache

_BUNDLED_BUILD_TOOLS = ("cmake", "ninja", "patchelf")
_PATH_IN_SCRIPT = re.compile(rb"/[\w./+@-]+")


def build_tool_versions(value_cache: ValueCache) -> dict[str, str | None]:
    """Return the versions of CMake, Ninja, patchelf and make, for a build key."""
    # Locating a bundled program is slow, so the result is cached. Installing another version
    # changes the mtime of a directory on sys.path, which invalidates the cache entry.
    mtimes = directory_mtimes(entry for entry in sys.path if entry not in ("", str(Path.cwd())))
    versions = {"make": program_identity(shutil.which("make"), value_cache)}
    for name in _BUNDLED_BUILD_TOOLS:
        key = ("bundled", name, mtimes)
        path = os.fsdecode(bytes.fromhex(value_cache.get(*key) or ""))
        if not os.path.lexists(path):
            path = str(bundled(name))
            value_cache.put(*key, value=os.fsencode(path).hex())
        versions[name] = program_identity(path, value_cache)
    return versions


def directory_mtimes(directories: Iterable[str]) -> list[tuple[str, int]]:
    """Return each directory's mtime, which changes when a package is added or removed."""
    return [
        (path, Path(path).stat().st_mtime_ns) for path in directories if os.access(path, os.R_OK)
    ]


def program_identity(program: str | None, value_cache: ValueCache | None) -> str | None:
    """Return the first line of a program's `--version`, plus a content hash for a script."""
    if not program:
        return None
    status = Path(program).stat()
    script = script_identity(Path(program))
    key = ("--version", program, status.st_ino, status.st_size, status.st_ctime_ns)
    # A script's version is not cached: the program it runs can change while the script does not.
    version = value_cache.get(*key) if value_cache and not script else None
    if version is None:
        result = process.run([program, "--version"], env={**os.environ, "LC_ALL": "C"})
        version = ascii(result.stdout.partition("\n")[0].strip())[1:-1]
        if value_cache and not script:
            value_cache.put(*key, value=version)
    return f"{version} (script {script})" if script else version


def script_identity(path: Path, callers: tuple[Path, ...] = ()) -> str | None:
    """Hash an executable `#!` script, such as a compiler wrapper. Return None for other files.

    The path of a program in the script's text is replaced by that program's own hash if it is a
    script too, and otherwise by its file name. So moving the scripts does not change the hash.
    `callers` are the scripts already being hashed, which prevents infinite recursion.
    """
    path = Path(os.path.realpath(path))
    if path in callers or not (os.access(path, os.R_OK | os.X_OK) and path.is_file()):
        return None
    with path.open("rb") as file:
        if file.read(2) != b"#!":
            return None
        text = file.read()

    def without_directory(match: re.Match[bytes]) -> bytes:
        referenced = Path(os.fsdecode(match[0]))
        sibling = path.parent / referenced.relative_to(
            referenced.anchor
        )  # As in "$(dirname "$0")/other".
        for program in (referenced, sibling):
            if os.access(program, os.X_OK) and program.is_file():
                return os.fsencode(script_identity(program, (*callers, path)) or program.name)
        return match[0].removeprefix(bytes(path.parent))

    return digest_of(_PATH_IN_SCRIPT.sub(without_directory, text))[:16]
