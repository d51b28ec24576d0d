"""Patches. One applies whole or not at all, and a failure names the file and the hunk."""

import codecs
import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hipbuild.errors import BuildError, InputError
from hipbuild.files import sha256_of
from hipbuild.source.git import git

if TYPE_CHECKING:
    from unidiff.patch import Hunk

_FORMAT_HINT = "make it with `git diff` in the project's folder"
_STALE_HINT = (
    "the source is not the one that the patch was made for: make it again, or give it a `when`"
)


@dataclass(frozen=True, kw_only=True)
class LoadedPatch:
    path: Path
    content: bytes
    expected: Mapping[str, str]
    """The sha256 that each of these files must have beforehand."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True)
class _Change:
    file: str
    is_new: bool
    hunks: list["Hunk"]


def load_patch(path: Path, expected: Mapping[str, str]) -> LoadedPatch:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            "bad-patch",
            f"cannot read the patch {path}: {error.strerror}",
            hint="a patch's path starts at the recipe's file",
        ) from error
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `>`
        content = content.decode("utf-16", errors="replace").encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    # A CR on the header lines is an editor's doing. One on the other lines only is the source's.
    if re.search(rb"^\+\+\+ .*\r$", content, re.MULTILINE):
        content = content.replace(b"\r\n", b"\n")
    content += b"" if content.endswith(b"\n") else b"\n"
    return LoadedPatch(path=path, content=content, expected=expected)


def apply_patch(patch: LoadedPatch, project: Path) -> None:
    changes = _parse(patch)
    _check_expected(patch, changes, project)
    unanchored = any(_lacks_context(change) for change in changes)
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(patch.content)
        copy.flush()
        # With no repository in sight: below one's top, git skips files and still exits 0.
        result = git(
            *("apply", "--whitespace=nowarn", *["--unidiff-zero"] * unanchored, copy.name),
            cwd=project,
            GIT_DIR=os.devnull,
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
            LC_ALL="C",
        )
    if not result.ok:
        raise BuildError(
            "patch-failed",
            f"{patch.path.name} does not apply: {_fault(result.stderr, changes)}",
            hint=_STALE_HINT,
        )


def _parse(patch: LoadedPatch) -> list[_Change]:
    from unidiff.errors import UnidiffParseError
    from unidiff.patch import PatchSet

    try:
        parsed = PatchSet(os.fsdecode(patch.content))
    except UnidiffParseError as error:
        raise InputError(
            "bad-patch",
            f"{patch.path} is not a whole diff: {str(error).strip()}",
            hint=_FORMAT_HINT,
        ) from error
    if not parsed:
        raise InputError("bad-patch", f"{patch.path} holds no diff", hint=_FORMAT_HINT)
    changes = []
    for file in parsed:
        is_new = file.source_file == "/dev/null"
        name = (file.target_file if is_new else file.source_file).strip('"').partition("/")[2]
        changes.append(_Change(name, is_new, list(file)))
    return changes


def _lacks_context(change: _Change) -> bool:
    return not change.is_new and any(not any(line.is_context for line in h) for h in change.hunks)


def _check_expected(patch: LoadedPatch, changes: list[_Change], project: Path) -> None:
    actual = {
        name: sha256_of(project / name) if (project / name).is_file() else None
        for name in (*patch.expected, *(change.file for change in changes))
    }
    for name, digest in patch.expected.items():
        if actual[name] != digest.lower():
            state = f"has the sha256 {actual[name]}, not {digest}" if actual[name] else "is missing"
            raise BuildError(
                "patch-failed",
                f"{patch.path.name} does not apply: {name} {state}",
                hint=_STALE_HINT,
            )
    for change in changes:
        name = change.file
        only_adds = any(hunk.source_length == 0 for hunk in change.hunks)
        if only_adds and not change.is_new and actual[name] and name not in patch.expected:
            raise InputError(
                "bad-patch",
                f"{patch.path.name} adds to {name} with no context, so it could land anywhere",
                hint=f'add to its [[patch]]: sha256 = {{ "{name}" = "{actual[name]}" }}',
            )


def _fault(output: str, changes: list[_Change]) -> str:
    if failed := re.search(r"^error: patch failed: (.+):(\d+)$", output, re.MULTILINE):
        name, line = failed[1], int(failed[2])
        starts = [hunk.source_start for c in changes if c.file == name for hunk in c.hunks]
        number = f" {starts.index(line) + 1}" if line in starts else ""
        return f"hunk{number} of {name}, at line {line}, does not match"
    return output.strip().partition("\n")[0].removeprefix("error: ")
