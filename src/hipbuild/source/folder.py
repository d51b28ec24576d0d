"""A folder of the user's as a source. It is only ever read."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from hipbuild import events
from hipbuild.documents import digest_of
from hipbuild.errors import InputError, MissingError
from hipbuild.files import sha256_of
from hipbuild.source.git_command import clone_without_files, git, git_or_fail
from hipbuild.source.times import GENERATED_TIME, SOURCE_TIME, set_time

_NEVER_SOURCE = {".git", "__pycache__"}
# A folder with one of these files is a venv, a build tree, a cache or a wheelhouse.
_OUTPUT_MARKERS = ("pyvenv.cfg", "CMakeCache.txt", "CACHEDIR.TAG", "wheelhouse.json")
_VERSION_FROM_GIT = re.compile(
    r"setuptools.scm|hatch.vcs|versioneer|versioningit|dynamic.versioning"
)


@dataclass(frozen=True)
class FolderSource:
    path: Path
    own_dirs: tuple[Path, ...]
    """hipbuild's own folders, which may lie inside the source."""
    is_on_disk: ClassVar[bool] = True

    def __str__(self) -> str:
        return str(self.path)

    def identity(self) -> str:
        contents = digest_of(sorted((ascii(name), value) for name, value in self._contents.items()))
        return f"tree:{contents} {self._history}".strip()

    known_identity = identity

    def hold_at(self, identity: str) -> bool:
        return identity == self.identity()

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        if self._history:
            clone_without_files(self.path, folder)
            git_or_fail("read-tree", "HEAD", cwd=folder)
        untracked = _untracked_in(self.path)
        for name, content in self._contents.items():
            original, copy = self.path / name, folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if self._is_inner_link(original):
                copy.symlink_to(original.readlink())
            else:
                shutil.copy2(original, copy)
                copy.chmod(copy.stat().st_mode | 0o200)
                # The user's times are not in the build key, so they must decide nothing.
                may_be_generated = name in untracked or "build" in Path(name).parent.parts
                set_time(copy, GENERATED_TIME if may_be_generated else SOURCE_TIME)
            if self._fingerprint(copy, like=original) != content:
                raise InputError(
                    "source-changed",
                    f"{original} changed after the build began",
                    hint="run the build again, with any log outside the source or ignored by git",
                )

    @cached_property
    def _history(self) -> str:
        """What git calls the checkout, if the project takes its version from that."""
        build_files = filter(Path.is_file, (self.path / "pyproject.toml", self.path / "setup.py"))
        asks = any(_VERSION_FROM_GIT.search(f.read_text(errors="replace")) for f in build_files)
        if not (asks and (self.path / ".git").exists()):
            return ""
        return git("describe", "--tags", "--always", "--long", cwd=self.path).stdout.strip()

    @cached_property
    def _contents(self) -> dict[str, str]:
        return {
            str(path.relative_to(self.path)): self._fingerprint(path, like=path)
            for path in self._files_in(self.path, above=())
        }

    def _fingerprint(self, path: Path, *, like: Path) -> str:
        if self._is_inner_link(like):
            return f"link {str(path.readlink())!a}"
        return f"{'program' if path.stat().st_mode & 0o100 else 'file'} {sha256_of(path)}"

    def _is_inner_link(self, path: Path) -> bool:
        """Other links are followed, so that a build cannot write through them."""
        if not path.is_symlink() or path.readlink().is_absolute():
            return False
        return Path(os.path.normpath(path.parent / path.readlink())).is_relative_to(self.path)

    def _files_in(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if (real := folder.resolve()) in above:
            return
        listed = _listed_by_git(folder) if not above or (folder / ".git").exists() else None
        outputs: dict[Path, bool] = {}
        for path in sorted(folder.iterdir()) if listed is None else listed:
            inner = [folder / part for part in path.relative_to(folder).parents[:-1]]
            for candidate in (*inner, path):
                if candidate not in outputs:
                    outputs[candidate] = self._is_output(candidate)
            if any(outputs[candidate] for candidate in (*inner, path)):
                continue
            if self._is_inner_link(path) or (path.is_file() and not _is_own_output(path)):
                yield path
            elif listed and path.is_dir() and not any(path.iterdir()):
                events.warn(f"the submodule {path} is empty; run `git submodule update --init`")
            elif path.is_dir():
                yield from self._files_in(path, (*above, real))

    def _is_output(self, path: Path) -> bool:
        if path.name in _NEVER_SOURCE:
            return True
        return path.is_dir() and (
            path.resolve() in self.own_dirs
            or any((path / marker).exists() for marker in _OUTPUT_MARKERS)
        )


def _is_own_output(file: Path) -> bool:
    """As with nohup.out, slurm-N.out or `2> log`."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(file.stat(), os.fstat(descriptor)):
                return True
    return False


def _listed_by_git(folder: Path) -> list[Path] | None:
    """Tracked and new files, but not ignored ones, which may be stale outputs.

    None where git tracks nothing in `folder`: it may be installed below an ignored .venv.
    """
    try:
        listing = git("ls-files", "-z", cwd=folder, LC_ALL="C")
    except MissingError:
        return None
    if "dubious ownership" in listing.stderr and (folder / ".git").exists():
        git_or_fail("ls-files", cwd=folder)
    if not (tracked := listing.stdout):
        return None
    return [folder / name for name in sorted({*tracked.split("\0"), *_untracked_in(folder)} - {""})]


def _untracked_in(folder: Path) -> set[str]:
    with suppress(MissingError):
        listing = git("ls-files", "-z", "--others", "--exclude-standard", cwd=folder)
        return set(listing.stdout.split("\0"))
    return set()
