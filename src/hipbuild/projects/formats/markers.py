"""Environment markers, judged by trying them on each usual platform and Python."""

import re
from collections.abc import Mapping

from packaging.markers import InvalidMarker, Marker

from hipbuild.base.errors import InputError

ROCM_PLATFORM = "Linux"
_PLATFORMS = {
    ROCM_PLATFORM: ("linux", "Linux", "posix", "x86_64"),
    "Linux on Arm": ("linux", "Linux", "posix", "aarch64"),
    "macOS": ("darwin", "Darwin", "posix", "arm64"),
    "macOS on Intel": ("darwin", "Darwin", "posix", "x86_64"),
    "Windows": ("win32", "Windows", "nt", "AMD64"),
}
_KEYS = ("sys_platform", "platform_system", "os_name", "platform_machine")
_OPPOSITES = {"==": "!=", "<": ">=", ">": "<=", "in": "not in", "and": "or"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_OPERATOR = re.compile(r"""("[^"]*"|'[^']*')|(?<= )(not in|in|and|or|[=!<>]=|[<>])(?= )""")

Machine = tuple[str, int]
"""A platform's name, and the minor version of its Python."""

MACHINES: list[Machine] = [(name, minor) for name in _PLATFORMS for minor in range(9, 16)]


def holds(marker: object, machine: Machine) -> bool:
    """Tell whether a marker holds on a machine. No marker holds everywhere."""
    return not marker or _parsed(marker).evaluate(_environment_of(machine))


def machines_of(marker: object) -> set[Machine]:
    """Return the machines on which a marker holds."""
    return {machine for machine in MACHINES if holds(marker, machine)}


def platforms_of(marker: object) -> set[str]:
    """Return the platforms on which a marker holds for some Python."""
    return {platform for platform, _ in machines_of(marker)}


def both(*markers: object) -> str | None:
    """Return the marker that holds where all of these do."""
    texts = list(dict.fromkeys(_text_of(marker) for marker in markers if marker))
    if len(texts) > 1:
        texts = [f"({text})" if " or " in text else text for text in texts]
    return " and ".join(texts) or None


def opposite(marker: str) -> str:
    """Return the marker that holds where this one does not."""
    # With each `and` in brackets, swapping the operators keeps their order of binding.
    bracketed = f"({_text_of(marker)})".replace(" or ", ") or (")
    swapped = _OPERATOR.sub(lambda found: found[1] or _OPPOSITES[found[2]], bracketed)
    return _text_of(swapped)


def _text_of(marker: object) -> str:
    return str(_parsed(marker)).replace('"', "'")


def _parsed(marker: object) -> Marker:
    try:
        return Marker(str(marker))
    except InvalidMarker as error:
        message = f"the project has a marker that cannot be read: {marker}"
        raise InputError("bad-project", message, hint="correct it") from error


def _environment_of(machine: Machine) -> Mapping[str, str]:
    platform, minor = machine
    versions = {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.5"}
    return dict(zip(_KEYS, _PLATFORMS[platform], strict=True)) | versions
