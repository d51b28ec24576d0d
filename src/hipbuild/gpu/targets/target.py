"""A target id: a processor and its feature settings."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Target:
    """What device code is compiled for, as in gfx90a:xnack+."""

    processor: str
    features: tuple[tuple[str, bool], ...] = ()
    """Sorted by name. If a feature is omitted, the code runs with that feature on or off."""

    @classmethod
    def from_id(cls, target_id: str) -> "Target":
        """Parse an id written by a compiler or by hipbuild. Use `parse_targets` for user input."""
        processor, *features = target_id.split(":")
        return cls(processor, tuple(sorted((name[:-1], name[-1:] == "+") for name in features)))

    @classmethod
    def from_directory_name(cls, name: str) -> "Target":
        """Parse the form that is used in paths, as in gfx90a_xnack-on."""
        return cls.from_id(name.replace("_", ":").replace("-on", "+").replace("-off", "-"))

    @classmethod
    def from_version(cls, major: int, minor: int, step: int) -> "Target":
        """Return the target for the version number that the driver and the runtime use."""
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
        """The version number that the driver uses, such as (9, 0, 10) for gfx90a."""
        digits = self.processor.removeprefix("gfx")
        return int(digits[:-2]), int(digits[-2], 16), int(digits[-1], 16)

    @property
    def directory_name(self) -> str:
        """The id in the form that is used in paths and URLs, as in gfx90a_xnack-on."""
        features = (f"_{name}-{'on' if on else 'off'}" for name, on in self.features)
        return self.processor + "".join(features)


def format_targets(targets: Iterable[Target]) -> str:
    """Format targets as a comma-separated list, oldest first."""
    oldest_first = sorted(set(targets), key=lambda target: (target.processor < "gfx2", target))
    return ", ".join(map(str, oldest_first)) or "no target"
