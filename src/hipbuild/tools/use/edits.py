"""Collect changes to a project's files, write them together, and undo them on failure."""

import difflib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.redaction import HIDDEN, looks_secret, redact, with_hosts_only
from hipbuild.base.wording import format_size
from hipbuild.builder.package.wheel_file import pack_wheel
from hipbuild.builder.source.git import git
from hipbuild.tools.use.formats.text import Encoding
from hipbuild.wheelhouse.reader import Reader, fetch
from hipbuild.wheelhouse.status import StoredBuild

VENDOR = "vendor"
_LARGEST_FILE_FOR_GIT_HOSTS = 100 * 10**6


class ProjectEdits:
    """Pending changes to a project's files.

    Changes are recorded in memory. Files are only written inside a `with edits.applied()` block.
    """

    def __init__(self, directory: Path, root: Path, lock_file: Path | None = None) -> None:
        self.directory = directory
        self.root = root
        """The directory that contains vendor/. For a workspace member, the workspace root."""
        self.lock_file = lock_file
        self.texts: dict[Path, bytes | None] = {}
        self.new_files: dict[Path, Callable[[Path], None]] = {}
        """The wheel files to add to the project, each with a function that writes it."""
        self._original = {lock_file: files.content_of(lock_file)} if lock_file else {}
        self._created: dict[Path, bool] = {}

    def set_text(self, path: Path, content: bytes | None) -> None:
        """Record the new content of a text file, or None to delete the file."""
        self._original.setdefault(path, files.content_of(path))
        self.texts[path] = content

    def add_copy(self, reader: Reader, build: StoredBuild, directory: Path | None = None) -> Path:
        """Schedule copying a wheelhouse wheel into the project, and return the copy's path.

        The copy goes in `directory`, which defaults to the project's vendor/ directory.
        """
        path = (directory or self.root / VENDOR) / build.file
        if not path.is_file() or files.sha256_of(path) != build.sha256:
            self.new_files[path] = partial(fetch, reader, build)
            if build.size > _LARGEST_FILE_FOR_GIT_HOSTS:
                events.warn(
                    f"{path.name} is {format_size(build.size)}, which many git hosts reject. "
                    "Track it with Git LFS, or use --via index"
                )
        self.warn_if_ignored(path)
        return path

    def add_generated(
        self, name: str, version: str, texts: Mapping[str, str]
    ) -> tuple[Path, bytes]:
        """Generate a wheel that will be written to vendor/, and return its path and bytes.

        `texts` maps the name of each file in the wheel to its content.
        """
        stem = f"{name.replace('-', '_')}-{version}"
        path = self.root / VENDOR / f"{stem}-py3-none-any.whl"
        with tempfile.TemporaryDirectory() as temporary:
            info = Path(temporary, "tree", f"{stem}.dist-info")
            info.mkdir(parents=True)
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            (info / "METADATA").write_text(metadata)
            tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            (info / "WHEEL").write_text(tags)
            for file_name, text in texts.items():
                (info.parent / file_name).write_text(text)
            pack_wheel(info.parent, info.name, Path(temporary, path.name))
            content = Path(temporary, path.name).read_bytes()
        if files.content_of(path) != content:
            self.new_files[path] = partial(files.write_atomically, content=content)
        self.warn_if_ignored(path)
        return path, content

    def warn_if_ignored(self, path: Path) -> None:
        """Warn if git ignores a file that the project needs."""
        if rule := self.ignore_rule(path):
            events.warn(
                f"git ignores {os.path.relpath(path, self.root)} ({rule}), so it will be missing "
                "from clones. Add it with `git add --force`, or change the ignore rule"
            )

    def ignore_rule(self, path: Path) -> str | None:
        """Return the gitignore rule that matches a file, or None if git does not ignore it.

        If the project is not in a git repository, a temporary repository is used, so that its
        .gitignore files still apply.
        """
        query = ("check-ignore", "--verbose", "--", os.path.relpath(path, self.root))
        try:
            result = git(*query, cwd=self.root)
            if result.status > 1:
                with tempfile.TemporaryDirectory() as empty:
                    git("init", "--bare", empty, cwd=self.root)
                    result = git(f"--git-dir={empty}", "--work-tree=.", *query, cwd=self.root)
        except MissingError:
            return None
        if result.status > 1:
            return "it is behind a symbolic link, or in a submodule"
        rule = result.stdout.partition("\t")[0]
        return rule if result.ok and not re.search(r":\d+:!", rule) else None

    @property
    def diff(self) -> str:
        """The changes to text files as a unified diff, without any credentials."""
        lines: list[str] = []
        for path, content in self.texts.items():
            name = os.path.relpath(path, self.directory)
            versions = (self._original[path] or b"", content or b"")
            old, new = (Encoding.of(v).decode(v, "replace").splitlines() for v in versions)
            lines += difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")
        return "\n".join(map(_without_secrets, lines))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Start a transaction in which `write` may be called.

        If the block raises, the project's files are restored, including its lock file.
        """
        try:
            self._write_new_files()  # The unedited project may need one of them to resolve.
            yield
        except BaseException:
            for path, content in self._original.items():
                _replace(path, content)
            for path in sorted(filter(self._created.get, self._created), reverse=True):
                with suppress(OSError):
                    if path.is_dir():
                        path.rmdir()
                    else:
                        path.unlink()
            raise

    def write(self) -> None:
        """Write the pending changes to disk."""
        self._write_new_files()
        for path, content in self.texts.items():
            if content != files.content_of(path) and _is_read_only(path):
                hint = f"make it writable with `chmod u+w {path}`, or preview with --dry-run"
                raise InputError("bad-project", f"{path} is read-only", hint=hint)
            _replace(path, content)

    def _write_new_files(self) -> None:
        for path in sorted(self.new_files.keys() - self._created.keys()):
            self._created.setdefault(path.parent, not path.parent.exists())
            self._created[path] = not path.exists()
            self.new_files[path](path)


def _without_secrets(line: str) -> str:
    """Remove credentials from a line of a diff.

    Unchanged lines are redacted more strictly: URLs are reduced to their host, and the values of
    settings that look like secrets are hidden.
    """
    if not line.startswith(" "):
        return redact(line)
    name, _, value = line.partition("=")
    if looks_secret(name.strip(), value) and value.lstrip().startswith(("'", '"')):
        return f"{name}= {HIDDEN}"
    return with_hosts_only(line)


def _is_read_only(path: Path) -> bool:
    # A rename ignores the file's permissions, and root passes os.access, so check the mode too.
    return path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222)


def _replace(path: Path, content: bytes | None) -> None:
    """Write or delete a file, preserving symbolic links and the file's mode."""
    if files.content_of(path) == content:
        return
    if content is None:
        path.unlink()
        return
    real = path.resolve()
    with files.temporary_path_for(real) as temporary:
        temporary.write_bytes(content)
        with suppress(FileNotFoundError):
            shutil.copymode(real, temporary)
        temporary.replace(real)
