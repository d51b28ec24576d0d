"""What the launcher is told of the build that it serves."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_PROVIDED = re.compile(r"<\.>/(toolchain|venv|launcher|tools)/")
_REPEATED_MAP = re.compile(r"(-f\w+-prefix-map=[^\0]*\0)\1+")


class Setup(NamedTuple):
    """The launcher's settings for one build. It reads them from a file at each start."""

    workspace: str
    places: list[tuple[str, str]]
    """Folders that differ from build to build, each with the name that stands for it in a key."""
    compilers: dict[str, tuple[str, str]]
    """By the path that it is called by: the real compiler, and what stands for it in a key."""
    clangs: list[str]
    """The real paths of those that compile HIP."""
    flags: list[str]
    """For every compile."""
    split: bool
    compress: bool
    headers: list[str]
    """The project's own headers that the recipe asks to precompile."""
    ccache: str | None
    ccache_variables: dict[str, str]
    pool: str
    """The folder of the job slots, which all builds of one run share."""
    other_rocm: tuple[str, ...] = ()
    """The names of a ROCm's folder that could not be hidden, and that no compile may read."""
    code_object_version: int | None = None
    shared_includes: tuple[Sequence[str], Sequence[str]] = ((), ())
    """The names that several of the project's GPU sources include, and several of its C++ ones."""
    header_cache: str | None = None
    """The directory that keeps precompiled headers between builds."""
    header_cache_size: int = 0
    torch: str | None = None
    """The directory of the torch package, which the build's venv links to."""
    python_flags: tuple[str, ...] = ()
    """The flags that Python was compiled with. setuptools puts them in front of a project's."""

    @classmethod
    def read(cls, path: str) -> "Setup":
        """Read what `write` has written."""
        return cls(**json.loads(Path(path).read_bytes()))

    @property
    def folder(self) -> Path:
        """The folder of the launcher's own files."""
        return Path(self.workspace, "launcher")

    @property
    def file(self) -> Path:
        """The file that holds these settings."""
        return self.folder / "setup.json"

    @property
    def journal(self) -> Path:
        """The file with a line for each outcome, such as `cached`, `parsed` or `compiled`."""
        return self.folder / "journal"

    @property
    def empty_header(self) -> Path:
        """An empty file. Headers are precompiled by forcing them in front of it."""
        return self.folder / "empty.h"

    @property
    def placeholder(self) -> Path:
        """The file that a host pass embeds in place of device code."""
        return self.folder / "placeholder"

    def write(self) -> None:
        """Save these settings for the launcher to read."""
        self.file.touch(mode=0o600)  # A remote cache's URL may hold a password.
        self.file.write_text(json.dumps(self._asdict()))

    def record(self, outcome: str, what: str) -> None:
        """Add a line to the journal."""
        with self.journal.open("ab") as journal:
            journal.write(os.fsencode(f"{outcome} {what}\n"))

    def is_in_workspace(self, path: str) -> bool:
        """Return whether `path` lies in the workspace, under any of the workspace's names."""
        return self.without_places(path).startswith("<.>")

    def is_in_project(self, path: str) -> bool:
        """Return whether `path` is the project's own, and not a library's or the toolchain's."""
        if not path.startswith("/"):
            return True
        return self.is_in_workspace(path) and not _PROVIDED.match(self.without_places(path))

    def with_real_torch(self, word: str) -> str:
        """Replace the venv's link to torch in an include directory with torch's own path.

        That path is the same in every build, so GCC can share a precompiled header between them.
        """
        flag, slash, rest = word.partition("/")
        if self.torch and flag in ("", "-I", "-isystem") and self.is_in_workspace(slash + rest):
            path, torch = Path(slash + rest).resolve(), Path(self.torch).resolve()
            if path.is_relative_to(torch / "include"):
                return f"{flag}{self.torch / path.relative_to(torch)}"
        return word

    def without_places(self, text: str) -> str:
        """Replace each folder that differs from build to build by the name that stands for it."""
        for folder, name in self.places:
            text = text.replace(folder, f"<{name}>")
        return text

    def digest(self, *words: str) -> str:
        """Hash `words` and the current folder, alike for every user and every workspace."""
        text = self.without_places("\0".join([str(Path.cwd()), *words, ""]))
        # A folder that is reached through a link is mapped once for each of its names.
        text = _REPEATED_MAP.sub(r"\1", text)
        return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
