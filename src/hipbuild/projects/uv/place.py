"""A part of a project: an extra or a group, on the platforms of a marker."""

import re
from dataclasses import dataclass
from typing import Any

from packaging.utils import canonicalize_name

_TARGET_GROUP = re.compile(r"gfx[0-9a-f]{2,}(-\d*-?generic)?([_-][a-z]+-(on|off))*")
# `use` adds these to a source that is for one Python.
_FOR_ONE_PYTHON = re.compile(r"( and )?python_version [=!]= '3\.\d+'( and )?")
_EXTRA_IN_MARKER = re.compile(r"""( and )?extra ?== ?["']([\w.-]+)["']( and )?""")


@dataclass(frozen=True)
class Place:
    """With no extra, group or marker, it is the whole project."""

    extra: str | None = None
    group: str | None = None
    marker: str | None = None

    @classmethod
    def of_source(cls, source: dict[str, Any]) -> "Place":
        """Return where an entry of `[tool.uv.sources]` applies, whatever the target and Python."""
        marker, extra, group = (
            str(source.get("marker", "")),
            source.get("extra"),
            source.get("group"),
        )
        if found := _EXTRA_IN_MARKER.search(marker):
            extra = found[2]
        for clause in (_EXTRA_IN_MARKER, _FOR_ONE_PYTHON):
            marker = clause.sub(lambda found: found[1] if all(_ends_of(found)) else "", marker)
        group = None if is_target_group(str(group)) else group
        return cls(_normal(extra), _normal(group), marker or None)

    @property
    def part(self) -> "Place":
        """Its extra or group, on any platform."""
        return Place(self.extra, self.group)

    @property
    def is_optional(self) -> bool:
        """Whether it is an extra or a group."""
        return bool(self.extra or self.group)

    @property
    def keys(self) -> dict[str, str]:
        """The keys with which uv names it, in a source or in a conflict."""
        named = {"extra": self.extra, "group": self.group, "marker": self.marker}
        return {key: value for key, value in named.items() if value}

    @property
    def flag(self) -> list[str]:
        """The words by which uv and hipbuild choose its extra or group."""
        return [word for key, name in self.part.keys.items() for word in (f"--{key}", name)]

    def __str__(self) -> str:
        where = " ".join(f"the {key} {name}" for key, name in self.part.keys.items())
        return f"{where or 'the project'}{f' where {self.marker}' if self.marker else ''}"


def is_target_group(name: str) -> bool:
    """Tell whether a dependency group is one of those that `use` makes for each target."""
    return bool(_TARGET_GROUP.fullmatch(name))


def _ends_of(found: re.Match[str]) -> tuple[str | None, str | None]:
    return found[1], found.groups()[-1]


def _normal(name: object) -> str | None:
    return canonicalize_name(str(name)) if name else None
