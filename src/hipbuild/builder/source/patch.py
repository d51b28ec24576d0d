"""Create and apply patches. A patch applies completely or not at all."""

from __future__ import annotations

import hashlib
import io
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hipbuild.base.errors import BuildError, InputError, MissingError
from hipbuild.base.files import sha256_of
from hipbuild.base.toml import read_user_file
from hipbuild.builder.source.git import unconfigured_git

if TYPE_CHECKING:
    from unidiff.patch import PatchedFile

FROM_THE_TOP = b"# The paths in this patch start at the top of the source.\n"
"""A header line that makes a patch's paths relative to the root of the source.

Without it, they are relative to `source.subdirectory`.
"""
# These override every .gitattributes, so that git reads each file byte for byte.
_ATTRIBUTES = "* -text -ident -filter !eol !working-tree-encoding !diff\n"
_OPTIONS = ("core.fileMode=true", "core.quotePath=false", "core.protectNTFS=false")


@dataclass(frozen=True, kw_only=True)
class LoadedPatch:
    """A patch, ready to be passed to git."""

    path: Path
    content: bytes
    expected: Mapping[str, str]
    """By file name, the sha256 that the file must have before the patch is applied."""

    @property
    def sha256(self) -> str:
        """The hash of the patch's content."""
        return hashlib.sha256(self.content).hexdigest()


def load_patch(path: Path, expected: Mapping[str, str]) -> LoadedPatch:
    """Read a patch, and undo an editor's changes to its encoding and line endings."""
    hint = "a patch's path is relative to the recipe"
    content = read_user_file(path, code="bad-patch", hint=hint)
    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    # CRLF in the header lines comes from an editor. CRLF only in the hunks belongs to the source,
    # and must be kept, so universal newlines cannot be used.
    if re.search(rb"^--- .*\n\+\+\+ .*\r\n@@", content, re.MULTILINE):
        content = content.replace(b"\r\n", b"\n")
    if re.search(rb"^--- .*\n\+\+\+ .* \n@@", content, re.MULTILINE):
        raise _malformed(path, "has trailing spaces added to its lines")
    if not content.endswith(b"\n"):
        content += b"\n"
    return LoadedPatch(path=path, content=content, expected=expected)


def apply_patch(patch: LoadedPatch, project: Path, top: Path | None = None) -> list[str]:
    """Apply a patch, and return the existing files that it changed, relative to `project`.

    `top` is the root of the source, of which `project` may be a subdirectory.
    """
    start = top if top and FROM_THE_TOP in patch.content.partition(b"diff --git")[0] else project
    changes, strip = _parse(patch, start)
    unanchored = [name for name, hunks in changes if _has_no_context(start / name, hunks)]
    _check_expected(patch, unanchored, start)
    flags = [f"-p{strip}", "--whitespace=nowarn"] + (["--unidiff-zero"] if unanchored else [])
    # Hide any repository: in a subdirectory of one, git skips files and still exits with 0.
    result = unconfigured_git(
        f"--git-dir={os.devnull}", "apply", *flags, cwd=start, stdin=patch.content
    )
    if not result.ok:
        raise _does_not_apply(patch, _describe_failure(result.stderr, changes))
    return [os.path.relpath(start / name, project) for name, _ in changes]


def _parse(patch: LoadedPatch, project: Path) -> tuple[list[tuple[str, PatchedFile]], int]:
    """Parse a patch into (file name, hunks) pairs, and the `-p` level for `git apply`.

    Files that the patch creates are left out.
    """
    from unidiff.errors import UnidiffParseError
    from unidiff.patch import PatchSet

    try:
        parsed = PatchSet(os.fsdecode(patch.content))
    except UnidiffParseError as error:
        raise _malformed(patch.path, f"is not a complete diff: {str(error).strip()}") from error
    if not parsed:
        raise _malformed(patch.path, "contains no diff")
    changed = [(file.source_file.strip('"'), file) for file in parsed]
    changed = [(name, file) for name, file in changed if name != "/dev/null"]
    names = [name for name, _ in changed] or [file.target_file.strip('"') for file in parsed]
    # `git diff --no-prefix` and `diff -u` write paths without a prefix.
    exist_as_written = any((project / name).is_file() for name in names)
    strip = (
        0 if exist_as_written and not all(name.startswith(("a/", "b/")) for name in names) else 1
    )
    return [(name.split("/", strip)[-1], file) for name, file in changed], strip


def _has_no_context(file: Path, hunks: PatchedFile) -> bool:
    # A hunk without context could apply in the wrong place, unless it covers the whole file.
    if file.is_symlink() or not file.is_file():
        return False
    length = len(io.BytesIO(file.read_bytes()).readlines())  # git does not split at a lone CR.
    partial = (hunk for hunk in hunks if hunk.source_length != length)
    return not all(any(line.is_context for line in hunk) for hunk in partial)


def _check_expected(patch: LoadedPatch, unanchored: list[str], project: Path) -> None:
    for name, digest in patch.expected.items():
        actual = sha256_of(project / name) if (project / name).is_file() else None
        if actual != digest.lower():
            state = f"has the sha256 {actual}, not {digest}" if actual else "is missing"
            raise _does_not_apply(patch, f"{name} {state}")
    for name in unanchored:
        if name not in patch.expected:
            actual = sha256_of(project / name)
            raise InputError(
                "bad-patch",
                f"{patch.path.name} changes {name} without context, so it could apply anywhere",
                hint=f'add to its [[patch]]: sha256 = {{ "{name}" = "{actual}" }}',
            )


def _describe_failure(output: str, changes: list[tuple[str, PatchedFile]]) -> str:
    if failed := re.search(r"^error: patch failed: (.+):(\d+)$", output, re.MULTILINE):
        name, line = failed[1], int(failed[2])
        starts = [hunk.source_start for file, hunks in changes if file == name for hunk in hunks]
        number = f" {starts.index(line) + 1}" if line in starts else ""
        return f"hunk{number} of {name}, at line {line}, does not match"
    return output.strip().partition("\n")[0].removeprefix("error: ")


def _malformed(path: Path, problem: str) -> InputError:
    hint = "create it with `git diff` in the project's directory"
    return InputError("bad-patch", f"{path} {problem}", hint=hint)


def _does_not_apply(patch: LoadedPatch, problem: str) -> BuildError:
    hint = "the patch was made for another version: update it, or restrict it with `when`"
    return BuildError("patch-failed", f"{patch.path.name} does not apply: {problem}", hint=hint)


class DiffSide(NamedTuple):
    """One side of a diff: a root directory, and the files in it to compare."""

    top: Path
    names: Iterable[str]


def create_patch(old: DiffSide, new: DiffSide, project: Path) -> tuple[bytes, list[str]]:
    """Return a patch that turns the tree `old` into `new`, and the names of the changed files.

    `project` is the project's subdirectory. It and the returned names are relative to the root of
    the trees. .gitignore has no effect.
    """
    with tempfile.TemporaryDirectory() as temporary:  # Other users cannot read it.
        store = Path(temporary)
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
    return patch, names


def _store_tree(store: Path, tree: DiffSide) -> str:
    # Unlike `git add`, update-index also adds ignored files.
    (store / ".git/index").unlink(missing_ok=True)
    if names := b"".join(os.fsencode(name) + b"\0" for name in tree.names):
        _git(store, tree.top, "update-index", "--add", "-z", "--stdin", stdin=names)
    return _git(store, store, "write-tree").strip()


def _git(store: Path, top: Path, *arguments: str, stdin: bytes = b"") -> str:
    options = [argument for option in _OPTIONS for argument in ("-c", option)]
    places = (f"--git-dir={store / '.git'}", f"--work-tree={top}")
    result = unconfigured_git(*options, *places, *arguments, cwd=top, stdin=stdin)
    # git skips a name such as .GIT, and still exits with 0.
    if not result.ok or "Ignoring path" in result.stderr:
        raise MissingError(
            "git-failed",
            "git failed to create a patch from the edits",
            detail=result.stderr,
            hint="fix the error that git reports, and try again; the edits have been kept",
        )
    return result.stdout
