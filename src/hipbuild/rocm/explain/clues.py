"""What follows from a log's facts and a sign's values, for the wording of a cause and its cure."""

import re
import shlex
from collections.abc import Iterator, Mapping

from packaging.version import Version

from hipbuild.base.errors import InputError
from hipbuild.gpu.binaries.needs import Needs, belongs_to
from hipbuild.gpu.targets.catalog import describe, is_integrated, is_listed
from hipbuild.gpu.targets.compatibility import sibling_of
from hipbuild.gpu.targets.hints import suggest_target
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.recipe.lookup import is_recipe_path, recipe_named
from hipbuild.rocm.explain.facts import package_name
from hipbuild.rocm.explain.failures import knowledge
from hipbuild.rocm.explain.wording import ShellText
from hipbuild.rocm.toolchain.debian.pins import load_pins
from hipbuild.rocm.torch.packages import names_rocm, pytorch_index

_Clues = Iterator[tuple[str, str]]


def with_clues(known: Mapping[str, str]) -> dict[str, str]:
    """Return what is known, together with all that can be derived from it."""
    clues = dict(known)
    clues.update(_of_target(clues.get("target")))
    clues.update(_of_installer(clues))
    if "package" in clues:
        clues.update(_of_package(clues))
    if "library" in clues:
        clues.update(_of_library(clues["library"]))
    if "component" in clues:
        clues.update(_of_component(clues["component"]))
    if "asked" in clues:
        clues.update(_of_refused(clues["asked"]))
    return clues


def _of_target(name: str | None) -> _Clues:
    yield "arch", ShellText(f" --arch {shlex.quote(name)}" if name else "")
    if not name:
        return
    yield "described", describe(name)
    if is_integrated(name):
        yield "integrated", name
    if sibling := sibling_of(Target(name)):
        yield from (("sibling", str(sibling.target)), ("override", sibling.setting))


def _of_installer(clues: Mapping[str, str]) -> _Clues:
    uses_uv = clues.get("installer") == "uv"
    yield "pip", ShellText("uv pip" if uses_uv else "python -m pip")
    if index := _torch_index(clues):
        yield "torch_index", index


def _torch_index(clues: Mapping[str, str]) -> str | None:
    """Return the log's own ROCm index, or else PyTorch's for the log's release of ROCm."""
    if names_rocm(clues.get("index", "")):
        return clues["index"]
    of_torch = re.search(r"\+rocm(\d+\.\d+)", clues.get("torch", ""))
    usual = Version(knowledge().usual_rocm)
    rocm = Version(of_torch[1] if of_torch else clues.get("rocm", str(usual)))
    # Later releases have their torch in AMD's indexes, and a log does not tell in which.
    return pytorch_index(rocm) if rocm.release[:2] <= usual.release else None


def _of_package(clues: Mapping[str, str]) -> _Clues:
    name = package_name(clues["package"])
    yield "package", name
    if clues.get("installer") == "hipbuild":  # It would be told to run what has just failed.
        return
    if found := None if is_recipe_path(name) else recipe_named(name, ()):
        yield "recipe", found.recipe.name
        words = ["hipbuild", found.recipe.kind, found.recipe.name]
    elif name == clues.get("sdist"):  # Else the index may have a stranger's package of that name.
        words = ["hipbuild", "wheel", f"pypi:{name}"]
    else:
        return
    yield "build", ShellText(shlex.join(words) + clues["arch"])


def _of_component(name: str) -> _Clues:
    """Yield the name for `requires.components`, if the managed ROCm offers this library."""
    offered = {each.replace("_", "-"): each for each in load_pins().components}
    if installable := offered.get(name.replace("_", "-").removesuffix("64")):
        yield "installable", installable


def _of_refused(asked: str) -> _Clues:
    try:
        targets = parse_targets([asked])
    except InputError as error:
        yield "correction", error.hint
        return
    if len(targets) > 1:
        yield "several", names_of(targets)
    elif targets and is_listed(targets[0].processor):
        yield "new_gpu", describe(asked)
    else:
        yield "guess", suggest_target(asked)


def _of_library(name: str) -> _Clues:
    for major in Needs(libraries=(name,)).hip_majors:
        yield "hip_major", str(major)
    if belongs_to("rocm", name):
        yield "rocm_library", name
    elif belongs_to("torch", name):
        yield "torch_library", name
