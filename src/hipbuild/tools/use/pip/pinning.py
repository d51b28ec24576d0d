"""Format pins for a requirements file, with markers that leave other platforms unaffected."""

from collections.abc import Collection, Sequence

from packaging.requirements import Requirement

from hipbuild.tools.use.formats import markers
from hipbuild.tools.use.formats.requirements import Line, RequirementsFile
from hipbuild.tools.use.pip import marks
from hipbuild.tools.use.pip.resolve import Lines


def allows_version(requirement: Requirement, version: str) -> bool:
    """Return whether `version` satisfies a requirement. Always False for a URL requirement."""
    return not requirement.url and requirement.specifier.contains(version, prereleases=True)


def pin_text(
    name: str,
    version: str,
    extras: Collection[str],
    location: str | None,
    marker: str | None,
    hashes: Sequence[str],
) -> str:
    """Return a requirements line that pins a version, or the wheel at `location` if it is given."""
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
    """Prepare to replace a requirement on one platform only, and return the new line's marker.

    `old` is the requirement on `line`, and `platform` is a marker such as `sys_platform ==
    'linux'`. If `old` also applies to other platforms, a copy that is limited to those platforms is
    appended to `file`.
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
    """Return the environment marker for a pin that is added to a requirements file.

    `lines` are the package's existing lines. The result is the marker `platform`, narrowed to
    exclude whatever those lines cover for other Python versions or platforms.
    """
    existing = (line.requirement.marker for _, line in lines if line.requirement)
    machines = markers.machines_of(platform)
    current = (markers.ROCM_PLATFORM, python_minor)
    overlapping = (m for m in existing if m and machines & markers.machines_of(m))
    excluded = (marker for marker in overlapping if current not in markers.machines_of(marker))
    return markers.both(platform, *map(markers.opposite, excluded))
