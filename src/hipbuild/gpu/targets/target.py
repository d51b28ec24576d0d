"""A target id: a processor, and the features that are set."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Target:
    """What device code is compiled for, as in gfx90a:xnack+."""

    processor: str
    features: tuple[tuple[str, bool], ...] = ()
    """In alphabetical order. A feature that is left out means either state."""

    @classmethod
    def from_id(cls, target_id: str) -> "Target":
        """Read an id that a compiler or hipbuild wrote. For what people type: `parse_targets`."""
        processor, *features = target_id.split(":")
        return cls(processor, tuple(sorted((name[:-1], name[-1:] == "+") for name in features)))

    @classmethod
    def from_folder_name(cls, name: str) -> "Target":
        """Read a target from its `folder_name`."""
        return cls.from_id(name.replace("_", ":").replace("-on", "+").replace("-off", "-"))

    @classmethod
    def from_version(cls, major: int, minor: int, step: int) -> "Target":
        """Return the target for the three numbers by which the driver and the runtime know it."""
        return cls(f"gfx{major}{minor:x}{step:x}")

    def __str__(self) -> str:
        features = (f":{name}{'+' if on else '-'}" for name, on in self.features)
        return self.processor + "".join(features)

    @property
    def is_generic(self) -> bool:
        """Whether it stands for a family of processors."""
        return self.processor.endswith("-generic")

    @property
    def version(self) -> tuple[int, int, int]:
        """The three numbers by which the driver knows its processor."""
        digits = self.processor.removeprefix("gfx")
        return int(digits[:-2]), int(digits[-2], 16), int(digits[-1], 16)

    @property
    def folder_name(self) -> str:
        """Its id as it is spelt in paths and URLs, as in gfx90a_xnack-on."""
        features = (f"_{name}-{'on' if on else 'off'}" for name, on in self.features)
        return self.processor + "".join(features)


def names_of(targets: Iterable[Target]) -> str:
    """List targets for a message, the oldest first."""
    oldest_first = sorted(set(targets), key=lambda target: (target.processor < "gfx2", target))
    return ", ".join(map(str, oldest_first)) or "no target"
