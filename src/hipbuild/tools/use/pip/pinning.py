"""Write a pin for a requirements file, with a marker that leaves other platforms unchanged."""

from collections.abc import Collection, Sequence

from packaging.requirements import Requirement

from hipbuild.tools.use.formats import markers
from hipbuild.tools.use.formats.requirements import Line, RequirementsFile
from hipbuild.tools.use.pip import marks
from hipbuild.tools.use.pip.resolve import Lines


def allows_version(requirement: Requirement, version: str) -> bool:
    """Return whether `version` satisfies a requirement. It never satisfies a URL requirement."""
    return not requirement.url and requirement.specifier.contains(version, prereleases=True)


def pin_text(
    name: str,
    version: str,
    extras: Collection[str],
    location: str | None,
    marker: str | None,
    hashes: Sequence[str],
) -> str:
    """Return a line that pins a version, or the wheel at `location` if that is given."""
    brackets = f"[{','.join(sorted(extras))}]" if extras else ""
    text = f"{name}{brackets}=={version}"
    if location:
        text = f"{name}{brackets} @ {location}" if ":/" in location else location + brackets
    if marker:
        text += f" ; {marker}"
    return text + "".join(f" --hash=sha256:{digest}" for digest in hashes)


def narrow_line(
    file: RequirementsFile, line: Line, old: Requirement, platform: str | None
) -> str | None:
    """Return the marker for a pin that replaces `line` only where the marker `platform` applies.

    If the line also applies to other platforms, a copy of it is added to the file for them.
    """
    if not platform or markers.machines_of(old.marker) <= markers.machines_of(platform):
        return markers.both(old.marker)
    elsewhere = markers.both(old.marker, markers.opposite(platform))
    if line.spec:
        # Use `text` rather than `spec`, so that environment variables stay unexpanded.
        spec, dash, options = line.text.partition(" -")
        spec = spec.rpartition(";")[0].strip() if old.marker else spec
        marks.add_line(file, f"{spec} ; {elsewhere}{dash}{options}", marks.FOR_OTHER_PLATFORMS)
    return markers.both(old.marker, platform)


def marker_for_new_line(lines: Lines, platform: str | None, python_minor: int) -> str | None:
    """Return a marker within `platform` that does not overlap the `lines` for other Pythons."""
    existing = (line.requirement.marker for _, line in lines if line.requirement)
    machines = markers.machines_of(platform)
    current = (markers.ROCM_PLATFORM, python_minor)
    overlapping = (m for m in existing if m and machines & markers.machines_of(m))
    excluded = (marker for marker in overlapping if current not in markers.machines_of(marker))
    return markers.both(platform, *map(markers.opposite, excluded))
