"""What stands for a program in a build key."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.memo import Memo
from hipbuild.base.records import digest_of

_BUNDLED_BUILD_TOOLS = ("cmake", "ninja", "patchelf")
_PATH_IN_SCRIPT = re.compile(rb"/[\w./+@-]+")


def build_tool_versions(memo: Memo) -> dict[str, str | None]:
    """Return the versions of CMake, Ninja, patchelf and make, for a build key."""
    # Finding a bundled program takes long. To install another changes the time of its folder.
    times = times_of_folders(each for each in sys.path if each not in ("", str(Path.cwd())))
    versions = {"make": program_identity(shutil.which("make"), memo)}
    for name in _BUNDLED_BUILD_TOOLS:
        question = ("bundled", name, times)
        path = os.fsdecode(bytes.fromhex(memo.get(*question) or ""))
        if not os.path.lexists(path):
            path = str(bundled(name))
            memo.put(*question, answer=os.fsencode(path).hex())
        versions[name] = program_identity(path, memo)
    return versions


def times_of_folders(folders: Iterable[str]) -> list[tuple[str, int]]:
    """Return when each folder of a Python's path last gained or lost a package."""
    return [(each, Path(each).stat().st_mtime_ns) for each in folders if os.access(each, os.R_OK)]


def program_identity(program: str | None, memo: Memo | None) -> str | None:
    """Return the first line of a program's `--version` and, of a script, a hash of its text."""
    if not program:
        return None
    status, script = Path(program).stat(), script_identity(Path(program))
    question = ("--version", program, status.st_ino, status.st_size, status.st_ctime_ns)
    # A script may start any program, so its own time tells nothing.
    version = memo.get(*question) if memo and not script else None
    if version is None:
        result = process.run([program, "--version"], env={**os.environ, "LC_ALL": "C"})
        version = ascii(result.stdout.partition("\n")[0].strip())[1:-1]
        if memo and not script:
            memo.put(*question, answer=version)
    return f"{version} (script {script})" if script else version


def script_identity(path: Path, callers: tuple[Path, ...] = ()) -> str | None:
    """Return a hash of a script and of the scripts that it names, or None if it is no script.

    Its own folder and those of the programs that it names do not count, so it may be moved.
    """
    path = Path(os.path.realpath(path))
    if path in callers or not (os.access(path, os.R_OK | os.X_OK) and path.is_file()):
        return None
    with path.open("rb") as file:
        if file.read(2) != b"#!":
            return None
        text = file.read()

    def placeless(found: re.Match[bytes]) -> bytes:
        named = Path(os.fsdecode(found[0]))
        beside = path.parent / named.relative_to(named.anchor)  # As in "$(dirname "$0")/other".
        for program in (named, beside):
            if os.access(program, os.X_OK) and program.is_file():
                return os.fsencode(script_identity(program, (*callers, path)) or program.name)
        return found[0].removeprefix(bytes(path.parent))

    return digest_of(_PATH_IN_SCRIPT.sub(placeless, text))[:16]
