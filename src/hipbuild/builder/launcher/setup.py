"""The launcher's settings for one build."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_PROVIDED_BY_HIPBUILD = re.compile(r"<\.>/(toolchain|venv|launcher|tools)/")
_REPEATED_MAP = re.compile(r"(-f\w+-prefix-map=[^\0]*\0)\1+")


class Setup(NamedTuple):
    """The settings that hipbuild writes to a JSON file, and the launcher reads at every start."""

    workspace: str
    places: list[tuple[str, str]]
    """(directory, name) pairs. Cache keys use the name, since the path differs between builds."""
    compilers: dict[str, tuple[str, str]]
    """For each path that runs a compiler or its wrapper: (real path, ID for cache keys)."""
    clangs: list[str]
    """The real paths of the compilers that support HIP."""
    flags: list[str]
    """Flags to add to every compile."""
    split: bool
    """Whether HIP compiles may be split into host and device passes with this toolchain."""
    compress: bool
    headers: list[str]
    """The project's own headers that the recipe asks to precompile."""
    ccache: str | None
    ccache_variables: dict[str, str]
    pool: str
    """The directory of lock files that limit concurrent compiles across a run (see `slots.py`)."""
    other_rocm: tuple[str, ...] = ()
    """The paths of another ROCm installation that could not be hidden. No compile may read it."""
    code_object_version: int | None = None
    shared_includes: tuple[Sequence[str], Sequence[str]] = ((), ())
    """The headers that several GPU sources include, and those that several C++ sources do."""
    unshared_sources: Sequence[str] = ()
    """The stems of the C++ sources whose precompiled header too few other files could use."""
    header_cache: str | None = None
    """The directory that keeps precompiled headers between builds."""
    header_cache_size: int = 0
    torch: str | None = None
    """The directory of the torch package, which the build's venv links to."""
    python_flags: tuple[str, ...] = ()
    """The flags that Python was compiled with. setuptools puts them in front of a project's."""

    @classmethod
    def read(cls, path: str) -> "Setup":
        """Load the settings that `write` saved."""
        return cls(**json.loads(Path(path).read_bytes()))

    @property
    def directory(self) -> Path:
        """The directory of the launcher's own files."""
        return Path(self.workspace, "launcher")

    @property
    def file(self) -> Path:
        """The JSON file that contains these settings."""
        return self.directory / "setup.json"

    @property
    def journal(self) -> Path:
        """The file that logs how each compile was handled, such as `cached` or `compiled`."""
        return self.directory / "journal"

    @property
    def empty_header(self) -> Path:
        """An empty file, compiled with -include flags to create a precompiled header."""
        return self.directory / "empty.h"

    @property
    def placeholder(self) -> Path:
        """The file that a host compile embeds until the real device code replaces it."""
        return self.directory / "placeholder"

    def write(self) -> None:
        """Save these settings for the launcher to read."""
        self.file.touch(mode=0o600)  # A remote cache's URL may contain a password.
        self.file.write_text(json.dumps(self._asdict()))

    def record(self, outcome: str, what: str) -> None:
        """Append a line such as "cached gfx90a k.hip" to the `journal` file."""
        with self.journal.open("ab") as journal:
            journal.write(os.fsencode(f"{outcome} {what}\n"))

    def is_in_workspace(self, path: str) -> bool:
        """Return whether `path` is in the workspace, either directly or through a known symlink."""
        return self.normalize_paths(path).startswith("<.>")

    def is_in_project(self, path: str) -> bool:
        """Return whether `path` belongs to the project, and not to a library or the toolchain."""
        if not path.startswith("/"):
            return True
        return self.is_in_workspace(path) and not _PROVIDED_BY_HIPBUILD.match(
            self.normalize_paths(path)
        )

    def with_real_torch(self, argument: str) -> str:
        """Rewrite a compiler argument that names torch's headers through the venv's symlink.

        It gets torch's real path instead, which is the same in every build, so that GCC can share a
        precompiled header between builds. Any other argument is returned unchanged.
        """
        flag, slash, rest = argument.partition("/")
        if self.torch and flag in ("", "-I", "-isystem") and self.is_in_workspace(slash + rest):
            path = Path(slash + rest).resolve()
            torch = Path(self.torch).resolve()
            if path.is_relative_to(torch / "include"):
                return f"{flag}{self.torch / path.relative_to(torch)}"
        return argument

    def normalize_paths(self, text: str) -> str:
        """Replace each directory that differs between builds with its fixed name, such as `<.>`."""
        for directory, name in self.places:
            text = text.replace(directory, f"<{name}>")
        return text

    def digest(self, *parts: str) -> str:
        """Hash `parts` and the current directory, ignoring the paths that differ between builds."""
        text = self.normalize_paths("\0".join([str(Path.cwd()), *parts, ""]))
        # A directory that is reached through a symlink has one prefix map for each of its paths.
        text = _REPEATED_MAP.sub(r"\1", text)
        return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
