"""Environment markers: evaluate them for common platforms, and combine or negate them."""

import functools
from typing import Any

from packaging.markers import Marker
from packaging.version import Version

from hipbuild.base.errors import InputError
from hipbuild.base.python_range import PYTHON_MINORS

ROCM_PLATFORM = "Linux"
ON_LINUX = "sys_platform == 'linux'"
_KEYS = ("sys_platform", "platform_system", "os_name", "platform_machine")
_PLATFORMS = {
    ROCM_PLATFORM: ("linux", "Linux", "posix", "x86_64"),
    "Linux on Arm": ("linux", "Linux", "posix", "aarch64"),
    "macOS": ("darwin", "Darwin", "posix", "arm64"),
    "macOS on Intel": ("darwin", "Darwin", "posix", "x86_64"),
    "Windows": ("win32", "Windows", "nt", "AMD64"),
}
_OPPOSITES = {"==": "!=", "<": ">=", ">": "<=", "in": "not in"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()} | {"===": "!="}

Machine = tuple[str, int]
"""A platform name and a minor Python version, such as ("macOS", 12) for Python 3.12."""

MACHINES = frozenset((name, minor) for name in _PLATFORMS for minor in PYTHON_MINORS)

MarkerLike = Marker | str | None


@functools.cache
def machines_of(marker: MarkerLike) -> frozenset[Machine]:
    """Return the (platform, minor Python version) pairs for which an environment marker is true.

    An empty marker matches every pair.
    """
    if not marker:
        return MACHINES
    parsed = _parse(marker)
    try:
        return frozenset(machine for machine in MACHINES if parsed.evaluate(_environment(machine)))
    except (ValueError, KeyError) as error:
        raise _invalid(marker) from error


def platforms_of(marker: MarkerLike) -> set[str]:
    """Return the platforms that a marker applies to, for at least one Python."""
    return {platform for platform, _ in machines_of(marker)}


def both(*markers: MarkerLike) -> str | None:
    """Join markers with `and`, skipping empty ones. Return None if all are empty."""
    texts = list(dict.fromkeys(_normalized(marker) for marker in markers if marker))
    if len(texts) > 1:
        texts = [f"({text})" if " or " in text else text for text in texts]
    return " and ".join(texts) or None


def opposite(marker: Marker | str) -> str:
    """Return the negation of a marker. PEP 508 has no `not`, so each comparison is inverted."""
    return _normalized(_negated(_parse(marker)._markers))


def conditions_of(marker: MarkerLike) -> list[str]:
    """Split a marker at each top-level `and`."""
    nodes = _parse(marker)._markers if marker else []
    while len(nodes) == 1 and isinstance(nodes[0], list):
        nodes = nodes[0]
    parts = [nodes] if "or" in nodes else [node for node in nodes if node != "and"]
    return [_normalized(_text(part)) for part in parts]


# `packaging` has no public syntax tree for markers. In its private tree, a node is a tuple of
# (left, operator, right), the string "and" or "or", or a list of nodes.
def _text(node: Any) -> str:
    if isinstance(node, tuple):
        return " ".join(part.serialize() for part in node)
    return node if isinstance(node, str) else f"({' '.join(map(_text, node))})"


def _negated(node: Any) -> str:
    if isinstance(node, list):
        # `and` binds tighter than `or`, so `a and b or c` becomes `(not a or not b) and (not c)`.
        connectives = {"and": " or ", "or": ") and ("}
        parts = (
            connectives[child] if isinstance(child, str) else _negated(child) for child in node
        )
        return f"(({''.join(parts)}))"
    left, operator, right = (part.serialize() for part in node)
    if operator != "~=":
        return f"{left} {_OPPOSITES[operator]} {right}"
    try:
        prefix = ".".join(map(str, Version(node[2].value).release[:-1]))
    except ValueError as error:
        raise _invalid(_text(node)) from error
    return f"({left} < {right} or {left} != '{prefix}.*')"


def _normalized(marker: Marker | str) -> str:
    return str(_parse(marker)).replace('"', "'")


def _parse(marker: Marker | str) -> Marker:
    try:
        return Marker(str(marker))
    except ValueError as error:
        raise _invalid(marker) from error


def _invalid(marker: Marker | str) -> InputError:
    message = f"the project has an invalid marker: {marker}"
    return InputError("bad-project", message, hint="fix the marker; PEP 508 defines the syntax")


def _environment(machine: Machine) -> dict[str, str]:
    platform, minor = machine
    versions = {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.5"}
    return dict(zip(_KEYS, _PLATFORMS[platform], strict=True)) | versions
