"""A folder of the user's as a source. It is only ever read."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipbuild.documents import digest_of
from hipbuild.errors import InputError, MissingError
from hipbuild.files import sha256_of
from hipbuild.source.git import git

_NEVER_SOURCE = {".git", "__pycache__"}
# A folder with one of these files is a venv, a build tree, a cache or a wheelhouse.
_OUTPUT_MARKERS = ("pyvenv.cfg", "CMakeCache.txt", "CACHEDIR.TAG", "wheelhouse.json")


@dataclass(frozen=True)
class FolderSource:
    path: Path
    origin: str
    own_dirs: tuple[Path, ...]
    """hipbuild's own folders, which may lie inside the source."""

    def identity(self) -> str:
        return f"tree:{digest_of(sorted((ascii(name), c) for name, c in self._contents.items()))}"

    known_identity = identity

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for name, content in self._contents.items():
            original, copy = self.path / name, folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if self._is_inner_link(original):
                copy.symlink_to(original.readlink())
            else:
                shutil.copy2(original, copy)
                copy.chmod(copy.stat().st_mode | 0o200)
            if self._fingerprint(copy, like=original) != content:
                raise InputError(
                    "source-changed",
                    f"{original} changed after the build began",
                    hint="run the build again",
                )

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
            if self._is_inner_link(path) or path.is_file():
                yield path
            elif path.is_dir():
                yield from self._files_in(path, (*above, real))

    def _is_output(self, path: Path) -> bool:
        if path.name in _NEVER_SOURCE:
            return True
        return path.is_dir() and (
            path.resolve() in self.own_dirs
            or any((path / marker).exists() for marker in _OUTPUT_MARKERS)
        )


def _listed_by_git(folder: Path) -> list[Path] | None:
    """Tracked and new files, but not ignored ones, which may be stale outputs.

    None where git tracks nothing in `folder`: it may be installed below an ignored .venv.
    """
    try:
        tracked = git("ls-files", "-z", cwd=folder).stdout
    except MissingError:
        return None
    if not tracked:
        return None
    new = git("ls-files", "-z", "--others", "--exclude-standard", cwd=folder).stdout
    return [folder / name for name in sorted(set((tracked + new).split("\0")) - {""})]
