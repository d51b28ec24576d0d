"""The folders of one build. It starts empty, and is kept only if the build fails."""

from dataclasses import dataclass, field
from pathlib import Path

from hipbuild import files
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
    steps: list[StartedStep] = field(default_factory=list, compare=False)
    """Those that have been started."""

    @property
    def root(self) -> Path:
        return self.cache_dir / "builds" / self.name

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
        self.log_file.parent.mkdir(exist_ok=True)
        self.log_file.write_text("")
