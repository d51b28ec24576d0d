"""Compute the variables for the cause and fix templates from the values found in a log."""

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
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.recipe.lookup import is_recipe_path, recipe_named
from hipbuild.rocm.explain.facts import package_name
from hipbuild.rocm.explain.tables import load_tables
from hipbuild.rocm.explain.templates import ShellText
from hipbuild.rocm.toolchain.debian.pins import load_pins
from hipbuild.rocm.torch.packages import mentions_rocm, pytorch_index

_Variables = Iterator[tuple[str, str]]


def with_derived(known: Mapping[str, str]) -> dict[str, str]:
    """Return the template variables in `known`, plus those that can be computed from them.

    For example, `target` gives `arch`, the `--arch` option for a suggested command.
    """
    variables = dict(known)
    variables.update(_from_target(variables.get("target")))
    variables.update(_from_installer(variables))
    if "package" in variables:
        variables.update(_from_package(variables))
    if "module" in variables:
        variables["distribution"] = package_name(variables["module"])
    if "library" in variables:
        variables.update(_from_library(variables["library"]))
    if "component" in variables:
        variables.update(_from_component(variables["component"]))
    if "asked" in variables:
        variables.update(_from_rejected_target(variables["asked"]))
    return variables


def _from_target(name: str | None) -> _Variables:
    yield "arch", ShellText(f" --arch {shlex.quote(name)}" if name else "")
    if not name:
        return
    yield "described", describe(name)
    if is_integrated(name):
        yield "integrated", name
    if sibling := sibling_of(Target(name)):
        yield "sibling", str(sibling.target)
        yield "override", sibling.setting


def _from_installer(variables: Mapping[str, str]) -> _Variables:
    uses_uv = variables.get("installer") == "uv"
    yield "pip", ShellText("uv pip" if uses_uv else "python -m pip")
    if index := _torch_index(variables):
        yield "torch_index", index


def _torch_index(variables: Mapping[str, str]) -> str | None:
    """Return the URL of the index from which to suggest installing a ROCm torch, if known.

    This is the ROCm index that the log mentions, or else PyTorch's index for the ROCm version.
    """
    if mentions_rocm(variables.get("index", "")):
        return variables["index"]
    in_torch_version = re.search(r"\+rocm(\d+\.\d+)", variables.get("torch", ""))
    default = Version(load_tables().default_rocm)
    rocm = Version(in_torch_version[1] if in_torch_version else variables.get("rocm", str(default)))
    # torch for later releases is on one of AMD's indexes, and a log does not show which.
    return pytorch_index(rocm) if rocm.release[:2] <= default.release else None


def _from_package(variables: Mapping[str, str]) -> _Variables:
    """Yield template variables for the failing package: its name, recipe and build command."""
    name = package_name(variables["package"])
    yield "package", name
    if variables.get("installer") == "hipbuild":  # Do not suggest the command that just failed.
        return
    if found := None if is_recipe_path(name) else recipe_named(name, ()):
        yield "recipe", found.recipe.name
        command = ["hipbuild", found.recipe.kind, found.recipe.name]
    # Suggest PyPI only if the log shows an sdist download: the name may be an unrelated project's.
    elif name == variables.get("sdist"):
        command = ["hipbuild", "wheel", f"pypi:{name}"]
    else:
        return
    yield "build", ShellText(shlex.join(command) + variables["arch"])


def _from_component(name: str) -> _Variables:
    """Yield the variable `installable` if the managed ROCm offers the library `name`.

    Its value is the name to add to a recipe's `requires.components`.
    """
    offered = {component.replace("_", "-"): component for component in load_pins().components}
    if installable := offered.get(name.replace("_", "-").removesuffix("64")):
        yield "installable", installable


def _from_rejected_target(asked: str) -> _Variables:
    """Yield a template variable that explains why a compiler rejected the GPU target `asked`."""
    try:
        targets = parse_targets([asked])
    except InputError as error:
        yield "correction", error.hint
        return
    if len(targets) > 1:
        yield "several", format_targets(targets)
    elif targets and is_listed(targets[0].processor):
        yield "new_gpu", describe(asked)
    else:
        yield "guess", suggest_target(asked)


def _from_library(name: str) -> _Variables:
    for major in Needs(libraries=(name,)).hip_majors:
        yield "hip_major", str(major)
    if belongs_to("rocm", name):
        yield "rocm_library", name
    elif belongs_to("torch", name):
        yield "torch_library", name
