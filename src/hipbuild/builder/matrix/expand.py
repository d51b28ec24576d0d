"""Expand a command's arguments, or hipbuild.toml's matrix, into a `BuildSpec` for each artifact."""

import itertools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError
from hipbuild.base.paths import absolute
from hipbuild.base.settings.forms import MatrixEntry
from hipbuild.base.settings.load import FILE_NAME
from hipbuild.base.settings.model import Settings
from hipbuild.builder.job import RunOptions
from hipbuild.builder.plan.spec import BuildSpec
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.gpu.targets.detection.choice import detect_targets
from hipbuild.gpu.targets.parse import check_can_share_a_file, parse_targets
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.recipe.lookup import RecipeFile, recipe_for_argument
from hipbuild.recipe.model import Kind, OptionValue
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.origin import build_command

_DEFAULT_OPTIONS = RunOptions()


@dataclass(frozen=True)
class Shard:
    """A filter, by recipe name and GPU target, on the builds in a project's matrix.

    An empty `names` or `targets` matches everything.
    """

    names: Sequence[str] = ()
    targets: Sequence[Target] = ()

    def has_targets(self, targets: Sequence[Target]) -> bool:
        """Return whether the shard includes a build for any of these targets."""
        return not self.targets or any(target in self.targets for target in targets)

    def has_recipe(self, written: str, file: RecipeFile) -> bool:
        """Return whether the names on the command line select a recipe of the matrix.

        A name can match the recipe's name, an alias, or `written`, which is the matrix's entry.
        """
        known = [written, file.recipe.name, *file.recipe.aliases]
        return not self.names or any(_matches_any(name, known) for name in self.names)


_FULL_MATRIX = Shard()


def _matches_any(name: str, known: Sequence[str]) -> bool:
    is_same_path = str(absolute(name, Path.cwd())) in known
    return is_same_path or canonicalize_name(name) in map(canonicalize_name, known)


def specs_of(
    names: Sequence[str],
    settings: Settings,
    *,
    kind: Kind | None = None,
    fat: bool,
    ref: str | None,
    source: str | Path | None,
    options: Mapping[str, OptionValue],
    torch: str | None = None,
    how: RunOptions = _DEFAULT_OPTIONS,
    shard: Shard = _FULL_MATRIX,
) -> list[BuildSpec]:
    """Return a `BuildSpec` for each named recipe or project and each GPU target.

    With `fat`, one spec covers all targets. Raises if `kind` is given and a recipe is of another
    kind.
    """
    projects: dict[Path, str] = {}

    def recipe_for(name: str) -> RecipeFile:
        if file := recipe_for_argument(name, settings.recipe_dirs):
            return file
        if ref or source:
            hint = "write pypi:NAME==VERSION, git+URL@REF, or the path of the source"
            raise InputError("bad-usage", "--ref and --source need a recipe", hint=hint)
        from hipbuild.builder.draft.commands import recipe_for_project

        fetching = FetchOptions.of(settings, update=how.update, dry_run=how.dry_run)
        draft = recipe_for_project(name, kind, settings, fetching)
        projects[draft.path] = name
        return draft

    groups = list(filter(shard.has_targets, target_groups(settings.arch, fat=fat)))
    files = {name: recipe_for(name) for name in names if groups}
    wanted = {file.identity for name, file in files.items() if shard.has_recipe(name, file)}
    if not wanted:
        return []
    recipes = list({file.identity: file for file in files.values()}.values())
    _check_usage(recipes, {"--ref": ref, "--source": source})
    for name, file in files.items():
        _check_kind(name, file, kind, settings.arch)
    python = settings.python
    if torch:
        from hipbuild.builder.matrix.torch_axis import python_with_torch

        python = str(python_with_torch(torch, settings, dry_run=how.dry_run))
    return [
        BuildSpec(
            file=file,
            project=projects.get(file.path),
            targets=targets,
            options=chosen,
            ref=ref,
            source=None if source is None else absolute(source, Path.cwd()),
            rocm=settings.rocm,
            python=python,
            torch=torch,
            image=settings.image,
        )
        for file, chosen in zip(recipes, _distribute_options(recipes, options), strict=True)
        for targets in groups
        if file.identity in wanted
    ]


def specs_of_matrix(
    settings: Settings, how: RunOptions = _DEFAULT_OPTIONS, shard: Shard = _FULL_MATRIX
) -> list[BuildSpec]:
    """Return a spec for each artifact that the project's hipbuild.toml lists for the shard."""
    if not settings.build:
        raise _no_matrix(settings.project_dir, shard)
    specs: list[BuildSpec] = []
    # Look up each name separately, so that a misspelled one is reported.
    for names in [[name] for name in shard.names] or [[]]:
        part = replace(shard, names=names)
        found = [
            spec for entry in settings.build for spec in _expand_entry(entry, settings, how, part)
        ]
        if not found:
            raise _not_in_matrix(names, shard.targets)
        for spec in found:
            if spec not in specs:
                specs.append(spec)
    built = {target for spec in specs for target in spec.targets}
    if missing := [target for target in shard.targets if target not in built]:
        raise _not_in_matrix(shard.names, missing)
    return specs


def _no_matrix(directory: Path, shard: Shard) -> InputError:
    message = f"there is no {FILE_NAME} in {directory}"
    if (directory / FILE_NAME).exists():
        message = f"{directory / FILE_NAME} lists nothing to build"
    targets = ",".join(map(str, shard.targets)) or "GPU"
    command = shlex.join(["hipbuild", "wheel", *(shard.names or ["RECIPE"]), "--arch", targets])
    hint = f"add a [[build]] table to {FILE_NAME}, or build without one: {command}"
    return InputError("no-matrix", message, hint=hint)


def _not_in_matrix(names: Sequence[str], targets: Sequence[Target]) -> InputError:
    what = f"no build of {', '.join(names)}" if names else "no build"
    where = f" for {format_targets(targets)}" if targets else ""
    hint = "to list the builds, run: hipbuild build --dry-run"
    return InputError("no-matrix", f"{FILE_NAME} lists {what}{where}", hint=hint)


def _expand_entry(
    entry: MatrixEntry, settings: Settings, how: RunOptions, shard: Shard
) -> Iterator[BuildSpec]:
    """Yield a `BuildSpec` for each combination of the values in a `[[build]]` table."""
    axes = {name: axis_values(getattr(entry, name)) for name in ("rocm", "python", "image")}
    axes = {name: values or [getattr(settings, name)] for name, values in axes.items()}
    options = {name: axis_values(values) for name, values in entry.options.items()}
    entry_settings = replace(settings, arch=tuple(axis_values(entry.arch)) or settings.arch)
    for ref, torch, chosen, overrides in itertools.product(
        axis_values(entry.ref) or [None],
        axis_values(entry.torch) or [None],
        combinations(options),
        combinations(axes),
    ):
        names = axis_values(entry.recipe)
        cell_settings = replace(entry_settings, **overrides)
        yield from specs_of(
            names,
            cell_settings,
            fat=entry.fat,
            ref=ref,
            source=entry.source,
            options=chosen,
            torch=torch,
            how=how,
            shard=shard,
        )


def axis_values(value: Any) -> list[Any]:
    """Return a matrix key's value as a list, whether it was written as one value or several."""
    return list(value) if isinstance(value, tuple) else [value]


def combinations(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Return the Cartesian product of the lists in `axes`, as dicts with the same keys."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def target_groups(arch: Sequence[str], *, fat: bool) -> list[tuple[Target, ...]]:
    """Return the targets of each build: one build for all if `fat`, otherwise one per target."""
    targets = parse_targets(arch) if arch else detect_targets()
    if not targets:
        raise InputError(
            "no-target",
            "no target was given" + ("" if arch else ", and no AMD GPU was detected"),
            hint="specify the GPU to build for: --arch gfx90a, or --arch MI210",
        )
    if not fat:
        return [(target,) for target in targets]
    check_can_share_a_file(targets)
    return [targets]


def _check_usage(recipes: Sequence[RecipeFile], flags: Mapping[str, object]) -> None:
    for flag, value in flags.items():
        if value == "":
            raise InputError("bad-usage", f"{flag} is empty", hint="specify a value, or omit it")
        if value and len(recipes) != 1:
            hint = "build one recipe at a time, or add a [[build]] table for each to hipbuild.toml"
            raise InputError("bad-usage", f"{flag} needs exactly one recipe", hint=hint)


def _check_kind(argument: str, file: RecipeFile, kind: Kind | None, arch: Sequence[str]) -> None:
    if kind not in (None, file.recipe.kind):
        raise InputError(
            "wrong-kind",
            f"the recipe {file.recipe.name} is of kind {file.recipe.kind}, not {kind}",
            hint=f"build it with: {build_command(file.recipe.kind, argument, arch)}",
        )


def _distribute_options(
    recipes: Sequence[RecipeFile], given: Mapping[str, OptionValue]
) -> list[dict[str, OptionValue]]:
    """Return each recipe's option values, taking from `given` the options that it declares.

    Raises if an option in `given` is declared by none of the recipes.
    """
    known = {name for file in recipes for name in file.recipe.options}
    return [
        choose_options(
            file.recipe,
            {k: v for k, v in given.items() if k in file.recipe.options or k not in known},
        )
        for file in recipes
    ]
