"""The rules of the recipe format that its types cannot state. Each fault comes with a hint."""

import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipbuild.base.errors import InputError, suggest
from hipbuild.gpu.targets.parse import parse_targets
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

_Faults = Iterator[tuple[str, str]]

# These are the checks of 0.1.0. A later one does not belong here: a recipe may have had its name.
_RESERVED_CHECKS = (
    *("device-code", "targets", "kernels", "runpath", "wheel", "max-glibc", "runs-on", "torch"),
    *("host", "rocm", "rocblas", "libraries", "load", "gpu-probe", "gpu-gemm", "gpu-code"),
)
_BELONGS_TO = {"ref": ("git",), "commit": ("git",), "sha256": ("pypi", "url")}
_URL = re.compile(r"(https?://(\[[0-9a-f:]+\]|[^][/\s])+|file://)/.*")


def validate(recipe: Recipe) -> None:
    """Raise the recipe's first fault. Every branch is checked, whether or not a build takes it."""
    if fault := next(_faults(recipe), None):
        message, hint = fault
        raise InputError("bad-recipe", message, hint=hint)
    options = choose_options(recipe, {name: o.default for name, o in recipe.options.items()})
    any_version = Version("0") if recipe.needs_rocm else None
    values = values_for((), options, hip=any_version, torch_hip=None, rocm=any_version)
    paths = dict.fromkeys(PATH_NAMES + (ROCM_PATH_NAMES if recipe.needs_rocm else ()), "")
    for part in recipe.parts:
        for template in step_templates(part):
            expand(template, values | paths)
        for template in file_templates(part):
            expand(template, values)
        parse_targets(part.verify.extra_targets if part.verify else ())


def _faults(recipe: Recipe) -> _Faults:
    yield from _source_faults("source", recipe.source, recipe.source.kinds)
    for name, source in recipe.versions.items():
        yield from _source_faults(f"versions.{name}", source, source.kinds or recipe.source.kinds)
    for name, source in recipe.fetch.items():
        yield from _fetch_faults(f"fetch.{name}", source)
    for version in filter(None, (recipe.version, recipe.source.version, *recipe.versions)):
        if not _parses_as(Version, version):
            yield f"{version!r} is not a version", "write one such as 1.0 or 2.8.3.post2"
    for part in recipe.parts:
        yield from _specifier_faults("requires.hip", part.requires.hip)
        yield from _step_faults(recipe, part)
    for when in recipe.conditions:
        yield from _condition_faults(recipe, when)
    for check in recipe.check:
        yield from _check_faults(check)
        rivals = (c.name for c in recipe.check if c is not check and c.when == check.when)
        if check.name in (*_RESERVED_CHECKS, *rivals):
            yield f"the check {check.name} has the name of another", "give it one of its own"
    for refusal in recipe.refuse:
        yield from _refusal_faults(refusal)
    yield from _file_faults(recipe)
    yield from _secret_faults(recipe)


def _secret_faults(recipe: Recipe) -> _Faults:
    # A secret is not in the build key, so it must decide nothing.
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


def _file_faults(recipe: Recipe) -> _Faults:
    for header in recipe.precompile:
        yield from _inside_faults("precompile", header)
    for pattern in recipe.clean:
        yield from _inside_faults("clean", pattern)
        parts = PurePosixPath(pattern).parts
        if not parts or any("**" in part and part != "**" for part in parts):
            yield f"clean: {pattern} is not a pattern for files", 'write one such as "**/*.so"'
    if recipe.version_from:
        yield from _inside_faults("version-from.file", recipe.version_from.file)
        yield from _pattern_faults(
            "version-from.pattern", recipe.version_from.pattern, grouped=True
        )


def _step_faults(recipe: Recipe, part: Recipe | Override) -> _Faults:
    if recipe.kind == "wheel" and part.binary != BinaryStep():
        yield "[binary] is not for a recipe of kind wheel", 'remove it, or set kind = "binary"'
    if recipe.kind == "binary" and (part.wheel != WheelStep() or part.requires.torch):
        yield "[wheel] and requires.torch are not for a binary", 'remove it, or set kind = "wheel"'
    for folder in part.binary.files:
        yield from _inside_faults("binary.files", folder)
    if part.make:
        yield from _inside_faults("make.directory", part.make.directory or ".")
    for text in part.wheel.requires:
        if not _parses_as(Requirement, text):
            yield f"wheel.requires: {text!r} names no package", 'write one such as "wheel>=0.40"'


def _check_faults(check: OwnCheck) -> _Faults:
    place = f"the check {check.name}"
    if bool(check.script) == bool(check.command):
        yield f"{place} needs a script or a command", "give exactly one of them"
    if check.expect is not None and not check.find:
        yield f"{place} has expect, and no find", "add a pattern whose group is to be that text"
    if check.writes_code and check.runs == "once":
        yield f"{place} writes code, and has no target", 'set runs = "per-target"'
    yield from _inside_faults(place, check.command[0] if check.command else ".")
    if check.find:
        yield from _pattern_faults(f"find of {place}", check.find, grouped=check.expect is not None)


def _refusal_faults(refusal: Refusal) -> _Faults:
    if not refusal.file:
        if refusal.has or refusal.lacks:
            yield "a refusal with has or lacks needs a file", "name the file to search"
        if refusal.when == Condition():
            yield "a refusal with no file and no when would refuse every build", "give it a when"
        return
    if bool(refusal.has) == bool(refusal.lacks):
        yield f"the refusal for {refusal.file} needs has or lacks", "give exactly one of them"
    yield from _inside_faults("refuse.file", refusal.file)
    yield from _pattern_faults("refuse", refusal.has or refusal.lacks or "", grouped=False)


def _source_faults(place: str, source: Source, kinds: list[str]) -> _Faults:
    if len(kinds) != 1:
        has = " and ".join(kinds) or "no location"
        yield f"{place} has {has}", "give exactly one of git, pypi, url and path"
    for key, owners in _BELONGS_TO.items():
        if getattr(source, key) and kinds[0] not in owners:
            yield f"{place}.{key} does not go with {kinds[0]}", f"it is for {' and '.join(owners)}"
    if source.pypi and not _parses_as(Requirement, source.pypi):
        yield f"{place}.pypi: {source.pypi!r} names no package", 'write pypi = "name==1.0"'
    if source.url and not _URL.fullmatch(source.url):
        yield f"{place}.url: {source.url} is not a URL", "start it with https://, or use path"
    yield from _inside_faults(f"{place}.subdirectory", source.subdirectory or ".")


def _fetch_faults(place: str, source: Source) -> _Faults:
    yield from _source_faults(place, source, source.kinds)
    if source.git and not source.commit:
        yield f"{place} is not pinned", "add the commit that `git ls-remote URL REF` prints"
    if (source.url or source.pypi) and not source.sha256:
        yield f"{place} is not pinned", "add the sha256 of the archive"
    if source.subdirectory or source.version:
        yield f"{place} takes neither subdirectory nor version", "remove that key"


def _inside_faults(place: str, path: str) -> _Faults:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        yield f"{place}: {path} is outside the source", "write it relative to the source's folder"


def _specifier_faults(place: str, specifier: str) -> _Faults:
    if not _parses_as(SpecifierSet, specifier):
        yield f"{place}: {specifier!r} is not a version range", 'write one such as ">=6.1,<8"'
        return
    clauses = SpecifierSet(specifier)
    if place.endswith("hip") and any(re.match(r"\d+\.\d+\.[1-9]", c.version) for c in clauses):
        yield f"{place}: HIP's third number counts builds", "give a major and a minor, as in 7.2"


def _pattern_faults(place: str, pattern: str, *, grouped: bool) -> _Faults:
    cure = "write a regular expression" + (" with a group in parentheses" if grouped else "")
    try:
        if not re.compile(pattern).groups and grouped:
            yield f"{place} has no group", cure
    except (re.error, OverflowError, RecursionError) as error:
        yield f"{place} is wrong: {error}", cure


def _condition_faults(recipe: Recipe, when: Condition) -> _Faults:
    yield from _specifier_faults("when.hip", when.hip)
    yield from _specifier_faults("when.version", when.version)
    for pattern in (when.target,) if isinstance(when.target, str) else when.target:
        if not pattern.lower().startswith("gfx"):
            yield f"when.target: {pattern} matches no target id", "write gfx90a, or gfx11*"
    for name, value in when.option.items():
        if name not in recipe.options:
            yield f"when.option: there is no option {name}", suggest(name, recipe.options)
            continue
        meant = choose_options(recipe, {name: value})[name]
        if meant != value:
            yield f"when.option.{name} can never be {value!r}", f"write {str(meant).lower()}"


def _parses_as(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True
