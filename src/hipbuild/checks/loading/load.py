"""Do an artifact's libraries load, in a process that starts as its user's would?"""

import re
from collections.abc import Sequence

from hipbuild.base.wording import counted
from hipbuild.checks.loading.context import FOR_ANOTHER_PYTHON, Loading
from hipbuild.checks.result import Check, result_of

_TORCH = "torch"
_ALL_LOADED = re.compile(r"all loaded, with (\d+) of HIP")
_TWO_RUNTIMES = "the process then holds two HIP runtimes"


def check_load(loading: Loading) -> Check:
    """Load each shared library, after `import torch` only if its package does that first.

    It must not fail or crash, and it must not leave two HIP runtimes in the process.
    """
    artifact, libraries = loading.artifact, result_of("libraries", loading.earlier)
    if libraries and libraries.status != "passed":
        reason = "it must first pass `libraries`" if artifact.linked else libraries.detail
        return Check("load", "not-run", reason)
    if not loading.suits_python:
        return Check("load", "not-run", FOR_ANOTHER_PYTHON)
    names = [b.name for b in artifact.linked if b.linkage and not b.linkage.interpreter]
    if not names:
        return Check("load", "not-run", "there is no shared library")
    if not loading.depends_on_torchs_import:
        return _load(loading, names)
    if artifact.imports_torch_first:
        return _load(loading, [_TORCH, *names])
    alone = _load(loading, [*names, _TORCH])
    if alone.status != "failed":
        return alone
    after_torch = _load(loading, [_TORCH, *names])
    return _only_after_torch(loading, alone) if after_torch.status == "passed" else alone


def _only_after_torch(loading: Loading, alone: Check) -> Check:
    """Say that the artifact is sound, and that its user must import torch first."""
    if _TWO_RUNTIMES in alone.detail:
        reason = "it takes this machine's ROCm, and a later `import torch` loads a second one"
    elif loading.artifact.needs.of("torch"):
        reason = "the loader knows torch's libraries only then"
    else:
        reason = "the only ROCm here is torch's, which the loader knows only then"
    detail = f"it loads only after `import torch`, which its package does not do first: {reason}"
    # An extension's users are used to that order, and a builder is not its artifact's user.
    is_a_fault = not (loading.environment.is_builder or loading.artifact.needs.of("torch"))
    return Check("load", "failed" if is_a_fault else "not-run", f"{detail}. Import torch before it")


def _load(loading: Loading, steps: Sequence[str]) -> Check:
    root, under = loading.artifact.root, loading.under
    paths = {step if step == _TORCH else str(root / step): step for step in steps}
    ran = loading.run_script("load_libraries.py", list(paths), {})
    reached = [paths[line] for line in ran.stdout.splitlines() if line in paths]
    order = " after `import torch`" if steps[0] == _TORCH else ""
    loaded = counted(len(paths.keys() - {_TORCH}), "library", "libraries")
    ending = _ALL_LOADED.fullmatch(ran.detail) if ran.status == "passed" else None
    if ending and int(ending[1]) > 1:
        return Check("load", "failed", f"{loaded} loaded{order}{under}, but {_TWO_RUNTIMES}")
    if ending:
        return Check("load", "passed", f"{loaded} loaded{order}{under}")
    cause = ran.detail if ran.status == "failed" else "it ended the process"
    cause = cause.replace(f"{root}/", "")
    if ran.was_interrupted:
        return Check("load", "not-run", cause, transient=True)
    if not reached:
        return Check("load", "not-run", f"Python does not start{under}: {cause}")
    if reached[-1] == _TORCH:
        place = "" if order else " once this is loaded"
        return Check("load", "not-run", f"torch does not import{place}: {cause}")
    cause = cause.removesuffix(f": {reached[-1]}")
    if ran.wanted_a_gpu:
        return Check("load", "not-run", f"{reached[-1]} needs a GPU as it starts: {cause}")
    return Check("load", "failed", f"{reached[-1]} does not load{order}{under}: {cause}")
