"""`recipe list` and `recipe show`: list the available recipes, and resolve a recipe."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.base.redaction import redact, with_strings
from hipbuild.base.settings.model import Settings
from hipbuild.builder.plan.examine import plan_build
from hipbuild.builder.plan.spec import BuildSpec
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.recipe.extend import with_absolute_paths
from hipbuild.recipe.lookup import RecipeFile, load_recipe, recipe_paths
from hipbuild.recipe.model import Condition, OptionValue, Recipe, Source
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.placeholders import expand_known
from hipbuild.recipe.resolve import Resolved
from hipbuild.rocm.interpreter import find_interpreter

_TEMPLATE_TABLES = ("cmake", "make", "wheel", "binary", "verify")


@dataclass(frozen=True, kw_only=True)
class RecipeEntry:
    """One row of `hipbuild recipe list`."""

    name: str
    kind: str
    aliases: tuple[str, ...]
    description: str
    versions: tuple[str, ...]
    """The package versions that the recipe can build, with the default first."""
    options: dict[str, OptionValue]
    path: Path


def list_recipes(recipe_dirs: Sequence[Path]) -> Iterator[RecipeEntry]:
    """Yield the available recipes. If several have the same name, only the first is yielded."""
    seen = set()
    for path in recipe_paths(recipe_dirs):
        try:
            recipe = load_recipe(str(path), recipe_dirs).recipe
        except InputError as error:
            events.warn(error.message)
            continue
        name = canonicalize_name(recipe.name)
        if name not in seen:
            seen.add(name)
            default = recipe.source.version or recipe.version
            yield RecipeEntry(
                name=recipe.name,
                kind=recipe.kind,
                aliases=recipe.aliases,
                description=recipe.description,
                versions=tuple(filter(None, (default, *recipe.versions))),
                options={name: option.default for name, option in recipe.options.items()},
                path=path,
            )


def resolved_table(
    file: RecipeFile,
    settings: Settings,
    *,
    ref: str | None,
    local: Path | None,
    options: Mapping[str, OptionValue],
) -> dict[str, Any]:
    """Return the recipe as a TOML table, merged with the recipe that it extends.

    If a target is configured, also apply conditions and expand placeholders, as a build would.
    """
    chosen = choose_options(file.recipe, options)
    targets = parse_targets(settings.arch)
    if not targets:
        if ref or local or options:
            message = "--ref, --source and -o require a target"
            raise InputError("no-target", message, hint="specify one with --arch")
        return _table(file.recipe, file)
    source = choose_source(file, FetchOptions.of(settings, dry_run=True), ref=ref, local=local)
    python = find_interpreter(settings.python, settings.project_dir)
    spec = BuildSpec(file=file, targets=targets, options=chosen)
    plan, _ = plan_build(spec, source, python, settings)
    secret = {name for name, option in file.recipe.options.items() if option.secret}
    table = _table(_with_conditions_applied(file.recipe, plan.recipe, source.location), file)
    # The result is printed, so do not expand the placeholders of secrets.
    values = {k: v for k, v in plan.values.items() if k.removeprefix("option.") not in secret}
    values = with_strings(values, _without_secrets)
    for name in table.keys() & _TEMPLATE_TABLES:
        table[name] = with_strings(table[name], lambda template: expand_known(template, values))
    return table


def _with_conditions_applied(recipe: Recipe, resolved: Resolved, location: Source) -> Recipe:
    def unconditional(entries: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(msgspec.structs.replace(entry, when=Condition()) for entry in entries)

    fetched = tuple(recipe.fetch[name] for name in resolved.fetched)
    resolved_keys = ("requires", "cmake", "make", "wheel", "binary", "verify")
    return msgspec.structs.replace(
        recipe,
        **{name: getattr(resolved, name) for name in resolved_keys},
        source=location,
        versions={},
        options={name: option for name, option in recipe.options.items() if option.secret},
        override=(),
        fetch=dict(zip(resolved.fetched, unconditional(fetched), strict=True)),
        patch=unconditional(resolved.patches),
        check=unconditional(resolved.checks),
        refuse=unconditional(resolved.refusals),
    )


def _table(recipe: Recipe, file: RecipeFile) -> dict[str, Any]:
    table = with_absolute_paths(recipe, file.locate)
    table.pop("extends", None)
    listed = (entry for key in ("patch", "check", "refuse") for entry in table.get(key, ()))
    for entry in (table, *listed, *table.get("fetch", {}).values()):
        for key in ("when", "requires", "wheel", "binary"):
            if entry.get(key) == {}:
                del entry[key]
    redacted: dict[str, Any] = with_strings(table, _without_secrets)
    return redacted


def _without_secrets(text: str) -> str:
    redacted = redact(text)
    if redacted != text:
        events.warn(
            f"{redacted} is shown without its credentials or query; restore them if you copy it"
        )
    return redacted
