"""A target id: a GPU architecture (which LLVM calls a processor) and its feature settings."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Target:
    """A GPU architecture with optional feature settings, such as gfx90a:xnack+."""

    processor: str
    features: tuple[tuple[str, bool], ...] = ()
    """(name, is on) pairs, sorted by name. Code runs with an omitted feature either on or off."""

    @classmethod
    def from_id(cls, target_id: str) -> "Target":
        """Parse a trusted target id, such as a compiler's. Use `parse_targets` for user input."""
        processor, *features = target_id.split(":")
        return cls(processor, tuple(sorted((name[:-1], name[-1:] == "+") for name in features)))

    @classmethod
    def from_directory_name(cls, name: str) -> "Target":
        """Parse a target id in the form that is used in paths, such as gfx90a_xnack-on."""
        return cls.from_id(name.replace("_", ":").replace("-on", "+").replace("-off", "-"))

    @classmethod
    def from_version(cls, major: int, minor: int, step: int) -> "Target":
        """Return the target for the driver's numeric form of it, such as (9, 0, 10) for gfx90a."""
        return cls(f"gfx{major}{minor:x}{step:x}")

    def __str__(self) -> str:
        features = (f":{name}{'+' if on else '-'}" for name, on in self.features)
        return self.processor + "".join(features)

    @property
    def is_generic(self) -> bool:
        """Whether the target covers a family of processors, as gfx11-generic does."""
        return self.processor.endswith("-generic")

    @property
    def version(self) -> tuple[int, int, int]:
        """The architecture in the driver's numeric form, such as (9, 0, 10) for gfx90a."""
        digits = self.processor.removeprefix("gfx")
        return int(digits[:-2]), int(digits[-2], 16), int(digits[-1], 16)

    @property
    def directory_name(self) -> str:
        """The id in the form that is used in paths and URLs, as in gfx90a_xnack-on."""
        features = (f"_{name}-{'on' if on else 'off'}" for name, on in self.features)
        return self.processor + "".join(features)


def format_targets(targets: Iterable[Target]) -> str:
    """Format targets as a comma-separated list, with the oldest architecture first."""
    oldest_first = sorted(set(targets), key=lambda target: (target.processor < "gfx2", target))
    return ", ".join(map(str, oldest_first)) or "no target"
