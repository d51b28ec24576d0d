"""Set the launcher up for one build."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.plan.inputs import PACKAGING_REVISION
from hipbuild.plan.model import Plan
from hipbuild.steps.budget import Budget
from hipbuild.steps.ccache import CompilerCache, find_ccache
from hipbuild.steps.launcher_trial import fault_of_splitting
from hipbuild.steps.launching import Launcher
from hipbuild.steps.workspace import Workspace
from hipbuild.toolchain.model import Toolchain


def launcher_for(
    plan: Plan,
    workspace: Workspace,
    project: Path,
    toolchain: Toolchain | None,
    cache: CompilerCache,
    budget: Budget,
) -> Launcher | None:
    if not (plan.machine.has_launcher and plan.machine.host):
        return None
    ccache = find_ccache([toolchain.root] if toolchain else [])
    if toolchain and not ccache:
        events.note("no ccache 4.4 or later is on PATH, so no compiled code is kept or shared")
    install = partial(
        Launcher.install,
        host=plan.machine.host,
        toolchain=toolchain,
        outside=_python_folders(plan) | _rocm_folder(toolchain),
        compress=plan.compresses,
        ccache=ccache and str(ccache),
        pool=str(budget.pool),
    )
    with files.locked(budget.pool / "trial", None):
        split = bool(toolchain and _may_split(install, plan, toolchain, ccache, cache))
    maps = (f"-ffile-prefix-map={path}={name}" for name, path in _python_folders(plan).items())
    return install(
        workspace.root,
        plain_name=workspace.plain_root,
        salt=_compiler_identity(plan),
        flags=[*path_maps(workspace.root, toolchain), *maps],
        split=split,
        headers=[_header(project, name) for name in plan.recipe.precompile],
        ccache_variables=cache.variables() | {"CCACHE_TEMPDIR": str(workspace / "tmp")},
    )


def _may_split(
    install: Callable[..., Launcher],
    plan: Plan,
    toolchain: Toolchain,
    ccache: Path | None,
    cache: CompilerCache,
) -> bool:
    """Only a passed trial is remembered."""
    assert plan.machine.host
    question = ("launcher", _compiler_identity(plan), ccache and ccache.resolve(), plan.compresses)
    if cache.memo.get(*question):
        return True

    def for_trial(folder: Path) -> Launcher:
        own = replace(cache, folder=folder / "cache", remote=None).variables()
        own["CCACHE_TEMPDIR"] = str(folder / "tmp")
        headers = [str(folder / "first.h")]
        return install(
            folder,
            plain_name=folder,
            salt=None,
            flags=[],
            split=True,
            headers=headers,
            ccache_variables=own,
        )

    if fault := fault_of_splitting(for_trial, toolchain.hip_flags(plan.machine.host)):
        events.note(f"with this toolchain, HIP files are compiled whole: {fault}")
    else:
        cache.memo.put(*question, answer="passed")
    return not fault


def _compiler_identity(plan: Plan) -> object:
    """Return what decides a pass besides its flags and the files that it reads."""
    rocm = plan.machine.rocm.identity if plan.machine.rocm else {}
    components = plan.recipe.requires.components
    compiler = {part: identity for part, identity in rocm.items() if part not in components}
    return [PACKAGING_REVISION, plan.machine.image, compiler]


def _python_folders(plan: Plan) -> dict[str, Path]:
    torch = {"torch": plan.torch.folder} if plan.torch else {}
    return {"python": plan.machine.python.include_dir, **torch}


def _rocm_folder(toolchain: Toolchain | None) -> dict[str, Path]:
    root = toolchain and (toolchain.linked_root or toolchain.root)
    return {"rocm": root} if root and root != Path("/usr") else {}


def path_maps(workspace: Path, toolchain: Toolchain | None) -> list[str]:
    """Keep the builder's folders, and so their name, out of __FILE__ and debug information."""
    names = dict.fromkeys((workspace, workspace.resolve()), ".")
    names |= dict.fromkeys(toolchain.roots, "rocm") if toolchain else {}
    return [f"-ffile-prefix-map={folder}={name}" for folder, name in names.items()]


def _header(project: Path, name: str) -> str:
    if not (project / name).is_file():
        events.warn(f"the source has no {name} to precompile")
    return str((project / name).resolve())
