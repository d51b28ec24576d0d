"""A user's directory as a source. hipbuild only ever reads it."""

import os
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hipbuild.base.errors import InputError
from hipbuild.base.files import sha256_of
from hipbuild.base.records import digest_of
from hipbuild.builder.source.git import clone_without_files, git, git_or_fail, unconfigured_git
from hipbuild.builder.source.provider import Provider
from hipbuild.builder.source.times import SOURCE_TIME, may_compare_times, times_for
from hipbuild.builder.source.walk import TreeEntry, source_files

_INSTALLED = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class DirectorySource(Provider):
    """A directory in its current state, including uncommitted changes."""

    path: Path
    own_dirs: tuple[Path, ...]
    """The wheelhouse, cache and toolchain directories, to skip if they are inside the source."""
    recipe_compares_times: bool = False
    is_on_disk = True

    def __str__(self) -> str:
        return str(self.path)

    def identity(self) -> str:
        """Return a hash of the source files and of the modification times that `copy_to` sets."""
        times = sorted(
            (ascii(str(entry.name)), time)
            for entry, time in self._times.items()
            if time != SOURCE_TIME
        )
        content = self.content_identity()
        return f"tree:{digest_of([content, times])}" if times else content

    def content_identity(self) -> str:
        """Return a hash of the source files and their git state, ignoring modification times."""
        named = sorted((ascii(str(entry.name)), value) for entry, value in self._contents.items())
        return f"tree:{digest_of([named, self._history] if self._history else named)}"

    def copy_to(self, destination: Path) -> None:
        """Copy the source files to `destination`. Raise if one has changed since it was hashed."""
        destination.mkdir(parents=True)
        if self._history:
            clone_without_files(self.path, destination)
            git_or_fail("remote", "remove", "origin", cwd=destination)
            git_or_fail("update-ref", "--no-deref", "HEAD", self._history[0], cwd=destination)
            git_or_fail("read-tree", "HEAD", cwd=destination)
        for entry, content in self._contents.items():
            copy = destination / entry.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if entry.link:
                copy.symlink_to(entry.link)
            else:
                shutil.copy(entry.original, copy)
                copy.chmod(copy.stat().st_mode | 0o200)
                os.utime(copy, (SOURCE_TIME, self._times[entry]))
            if _fingerprint(entry, copy) != content:
                raise InputError(
                    "source-changed",
                    f"{entry.original} changed after the build started",
                    hint="run the build again, with any log outside the source or in .gitignore",
                )
        if self._history and not self._history[-1]:
            # The copy of a clean checkout must look clean, although its links and filters differ.
            names = git_or_fail("ls-files", "--modified", "-z", cwd=destination)
            marking = ("update-index", "--assume-unchanged", "-z", "--stdin")
            unconfigured_git(*marking, cwd=destination, stdin=os.fsencode(names))

    @cached_property
    def _history(self) -> list[str]:
        """The directory's git state, or an empty list if it is not a checkout with a commit.

        The items are the commit, the output of `git describe` without and with `--tags`, and
        "dirty" or an empty string.
        """
        if not (self.path / ".git").exists():
            return []
        commands = ("rev-parse --verify -q HEAD", "describe", "describe --tags", "status -suno")
        results = (git(*each.split(), cwd=self.path, GIT_OPTIONAL_LOCKS="0") for each in commands)
        *names, edits = (result.stdout.strip() for result in results)
        return [*names, "dirty" if edits else ""] if names[0] else []

    @cached_property
    def _times(self) -> dict[TreeEntry, int]:
        regular = [entry for entry in self._contents if not entry.link]
        keeps_order = self.recipe_compares_times or may_compare_times(self._contents)
        return times_for(regular, keeps_order=keeps_order)

    @cached_property
    def _contents(self) -> dict[TreeEntry, str]:
        real = self.path.resolve()
        # hipbuild may be installed inside a repository, whose ignore rules must not apply to it.
        is_built_in = real.is_relative_to(_INSTALLED)
        entries = source_files(real, self.own_dirs, uses_git=not is_built_in)
        if is_built_in:
            entries = (replace(entry, state="committed") for entry in entries)
        return {entry: _fingerprint(entry, entry.original) for entry in entries}


def _fingerprint(entry: TreeEntry, file: Path) -> str:
    if entry.link:
        return f"link {entry.link!a}"
    return f"{'program' if file.stat().st_mode & 0o100 else 'file'} {sha256_of(file)}"
