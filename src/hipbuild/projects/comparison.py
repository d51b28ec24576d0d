"""Judge an edit by the lock that it gives: only the ROCm part of the project may change.

The judge knows nothing of how the project was edited.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError
from hipbuild.base.python_range import allows_python
from hipbuild.base.wording import listed
from hipbuild.projects.formats.markers import MACHINES, ROCM_PLATFORM, Machine, holds
from hipbuild.projects.uv.place import Place
from hipbuild.projects.uv.pyproject import Pyproject, matches
from hipbuild.projects.uv.runner import Locked, ProjectUv


@dataclass(frozen=True)
class Selection:
    """What one `uv sync` asks for: a member of the workspace, with one extra or group or none."""

    place: Place
    member: str | None = None
    """None is the project itself."""

    def __str__(self) -> str:
        return f"{self.place} of {self.member}" if self.member else str(self.place)

    @property
    def flags(self) -> list[str]:
        """The words for uv that select just this."""
        return [*self.place.flag, *(("--package", self.member) if self.member else ())]


Installs = Mapping[Selection, list[Locked]]
"""What a lock installs for each selection."""


def installs_of(project: Pyproject, uv: ProjectUv) -> Installs:
    """Ask uv what the present lock installs for each extra and group, in the whole workspace."""
    own = canonicalize_name(project.table["project"].get("name", ""))
    selections = [Selection(place) for place in (Place(), *project.optional_places)]
    for member, places in uv.members().items():
        if member != own:
            selections += [Selection(place, member) for place in (Place(), *places)]
    return {selection: uv.installed_by(selection.flags) for selection in selections}


def refuse_damage(project: Pyproject, before: Installs, after: Installs) -> None:
    """Raise if any extra, group or platform but ROCm's would get other packages than before."""
    changes: dict[str, None] = {}
    for selection in before.keys() & after.keys():
        for machine in _machines_of(project):
            old, new = (packages_on(machine, each[selection]) for each in (before, after))
            difference = _difference(old, new)
            if difference and not _is_for_rocm(project, selection, machine, old):
                changes[f"{selection} on {machine[0]}: {difference}"] = None
    if changes:
        raise InputError(
            "would-damage-project",
            f"this would change more than {project.place}, so the project is left as it was",
            detail="\n".join(sorted(changes)[:12]),
            hint="uv gives extras and groups one version of a package, unless tool.uv.conflicts "
            "says that they exclude each other: add that, or name another --extra or --group",
        )


def packages_on(machine: Machine, packages: Collection[Locked]) -> set[Locked]:
    """Return those of a selection's packages that are installed on a machine."""
    return {package for package in packages if holds(package.marker, machine)}


def _machines_of(project: Pyproject) -> list[Machine]:
    allowed = str(project.requires_python)
    return [machine for machine in MACHINES if allows_python(allowed, (3, machine[1]))]


def _is_for_rocm(
    project: Pyproject, selection: Selection, machine: Machine, old: set[Locked]
) -> bool:
    place = project.place
    if not holds(place.marker, machine):
        return False
    if not place.is_optional:
        return True
    if selection.member:
        on_linux = packages_on((ROCM_PLATFORM, machine[1]), old)
        return any(package.name == "torch" and package.is_rocm for package in on_linux)
    return place.part in set(_included_by(selection.place, project, set()))


def _included_by(place: Place, project: Pyproject, seen: set[Place]) -> Iterator[Place]:
    """Yield a place, and those that it takes in: by include-group, or as `project[extra]`."""
    if place in seen:
        return
    seen.add(place)
    yield place
    own = canonicalize_name(project.table["project"].get("name", ""))
    for entries in (entries for each, entries in project.lists() if each == place):
        named = [{"extra": extra} for _, found in matches(entries, own) for extra in found.extras]
        named += [
            {"group": str(each.get("include-group"))} for each in entries if isinstance(each, dict)
        ]
        for other in named:
            yield from _included_by(Place.of_source(other), project, seen)


def _difference(old: set[Locked], new: set[Locked]) -> str:
    # A second index for a version that stays may be for another part of the project.
    staying = set(map(str, old & new))
    parts = {"loses": old - new, "gets": {each for each in new if str(each) not in staying}}
    return ", ".join(
        f"{verb} {listed(sorted(map(str, each)))}" for verb, each in parts.items() if each
    )
