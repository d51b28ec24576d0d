"""Refuse a build that has fetched something which can change, since its key would not."""

import re
from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.errors import InputError
from hipbuild.base.redaction import redact
from hipbuild.builder.source.git import unconfigured_git
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.recipe.model import FETCHED_DIR

_NOT_THE_BUILDS = ("venv", "toolchain", "launcher", "source/.git")
_VERSION_OR_COMMIT = re.compile(r"\d\.\d|[0-9a-f]{12}")


def refuse_moving_downloads(workspace: Workspace) -> None:
    """Raise if a step has cloned a branch, or had CMake download an archive with no version."""
    skipped = {workspace / name for name in _NOT_THE_BUILDS}

    def is_skipped(folder: Path) -> bool:
        return folder in skipped or folder.name == FETCHED_DIR

    for path in files.files_below(workspace.root, is_skipped):
        if path.match(".git/logs/HEAD"):
            found = _cloned_branch(path)
        elif path.match("*-urlinfo.txt"):
            found = _unversioned_archive(path)
        else:
            continue
        for name, url, pin in found:
            if not _lies_in(url, workspace):
                raise InputError(
                    "unpinned-download",
                    f"the build fetched {url}, and what is there can change unnoticed",
                    hint=f"pin it in the recipe: fetch.{name} = {{ {pin} }}. CMake's FetchContent "
                    f"then takes that; give other tools {{source}}/{FETCHED_DIR}/{name}",
                )


def _cloned_branch(reflog: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the name, URL and pin of a clone, if git's log shows that it is at a branch."""
    history, clone = reflog.read_text(errors="replace"), reflog.parents[2]
    origin = re.search(r"\tclone: from (.+)", history)
    moves = re.findall(r"\t(?:checkout: moving from \S+|reset: moving) to (\S+)", history)
    asked = moves[-1] if moves else "HEAD"
    name = unconfigured_git("rev-parse", "--symbolic-full-name", asked, cwd=clone).stdout
    if origin and name.startswith(("refs/heads/", "refs/remotes/")):
        commit = unconfigured_git("rev-parse", "HEAD", cwd=clone).stdout.strip()
        pin = f'git = "{redact(origin[1])}", commit = "{commit}"'
        yield clone.name.removesuffix("-src"), origin[1], pin


def _unversioned_archive(note: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the name, URL and pin of CMake's download, if it has neither a hash nor a version."""
    facts = dict(line.partition("=")[::2] for line in note.read_text(errors="replace").splitlines())
    url = facts.get("url(s)", "")
    ending = "/".join(url.partition("//")[2].split("/")[1:][-2:]) or Path(url).name
    if url and not (facts.get("hash") or _VERSION_OR_COMMIT.search(ending)):
        name = note.name.removesuffix("-urlinfo.txt").removesuffix("-populate")
        pin = f'path = "{url}"' if url.startswith("/") else f'url = "{redact(url)}", sha256 = "…"'
        yield name, url, pin


def _lies_in(url: str, workspace: Workspace) -> bool:
    path = Path(url.removeprefix("file://"))
    return path.is_absolute() and path.resolve().is_relative_to(workspace.root.resolve())
