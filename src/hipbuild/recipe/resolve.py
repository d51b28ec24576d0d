"""Apply a recipe's conditions to one build."""

import fnmatch
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipbuild.documents import Table
from hipbuild.gfx import Target
from hipbuild.recipe.model import (
    CMakeStep,
    Condition,
    OptionValue,
    OwnCheck,
    Patch,
    Recipe,
    Requires,
    Verify,
    WheelStep,
)

Step = TypeVar("Step", bound=CMakeStep)


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    targets: tuple[Target, ...]
    options: Mapping[str, OptionValue]
    hip: Version | None
    version: Callable[[], Version]
    """Called only if a condition asks: it may have to read the source."""


class Resolved(Table, frozen=True, kw_only=True):
    """What is left of a recipe once its conditions are decided. Placeholders still stand."""

    name: str
    clean: tuple[str, ...]
    requires: Requires
    patches: tuple[Patch, ...]
    cmake: CMakeStep | None
    wheel: WheelStep
    verify: Verify
    checks: tuple[OwnCheck, ...]

    def templates(self) -> Iterator[str]:
        yield from step_templates(self.cmake, self.wheel)
        yield from file_templates(self.wheel, self.verify)


def step_templates(cmake: CMakeStep | None, wheel: WheelStep) -> Iterator[str]:
    """The values that a build step is given."""
    for step in (cmake or CMakeStep(), wheel):
        yield from map(str, (*step.define.values(), *step.env.values()))
    yield from wheel.config_settings.values()


def file_templates(wheel: WheelStep, verify: Verify | None) -> tuple[str, ...]:
    """The values that name a wheel's files, where no folder of the build has a meaning."""
    return (*wheel.rename.values(), *wheel.exclude, *(verify.patterns if verify else ()))


def resolve(recipe: Recipe, given: Circumstances) -> Resolved:
    requires, cmake, wheel, verify = recipe.requires, recipe.cmake, recipe.wheel, recipe.verify
    for override in recipe.override:
        if not _holds(override.when, given):
            continue
        requires = Requires(
            hip=",".join(filter(None, (requires.hip, override.requires.hip))),
            components=tuple(dict.fromkeys(requires.components + override.requires.components)),
            torch=requires.torch or override.requires.torch,
        )
        if override.cmake:
            cmake = _merged(cmake or CMakeStep(), override.cmake)
        wheel = _merged(wheel, override.wheel)
        verify = override.verify or verify
    return Resolved(
        name=recipe.name,
        clean=recipe.clean,
        requires=requires,
        patches=tuple(patch for patch in recipe.patch if _holds(patch.when, given)),
        cmake=cmake,
        wheel=wheel,
        verify=verify,
        checks=tuple(check for check in recipe.check if _holds(check.when, given)),
    )


def _merged(base: Step, addition: Step) -> Step:
    """Tables merge, lists grow, and single values are replaced."""
    changes: dict[str, Any] = {}
    for name, new in msgspec.structs.asdict(addition).items():
        old = getattr(base, name)
        if isinstance(new, dict):
            changes[name] = old | new
        else:
            changes[name] = old + new if isinstance(new, tuple) else new or old
    return msgspec.structs.replace(base, **changes)


def _holds(when: Condition, given: Circumstances) -> bool:
    patterns = (when.target,) if isinstance(when.target, str) else when.target
    names = [name for target in given.targets for name in (target.processor, str(target))]
    if patterns and not any(fnmatch.filter(names, pattern.lower()) for pattern in patterns):
        return False
    if any(given.options[name] != value for name, value in when.option.items()):
        return False
    if when.hip and not (given.hip and hip_meets(given.hip, when.hip)):
        return False
    # 0.50.0.dev0 already has the switches of 0.50, so it counts as that.
    return not when.version or given.version().base_version in SpecifierSet(when.version)


def hip_meets(hip: Version, specifier: str) -> bool:
    """HIP's third number counts builds, so `==7.2` and `<=7.2` hold for 7.2.53211."""
    return f"{hip.major}.{hip.minor}" in SpecifierSet(specifier)
