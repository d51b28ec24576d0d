"""Set up the toolchain and the launcher for a build's steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.records import digest_of
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.plan.requirements import Resolver
from hipbuild.builder.steps.baseline import note_source_files
from hipbuild.builder.steps.budget import Budget
from hipbuild.builder.steps.ccache import PRECOMPILED, CompilerCache, find_ccache, header_cache_size
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.builder.steps.gpu_tools import install_gpu_tools
from hipbuild.builder.steps.isolation import arrange_mounts, can_cut_network
from hipbuild.builder.steps.launcher_self_test import REVISION, reason_not_to_split
from hipbuild.builder.steps.launching import Launcher, path_maps
from hipbuild.builder.steps.shared_includes import survey_includes
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.model import Toolchain
from hipbuild.rocm.toolchain.self_test import run_self_test
from hipbuild.wheelhouse.inputs import PACKAGING_REVISION


def set_up(
    plan: Plan,
    workspace: Workspace,
    project: Path,
    *,
    rocm: Candidate | None,
    resolver: Resolver,
    cache: CompilerCache,
    budget: Budget | None,
) -> BuildEnvironment:
    """Set up the toolchain, isolation and compiler launcher, and return the `BuildEnvironment`.

    `budget` is None if nothing will be compiled. The launcher is then not installed.
    """
    note_source_files(workspace.root)
    machine = plan.machine
    toolchain = launcher = None
    other_rocm: list[str] = []
    if rocm and machine.host:
        run_self_test(
            rocm.provide(()), machine.host, plan.targets, machine.variables, cache.value_cache
        )
        toolchain = rocm.view(plan.recipe.requires.components, workspace.plain_root / "toolchain")
        toolchain.configure_own_clang(machine.host, path_maps(workspace.root, toolchain))
        shims = install_gpu_tools(plan.targets, workspace / "tools", toolchain)
        other_rocm = arrange_mounts(workspace, toolchain, shims, imports_torch=bool(plan.torch))
    if budget:
        launcher = _launcher_for(plan, workspace, project, toolchain, cache, budget, other_rocm)
    if launcher and toolchain:  # AMD's names for its clang.
        for name in ("clang", "clang++"):
            (workspace / f"tools/amd{name}").symlink_to(launcher.clang.with_name(name))
    needs_network = machine.allows_network or (machine.has_launcher and cache.needs_network)
    return BuildEnvironment(
        plan=plan,
        workspace=workspace,
        project=project,
        toolchain=toolchain,
        resolver=resolver,
        jobs=budget.jobs if budget else 1,
        cuts_network=not needs_network and can_cut_network(),
        launcher=launcher,
    )


def _launcher_for(
    plan: Plan,
    workspace: Workspace,
    project: Path,
    toolchain: Toolchain | None,
    cache: CompilerCache,
    budget: Budget,
    other_rocm: list[str],
) -> Launcher | None:
    if not (plan.machine.has_launcher and plan.machine.host):
        return None
    ccache = find_ccache([toolchain.root, *cache.managed_roots] if toolchain else [])
    if toolchain and not ccache:
        events.note("ccache 4.4 or later was not found on PATH, so compiled code is not cached")
    python_dirs = {"python": plan.machine.python.include_dir}
    if plan.torch:
        python_dirs["torch"] = plan.torch.directory
    install = partial(
        Launcher.install,
        host=plan.machine.host,
        toolchain=toolchain,
        outside=python_dirs | _rocm_directory(toolchain),
        compress=plan.compresses,
        code_object_version=plan.machine.code_format.code_object_version,
        ccache=str(ccache) if ccache else None,
        pool=str(budget.pool),
    )
    with files.locked(budget.pool / "trial", None):
        # Do not repeat a failed self-test in the same run.
        failed = budget.pool / f"trial-failed-{digest_of(_compiler_identity(plan))}"
        split = bool(toolchain and not failed.exists())
        if toolchain and split and not _may_split(install, plan, toolchain, ccache, cache):
            split = False
            failed.touch()
    includes = survey_includes(project)
    maps = (f"-ffile-prefix-map={path}={name}" for name, path in python_dirs.items())
    return install(
        workspace.root,
        plain_name=workspace.plain_root,
        salt=_compiler_identity(plan),
        flags=[*path_maps(workspace.root, toolchain), *maps],
        split=split,
        other_rocm=other_rocm,
        torch=str(plan.torch.directory) if plan.torch else None,
        python_flags=plan.machine.python.cflags,
        headers=[_header(project, name) for name in plan.recipe.precompile],
        shared_includes=(includes.of_gpu_sources, includes.of_cxx_sources),
        unshared_sources=includes.unshared_sources,
        header_cache=str(cache.directory / PRECOMPILED),
        header_cache_size=header_cache_size(cache.size),
        ccache_variables=cache.variables() | {"CCACHE_TEMPDIR": str(workspace / "tmp")},
    )


def _may_split(
    install: Callable[..., Launcher],
    plan: Plan,
    toolchain: Toolchain,
    ccache: Path | None,
    cache: CompilerCache,
) -> bool:
    """Return whether the launcher can compile the host and device passes separately."""
    # Only a successful self-test is cached.
    assert plan.machine.host
    real_ccache = ccache.resolve() if ccache else None
    key = ("launcher", REVISION, _compiler_identity(plan), real_ccache, plan.compresses)
    if cache.value_cache.get(*key):
        return True

    def install_for_test(directory: Path) -> Launcher:
        variables = replace(cache, directory=directory / "cache", remote=None).variables()
        variables["CCACHE_TEMPDIR"] = str(directory / "tmp")
        headers = [str(directory / "first.h")]
        return install(
            directory,
            plain_name=directory,
            salt=None,
            flags=[],
            split=True,
            headers=headers,
            ccache_variables=variables,
        )

    if reason := reason_not_to_split(install_for_test, toolchain.hip_flags(plan.machine.host)):
        events.note(f"with this toolchain, HIP compiles are not split into passes: {reason}")
    else:
        cache.value_cache.put(*key, value="passed")
    return not reason


def _compiler_identity(plan: Plan) -> object:
    """Return the values that identify the compiler in cache keys, such as its version."""
    rocm = plan.machine.rocm.identity if plan.machine.rocm else {}
    components = plan.recipe.requires.components
    compiler = {part: identity for part, identity in rocm.items() if part not in components}
    return [PACKAGING_REVISION, plan.machine.image, compiler]


def _rocm_directory(toolchain: Toolchain | None) -> dict[str, Path]:
    if not toolchain:
        return {}
    root = toolchain.linked_root or toolchain.root
    return {} if root == Path("/usr") else {"rocm": root}


def _header(project: Path, name: str) -> str:
    if not (project / name).is_file():
        events.warn(f"cannot precompile {name}: it was not found in the source")
    return str((project / name).resolve())
