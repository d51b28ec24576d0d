"""Identify a part of a uv project by its extra, dependency group and environment marker."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.utils import canonicalize_name

from hipbuild.tools.use.formats.markers import both, conditions_of

_TARGET_GROUP = re.compile(r"gfx[0-9a-f]{2,}(-\d*-?generic)?([_-][a-z]+-(on|off))*")


@dataclass(frozen=True)
class Place:
    """A part of a uv project: an extra or a dependency group, optionally limited by a marker.

    For example, `Place(extra="rocm", marker="sys_platform == 'linux'")` is the `rocm` extra on
    Linux. `Place()` is the whole project.
    """

    extra: str | None = None
    group: str | None = None
    marker: str | None = None

    @classmethod
    def of_source(cls, source: Mapping[str, Any]) -> "Place":
        """Return the extra, group and marker that a `[tool.uv.sources]` entry is limited to.

        Groups named after a GPU target, and tests for an exact Python version, are ignored.
        """
        extra = source.get("extra")
        group = None if is_target_group(str(source.get("group"))) else source.get("group")
        conditions = []
        for condition in conditions_of(str(source.get("marker", ""))):
            match condition.split():
                case ["extra", "==", name]:
                    extra = name.strip("'")
                case ["python_version", "==" | "!=", _]:
                    pass  # `use` adds this to the source of a wheel that is for one Python.
                case _:
                    conditions.append(condition)
        return cls(_normalized(extra), _normalized(group), both(*conditions))

    @property
    def part(self) -> "Place":
        """A copy of this `Place` without its marker."""
        return Place(self.extra, self.group)

    @property
    def is_optional(self) -> bool:
        """Whether this is an extra or a group."""
        return bool(self.extra or self.group)

    @property
    def keys(self) -> dict[str, str]:
        """The `extra`, `group` and `marker` keys, as in `tool.uv.sources` or `conflicts`."""
        named = {"extra": self.extra, "group": self.group, "marker": self.marker}
        return {key: value for key, value in named.items() if value}

    @property
    def flags(self) -> list[str]:
        """The `--extra` or `--group` arguments that select this extra or group."""
        return [argument for key, name in self.part.keys.items() for argument in (f"--{key}", name)]

    def __str__(self) -> str:
        part = " ".join(f"the {key} {name}" for key, name in self.part.keys.items())
        condition = f" where {self.marker}" if self.marker else ""
        return (part or "the project") + condition


def is_target_group(name: str) -> bool:
    """Return whether a dependency group is named after a GPU target, such as `gfx90a`."""
    return bool(_TARGET_GROUP.fullmatch(name))


def _normalized(name: object) -> str | None:
    return canonicalize_name(str(name)) if name else None
