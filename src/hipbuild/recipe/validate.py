"""The rules of the recipe format that its types cannot state. Each fault comes with a hint."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from hipbuild.errors import InputError, suggest
from hipbuild.gfx import parse_targets
from hipbuild.recipe.model import Condition, Override, OwnCheck, Patch, Recipe, Source
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.placeholders import PATH_NAMES, ROCM_PATH_NAMES, expand, values_for
from hipbuild.recipe.resolve import file_templates, step_templates

Faults = Iterator[tuple[str, str]]

_BELONGS_TO = {"ref": ("git",), "commit": ("git",), "sha256": ("pypi", "url")}


def validate(recipe: Recipe) -> None:
    """Every branch is checked, also those that no build at hand would take."""
    for message, hint in _faults(recipe):
        raise InputError("bad-recipe", message, hint=hint)
    options = choose_options(recipe, {name: o.default for name, o in recipe.options.items()})
    values = values_for((), options, Version("0") if recipe.needs_rocm else None, None)
    paths = dict.fromkeys(PATH_NAMES + (ROCM_PATH_NAMES if recipe.needs_rocm else ()), "")
    for part in recipe.parts:
        for template in step_templates(part.cmake, part.wheel):
            expand(template, values | paths)
        for template in file_templates(part.wheel, part.verify):
            expand(template, values)
        parse_targets(part.verify.extra_targets if part.verify else ())


def _faults(recipe: Recipe) -> Faults:
    yield from _source_faults("source", recipe.source, recipe.source.kinds)
    for name, source in recipe.versions.items():
        yield from _source_faults(f"versions.{name}", source, source.kinds or recipe.source.kinds)
    for version in filter(None, (recipe.version, recipe.source.version, *recipe.versions)):
        try:
            Version(version)
        except InvalidVersion:
            yield f"{version!r} is not a version", "write one such as 1.0 or 2.8.3.post2"
    for part in recipe.parts:
        yield from _specifier_faults("requires.hip", part.requires.hip)
    conditional: list[Patch | Override | OwnCheck] = [
        *recipe.patch,
        *recipe.override,
        *recipe.check,
    ]
    for entry in conditional:
        yield from _condition_faults(recipe, entry.when)
    for pattern in recipe.clean:
        yield from _inside_faults("clean", pattern)
        parts = PurePosixPath(pattern).parts
        if not parts or any("**" in part and part != "**" for part in parts):
            yield f"clean: {pattern} is not a pattern for files", 'write one such as "**/*.so"'
    if recipe.version_from:
        yield from _inside_faults("version-from.file", recipe.version_from.file)
        yield from _pattern_faults(recipe.version_from.pattern)


def _source_faults(place: str, source: Source, kinds: list[str]) -> Faults:
    if len(kinds) != 1:
        has = " and ".join(kinds) or "no location"
        yield f"{place} has {has}", "give exactly one of git, pypi, url and path"
    for key, owners in _BELONGS_TO.items():
        if getattr(source, key) and kinds[0] not in owners:
            yield f"{place}.{key} does not go with {kinds[0]}", f"it is for {' and '.join(owners)}"
    if source.pypi:
        try:
            Requirement(source.pypi)
        except InvalidRequirement:
            yield f"{place}.pypi: {source.pypi!r} names no package", 'write pypi = "name==1.0"'
    if source.url and not re.fullmatch(
        r"(https?://(\[[0-9a-f:]+\]|[^][/\s])+|file://)/.*", source.url
    ):
        yield f"{place}.url: {source.url} is not a URL", "start it with https://, or use path"
    yield from _inside_faults(f"{place}.subdirectory", source.subdirectory or ".")


def _inside_faults(place: str, path: str) -> Faults:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        yield f"{place}: {path} is outside the source", "write it relative to the source's folder"


def _specifier_faults(place: str, specifier: str) -> Faults:
    try:
        clauses = SpecifierSet(specifier)
    except InvalidSpecifier:
        yield f"{place}: {specifier!r} is not a version range", 'write one such as ">=6.1,<8"'
        return
    if place.endswith("hip") and any(re.match(r"\d+\.\d+\.[1-9]", c.version) for c in clauses):
        yield f"{place}: HIP's third number counts builds", "give a major and a minor, as in 7.2"


def _pattern_faults(pattern: str) -> Faults:
    try:
        groups = re.compile(pattern).groups
    except re.error:
        groups = 0
    if groups != 1:
        yield "version-from.pattern is wrong", "write a regular expression with exactly one group"


def _condition_faults(recipe: Recipe, when: Condition) -> Faults:
    yield from _specifier_faults("when.hip", when.hip)
    yield from _specifier_faults("when.version", when.version)
    for pattern in (when.target,) if isinstance(when.target, str) else when.target:
        if not pattern.lower().startswith("gfx"):
            yield f"when.target: {pattern} matches no target id", "write gfx90a, or gfx11*"
    for name, value in when.option.items():
        if name not in recipe.options:
            yield f"when.option: there is no option {name}", suggest(name, recipe.options)
        elif (meant := choose_options(recipe, {name: value})[name]) != value:
            yield f"when.option.{name} can never be {value!r}", f"write {str(meant).lower()}"
