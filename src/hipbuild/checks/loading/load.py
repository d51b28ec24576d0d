"""Check that an artifact's libraries load in a process that is set up like the user's."""

import re
from collections.abc import Sequence

from hipbuild.base.wording import pluralize
from hipbuild.checks.loading.context import INCOMPATIBLE_PYTHON, Loading
from hipbuild.checks.result import Check, result_of

_TORCH = "torch"
_ALL_LOADED = re.compile(r"all loaded; HIP runtimes: (\d+)")
_TWO_RUNTIMES = "the process now contains two HIP runtimes"


def check_load(loading: Loading) -> Check:
    """Check that each shared library loads, without leaving two HIP runtimes in the process.

    torch is imported first only if the package itself does so.
    """
    artifact, libraries = loading.artifact, result_of("libraries", loading.earlier)
    if libraries and libraries.status != "passed":
        reason = "requires `libraries` to pass" if artifact.linked else libraries.detail
        return Check("load", "not-run", reason)
    if not loading.is_python_compatible:
        return Check("load", "not-run", INCOMPATIBLE_PYTHON)
    names = [b.name for b in artifact.linked if b.linkage and not b.linkage.interpreter]
    if not names:
        return Check("load", "not-run", "no shared libraries")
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
    """Return the `load` result for an artifact that loads only if the user imports torch first.

    `alone` is the failed result of loading it before torch.
    """
    if _TWO_RUNTIMES in alone.detail:
        reason = "it loads this machine's ROCm, and a later `import torch` loads a second one"
    elif loading.artifact.needs.of("torch"):
        reason = "the loader cannot find torch's libraries until then"
    else:
        reason = "the only ROCm available is torch's, which the loader cannot find until then"
    detail = f"loads only after `import torch`, which the package does not do itself: {reason}"
    # Users of a torch extension expect this order, and the machine that builds an artifact may not
    # be the one that uses it.
    is_failure = not (loading.environment.is_builder or loading.artifact.needs.of("torch"))
    return Check("load", "failed" if is_failure else "not-run", f"{detail}. Import torch first")


def _load(loading: Loading, steps: Sequence[str]) -> Check:
    """Run the `load` check by loading the libraries in `steps`, in order, in one process.

    The step "torch" runs `import torch` instead.
    """
    root, under = loading.artifact.root, loading.under
    paths = {step if step == _TORCH else str(root / step): step for step in steps}
    ran = loading.run_script("load_libraries.py", list(paths), {})
    started = [paths[line] for line in ran.stdout.splitlines() if line in paths]
    order = " after `import torch`" if steps[0] == _TORCH else ""
    loaded = pluralize(len(paths.keys() - {_TORCH}), "library", "libraries")
    summary = _ALL_LOADED.fullmatch(ran.detail) if ran.status == "passed" else None
    if summary and int(summary[1]) > 1:
        return Check("load", "failed", f"{loaded} loaded{order}{under}, but {_TWO_RUNTIMES}")
    if summary:
        return Check("load", "passed", f"{loaded} loaded{order}{under}")
    cause = ran.detail if ran.status == "failed" else "the process exited early"
    cause = cause.replace(f"{root}/", "")
    if ran.was_interrupted:
        return Check("load", "not-run", cause, transient=True)
    if not started:
        return Check("load", "not-run", f"Python failed to start{under}: {cause}")
    if started[-1] == _TORCH:
        when = "" if order else " after loading the artifact"
        return Check("load", "not-run", f"failed to import torch{when}: {cause}")
    cause = cause.removesuffix(f": {started[-1]}")
    if ran.wanted_a_gpu:
        return Check("load", "not-run", f"{started[-1]} requires a GPU to load: {cause}")
    return Check("load", "failed", f"failed to load {started[-1]}{order}{under}: {cause}")
