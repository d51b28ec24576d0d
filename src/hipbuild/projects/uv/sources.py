"""The entries of `[tool.uv.sources]` for a chosen wheel: by path, or by index."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import MissingError
from hipbuild.base.python_range import allows_python
from hipbuild.base.wording import size_text
from hipbuild.interpreter import Interpreter
from hipbuild.projects.choice.wheels import Pick
from hipbuild.projects.edits import VENDOR, ProjectEdits
from hipbuild.projects.formats.toml import Table
from hipbuild.projects.uv.pyproject import OWN_INDEX_PREFIX, Pyproject, is_own_index
from hipbuild.source.git_command import git as run_git
from hipbuild.wheelhouse.reader import Reader, fetch, place_of
from hipbuild.wheelhouse.status import INDEX_FOLDER, StoredBuild
from hipbuild.wheelhouse.store import check_hash

_TOO_LARGE_FOR_GIT_HOSTS = 100 * 10**6
_PYTHON_FILE = ".python-version"
_HELD = "# The wheels that `hipbuild use` has added are for this Python."
_INDEX_END = re.compile(rf"/{INDEX_FOLDER}/[\w-]+/simple/?$")


def by_index(pick: Pick, project: Pyproject, reader: Reader) -> list[Table]:
    """Return the source that names a wheel's index, and add that index to the project."""
    location = reader.location
    url = f"{reader}/{pick.index}/simple"
    if isinstance(location, Path) and location.is_relative_to(project.folder):
        url = str(location.relative_to(project.folder) / pick.index / "simple")
        if _ignoring_rule(project.folder, Path(url, "index.html")):
            events.warn(
                f"git ignores {location}, so a clone will not have this index. "
                "Use a wheelhouse that everyone can reach, or --via path"
            )
    name = OWN_INDEX_PREFIX + re.sub(r"[^a-z0-9]", "-", pick.index)
    return [{"index": project.index_with(url, name)}]


def by_path(pick: Pick, project: Pyproject, reader: Reader, edits: ProjectEdits) -> list[Table]:
    """Return the sources that name a wheel's files in the project, one for each Python."""
    sources = []
    for build, marker in _by_python(pick, project):
        path = _in_project(build, project, reader, edits)
        sources.append({"path": path, "marker": marker} if marker else {"path": path})
    return sources


def _in_project(build: StoredBuild, project: Pyproject, reader: Reader, edits: ProjectEdits) -> str:
    """Return the wheel's path: where it is, if a clone has it there, or else that of a copy."""
    folder, place = project.folder, place_of(reader, build)
    named = [folder / str(source.get("path")) for source in project.sources(build.name)]
    for path in (*named, place):
        if not (isinstance(path, Path) and path.name == build.file and path.is_file()):
            continue
        relative = Path(os.path.relpath(path, folder))
        if relative.parts[0] not in ("..", VENDOR) and not _ignoring_rule(folder, relative):
            check_hash(build, path, path)
            return str(relative)
    copy = Path(VENDOR, build.file)
    if not (folder / copy).is_file() or files.sha256_of(folder / copy) != build.sha256:
        edits.new_files[folder / copy] = partial(fetch, reader, build)
        if build.size > _TOO_LARGE_FOR_GIT_HOSTS:
            events.warn(
                f"{copy} has {size_text(build.size)}, which many git hosts refuse. "
                "Track it with Git LFS, or use --via index"
            )
    warn_if_ignored(folder, copy)
    return str(copy)


def hold_python(
    project: Pyproject,
    picks: Mapping[str, Sequence[Pick]],
    python: Interpreter,
    edits: ProjectEdits,
) -> None:
    """Have a clone take this Python, if the project allows one that a wheel is not there for."""
    allowed = [m for m in range(9, 30) if allows_python(str(project.requires_python), (3, m))]
    chosen = (pick for each in picks.values() for pick in each)
    if all(_has_every_python(pick, allowed) for pick in chosen):
        return
    version, file = "{}.{}".format(*python.version), project.root.folder / _PYTHON_FILE
    if project.is_script:
        project.table["project"]["requires-python"] = f"=={version}.*"
    elif not (file.exists() or edits.writes(file)):
        edits.write_text(file, f"{_HELD}\n{version}\n".encode())
        warn_if_ignored(project.root.folder, Path(_PYTHON_FILE))


def release_python(project: Pyproject, edits: ProjectEdits) -> None:
    """Remove the file that `hold_python` wrote, if it has."""
    file = project.root.folder / _PYTHON_FILE
    if (files.content_of(file) or b"").startswith(_HELD.encode()):
        edits.write_text(file, None)


def _has_every_python(pick: Pick, minors: Sequence[int]) -> bool:
    tags = {build.tag.rpartition("-")[0] for build in pick.builds}
    if any(
        tag.endswith(("-none", "-abi3")) and not re.fullmatch(r"cp\d+-none", tag) for tag in tags
    ):
        return True
    return all(any(tag.startswith(f"cp3{minor}-") for tag in tags) for minor in minors)


def wheelhouse_in(project: Pyproject) -> str | None:
    """Return the wheelhouse that the project's indexes belong to, if they do to one."""
    for entry in project.setting("index", []):
        url = str(entry.get("url"))
        if is_own_index(entry) and _INDEX_END.search(url):
            return _INDEX_END.sub("", url)
    return None


def warn_if_ignored(folder: Path, file: Path) -> None:
    """Warn if git ignores a file that the project needs."""
    if rule := _ignoring_rule(folder, file):
        events.warn(
            f"git ignores {file} ({rule}), so a clone will not have it. "
            f"Add it with `git add --force`, or take it out of that rule"
        )


def _ignoring_rule(folder: Path, file: Path) -> str | None:
    """Return the rule by which git ignores `file`, or will once the project is a repository."""
    question = ("check-ignore", "--verbose", "--", file)
    try:
        result = run_git(*question, cwd=folder)
        if result.status > 1:
            with tempfile.TemporaryDirectory() as empty:
                run_git("init", "--bare", empty, cwd=folder)
                result = run_git(f"--git-dir={empty}", "--work-tree=.", *question, cwd=folder)
    except MissingError:
        return None
    if result.status > 1:
        return "it lies behind a link, or in a submodule"
    rule = result.stdout.partition("\t")[0]
    return rule if result.ok and not re.search(r":\d+:!", rule) else None


def _by_python(pick: Pick, project: Pyproject) -> Iterator[tuple[StoredBuild, str | None]]:
    # The last takes every other Python. Those then fail to install it, and never turn to PyPI.
    own, platform = pick.builds[0], pick.builds[0].tag.rpartition("-")[2]
    by_minor: dict[int, StoredBuild] = {}
    for build in pick.builds:
        found = re.fullmatch(rf"cp3(\d+)-cp3\1\w*-{re.escape(platform)}", build.tag)
        if found and allows_python(str(project.requires_python), (3, int(found[1]))):
            by_minor.setdefault(int(found[1]), build)
    if own not in by_minor.values():
        yield own, None
        return
    *older, newest = sorted(by_minor)
    yield from ((by_minor[minor], f"python_version == '3.{minor}'") for minor in older)
    yield by_minor[newest], " and ".join(f"python_version != '3.{minor}'" for minor in older)
