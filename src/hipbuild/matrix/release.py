"""End a run: each release goes live if all its builds have passed, and else stays held."""

from collections.abc import Sequence

from hipbuild.base import events
from hipbuild.matrix.task import Task
from hipbuild.wheelhouse.index import command_on, release
from hipbuild.wheelhouse.status import indexes_for
from hipbuild.wheelhouse.store import WheelhouseFolder


def by_release(tasks: Sequence[Task]) -> list[list[Task]]:
    """Group tasks by package and version. One with no artifact goes by its recipe and source."""
    groups: dict[tuple[str, str], list[Task]] = {}
    for task in tasks:
        if task.artifact:
            key = task.artifact.name, task.artifact.version.partition("+")[0]
            groups.setdefault(key, []).append(task)
    for group in groups.values():
        origins = set(map(_origin_of, group))
        group.extend(task for task in tasks if not task.artifact and _origin_of(task) in origins)
    return list(groups.values())


def _origin_of(task: Task) -> tuple[object, ...]:
    return task.spec.file.recipe.name, task.source.place, task.spec.source


def _fault_of(task: Task) -> str | None:
    if not task.errors:
        return None if task.is_over and task.artifact else f"{task.spec} did not finish"
    if task.errors[0].code == "gpu-required":
        return f"{task.spec} was not checked on a GPU, as --require-gpu asks"
    return f"{task.spec} failed a check" if task.artifact else f"{task.spec} failed"


def release_or_hold(house: WheelhouseFolder, group: Sequence[Task]) -> str | None:
    """Release the builds of one package and version. If they stay held, return the reason."""
    placed = []
    for task in group:
        if task.artifact:
            manifest = house.published(task.artifact.path.name)
            placed.append((manifest, indexes_for(manifest, task.spec.targets)))
    reason = release(house, placed, next(filter(None, map(_fault_of, group)), None))
    if reason:
        name, version = placed[0][0].name, placed[0][0].version.partition("+")[0]
        pin = f"{name}=={version}"
        events.warn(
            f"{name} {version} is held, because {reason}. An exact pin installs it. To release "
            f"it, mend that and run this again, or: {command_on(house, 'promote', pin)}"
        )
    return reason
