"""The folders of one build. It starts empty, and is kept only if the build fails."""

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

# CMake, Ninja, make, clang or a list of paths takes each of these for something other than a name.
_UNUSABLE = re.compile(r"""[$%,;:"\\`\x00-\x1f\udc80-\udcff]""")


@dataclass(frozen=True)
class StartedStep:
    """A step's command and variables, as a person would run it again."""

    title: str
    command: tuple[str, ...]
    variables: dict[str, str]


@dataclass(frozen=True)
class Workspace:
    """The folder of one build, with its lock and its log."""

    cache_dir: Path
    name: str
    trees: Path
    """The folder that it lies in. It may be on a node's own disk; its lock and log are not."""
    steps: list[StartedStep] = field(default_factory=list, compare=False)
    """Those that have been started."""

    @classmethod
    def of(cls, settings: Settings, name: str) -> "Workspace":
        """Return the workspace of this name, where the settings put it."""
        return cls(settings.cache_dir, name, settings.build_trees)

    @property
    def root(self) -> Path:
        """The build's folder."""
        return self.trees / self.name

    @cached_property
    def plain_root(self) -> Path:
        """The root, by a name that needs no quotes, since make and hipcc add none."""
        if shlex.quote(str(self.root)) == str(self.root):
            return self.root
        link = Path(tempfile.mkdtemp(prefix="hipbuild-"), "build")
        link.symlink_to(self.root)
        return link

    @property
    def is_free(self) -> bool:
        """Whether it is neither someone else's, nor in use by the steps of a killed build."""
        if not self.root.exists():
            return True
        if self.root.stat().st_uid != os.geteuid():
            return False
        if not self.steps_lock.exists():
            return True
        with files.locked_if_free(self.steps_lock) as is_unheld:
            return is_unheld is not False

    @property
    def steps_lock(self) -> Path:
        """The file that each running step holds a lock on."""
        return self.root / "steps.lock"

    @property
    def mounts_file(self) -> Path:
        """The file that lists the mounts of its steps, if they have any."""
        return self.root / "mounts.json"

    @property
    def lock_file(self) -> Path:
        """The file that is locked by the hipbuild that uses this folder."""
        return self.cache_dir / "builds" / f"{self.name}.lock"

    @property
    def log_file(self) -> Path:
        """The log of the build's steps."""
        return self.cache_dir / "logs" / f"{self.name}.log"

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    def reset(self) -> None:
        """Start with an empty folder and log. Only their owner can read what the source holds."""
        self._check_name()
        files.remove(self.root)
        self.root.mkdir(mode=0o700, parents=True)
        for name in ("home", "tmp", "tools"):
            (self / name).mkdir()
        # Links, because the folders that they lie in also hold hipbuild's own Python.
        for name in ("cmake", "ninja"):
            (self / "tools" / name).symlink_to(bundled(name))
        with files.draft_of(self.log_file) as draft:
            draft.touch(mode=0o600)
            files.move_into_place(draft, self.log_file)

    def remove(self) -> None:
        """Remove the folder, and the link to it."""
        if self.plain_root != self.root:
            files.remove(self.plain_root.parent)
        files.remove(self.root)

    def _check_name(self) -> None:
        for folder in (self.trees, self.trees.resolve()):
            if found := _UNUSABLE.search(str(folder)):
                raise InputError(
                    "bad-setting",
                    f"build tools cannot work in {folder}, since its path has {found[0]!a}",
                    hint="name a folder with a plainer path in the setting build-dir, "
                    "as in HIPBUILD_BUILD_DIR=/var/tmp",
                )
