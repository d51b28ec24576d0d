"""Let git compare two trees, whatever ignore files, attributes and repositories they hold."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hipbuild.base.errors import MissingError
from hipbuild.builder.source.git_command import unconfigured_git
from hipbuild.builder.source.patch import FROM_THE_TOP

# These outrank every .gitattributes, so that git reads each file byte for byte.
_ATTRIBUTES = "* -text -ident -filter !eol !working-tree-encoding !diff\n"
_OPTIONS = ("core.fileMode=true", "core.quotePath=false", "core.protectNTFS=false")


class DiffSide(NamedTuple):
    """A folder, and those of its files that are to be compared."""

    top: Path
    names: Iterable[str]


class Difference(NamedTuple):
    """A patch that a recipe can apply, and the files in it, named from the top."""

    patch: bytes
    names: list[str]


def difference(old: DiffSide, new: DiffSide, project: Path) -> Difference:
    """Return the patch from `old` to `new`. `project` is the project's folder, from their top."""
    with tempfile.TemporaryDirectory() as scratch:  # Only its owner can enter it.
        store = Path(scratch)
        _git(store, store, "init", "--template=")
        (store / ".git/info").mkdir()
        (store / ".git/info/attributes").write_text(_ATTRIBUTES)
        compare = ("diff", "--no-renames", _store_tree(store, old), _store_tree(store, new))
        names = _git(store, store, *compare, "--name-only", "-z").split("\0")[:-1]
        if project == Path() or not all(project in Path(name).parents for name in names):
            heading = b"" if project == Path() else FROM_THE_TOP
            patch = heading + os.fsencode(_git(store, store, *compare, "--binary"))
        else:
            patch = os.fsencode(_git(store, store, *compare, "--binary", f"--relative={project}/"))
    return Difference(patch, names)


def _store_tree(store: Path, tree: DiffSide) -> str:
    # Unlike `git add`, update-index takes each file that it is given.
    (store / ".git/index").unlink(missing_ok=True)
    if names := b"".join(os.fsencode(name) + b"\0" for name in tree.names):
        _git(store, tree.top, "update-index", "--add", "-z", "--stdin", stdin=names)
    return _git(store, store, "write-tree").strip()


def _git(store: Path, top: Path, *arguments: str, stdin: bytes = b"") -> str:
    options = [word for option in _OPTIONS for word in ("-c", option)]
    places = (f"--git-dir={store / '.git'}", f"--work-tree={top}")
    result = unconfigured_git(*options, *places, *arguments, cwd=top, stdin=stdin)
    # It passes over a name such as .GIT, and still exits 0.
    if not result.ok or "Ignoring path" in result.stderr:
        raise MissingError(
            "git-failed",
            "git cannot make a patch of the edits",
            detail=result.stderr,
            hint="do as git says, and try again; the edits are still in their tree",
        )
    return result.stdout
