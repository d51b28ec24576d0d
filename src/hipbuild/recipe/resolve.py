"""Evaluate a recipe's `when` conditions for one build, and merge the parts that apply."""

import fnmatch
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipbuild.base.toml import Table
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import (
    LISTS_THAT_REPLACE,
    BinaryStep,
    CMakeStep,
    Condition,
    Cuda,
    Kind,
    MakeStep,
    OptionValue,
    Override,
    Patch,
    Recipe,
    RecipeCheck,
    Refusal,
    Requires,
    Verify,
    WheelStep,
)

_T = TypeVar("_T", bound=Table)
# msgspec omits a default from the build key only if it is the same object, not just an equal one.
_DEFAULT_CUDA = Cuda()


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The properties of a build that a `when` condition can test."""

    targets: tuple[Target, ...]
    options: Mapping[str, OptionValue]
    hip: Version | None
    version: Callable[[], Version]
    """Returns the package's version. It is a function because it may have to fetch the source."""


class Resolved(Table, frozen=True, kw_only=True):
    """A recipe with only the parts whose `when` matches one build. Placeholders are unexpanded."""

    name: str
    kind: Kind
    submodules: bool = True
    refusals: tuple[Refusal, ...] = ()
    fetched: tuple[str, ...] = ()
    """The names of the `[fetch]` sources that this build needs."""
    clean: tuple[str, ...]
    precompile: tuple[str, ...] = ()
    requires: Requires
    patches: tuple[Patch, ...] = ()
    cmake: CMakeStep | None
    make: MakeStep | None
    wheel: WheelStep
    binary: BinaryStep
    cuda: Cuda = _DEFAULT_CUDA
    verify: Verify
    checks: tuple[RecipeCheck, ...] = ()

    def templates(self) -> Iterator[str]:
        """Yield each value that may contain placeholders."""
        yield from step_templates(self)
        yield from file_templates(self)


def step_tables(part: Recipe | Override | Resolved) -> tuple[Mapping[str, OptionValue], ...]:
    """Return the tables that a recipe or override passes to CMake, make and the build backend.

    These are the defines, make variables, config settings and environment variables.
    """
    cmake, make, wheel = part.cmake or CMakeStep(), part.make or MakeStep(), part.wheel
    arguments = (cmake.define, make.variables, wheel.define, wheel.config_settings)
    return (*arguments, cmake.env, make.env, wheel.env)


def step_templates(part: Recipe | Override | Resolved) -> Iterator[str]:
    """Yield the values in a recipe or override that may use any placeholder, including paths.

    These are the build steps' variables and settings, and the patterns in `binary.files`.
    """
    for table in step_tables(part):
        yield from map(str, table.values())
    yield from (pattern for patterns in part.binary.files.values() for pattern in patterns)


def file_templates(part: Recipe | Override | Resolved) -> tuple[str, ...]:
    """Return a recipe's or override's names and patterns for files inside the artifact.

    They may use placeholders, except those for paths such as `{source}`.
    """
    patterns = part.verify.patterns if part.verify else ()
    return (*part.wheel.rename.values(), *part.wheel.exclude, *part.binary.exclude, *patterns)


def resolve(recipe: Recipe, facts: Conditions) -> Resolved:
    """Return the recipe as it applies to the build that `facts` describes.

    Overrides whose `when` matches are merged in. Patches, checks, `[fetch]` sources and
    `[[refuse]]` rules whose `when` does not match are dropped.
    """
    requires, verify = recipe.requires, recipe.verify
    cmake, make, wheel, binary = recipe.cmake, recipe.make, recipe.wheel, recipe.binary
    for override in recipe.override:
        if not condition_matches(override.when, facts):
            continue
        hip = ",".join(filter(None, (requires.hip, override.requires.hip)))
        gcc = max(requires.gcc, override.requires.gcc)
        requires = _merged("requires", requires, override.requires)
        requires = msgspec.structs.replace(requires, hip=hip, gcc=gcc)
        if override.cmake:
            cmake = _merged("cmake", cmake or CMakeStep(), override.cmake)
        if override.make:
            make = _merged("make", make or MakeStep(), override.make)
        wheel = _merged("wheel", wheel, override.wheel)
        binary = _merged("binary", binary, override.binary)
        verify = override.verify or verify
    return Resolved(
        name=recipe.name,
        kind=recipe.kind,
        submodules=recipe.submodules,
        refusals=tuple(
            refusal for refusal in recipe.refuse if condition_matches(refusal.when, facts)
        ),
        fetched=tuple(
            name for name, source in recipe.fetch.items() if condition_matches(source.when, facts)
        ),
        clean=recipe.clean,
        precompile=recipe.precompile,
        requires=requires,
        patches=tuple(patch for patch in recipe.patch if condition_matches(patch.when, facts)),
        cmake=cmake,
        make=make,
        wheel=wheel,
        binary=binary,
        cuda=_DEFAULT_CUDA if recipe.cuda == _DEFAULT_CUDA else recipe.cuda,
        verify=verify,
        checks=tuple(check for check in recipe.check if condition_matches(check.when, facts)),
    )


def _merged(table: str, base: _T, addition: _T) -> _T:
    changes = {}
    for field in msgspec.structs.fields(addition):
        if new := getattr(addition, field.name):
            replaces = f"{table}.{field.encode_name}" in LISTS_THAT_REPLACE
            changes[field.name] = new if replaces else merged_value(getattr(base, field.name), new)
    return msgspec.structs.replace(base, **changes)


def merged_value(old: Any, new: Any) -> Any:
    """Merge two values: tables are merged, lists are extended, and scalars are replaced."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged_value(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return type(old)([*old, *(item for item in new if item not in old)])
    return new


def condition_matches(when: Condition, facts: Conditions) -> bool:
    """Return whether every key of a `when` condition matches the build that `facts` describes."""
    patterns = (when.target,) if isinstance(when.target, str) else when.target
    names = [name for target in facts.targets for name in (target.processor, str(target))]
    if patterns and not any(fnmatch.filter(names, pattern.lower()) for pattern in patterns):
        return False
    if any(facts.options[name] != value for name, value in when.option.items()):
        return False
    if when.hip and not (facts.hip and hip_satisfies(facts.hip, when.hip)):
        return False
    # Compare the base version, because 0.50.0.dev0 already has the build options of 0.50.
    return not when.version or facts.version().base_version in SpecifierSet(when.version)


def hip_satisfies(hip: Version, specifier: str) -> bool:
    """Return whether HIP's major.minor version is in a range: 7.2.53211 matches `==7.2`."""
    return f"{hip.major}.{hip.minor}" in SpecifierSet(specifier)
