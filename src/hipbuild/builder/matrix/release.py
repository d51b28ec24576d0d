"""At the end of a run, release a package version to pip and uv if all its builds have passed.

A release is all the builds of one package version. Until they have all passed, the release is
"held": pip and uv install it only with an exact pin.
"""

from collections.abc import Sequence

from hipbuild.base import events
from hipbuild.base.records import digest_of
from hipbuild.base.settings.model import Settings
from hipbuild.builder.matrix.cells import cells_for, digest_of_recipe, public_options
from hipbuild.builder.matrix.task import Task
from hipbuild.wheelhouse import rules
from hipbuild.wheelhouse.index import command_on, release
from hipbuild.wheelhouse.manifest import Manifest, project_of
from hipbuild.wheelhouse.status import indexes_for
from hipbuild.wheelhouse.store import LocalWheelhouse


def by_release(tasks: Sequence[Task]) -> list[list[Task]]:
    """Group tasks by package and version.

    A task with no artifact joins every group that has a task with the same recipe and source.
    """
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
    return task.spec.file.recipe.name, task.source.description, task.spec.source


def _failure_of(task: Task) -> str | None:
    if not task.errors:
        return None if task.is_over and task.artifact else f"{task.spec} did not finish"
    if task.errors[0].code == "gpu-required":
        return f"{task.spec} was not checked on a GPU, although --require-gpu was given"
    return f"{task.spec} failed a check" if task.artifact else f"{task.spec} failed"


def attempt_of(
    group: Sequence[Task],
    tasks: Sequence[Task],
    wheelhouse: LocalWheelhouse,
    settings: Settings,
    *,
    is_matrix: bool,
) -> rules.Attempt:
    """Summarize a run's builds of one package version, for the wheelhouse's release rules.

    The summary lists the new artifacts, the failures, and the matrix builds that the release needs.
    `group` has the tasks for that package version, and `tasks` has all the run's tasks.
    """
    submissions: list[rules.Submission] = []
    matrix, failed = set[str](), set[str]()
    manifests = {
        task: wheelhouse.published(task.artifact.path.name) for task in group if task.artifact
    }
    for origin, first in {_origin_of(task): task for task in group if task.artifact}.items():
        # Builds count towards the same release only if their source and recipe are the same.
        revision = digest_of([manifests[first].inputs.source, digest_of_recipe(first.spec.file)])
        cells = {f"{cell.name} {revision[:12]}": cell for cell in cells_for(first.spec, settings)}
        matrix.update(cells)
        for task in (task for task in tasks if _origin_of(task) == origin):
            names = tuple(name for name, cell in cells.items() if cell.is_built_by(task.spec))
            if manifest := manifests.get(task):
                submissions += _submissions(task, manifest, revision, names)
            if task.artifact and not manifest:  # It belongs to a different package or version.
                matrix.difference_update(names)
            elif _failure_of(task):
                failed.update(names)
    return rules.Attempt(
        submissions=submissions,
        failure=next(filter(None, map(_failure_of, group)), None),
        failed_cells=frozenset(failed),
        matrix=frozenset(matrix if is_matrix else ()),
    )


def _submissions(
    task: Task, manifest: Manifest, revision: str, cells: tuple[str, ...]
) -> list[rules.Submission]:
    spec, inputs = task.spec, manifest.inputs
    is_variant = rules.asks_for_variant(task.source.origin, spec.options, spec.file.recipe.options)
    if spec.project and not (cells or spec.project.startswith("pypi:")):
        is_variant = True  # No recipe or matrix says that this directory or ref is the standard.
    parts = [revision, public_options(spec), inputs.fetched or None, inputs.environment or None]
    return [
        rules.Submission(
            file=manifest.file,
            index=index,
            is_variant=is_variant,
            recipe_digest=digest_of(parts)[:16],
            cells=cells,
        )
        for index in indexes_for(manifest, spec.targets)
    ]


def release_or_hold(wheelhouse: LocalWheelhouse, attempt: rules.Attempt) -> str | None:
    """Release the builds of one package version to pip and uv, if the release rules allow it.

    Returns None on success. Otherwise the builds can be installed only with an exact pin, and this
    warns and returns the reason.
    """
    name = project_of(attempt.submissions[0].file)
    project = release(wheelhouse, name, attempt)
    for submission in attempt.submissions:
        build = project.builds[submission.file]
        if not (reason := build.listing.held.get(submission.index)):
            continue
        advice = "To release it, fix the cause and run this again"
        if reason == rules.WAITING:
            awaited = set(build.listing.entry(submission.index).waits_for or ())
            missing = awaited - rules.passed_cells(project)
            targets = ", ".join(sorted({cell.partition(" ")[0] for cell in missing}))
            advice = f"To release it, run the remaining builds for {targets}"
        promote = command_on(wheelhouse, "promote", f"{name}=={build.release}")
        events.warn(
            f"{name} {build.release} is held, so only an exact pin installs it. "
            f"{advice}, or run: {promote}"
        )
        return reason
    return None
