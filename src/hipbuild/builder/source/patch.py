"""Patches. One applies whole or not at all, and a failure names the file and the hunk."""

import hashlib
import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchSet

from hipbuild.base.errors import BuildError, InputError
from hipbuild.base.files import sha256_of
from hipbuild.base.toml import read_user_file
from hipbuild.builder.source.git_command import unconfigured_git

FROM_THE_TOP = b"# The paths in this patch start at the top of the source.\n"
"""The line that lets a patch change files beside `source.subdirectory`."""


@dataclass(frozen=True, kw_only=True)
class LoadedPatch:
    """A patch as it will be given to git."""

    path: Path
    content: bytes
    expected: Mapping[str, str]
    """The sha256 that each of these files must have beforehand."""

    @property
    def sha256(self) -> str:
        """The hash of its content."""
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True)
class _Change:
    file: str
    is_new: bool
    hunks: list[Hunk]


def load_patch(path: Path, expected: Mapping[str, str]) -> LoadedPatch:
    """Read a patch, and undo what an editor has done to its encoding and its line ends."""
    hint = "a patch's path starts at the recipe's file"
    content = read_user_file(path, code="bad-patch", hint=hint)
    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    # A CR on the header lines is an editor's doing. One on the other lines only is the source's,
    # which reading with universal newlines would lose.
    if re.search(rb"^--- .*\n\+\+\+ .*\r\n@@", content, re.MULTILINE):
        content = content.replace(b"\r\n", b"\n")
    if re.search(rb"^--- .*\n\+\+\+ .* \n@@", content, re.MULTILINE):
        raise _malformed(path, "has been given blanks at the ends of its lines")
    if not content.endswith(b"\n"):
        content += b"\n"
    return LoadedPatch(path=path, content=content, expected=expected)


def apply_patch(patch: LoadedPatch, project: Path, top: Path | None = None) -> list[str]:
    """Apply it, and return the files that were there and have changed, named from `project`.

    `top` is the source that the project lies in.
    """
    start = top if top and FROM_THE_TOP in patch.content.partition(b"diff --git")[0] else project
    changes, strip = _parse(patch, start)
    unanchored = [change.file for change in changes if _lacks_context(change, start)]
    _check_expected(patch, unanchored, start)
    flags = [f"-p{strip}", "--whitespace=nowarn"] + (["--unidiff-zero"] if unanchored else [])
    # With no repository in sight: below one's top, git skips files and still exits 0.
    result = unconfigured_git(
        f"--git-dir={os.devnull}", "apply", *flags, cwd=start, stdin=patch.content
    )
    if not result.ok:
        raise _does_not_apply(patch, _fault(result.stderr, changes))
    return [os.path.relpath(start / each.file, project) for each in changes if not each.is_new]


def _parse(patch: LoadedPatch, project: Path) -> tuple[list[_Change], int]:
    """Return the changes, and how many folders such as a/ and b/ stand before their names."""
    try:
        parsed = PatchSet(os.fsdecode(patch.content))
    except UnidiffParseError as error:
        raise _malformed(patch.path, f"is not a whole diff: {str(error).strip()}") from error
    if not parsed:
        raise _malformed(patch.path, "holds no diff")
    created = [file.source_file == "/dev/null" for file in parsed]
    names = [
        (file.target_file if is_new else file.source_file).strip('"')
        for file, is_new in zip(parsed, created, strict=True)
    ]
    # `git diff --no-prefix` and `diff -u` write names as they are.
    as_they_are = any((project / name).is_file() for name in names)
    strip = 0 if as_they_are and not all(name.startswith(("a/", "b/")) for name in names) else 1
    return [
        _Change(name.split("/", strip)[-1], is_new, list(file))
        for name, is_new, file in zip(names, created, parsed, strict=True)
    ], strip


def _lacks_context(change: _Change, project: Path) -> bool:
    # A hunk without context lands wherever its lines occur, unless it is the whole file.
    file = project / change.file
    if change.is_new or file.is_symlink() or not file.is_file():
        return False
    length = len(io.BytesIO(file.read_bytes()).readlines())  # For git, a lone CR ends no line.
    return any(
        hunk.source_length != length and not any(line.is_context for line in hunk)
        for hunk in change.hunks
    )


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
                f"{patch.path.name} changes {name} with no context, so it could land anywhere",
                hint=f'add to its [[patch]]: sha256 = {{ "{name}" = "{actual}" }}',
            )


def _fault(output: str, changes: list[_Change]) -> str:
    if failed := re.search(r"^error: patch failed: (.+):(\d+)$", output, re.MULTILINE):
        name, line = failed[1], int(failed[2])
        starts = [hunk.source_start for c in changes if c.file == name for hunk in c.hunks]
        number = f" {starts.index(line) + 1}" if line in starts else ""
        return f"hunk{number} of {name}, at line {line}, does not match"
    return output.strip().partition("\n")[0].removeprefix("error: ")


def _malformed(path: Path, fault: str) -> InputError:
    hint = "make it with `git diff` in the project's folder"
    return InputError("bad-patch", f"{path} {fault}", hint=hint)


def _does_not_apply(patch: LoadedPatch, fault: str) -> BuildError:
    cause = "the source is not the one that the patch was made for"
    hint = f"{cause}: make it again, or give it a `when`"
    return BuildError("patch-failed", f"{patch.path.name} does not apply: {fault}", hint=hint)
