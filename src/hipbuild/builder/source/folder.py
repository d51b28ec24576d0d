"""A folder of the user's as a source. It is only ever read."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipbuild.base.errors import InputError
from hipbuild.base.files import sha256_of
from hipbuild.base.records import digest_of
from hipbuild.builder.source.folder_walk import FolderEntry, entries_of
from hipbuild.builder.source.git_command import (
    clone_without_files,
    git,
    git_or_fail,
    unconfigured_git,
)
from hipbuild.builder.source.provider import Provider
from hipbuild.builder.source.times import SOURCE_TIME, set_time, times_for


@dataclass(frozen=True)
class FolderSource(Provider):
    """A folder as it is now, with its uncommitted edits."""

    path: Path
    own_dirs: tuple[Path, ...]
    """hipbuild's own folders, which may lie inside the source."""
    is_on_disk = True

    def __str__(self) -> str:
        return str(self.path)

    def identity(self) -> str:
        """Return a hash of all that a build gets: the files, and the times that they are given."""
        times = sorted(
            (ascii(str(entry.name)), time)
            for entry, time in self._times.items()
            if time != SOURCE_TIME
        )
        content = self.content_identity()
        return f"tree:{digest_of([content, times])}" if times else content

    def content_identity(self) -> str:
        """Return a hash of the files alone, which is the same for every copy of the directory."""
        named = sorted((ascii(str(entry.name)), value) for entry, value in self._contents.items())
        return f"tree:{digest_of([named, self._history] if self._history else named)}"

    def copy_to(self, folder: Path) -> None:
        """Make `folder`, with just the files that `identity` stands for."""
        folder.mkdir(parents=True)
        if self._history:
            clone_without_files(self.path, folder)
            git_or_fail("remote", "remove", "origin", cwd=folder)
            git_or_fail("update-ref", "--no-deref", "HEAD", self._history[0], cwd=folder)
            git_or_fail("read-tree", "HEAD", cwd=folder)
        for entry, content in self._contents.items():
            copy = folder / entry.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if entry.link:
                copy.symlink_to(entry.link)
            else:
                shutil.copy(entry.original, copy)
                copy.chmod(copy.stat().st_mode | 0o200)
                set_time(copy, self._times[entry])
            if _fingerprint(entry, copy) != content:
                raise InputError(
                    "source-changed",
                    f"{entry.original} changed after the build began",
                    hint="run the build again, with any log outside the source or ignored by git",
                )
        if self._history and not self._history[-1]:
            _count_as_unchanged(folder)

    @cached_property
    def _history(self) -> list[str]:
        """What git says of a checkout: its commit, its names, and last whether it has edits."""
        if not (self.path / ".git").exists():
            return []
        questions = ("rev-parse --verify -q HEAD", "describe", "describe --tags", "status -suno")
        results = (git(*each.split(), cwd=self.path, GIT_OPTIONAL_LOCKS="0") for each in questions)
        *names, edits = (result.stdout.strip() for result in results)
        return [*names, "dirty" if edits else ""] if names[0] else []

    @cached_property
    def _times(self) -> dict[FolderEntry, int]:
        return times_for(self._contents)

    @cached_property
    def _contents(self) -> dict[FolderEntry, str]:
        entries = entries_of(self.path, self.own_dirs)
        return {entry: _fingerprint(entry, entry.original) for entry in entries}


def _count_as_unchanged(copy: Path) -> None:
    """Keep git from seeing edits in a clean checkout's copy, whose links and filters differ."""
    names = git_or_fail("ls-files", "--modified", "-z", cwd=copy)
    marking = ("update-index", "--assume-unchanged", "-z", "--stdin")
    unconfigured_git(*marking, cwd=copy, stdin=os.fsencode(names))


def _fingerprint(entry: FolderEntry, file: Path) -> str:
    if entry.link:
        return f"link {entry.link!a}"
    return f"{'program' if file.stat().st_mode & 0o100 else 'file'} {sha256_of(file)}"
