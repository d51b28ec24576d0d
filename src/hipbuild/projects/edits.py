"""Changes to a project's files: shown first, then made, and taken back if anything fails."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base import files
from hipbuild.projects.document import diff_of

VENDOR = "vendor"


@dataclass(frozen=True)
class ProjectEdits:
    folder: Path
    _texts: dict[Path, bytes] = field(default_factory=dict)
    _before: dict[Path, bytes | None] = field(default_factory=dict)
    _others: dict[Path, Callable[[Path], None]] = field(default_factory=dict)

    def write_text(self, path: Path, content: str | bytes) -> None:
        self._before.setdefault(path, files.content_of(path))
        self._texts[path] = content if isinstance(content, bytes) else content.encode()

    def write(self, path: Path, content: bytes) -> None:
        if files.content_of(path) != content:
            self.make(path, lambda path: files.write_atomically(path, content))

    def make(self, path: Path, maker: Callable[[Path], None]) -> None:
        """For a file that is missing or damaged, and so has nothing to be restored."""
        self._others[path] = maker

    @property
    def new_files(self) -> list[Path]:
        return list(self._others)

    @property
    def diff(self) -> str:
        return "\n".join(
            line
            for path, new in self._texts.items()
            for line in diff_of(os.path.relpath(path, self.folder), self._before[path], new)
        )

    @contextmanager
    def applied(self, *watched: Path) -> Iterator[Callable[[], None]]:
        """Yield a function that makes the edits so far. `watched` files are restored as well."""
        before = self._before | {path: files.content_of(path) for path in watched}
        absent = [p for path in self._others for p in (path, path.parent) if not p.exists()]

        def write_texts() -> None:
            for path, content in self._texts.items():
                _replace(path, content)

        try:
            for path, maker in self._others.items():
                maker(path)
            yield write_texts
        except BaseException:
            for path, content in before.items():
                _replace(path, content)
            for path in sorted(set(absent), reverse=True):
                with suppress(OSError):
                    path.rmdir() if path.is_dir() else path.unlink()
            raise


def _replace(path: Path, content: bytes | None) -> None:
    """A link stays a link, and the file keeps its mode."""
    if files.content_of(path) == content:
        return
    if content is None:
        path.unlink()
        return
    with files.draft_of(real := path.resolve()) as draft:
        draft.write_bytes(content)
        with suppress(FileNotFoundError):
            shutil.copymode(real, draft)
        draft.replace(real)
