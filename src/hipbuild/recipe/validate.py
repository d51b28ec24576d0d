"""The rules of the recipe format that its types cannot state. Each fault comes with a hint."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from hipbuild.base.errors import InputError, suggest
from hipbuild.gfx.parse import parse_targets
from hipbuild.recipe.model import (
    BinaryStep,
    Condition,
    Override,
    OwnCheck,
    Recipe,
    Refusal,
    Source,
    WheelStep,
)
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.placeholders import PATH_NAMES, ROCM_PATH_NAMES, expand, names_in, values_for
from hipbuild.recipe.resolve import file_templates, step_templates

Faults = Iterator[tuple[str, str]]

BUILT_IN_CHECKS = (
    *("device-code", "targets", "kernels", "runpath", "wheel", "max-glibc", "runs-on", "torch"),
    *("host", "rocm", "rocblas", "libraries", "load", "gpu-probe", "gpu-gemm", "gpu-code"),
)
_BELONGS_TO = {"ref": ("git",), "commit": ("git",), "sha256": ("pypi", "url")}


def validate(recipe: Recipe) -> None:
    """Every branch is checked, also those that no build at hand would take."""
    for message, hint in _faults(recipe):
        raise InputError("bad-recipe", message, hint=hint)
    options = choose_options(recipe, {name: o.default for name, o in recipe.options.items()})
    values = values_for(
        (), options, some := Version("0") if recipe.needs_rocm else None, None, some
    )
    paths = dict.fromkeys(PATH_NAMES + (ROCM_PATH_NAMES if recipe.needs_rocm else ()), "")
    for part in recipe.parts:
        for template in step_templates(part):
            expand(template, values | paths)
        for template in file_templates(part):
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
        yield from _step_faults(recipe, part)
    for entries in (recipe.patch, recipe.override, recipe.check, recipe.refuse):
        for entry in entries:
            yield from _condition_faults(recipe, entry.when)
    for check in recipe.check:
        yield from _check_faults(check)
        rivals = (c.name for c in recipe.check if c is not check and c.when == check.when)
        if check.name in (*BUILT_IN_CHECKS, *rivals):
            yield f"the check {check.name} has the name of another", "give it one of its own"
    for refusal in recipe.refuse:
        yield from _refusal_faults(refusal)
    yield from _file_faults(recipe)
    yield from _secret_faults(recipe)


def _secret_faults(recipe: Recipe) -> Faults:
    """A secret is not in the build key, so it must decide nothing."""
    deciding = {name for when in recipe.conditions for name in when.option}
    in_files = set(names_in(text for part in recipe.parts for text in file_templates(part)))
    for name, option in recipe.options.items():
        if option.secret and (option.default != "" or option.choices):
            yield f"the secret option {name} has a value in the recipe", 'give it only default = ""'
        if option.secret and (name in deciding or f"option.{name}" in in_files):
            yield (
                f"the secret option {name} is in a condition or a file's name",
                "a secret is not in the build key, so use another option there",
            )


def _file_faults(recipe: Recipe) -> Faults:
    for header in recipe.precompile:
        yield from _inside_faults("precompile", header)
    for pattern in recipe.clean:
        yield from _inside_faults("clean", pattern)
        parts = PurePosixPath(pattern).parts
        if not parts or any("**" in part and part != "**" for part in parts):
            yield f"clean: {pattern} is not a pattern for files", 'write one such as "**/*.so"'
    if recipe.version_from:
        yield from _inside_faults("version-from.file", recipe.version_from.file)
        yield from _pattern_faults("version-from.pattern", recipe.version_from.pattern, groups=1)


def _step_faults(recipe: Recipe, part: Recipe | Override) -> Faults:
    if recipe.kind == "wheel" and part.binary != BinaryStep():
        yield "[binary] is not for a recipe of kind wheel", 'remove it, or set kind = "binary"'
    if recipe.kind == "binary" and (part.wheel != WheelStep() or part.requires.torch):
        yield "[wheel] and requires.torch are not for a binary", 'remove it, or set kind = "wheel"'
    for folder in part.binary.files:
        yield from _inside_faults("binary.files", folder)
    yield from _inside_faults("make.directory", (part.make and part.make.directory) or ".")
    for requirement in part.wheel.requires:
        try:
            Requirement(requirement)
        except InvalidRequirement:
            yield (
                f"wheel.requires: {requirement!r} names no package",
                'write one such as "wheel>=0.40"',
            )


def _check_faults(check: OwnCheck) -> Faults:
    place = f"the check {check.name}"
    if bool(check.script) == bool(check.command):
        yield f"{place} needs a script or a command", "give exactly one of them"
    if check.expect is not None and not check.find:
        yield f"{place} has expect, and no find", "add a pattern whose group is to be that text"
    if check.writes_code and check.runs == "once":
        yield f"{place} writes code, and has no target", 'set runs = "per-target"'
    yield from _inside_faults(place, check.command[0] if check.command else ".")
    yield from _pattern_faults(
        f"find of {place}", check.find or "", groups=check.expect is not None
    )


def _refusal_faults(refusal: Refusal) -> Faults:
    if not refusal.file:
        if refusal.has or refusal.lacks:
            yield "a refusal with has or lacks needs a file", "name the file to search"
        if refusal.when == Condition():
            yield "a refusal with no file and no when would refuse every build", "give it a when"
        return
    if bool(refusal.has) == bool(refusal.lacks):
        yield f"the refusal for {refusal.file} needs has or lacks", "give exactly one of them"
    yield from _inside_faults("refuse.file", refusal.file)
    yield from _pattern_faults("refuse", refusal.has or refusal.lacks or "", groups=0)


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


def _pattern_faults(place: str, pattern: str, *, groups: int) -> Faults:
    cure = "write a regular expression" + " with a group in parentheses" * bool(groups)
    try:
        if re.compile(pattern).groups < groups:
            yield f"{place} has no group", cure
    except (re.error, OverflowError, RecursionError) as error:
        yield f"{place} is wrong: {error}", cure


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
