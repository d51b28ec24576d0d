"""Validate the rules of the recipe format that types cannot express."""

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
    Recipe,
    RecipeCheck,
    Refusal,
    Source,
    WheelStep,
)
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.placeholders import PATH_NAMES, ROCM_PATH_NAMES, expand, names_in, values_for
from hipbuild.recipe.resolve import file_templates, step_templates

# Each error is a message and a hint.
_Errors = Iterator[tuple[str, str]]

# The built-in checks of 0.1.0. Do not add newer checks: existing recipes may use their names.
_RESERVED_CHECKS = (
    *("device-code", "targets", "kernels", "runpath", "wheel", "max-glibc", "runs-on", "torch"),
    *("host", "rocm", "rocblas", "libraries", "load", "gpu-probe", "gpu-gemm", "gpu-code"),
)
_VALID_WITH = {"ref": ("git",), "commit": ("git",), "sha256": ("pypi", "url")}
_URL = re.compile(r"(https?://(\[[0-9a-f:]+\]|[^][/\s])+|file://)/.*")


def validate(recipe: Recipe) -> None:
    """Raise an error for the recipe's first problem, including in overrides that do not apply."""
    if error := next(_errors(recipe), None):
        message, hint = error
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


def _errors(recipe: Recipe) -> _Errors:
    yield from _source_errors("source", recipe.source, recipe.source.kinds)
    for name, source in recipe.versions.items():
        yield from _source_errors(f"versions.{name}", source, source.kinds or recipe.source.kinds)
    for name, source in recipe.fetch.items():
        yield from _fetch_errors(f"fetch.{name}", source)
    for version in filter(None, (recipe.version, recipe.source.version, *recipe.versions)):
        if not _parses_as(Version, version):
            yield f"{version!r} is not a valid version", "use a version such as 1.0 or 2.8.3.post2"
    for part in recipe.parts:
        yield from _specifier_errors("requires.hip", part.requires.hip)
        yield from _step_errors(recipe, part)
    for when in recipe.conditions:
        yield from _condition_errors(recipe, when)
    for check in recipe.check:
        yield from _check_errors(check)
        other_names = (c.name for c in recipe.check if c is not check and c.when == check.when)
        if check.name in (*_RESERVED_CHECKS, *other_names):
            yield f"the check name {check.name} is already in use", "choose a unique name"
    for refusal in recipe.refuse:
        yield from _refusal_errors(refusal)
    yield from _file_errors(recipe)
    yield from _secret_errors(recipe)


def _secret_errors(recipe: Recipe) -> _Errors:
    # A secret is not in the build key, so it must not affect the artifact.
    in_conditions = {name for when in recipe.conditions for name in when.option}
    in_files = set(names_in(text for part in recipe.parts for text in file_templates(part)))
    for name, option in recipe.options.items():
        if option.secret and (option.default != "" or option.choices):
            yield f"the secret option {name} has a value in the recipe", 'set only default = ""'
        if option.secret and (name in in_conditions or f"option.{name}" in in_files):
            yield (
                f"the secret option {name} is used in a condition or a file name",
                "a secret is not in the build key, so use another option there",
            )


def _file_errors(recipe: Recipe) -> _Errors:
    for header in recipe.precompile:
        yield from _relative_path_errors("precompile", header)
    for pattern in recipe.clean:
        yield from _relative_path_errors("clean", pattern)
        parts = PurePosixPath(pattern).parts
        if not parts or any("**" in part and part != "**" for part in parts):
            yield f"clean: {pattern} is not a valid glob", 'use a pattern such as "**/*.so"'
    if recipe.version_from:
        yield from _relative_path_errors("version-from.file", recipe.version_from.file)
        yield from _regex_errors("version-from.pattern", recipe.version_from.pattern, grouped=True)


def _step_errors(recipe: Recipe, part: Recipe | Override) -> _Errors:
    if recipe.kind == "wheel" and part.binary != BinaryStep():
        yield "[binary] is not allowed in a wheel recipe", 'remove it, or set kind = "binary"'
    if recipe.kind == "binary" and (part.wheel != WheelStep() or part.requires.torch):
        yield (
            "[wheel] and requires.torch are not allowed in a binary recipe",
            'remove them, or set kind = "wheel"',
        )
    for directory in part.binary.files:
        yield from _relative_path_errors("binary.files", directory)
    if part.make:
        yield from _relative_path_errors("make.directory", part.make.directory or ".")
    for text in part.wheel.requires:
        if not _parses_as(Requirement, text):
            yield (
                f"wheel.requires: {text!r} is not a valid requirement",
                'use a requirement such as "wheel>=0.40"',
            )


def _check_errors(check: RecipeCheck) -> _Errors:
    where = f"the check {check.name}"
    if bool(check.script) == bool(check.command):
        yield f"{where} needs a script or a command", "set exactly one of them"
    if check.expect is not None and not check.find:
        yield (
            f"{where} sets `expect` without `find`",
            "add a `find` pattern with a group that captures the expected text",
        )
    if check.writes_code and check.runs == "once":
        yield (
            f'{where} sets `writes-code`, but runs = "once" has no target',
            'set runs = "per-target"',
        )
    yield from _relative_path_errors(where, check.command[0] if check.command else ".")
    if check.find:
        yield from _regex_errors(f"find of {where}", check.find, grouped=check.expect is not None)


def _refusal_errors(refusal: Refusal) -> _Errors:
    if not refusal.file:
        if refusal.has or refusal.lacks:
            yield "[[refuse]] with `has` or `lacks` requires `file`", "specify the file to search"
        if refusal.when == Condition():
            yield (
                "[[refuse]] without `file` or `when` would reject every build",
                "add a `when` condition",
            )
        return
    if bool(refusal.has) == bool(refusal.lacks):
        yield f"[[refuse]] for {refusal.file} requires `has` or `lacks`", "set exactly one of them"
    yield from _relative_path_errors("refuse.file", refusal.file)
    yield from _regex_errors("refuse", refusal.has or refusal.lacks or "", grouped=False)


def _source_errors(where: str, source: Source, kinds: list[str]) -> _Errors:
    if len(kinds) != 1:
        has = " and ".join(kinds) or "no location"
        yield f"{where} has {has}", "set exactly one of git, pypi, url and path"
    for key, owners in _VALID_WITH.items():
        if getattr(source, key) and kinds[0] not in owners:
            yield (
                f"{where}.{key} cannot be used with {kinds[0]}",
                f"it needs {' or '.join(owners)}",
            )
    if source.pypi and not _parses_as(Requirement, source.pypi):
        yield (
            f"{where}.pypi: {source.pypi!r} is not a valid requirement",
            'write pypi = "name==1.0"',
        )
    if source.url and not _URL.fullmatch(source.url):
        yield f"{where}.url: {source.url} is not a URL", "start it with https://, or use path"
    yield from _relative_path_errors(f"{where}.subdirectory", source.subdirectory or ".")


def _fetch_errors(where: str, source: Source) -> _Errors:
    yield from _source_errors(where, source, source.kinds)
    if source.git and not source.commit:
        yield f"{where} is not pinned", "add the commit that `git ls-remote URL REF` prints"
    if (source.url or source.pypi) and not source.sha256:
        yield f"{where} is not pinned", "add the sha256 of the archive"
    if source.subdirectory or source.version:
        yield f"{where} does not support `subdirectory` or `version`", "remove that key"


def _relative_path_errors(where: str, path: str) -> _Errors:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        yield (
            f"{where}: {path} is outside the source",
            "use a path relative to the source directory",
        )


def _specifier_errors(where: str, specifier: str) -> _Errors:
    if not _parses_as(SpecifierSet, specifier):
        yield f"{where}: {specifier!r} is not a version range", 'use a range such as ">=6.1,<8"'
        return
    clauses = SpecifierSet(specifier)
    if where.endswith("hip") and any(re.match(r"\d+\.\d+\.[1-9]", c.version) for c in clauses):
        yield (
            f"{where}: the third part of a HIP version is a build number",
            "specify only the major and minor version, such as 7.2",
        )


def _regex_errors(where: str, pattern: str, *, grouped: bool) -> _Errors:
    hint = "write a regular expression" + (" with a group in parentheses" if grouped else "")
    try:
        if not re.compile(pattern).groups and grouped:
            yield f"{where} has no group", hint
    except (re.error, OverflowError, RecursionError) as error:
        yield f"{where} is not a valid regular expression: {error}", hint


def _condition_errors(recipe: Recipe, when: Condition) -> _Errors:
    yield from _specifier_errors("when.hip", when.hip)
    yield from _specifier_errors("when.version", when.version)
    for pattern in (when.target,) if isinstance(when.target, str) else when.target:
        if not pattern.lower().startswith("gfx"):
            yield (
                f"when.target: {pattern} does not match any target",
                "use a target such as gfx90a, or a pattern such as gfx11*",
            )
    for name, value in when.option.items():
        if name not in recipe.options:
            yield f"when.option: there is no option {name}", suggest(name, recipe.options)
            continue
        parsed = choose_options(recipe, {name: value})[name]
        if parsed != value:
            yield f"when.option.{name} can never be {value!r}", f"write {str(parsed).lower()}"


def _parses_as(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True
