"""Run many builds. Shared work is done once, and one failure does not stop the other builds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from hipbuild.base import events
from hipbuild.base.concurrency import run_concurrently
from hipbuild.base.errors import HipbuildError, InputError
from hipbuild.base.redaction import for_display, with_strings
from hipbuild.base.settings.load import load_settings
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.interface import Executor
from hipbuild.builder.executors.pool import ExecutorPool, executor_pool
from hipbuild.builder.job import RunOptions
from hipbuild.builder.matrix.expand import Shard
from hipbuild.builder.matrix.hints import add_hint_to_create_recipe
from hipbuild.builder.matrix.lock import Lock
from hipbuild.builder.matrix.release import attempt_of, by_release, release_or_hold
from hipbuild.builder.matrix.task import Task
from hipbuild.builder.plan.spec import BuildSpec, Pins
from hipbuild.builder.report import BuildResult, BuildRow, Report
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source
from hipbuild.recipe.origin import remember_argument
from hipbuild.rocm.interpreter import python_versions
from hipbuild.wheelhouse.store import LocalWheelhouse

# Enough to keep the job slots busy while some builds are configuring, linking or being checked.
_MAX_CONCURRENT_BUILDS = 4


def run_builds(
    specs: Sequence[BuildSpec],
    options: RunOptions,
    settings: Settings,
    report: Report,
    *,
    shard: Shard | None = None,
    locked: bool = False,
) -> None:
    """Build, fetch or dry-run each spec, and add the results to `report`, even on Ctrl-C.

    `shard` says which part of the project's matrix the specs cover. It is None for builds outside
    a matrix, which do not use the lock.
    """
    builds = _with_sources(specs, options, settings)
    lock = None
    if shard:
        lock = Lock.open(
            settings.project_dir,
            builds,
            frozen=locked,
            update=options.update,
            partial=shard != Shard(),
        )
    tasks = [_task_for(spec, source, lock) for spec, source in builds]
    with executor_pool(specs, settings, options) as pool:
        try:
            for task in tasks:
                events.info(f"planning {task.spec}")
                with task.attempt():
                    task.executor = pool.executor_for(task.spec, task.source, task.asked_pins)
            if options.dry_run or options.only_fetch:
                _run_each(tasks, _describe if options.dry_run else _fetch, labelled=len(tasks) > 1)
            else:
                _build_all(tasks, pool)
        finally:
            _release_all(tasks, pool.house, settings, is_matrix=lock is not None)
            for task in tasks:
                _add_to_report(report, task)
                if task.artifact and not options.dry_run:
                    argument = task.spec.project or str(task.spec.file.path)
                    remember_argument(task.artifact.name, argument, settings)
            if lock and not options.dry_run:
                used = [(task.spec, task.source, _pins_used_by(task, pool.house)) for task in tasks]
                lock.save(used)


def _with_sources(
    specs: Sequence[BuildSpec], options: RunOptions, settings: Settings
) -> list[tuple[BuildSpec, ChosenSource]]:
    """Pair each spec with its `ChosenSource`. Specs with the same source share one object."""
    sources: dict[object, ChosenSource] = {}
    builds = []
    for spec in specs:
        key = (spec.file.identity, spec.ref, spec.source)
        if key not in sources:
            pythons = _pythons_for_sdist(spec, specs, settings.project_dir)
            fetch_options = FetchOptions.of(
                settings, update=options.update, dry_run=options.dry_run
            )
            fetch_options = replace(fetch_options, pythons=pythons)
            sources[key] = choose_source(spec.file, fetch_options, ref=spec.ref, local=spec.source)
        builds.append((spec, sources[key]))
    return builds


def _task_for(spec: BuildSpec, source: ChosenSource, lock: Lock | None) -> Task:
    pins = lock.pins_for(spec, source) if lock else Pins()
    if pins.source and not source.provider.pin_to(pins.source):
        raise InputError(
            "outdated-lock",
            f"the recipe {spec.file.recipe.name} and the lock pin different sources",
            hint="update the lock with --update",
        )
    return Task(spec, source, pins)


def _pythons_for_sdist(
    spec: BuildSpec, specs: Sequence[BuildSpec], project_dir: Path
) -> tuple[tuple[int, int], ...]:
    """Return the Python versions that an sdist must support to be chosen as the spec's source.

    The result is empty unless the recipe has a PyPI source without a sha256.
    """
    recipe = spec.file.recipe
    sources = (recipe.source, *recipe.versions.values())
    if not any(source.pypi and not source.sha256 for source in sources):
        return ()
    requested = (other.python for other in specs if other.file == spec.file and not other.image)
    return python_versions(requested, project_dir)


def _build_all(tasks: Sequence[Task], pool: ExecutorPool) -> None:
    labelled = len(tasks) > 1
    if pool.batch:
        with pool.batch.submitting():
            _run_each(tasks, _submit, labelled=labelled)
    # Builds with the same key run in sequence, so that the later ones reuse the first one's work.
    queues: dict[str, list[Task]] = {}
    _run_each(tasks, lambda task, executor: queues.setdefault(executor.key, []).append(task))
    # Without the compiler launcher, concurrent builds could exceed the job limit.
    concurrency = min(pool.budget.jobs, _MAX_CONCURRENT_BUILDS) if pool.settings.launcher else 1
    work = [partial(_run_each, queue, _build, labelled=labelled) for queue in queues.values()]
    run_concurrently(work, concurrency)


def _run_each(
    tasks: Sequence[Task], action: Callable[[Task, Executor], None], *, labelled: bool = False
) -> None:
    for task in tasks:
        if task.executor and not task.errors:
            with task.attempt(labelled=labelled):
                action(task, task.executor)


def _describe(task: Task, executor: Executor) -> None:
    task.planned = executor.describe()
    task.state = "already built" if task.planned.published else "would build"


def _fetch(task: Task, executor: Executor) -> None:
    task.requirements, task.state = executor.fetch().requirements, "fetched"


def _submit(task: Task, executor: Executor) -> None:
    result = executor.submit()
    task.state = "fetched"
    if result:
        _record_result(task, result)


def _build(task: Task, executor: Executor) -> None:
    _record_result(task, executor.build())
    task.is_over = True


def _record_result(task: Task, result: BuildResult) -> None:
    task.artifact, task.seconds = result.artifact, result.seconds
    task.errors += result.errors
    if result.errors or not result.artifact:
        task.state = result.ending or "failed"
    else:
        task.state = "already built" if result.artifact.cached else "built"


def _release_all(
    tasks: Sequence[Task], wheelhouse: LocalWheelhouse, settings: Settings, *, is_matrix: bool
) -> None:
    for group in by_release(tasks):
        with group[0].attempt():
            if settings.build and not is_matrix:  # This run's flags say nothing about the matrix.
                settings = load_settings(settings.project_dir)
            attempt = attempt_of(group, tasks, wheelhouse, settings, is_matrix=is_matrix)
            held = release_or_hold(wheelhouse, attempt)
            for task in group:
                task.artifact = replace(task.artifact, held=held) if task.artifact else None


def _add_to_report(report: Report, task: Task) -> None:
    spec = task.spec
    if task.artifact:
        report.artifacts.append(task.artifact)
        report.seconds.setdefault(task.artifact.path, task.seconds)
    if task.planned:
        report.planned.append(task.planned)
    for error in task.errors:
        _add_error(report, error, spec)
    declared = spec.file.recipe.options
    non_default = {name: v for name, v in spec.options.items() if v != declared[name].default}
    report.rows.append(
        BuildRow(
            recipe=spec.file.recipe.name,
            targets=tuple(map(str, spec.targets)),
            ref=spec.ref,
            options=with_strings(non_default, for_display),
            rocm=spec.rocm,
            python=spec.python,
            torch=spec.torch,
            image=for_display(spec.image) if spec.image else None,
            state=task.state,
            held=task.artifact.held if task.artifact else None,
            path=task.artifact.path if task.artifact else None,
        )
    )


def _add_error(report: Report, error: HipbuildError, spec: BuildSpec) -> None:
    if spec.project:
        add_hint_to_create_recipe(error, spec)
    # Merge duplicates: an unreachable source gives the same error for every target.
    identity = spec.file.recipe.name, error.message, error.hint
    same = (
        other for other in report.errors if (other.recipe, other.message, other.hint) == identity
    )
    existing = next(same, None)
    if not existing:
        error.recipe = spec.file.recipe.name
        existing = error
        report.errors.append(error)
    existing.targets = tuple(dict.fromkeys([*existing.targets, *map(str, spec.targets)]))


def _pins_used_by(task: Task, wheelhouse: LocalWheelhouse) -> Pins:
    pins = task.executor.pins if task.executor else Pins()
    requirements = task.requirements or pins.requirements
    if task.artifact:
        requirements = wheelhouse.published(task.artifact.path.name).build_requirements
    return msgspec.structs.replace(pins, requirements=requirements)
