"""Reject a build that downloaded something unpinned, which the build key cannot track."""

import re
from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.errors import InputError
from hipbuild.base.redaction import redact
from hipbuild.builder.source.git import unconfigured_git
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.recipe.model import FETCHED_DIR

_SKIPPED_DIRECTORIES = ("venv", "toolchain", "launcher", "source/.git")
_VERSION_OR_COMMIT = re.compile(r"\d\.\d|[0-9a-f]{12}")


def reject_unpinned_downloads(workspace: Workspace) -> None:
    """Raise if a step cloned a branch, or if CMake downloaded an unversioned archive."""
    skipped = {workspace / name for name in _SKIPPED_DIRECTORIES}

    def is_skipped(directory: Path) -> bool:
        return directory in skipped or directory.name == FETCHED_DIR

    for path in files.files_below(workspace.root, is_skipped):
        if path.match(".git/logs/HEAD"):
            found = _cloned_branch(path)
        elif path.match("*-urlinfo.txt"):
            found = _unversioned_archive(path)
        else:
            continue
        for name, url, pin in found:
            if not _is_inside(url, workspace):
                raise InputError(
                    "unpinned-download",
                    f"the build downloaded {url}, which is not pinned and can change",
                    hint=f"pin it in the recipe: fetch.{name} = {{ {pin} }}. CMake's FetchContent "
                    f"then uses that copy; point other tools to {{source}}/{FETCHED_DIR}/{name}",
                )


def _cloned_branch(reflog: Path) -> Iterator[tuple[str, str, str]]:
    """Yield (name, URL, pin) if the git clone with this reflog has a branch checked out.

    The pin is TOML for the recipe's `[fetch]` table, with the commit that the build got.
    """
    history = reflog.read_text(errors="replace")
    clone = reflog.parents[2]
    origin = re.search(r"\tclone: from (.+)", history)
    moves = re.findall(r"\t(?:checkout: moving from \S+|reset: moving) to (\S+)", history)
    ref = moves[-1] if moves else "HEAD"
    name = unconfigured_git("rev-parse", "--symbolic-full-name", ref, cwd=clone).stdout
    if origin and name.startswith(("refs/heads/", "refs/remotes/")):
        commit = unconfigured_git("rev-parse", "HEAD", cwd=clone).stdout.strip()
        pin = f'git = "{redact(origin[1])}", commit = "{commit}"'
        yield clone.name.removesuffix("-src"), origin[1], pin


def _unversioned_archive(urlinfo: Path) -> Iterator[tuple[str, str, str]]:
    """Yield (name, URL, pin) if the CMake download in `urlinfo` has no hash or version.

    The pin is suggested TOML for the recipe's `[fetch]` table.
    """
    fields = dict(
        line.partition("=")[::2] for line in urlinfo.read_text(errors="replace").splitlines()
    )
    url = fields.get("url(s)", "")
    ending = "/".join(url.partition("//")[2].split("/")[1:][-2:]) or Path(url).name
    if url and not (fields.get("hash") or _VERSION_OR_COMMIT.search(ending)):
        name = urlinfo.name.removesuffix("-urlinfo.txt").removesuffix("-populate")
        pin = f'path = "{url}"' if url.startswith("/") else f'url = "{redact(url)}", sha256 = "…"'
        yield name, url, pin


def _is_inside(url: str, workspace: Workspace) -> bool:
    path = Path(url.removeprefix("file://"))
    return path.is_absolute() and path.resolve().is_relative_to(workspace.root.resolve())
