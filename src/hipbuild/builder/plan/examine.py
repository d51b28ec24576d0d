"""Collect the inputs of a plan: choose the compilers, and inspect the machine and the source."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.version import Version

from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import index_named
from hipbuild.base.programs import build_tool_versions
from hipbuild.base.redaction import hide
from hipbuild.base.settings.model import Settings
from hipbuild.base.value_cache import ValueCache
from hipbuild.builder.plan.code_format import CodeFormat, choose_code_format
from hipbuild.builder.plan.cuda_layer import layer_digest
from hipbuild.builder.plan.make import likely_secrets, make_plan
from hipbuild.builder.plan.model import BuildMachine, Plan, RocmFacts
from hipbuild.builder.plan.spec import BuildSpec
from hipbuild.builder.plan.torch_components import components_for_torch
from hipbuild.builder.plan.variables import passed_variables
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.builder.source.patch import LoadedPatch, load_patch
from hipbuild.checks.options import CheckOptions
from hipbuild.recipe.model import Recipe
from hipbuild.recipe.resolve import Conditions, Resolved, resolve
from hipbuild.recipe.scripts import load_scripts
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.choose import ToolchainChoice, ToolchainNeeds, choose_toolchain
from hipbuild.rocm.toolchain.host import Host, find_host, identify_library
from hipbuild.rocm.toolchain.self_test import run_self_test
from hipbuild.rocm.torch.hip import find_torch_hip, hip_from_version_or_url
from hipbuild.rocm.torch.view import view_of_torch


def plan_build(
    spec: BuildSpec, source: ChosenSource, python: Interpreter, settings: Settings
) -> tuple[Plan, ToolchainChoice | None]:
    """Return the plan for a build, and the chosen toolchain.

    Checks that can reject the build run first, because inspecting the source may need a download.
    """
    unresolved = spec.file.recipe
    value_cache = source.fetching.value_cache
    variables = passed_variables(settings)
    host = _find_host(unresolved, variables, settings, value_cache)
    if unresolved.kind == "binary":  # A standalone program never shares a process with torch.
        python = replace(python, torch=None)
    torch_hip = toolchain = None
    if unresolved.needs_rocm and host:
        if unresolved.kind == "wheel":
            project_torch_hip = hip_from_version_or_url(
                settings.coming_torch or "", "the project's torch"
            )
            torch_hip = project_torch_hip or find_torch_hip(
                python.torch, python.executable, settings.project_dir
            )
        needs = ToolchainNeeds(
            recipe=unresolved.name,
            requires=lambda candidate: _recipe_for(candidate, spec, source, settings).requires,
            torch=torch_hip,
            self_test=lambda found: run_self_test(
                found, host, sorted(spec.targets), variables, value_cache
            ),
            dry_run=source.fetching.dry_run,
        )
        toolchain = choose_toolchain(settings, python, needs)
    recipe = _recipe_for(toolchain.candidate if toolchain else None, spec, source, settings)
    source.apply_refusals(recipe.refusals)
    if host:
        host.require_gcc(recipe.requires.gcc, recipe.name)
    _check_python(spec.file.path, recipe, python)
    patches = load_patches(spec, recipe)
    scripts = load_scripts(spec.file, recipe.checks)
    for text in likely_secrets(spec, recipe):
        hide(text)
    index = recipe.wheel.index
    libraries = recipe.requires.libraries
    torch_view = (
        view_of_torch(python.path, python.version, value_cache) if recipe.requires.torch else None
    )
    code_format = CodeFormat()
    if toolchain:
        code_format = choose_code_format(
            toolchain.candidate,
            spec.targets,
            python.torch,
            torch_hip,
            replace(CheckOptions.of(settings), value_cache=value_cache),
            may_compress=settings.compress and settings.launcher,
        )
    has_cuda_layer = recipe.requires.torch and recipe.cuda.compat and settings.launcher
    machine = BuildMachine(
        python=python,
        host=host,
        rocm=_facts_of(toolchain.candidate, recipe) if toolchain else None,
        torch_hip=torch_hip,
        torch_view=torch_view,
        tools=build_tool_versions(value_cache),
        libraries={name: identify_library(host, name) for name in libraries if host},
        variables=variables,
        secret_variables=settings.secret_env,
        index=index_named(index, spec.file.path.parent, settings) if index else None,
        image=settings.image_identity,
        runtime_paths=settings.runtime_paths,
        allows_network=settings.build_network,
        has_launcher=settings.launcher,
        cuda_layer=layer_digest() if has_cuda_layer else None,
        code_format=code_format,
    )
    return make_plan(spec, recipe, source.facts(), machine, patches, scripts), toolchain


def resolved_recipe(spec: BuildSpec, source: ChosenSource, hip: Version | None) -> Resolved:
    """Return the spec's recipe, with its conditions evaluated for this version of HIP."""
    conditions = Conditions(
        targets=spec.targets, options=spec.options, hip=hip, version=source.version
    )
    return resolve(spec.file.recipe, conditions)


def _recipe_for(
    rocm: Candidate | None, spec: BuildSpec, source: ChosenSource, settings: Settings
) -> Resolved:
    """Resolve the spec's recipe for a ROCm toolchain.

    With some toolchains, a build sees only the ROCm components that its recipe lists. For those, a
    recipe that builds against torch also gets the components that torch's headers need.
    """
    recipe = resolved_recipe(spec, source, rocm.hip if rocm else None)
    if not (recipe.requires.torch and rocm and rocm.hides_components):
        return recipe
    for_torch = components_for_torch(rocm, offline=settings.offline)
    components = tuple(dict.fromkeys([*recipe.requires.components, *for_torch]))
    requires = msgspec.structs.replace(recipe.requires, components=components)
    return msgspec.structs.replace(recipe, requires=requires)


def load_patches(spec: BuildSpec, recipe: Resolved) -> tuple[LoadedPatch, ...]:
    """Read the patches that apply to a build."""
    return tuple(load_patch(spec.file.locate(patch.file), patch.sha256) for patch in recipe.patches)


def _facts_of(toolchain: Candidate, recipe: Resolved) -> RocmFacts:
    identity = toolchain.identity(recipe.requires.components)
    return RocmFacts(release=toolchain.rocm, hip=toolchain.hip, identity=identity)


def _find_host(
    recipe: Recipe, variables: Mapping[str, str], settings: Settings, value_cache: ValueCache
) -> Host | None:
    non_secret = {name: text for name, text in variables.items() if name not in settings.secret_env}
    try:
        host = find_host(settings.host_compiler, non_secret, value_cache)
    except MissingError:
        if recipe.needs_rocm or settings.host_compiler:
            raise
        return None
    # Check this before the toolchain's self-test, where an old compiler gives confusing errors.
    host.require_gcc(recipe.requires.gcc, recipe.name)
    return host


def _check_python(path: Path, recipe: Resolved, python: Interpreter) -> None:
    if recipe.wheel.tag and not python.can_install(f"{recipe.wheel.tag}-linux"):
        raise InputError(
            "bad-recipe",
            f"{path}: {python.executable} cannot install a {recipe.wheel.tag} wheel",
            hint="correct wheel.tag, or specify another Python with --python",
        )
    if recipe.requires.torch and not (python.torch and python.torch.hip):
        raise MissingError(
            "missing-torch",
            f"{recipe.name} needs torch to build, and {python.executable} has no ROCm torch",
            hint="install a ROCm build of torch there, or specify another Python with --python",
        )
