"""Run git, with the user's own configuration or with none."""

import os
import re
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import MissingError

# Set while a git hook runs. They would point every command at the user's repository.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|\w*OBJECT_DIRECTOR\w+)"
)
# A checkout must give the same bytes for everyone.
_EXACT_CHECKOUT = (
    *("core.autocrlf=false", "core.eol=lf", f"core.hooksPath={os.devnull}"),
    *(
        "filter.lfs.process=",
        "filter.lfs.smudge=",
        "filter.lfs.clean=",
        "filter.lfs.required=false",
    ),
)


def git(*arguments: str | Path, cwd: Path, **variables: str) -> process.ProcessResult:
    """Run git with the user's own configuration."""
    inherited = {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}
    return process.run(["git", *arguments], cwd=cwd, env=inherited | variables)


def unconfigured_git(
    *arguments: str | Path, cwd: Path, stdin: bytes = b""
) -> process.ProcessResult:
    """Run git as it is out of the box, in English, for work that is hipbuild's own."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"HOME": os.devnull, "XDG_CONFIG_HOME": os.devnull, "LC_ALL": "C"}
    variables |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    return process.run(["git", *arguments], cwd=cwd, env=variables, stdin=stdin)


def git_or_fail(*arguments: str | Path, cwd: Path) -> str:
    """Run git and return its output, or raise if it fails."""
    result = git(*arguments, cwd=cwd)
    if not result.ok:
        raise MissingError(
            "git-failed",
            f"git {arguments[0]} failed in {cwd}",
            detail=result.stderr,
            hint="do as git says. If it cannot write, the disk may be full; if a cached clone is "
            "damaged, delete private/git/ in hipbuild's cache",
        )
    return result.stdout


def clone_without_files(repository: Path, folder: Path) -> None:
    """Make a clone that borrows the objects of `repository`, and never writes to it."""
    folder.mkdir(parents=True, exist_ok=True)
    options = [f"--config={option}" for option in _EXACT_CHECKOUT]
    clone = ("clone", "--shared", "--no-checkout", "--origin=origin", "--template=", *options)
    git_or_fail(*clone, "--", repository, ".", cwd=folder)


def is_remote(url: str) -> bool:
    """Tell whether git takes a URL for a remote one: it has a colon before any slash."""
    return bool(re.match(r"(?!file:)[^/]+:", url))


def is_repository(folder: Path) -> bool:
    """Tell whether a folder is the top of a checkout, or a bare repository."""
    return (folder / ".git").exists() or (folder / "objects").is_dir()
