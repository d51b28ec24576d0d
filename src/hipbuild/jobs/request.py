"""From what the user asked for to one job per recipe and target. One failure stops no other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild import events
from hipbuild.builder import make_plan
from hipbuild.config import Settings, absolute
from hipbuild.errors import HipbuildError, InputError, from_os_error
from hipbuild.gfx import Target, check_can_share_a_file, detect_targets, parse_targets
from hipbuild.interpreter import find_interpreter
from hipbuild.jobs.build import BuildJob
from hipbuild.jobs.probe import ProbeBuilder
from hipbuild.jobs.report import Report
from hipbuild.jobs.verdicts import GpuPolicy
from hipbuild.recipe import Kind, OptionValue, RecipeFile, choose_options, load_recipe
from hipbuild.source import Fetching, choose_source
from hipbuild.wheelhouse import Wheelhouse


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
    groups = _target_groups(settings, fat=request.fat)
    recipes = _load_recipes(request, settings)
    options = _share_options(recipes, request.options)
    house = Wheelhouse.open(settings.wheelhouse)
    interpreter = find_interpreter(settings.python, settings.project_dir)
    fetching = Fetching(settings, update=request.update, dry_run=request.dry_run)
    local = None if request.source is None else absolute(request.source, Path.cwd())
    sources = [choose_source(file, fetching, ref=request.ref, local=local) for file in recipes]
    gpu = GpuPolicy(
        provide_probe=ProbeBuilder(interpreter, settings), is_required=request.require_gpu
    )
    for file, source, chosen in zip(recipes, sources, options, strict=True):
        for targets in groups:
            events.note(f"{file.recipe.name} for {', '.join(map(str, targets))}")
            try:
                plan = make_plan(
                    file, source, targets=targets, options=chosen, interpreter=interpreter
                )
                if plan.toolchain:
                    events.note(f"using {plan.toolchain}")
                job = BuildJob(plan, house, settings, update=request.update, gpu=gpu)
                if request.dry_run:
                    report.planned.append(job.describe())
                else:
                    artifact, errors = job.run()
                    report.artifacts.append(artifact)
                    report.errors.extend(errors)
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
