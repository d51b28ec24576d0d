"""The folders of one build. It starts empty, and is kept only if the build fails."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild import files
from hipbuild.config import Settings
from hipbuild.programs import bundled


@dataclass(frozen=True)
class StartedStep:
    title: str
    command: tuple[str, ...]
    variables: dict[str, str]


@dataclass(frozen=True)
class Workspace:
    cache_dir: Path
    name: str
    trees: Path
    """The folder that it lies in. It may be on a node's own disk; its lock and log are not."""
    steps: list[StartedStep] = field(default_factory=list, compare=False)
    """Those that have been started."""

    @classmethod
    def of(cls, settings: Settings, name: str) -> "Workspace":
        return cls(settings.cache_dir, name, settings.build_trees)

    @property
    def root(self) -> Path:
        return self.trees / self.name

    @property
    def is_ours(self) -> bool:
        """In a shared cache, someone else's failed build may have its name."""
        return not self.root.exists() or self.root.stat().st_uid == os.geteuid()

    @property
    def lock_file(self) -> Path:
        return self.cache_dir / "builds" / f"{self.name}.lock"

    @property
    def log_file(self) -> Path:
        return self.cache_dir / "logs" / f"{self.name}.log"

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    def reset(self) -> None:
        files.remove(self.root)
        for name in ("home", "tmp", "tools"):
            (self / name).mkdir(parents=True)
        # Links, because the folders that they lie in also hold hipbuild's own Python.
        for name in ("cmake", "ninja"):
            (self / "tools" / name).symlink_to(bundled(name))
        files.write_atomically(self.log_file, b"")
