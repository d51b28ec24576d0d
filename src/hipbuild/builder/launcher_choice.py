"""Set the launcher up for one build."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from hipbuild import events, files
from hipbuild.builder.ccache import ccache_variables, find_ccache
from hipbuild.builder.launcher_trial import fault_of_splitting
from hipbuild.builder.launching import Launcher
from hipbuild.builder.parallelism import Budget
from hipbuild.builder.plan import PACKAGING_REVISION, Plan
from hipbuild.builder.workspace import Workspace
from hipbuild.config import Settings
from hipbuild.toolchain import Toolchain


def launcher_for(
    plan: Plan,
    workspace: Workspace,
    project: Path,
    toolchain: Toolchain | None,
    settings: Settings,
    budget: Budget,
) -> Launcher | None:
    if not (plan.has_launcher and plan.host):
        return None
    ccache = find_ccache([toolchain.root] if toolchain else [])
    if toolchain and not ccache:
        events.note("no ccache 4.4 or later is on PATH, so no compiled code is kept or shared")
    install = partial(
        Launcher.install,
        host=plan.host,
        toolchain=toolchain,
        outside=_python_folders(plan) | _rocm_folder(toolchain),
        compress=plan.compresses,
        ccache=ccache and str(ccache),
        pool=str(budget.pool),
    )
    with files.locked(budget.pool / "trial", None):
        split = bool(toolchain and _may_split(install, plan, toolchain, ccache, settings))
    maps = (f"-ffile-prefix-map={path}={name}" for name, path in _python_folders(plan).items())
    return install(
        workspace.root,
        plain_name=workspace.plain_root,
        salt=_compiler_identity(plan),
        flags=[*path_maps(workspace.root, toolchain), *maps],
        split=split,
        headers=[_header(project, name) for name in plan.recipe.precompile],
        ccache_variables=ccache_variables(settings) | {"CCACHE_TEMPDIR": str(workspace / "tmp")},
    )


def _may_split(
    install: Callable[..., Launcher],
    plan: Plan,
    toolchain: Toolchain,
    ccache: Path | None,
    settings: Settings,
) -> bool:
    """Only a passed trial is remembered."""
    assert plan.host
    question = ("launcher", _compiler_identity(plan), ccache and ccache.resolve(), plan.compresses)
    if settings.memo.get(*question):
        return True

    def for_trial(folder: Path) -> Launcher:
        own = {k: v for k, v in ccache_variables(settings).items() if not k.endswith("_STORAGE")}
        own |= {"CCACHE_DIR": str(folder / "cache"), "CCACHE_TEMPDIR": str(folder / "tmp")}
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

    if fault := fault_of_splitting(for_trial, toolchain.hip_flags(plan.host)):
        events.note(f"with this toolchain, HIP files are compiled whole: {fault}")
    else:
        settings.memo.put(*question, answer="passed")
    return not fault


def _compiler_identity(plan: Plan) -> object:
    """Return what decides a pass besides its flags and the files that it reads."""
    rocm = plan.toolchain.candidate.identity(()) if plan.toolchain else None
    return [PACKAGING_REVISION, plan.image, rocm]


def _python_folders(plan: Plan) -> dict[str, Path]:
    torch = {"torch": plan.torch.folder} if plan.torch else {}
    return {"python": plan.interpreter.include_dir, **torch}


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
