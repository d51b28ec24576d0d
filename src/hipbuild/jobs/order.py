"""What the user asks for, by flags or in a matrix, as one order for each artifact."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from hipbuild.config import FILE_NAME, MatrixEntry, Settings, absolute
from hipbuild.errors import InputError
from hipbuild.gfx import Target, check_can_share_a_file, detect_targets, parse_targets
from hipbuild.recipe import Kind, OptionValue, RecipeFile, choose_options, load_recipe


@dataclass(frozen=True, kw_only=True)
class Request:
    recipes: Sequence[str]
    kind: Kind | None = None
    """The kind that they must be of, if it matters."""
    fat: bool = False
    ref: str | None = None
    source: str | Path | None = None
    options: Mapping[str, OptionValue] = field(default_factory=dict)


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """All that another machine needs to be told of one build, besides the settings."""

    file: RecipeFile
    targets: tuple[Target, ...]
    options: dict[str, OptionValue]
    ref: str | None
    source: Path | None
    rocm: str | None
    python: str | None
    image: str | None

    def __str__(self) -> str:
        return f"{self.file.recipe.name} for {', '.join(map(str, self.targets))}"

    def applied_to(self, settings: Settings) -> Settings:
        return replace(settings, rocm=self.rocm, python=self.python, image=self.image)


def orders_of(request: Request, settings: Settings) -> list[Order]:
    groups = _target_groups(settings, fat=request.fat)
    recipes = _load_recipes(request, settings)
    return [
        Order(
            file=file,
            targets=targets,
            options=options,
            ref=request.ref,
            source=None if request.source is None else absolute(request.source, Path.cwd()),
            rocm=settings.rocm,
            python=settings.python,
            image=settings.image,
        )
        for file, options in zip(recipes, _share_options(recipes, request.options), strict=True)
        for targets in groups
    ]


def orders_of_matrix(settings: Settings) -> list[Order]:
    if not settings.build:
        raise InputError(
            "no-matrix",
            f"{settings.project_dir / FILE_NAME} lists nothing to build",
            hint='add a table: [[build]], with recipe = "hip-probe" and arch = ["gfx90a"]',
        )
    orders: list[Order] = []
    for entry in settings.build:
        orders += [order for order in _expanded(entry, settings) if order not in orders]
    return orders


def _expanded(entry: MatrixEntry, settings: Settings) -> Iterator[Order]:
    """Each list is an axis."""
    axes = {name: _listed(getattr(entry, name)) for name in ("rocm", "python", "image")}
    axes = {name: values or [getattr(settings, name)] for name, values in axes.items()}
    options = {name: _listed(values) for name, values in entry.options.items()}
    own = replace(settings, arch=tuple(_listed(entry.arch)) or settings.arch)
    for ref, chosen, place in itertools.product(
        _listed(entry.ref) or [None], _combinations(options), _combinations(axes)
    ):
        request = Request(
            recipes=_listed(entry.recipe),
            fat=entry.fat,
            ref=ref,
            source=entry.source,
            options=chosen,
        )
        yield from orders_of(request, replace(own, **place))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple) else [value]


def _combinations(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]


def _target_groups(settings: Settings, *, fat: bool) -> list[tuple[Target, ...]]:
    targets = parse_targets(settings.arch) if settings.arch else detect_targets()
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
