"""From what the user asked for to one job per recipe and target. One failure stops no other."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hipbuild import events
from hipbuild.builder import job_budget, make_plan
from hipbuild.config import Settings, absolute
from hipbuild.errors import HipbuildError, InputError, from_os_error
from hipbuild.gfx import Target, check_can_share_a_file, detect_targets, parse_targets
from hipbuild.interpreter import find_interpreter
from hipbuild.jobs.build import BuildJob, jobs_for
from hipbuild.jobs.probe import ProbeBuilder
from hipbuild.jobs.report import Report
from hipbuild.jobs.together import run_together
from hipbuild.jobs.verdicts import GpuPolicy
from hipbuild.recipe import Kind, OptionValue, RecipeFile, choose_options, load_recipe
from hipbuild.source import Fetching, choose_source
from hipbuild.wheelhouse import Wheelhouse

# Enough to keep the slots filled while some configure, link or are checked.
_MOST_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class Request:
    recipes: Sequence[str]
    kind: Kind | None = None
    """The kind that they must be of, if it matters."""
    fat: bool = False
    ref: str | None = None
    source: str | Path | None = None
    options: Mapping[str, OptionValue] = field(default_factory=dict)
    update: bool = False
    require_gpu: bool = False
    dry_run: bool = False


def build_all(request: Request, settings: Settings, report: Report) -> None:
    """Fill `report` as the builds end. Bad input is raised before the first one starts."""
    with nullcontext() if request.dry_run else settings.cache_in_use():
        _build_all(request, settings, report)


def _build_all(request: Request, settings: Settings, report: Report) -> None:
    groups = _target_groups(settings, fat=request.fat)
    recipes = _load_recipes(request, settings)
    options = _share_options(recipes, request.options)
    house = Wheelhouse.open(settings.wheelhouse)
    interpreter = find_interpreter(settings.python, settings.project_dir)
    fetching = Fetching(settings, update=request.update, dry_run=request.dry_run)
    local = None if request.source is None else absolute(request.source, Path.cwd())
    sources = [choose_source(file, fetching, ref=request.ref, local=local) for file in recipes]
    plans = []
    for file, source, chosen in zip(recipes, sources, options, strict=True):
        for targets in groups:
            events.note(_title(file.recipe.name, targets))
            with _reported(report):
                plan = make_plan(
                    file, source, targets=targets, options=chosen, interpreter=interpreter
                )
                if plan.toolchain:
                    events.note(f"using {plan.toolchain}")
                plans.append(plan)
    with job_budget(jobs_for(plans, settings)) as budget:
        probes = ProbeBuilder(interpreter, settings, budget)
        gpu = GpuPolicy(provide_probe=probes, is_required=request.require_gpu)
        jobs = [BuildJob(plan, house, settings, request.update, gpu, budget) for plan in plans]
        if request.dry_run:
            for job in jobs:
                with _reported(report):
                    report.planned.append(job.describe())
        else:
            # With no launcher, nothing would hold builds side by side to the budget.
            _run_all(
                jobs, report, at_once=min(budget.jobs, _MOST_AT_ONCE) if settings.launcher else 1
            )


def _run_all(jobs: Sequence[BuildJob], report: Report, at_once: int) -> None:
    """The report is in the order of `jobs`, however they end."""
    parts = [Report() for _ in jobs]
    # One wheel without device code serves all targets. The first of its jobs builds it.
    by_key: dict[str, list[int]] = {}
    for number, job in enumerate(jobs):
        with _reported(parts[number]):
            by_key.setdefault(job.plan.request_key, []).append(number)

    def run(numbers: list[int]) -> None:
        for job, part in ((jobs[number], parts[number]) for number in numbers):
            title = _title(job.plan.recipe.name, job.plan.targets)
            with _reported(part), events.labelled(title) if len(jobs) > 1 else nullcontext():
                artifact, errors = job.run()
                part.artifacts.append(artifact)
                part.errors.extend(errors)

    try:
        run_together([partial(run, numbers) for numbers in by_key.values()], at_once)
    finally:
        for part in parts:
            report.artifacts.extend(part.artifacts)
            for error in part.errors:
                _add_once(report, error)


def _title(recipe: str, targets: Sequence[Target]) -> str:
    return f"{recipe} for {', '.join(map(str, targets))}"


@contextmanager
def _reported(report: Report) -> Iterator[None]:
    try:
        yield
    except (HipbuildError, OSError) as error:
        _add_once(report, from_os_error(error) if isinstance(error, OSError) else error)


def _add_once(report: Report, error: HipbuildError) -> None:
    """A source that is out of reach fails for every target, in the same words."""
    if all((error.message, error.hint) != (seen.message, seen.hint) for seen in report.errors):
        report.errors.append(error)


def _target_groups(settings: Settings, *, fat: bool) -> list[tuple[Target, ...]]:
    targets = parse_targets(settings.arch)
    if not settings.arch and (targets := detect_targets()):
        events.note(f"no --arch; this machine has {', '.join(map(str, targets))}")
    if not targets:
        raise InputError(
            "no-target",
            "no target was given"
            + ("" if settings.arch else ", and this machine shows no AMD GPU"),
            hint="name the GPU that will run the build: --arch gfx90a, or --arch MI210",
        )
    if not fat:
        return [(target,) for target in targets]
    check_can_share_a_file(targets)
    return [targets]


def _load_recipes(request: Request, settings: Settings) -> list[RecipeFile]:
    loaded = (load_recipe(name, settings.recipe_dirs) for name in request.recipes)
    recipes = list({file.path: file for file in loaded}.values())
    for flag, value in (("--ref", request.ref), ("--source", request.source)):
        if value == "":
            raise InputError("bad-usage", f"{flag} is empty", hint="give it a value, or drop it")
        if value and len(recipes) != 1:
            raise InputError(
                "bad-usage", f"{flag} needs exactly one recipe", hint="build the recipes one by one"
            )
    for file in recipes:
        if request.kind not in (None, file.recipe.kind):
            raise InputError(
                "wrong-kind",
                f"the recipe {file.recipe.name} is of kind {file.recipe.kind}, not {request.kind}",
                hint=f"build it with: hipbuild {file.recipe.kind} {file.recipe.name}",
            )
    return recipes


def _share_options(
    recipes: Sequence[RecipeFile], given: Mapping[str, OptionValue]
) -> list[dict[str, OptionValue]]:
    """Each recipe takes the options that it has. One that none has is an error."""
    known = {name for file in recipes for name in file.recipe.options}
    return [
        choose_options(
            file.recipe,
            {k: v for k, v in given.items() if k in file.recipe.options or k not in known},
        )
        for file in recipes
    ]
