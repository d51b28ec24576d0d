"""Changes to a project's files: shown first, then made, and taken back if anything fails."""

import difflib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.toml import as_utf8

VENDOR = "vendor"


class ProjectEdits:
    """The files that one `use` changes or adds. Nothing is written before `applied`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._texts: dict[Path, bytes | None] = {}
        self._before: dict[Path, bytes | None] = {}
        self.new_files: dict[Path, Callable[[Path], None]] = {}
        """What makes each file that is missing or damaged, and so has nothing to restore."""

    def write_text(self, path: Path, content: bytes | None) -> None:
        """Note a text file's new content. None removes it."""
        self._before.setdefault(path, files.content_of(path))
        self._texts[path] = content

    def writes(self, path: Path) -> bool:
        """Tell whether a text file has been given a content."""
        return path in self._texts

    @property
    def diff(self) -> str:
        """The changes to text files, as a unified diff."""
        lines: list[str] = []
        for path, content in self._texts.items():
            name = os.path.relpath(path, self._folder)
            old, new = (
                as_utf8(each or b"").decode(errors="replace").splitlines()
                for each in (self._before[path], content)
            )
            lines += difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")
        return "\n".join(lines)

    @contextmanager
    def applied(self, *watched: Path) -> Iterator[Callable[[], None]]:
        """Yield a function that makes the edits so far. `watched` files are restored as well."""
        before = self._before | {path: files.content_of(path) for path in watched}
        made: set[Path] = set()
        absent: list[Path] = []

        def make_new_files() -> None:
            for path in sorted(self.new_files.keys() - made):
                absent.extend(each for each in (path, path.parent) if not each.exists())
                self.new_files[path](path)
                made.add(path)

        def write() -> None:
            make_new_files()
            for path, content in self._texts.items():
                _replace(path, content)

        try:
            make_new_files()  # The project as it stands may not lock without one of them.
            yield write
        except BaseException:
            for path, content in before.items():
                _replace(path, content)
            for path in sorted(set(absent), reverse=True):
                with suppress(OSError):
                    path.rmdir() if path.is_dir() else path.unlink()
            raise


def _replace(path: Path, content: bytes | None) -> None:
    """Write or remove a file. A link stays a link, and the file keeps its mode."""
    if files.content_of(path) == content:
        return
    if content is None:
        path.unlink()
        return
    real = path.resolve()
    with files.draft_of(real) as draft:
        draft.write_bytes(content)
        with suppress(FileNotFoundError):
            shutil.copymode(real, draft)
        draft.replace(real)
