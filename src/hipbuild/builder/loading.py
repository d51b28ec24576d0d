"""Run the checks that load an artifact, downloading ROCm runtime libraries as needed."""

from __future__ import annotations

from collections.abc import Iterable

from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.result import failures
from hipbuild.checks.runner import CheckRun, check_by_loading
from hipbuild.gpu.binaries.elf import imported_symbols
from hipbuild.rocm.runtime.model import RuntimeEnvironment
from hipbuild.rocm.runtime.stubs import install_full_runtime, with_stubs

# These checks run the artifact's initialization code, which can call into any library.
_CHECKS_THAT_RUN_CODE = ("load", "import")


def load_in_first_that_accepts(
    run: CheckRun, environments: Iterable[RuntimeEnvironment]
) -> CheckRun:
    """Run the load checks in each runtime environment until the artifact loads in one.

    Returns a copy of `run` with the results from that environment, or from the last one tried.
    """
    for environment in environments:
        loaded = load_in(run, environment)
        if loaded.blocking_failures == run.blocking_failures:
            break
    return loaded


def load_in(run: CheckRun, environment: RuntimeEnvironment) -> CheckRun:
    """Return a copy of `run` with the results of loading the artifact in `environment`.

    The managed ROCm has stubs in place of large libraries that most artifacts call only on a GPU.
    The real libraries are downloaded only if the artifact may call them, or fails with the stubs.
    """
    needs = run.artifact.needs
    stubbed = with_stubs(environment, needs, run.temp_dir)
    stubs = stubbed.loads_under.left_out if stubbed.loads_under else ()
    if not stubs:
        return check_by_loading(run, environment)
    if not _may_call(run.artifact, stubs):
        loaded = check_by_loading(run, stubbed)
        if not any(check.name in _CHECKS_THAT_RUN_CODE for check in failures(loaded.results)):
            return loaded
    return check_by_loading(run, install_full_runtime(stubbed, needs))


def _may_call(artifact: OpenArtifact, stubs: tuple[str, ...]) -> bool:
    """Return whether the checks without a GPU might call into a library that is only a stub.

    They might if the artifact imports a symbol with one of the prefixes in `stubs`, or if the
    recipe has a check script that runs without a GPU.
    """
    if any(script.runs != "per-gpu" for script in artifact.scripts):
        return True
    files = (artifact.root / binary.name for binary in artifact.linked)
    return any(symbol.startswith(stubs) for file in files for symbol in imported_symbols(file))
