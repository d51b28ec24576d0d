"""The directory of one build. It starts empty, and is kept only if the build fails."""

import os
import re
import shlex
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.errors import InputError
from hipbuild.base.settings.model import Settings

# Each of these has a special meaning to CMake, Ninja, make or clang, or in a list of paths.
_UNUSABLE = re.compile(r"""[$%,;:"\\`\x00-\x1f\udc80-\udcff]""")


@dataclass(frozen=True)
class StartedStep:
    """A step's command and variables, recorded so that the user can rerun it."""

    title: str
    command: tuple[str, ...]
    variables: dict[str, str]


@dataclass(frozen=True)
class Workspace:
    """The directory of one build, with its lock file and its log."""

    cache_dir: Path
    name: str
    trees: Path
    """The parent directory of all workspaces, which may be on a node's local disk."""
    steps: list[StartedStep] = field(default_factory=list, compare=False)
    """The steps that have been started."""

    @classmethod
    def of(cls, settings: Settings, name: str) -> "Workspace":
        """Return the workspace with this name, in the configured build directory."""
        return cls(settings.cache_dir, name, settings.build_trees)

    @property
    def root(self) -> Path:
        """The build directory."""
        return self.trees / self.name

    @cached_property
    def plain_root(self) -> Path:
        """A path to `root` that needs no shell quoting, since make and hipcc do not quote paths.

        It is `root` itself if possible, and otherwise a temporary symlink.
        """
        if shlex.quote(str(self.root)) == str(self.root):
            return self.root
        link = Path(tempfile.mkdtemp(prefix="hipbuild-"), "build")
        link.symlink_to(self.root)
        return link

    @property
    def is_free(self) -> bool:
        """Whether the directory can be reused: no other user owns it, and no step is running."""
        if not self.root.exists():
            return True
        if self.root.stat().st_uid != os.geteuid():
            return False
        if not self.steps_lock.exists():
            return True
        with files.locked_if_free(self.steps_lock) as is_unlocked:
            return is_unlocked is not False

    @property
    def steps_lock(self) -> Path:
        """A lock file that stays locked while any build step is running in this directory."""
        return self.root / "steps.lock"

    @property
    def mounts_file(self) -> Path:
        """The JSON file that lists the bind mounts to set up for each step. It may not exist."""
        return self.root / "mounts.json"

    @property
    def lock_file(self) -> Path:
        """The file that hipbuild locks while it uses this directory."""
        return self.cache_dir / "builds" / f"{self.name}.lock"

    @property
    def log_file(self) -> Path:
        """The log of the build's steps."""
        return self.cache_dir / "logs" / f"{self.name}.log"

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    def reset(self) -> None:
        """Create an empty directory and log, private to the user since they may contain secrets."""
        self._check_name()
        files.remove(self.root)
        self.root.mkdir(mode=0o700, parents=True)
        for name in ("home", "tmp", "tools"):
            (self / name).mkdir()
        # Use symlinks, because their own directory also contains hipbuild's Python.
        for name in ("cmake", "ninja"):
            (self / "tools" / name).symlink_to(bundled(name))
        with files.temporary_path_for(self.log_file) as temp_file:
            temp_file.touch(mode=0o600)
            files.move_into_place(temp_file, self.log_file)

    def remove(self) -> None:
        """Remove the build directory, and the `plain_root` symlink if there is one."""
        if self.plain_root != self.root:
            files.remove(self.plain_root.parent)
        files.remove(self.root)

    def _check_name(self) -> None:
        for directory in (self.trees, self.trees.resolve()):
            if found := _UNUSABLE.search(str(directory)):
                raise InputError(
                    "bad-setting",
                    f"build tools cannot work in {directory}: its path contains {found[0]!a}",
                    hint="set build-dir to a path without special characters, "
                    "as in HIPBUILD_BUILD_DIR=/var/tmp",
                )
