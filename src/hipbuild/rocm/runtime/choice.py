"""Choose the ROCm that loads an artifact: in a build, in `verify`, on a node, or installed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import listed
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.runtime.find import (
    bare_runtime,
    linked_runtime,
    machine_runtime,
    node_runtime,
    toolchain_runtime,
    torch_runtime,
)
from hipbuild.rocm.runtime.left_out import components_for
from hipbuild.rocm.runtime.model import Runtime, RuntimeEnvironment
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.inventory import candidates_for


def runtimes_for(
    python: Interpreter,
    settings: Settings,
    built_with: Candidate | None = None,
    *,
    after_torch: bool = True,
) -> list[Runtime]:
    """Return the runtimes in the order in which `python` meets them, then those that stand in.

    Without `after_torch`, the artifact is loaded before torch is imported.
    """
    machine = machine_runtime(settings.runtime_paths)
    if torchs := torch_runtime(python.torch):
        torchs = replace(torchs, folders=torchs.folders + (machine.folders if machine else ()))
        return [machine, torchs] if machine and not after_torch else [torchs]
    if built_with:
        return list(filter(None, (machine, toolchain_runtime(built_with))))
    if bare := bare_runtime(settings.rocm):
        return [bare]
    candidates = candidates_for(settings, python.scripts_dir, at_least_one=False)
    toolchains = [toolchain_runtime(each, is_users=bool(settings.rocm)) for each in candidates]
    return list(filter(None, toolchains if settings.rocm else [machine, *toolchains]))


def choose_environment(
    python: Interpreter, needs: Needs, runtimes: Sequence[Runtime], *, is_builder: bool
) -> RuntimeEnvironment:
    """Choose the first of `runtimes` that has the libraries which an artifact needs."""
    wanted = needs.of("rocm")
    fitting = next((runtime for runtime in runtimes if not runtime.lacks(wanted)), None)
    own = next((runtime for runtime in runtimes if runtime.is_users), None)
    if is_builder and own and own.is_found_unaided and own != fitting:
        own = None  # The build is for other machines, then.
    loads_under = fitting or own or next(iter(runtimes), None)
    return RuntimeEnvironment(
        python=python, rocm=own, loads_under=loads_under, is_builder=is_builder
    )


def environments_for_build(
    python: Interpreter, needs: Needs, runtimes: Sequence[Runtime], to_complete: Candidate | None
) -> Iterator[RuntimeEnvironment]:
    """Yield the environment to try a build in, and then another in case that one refuses it.

    `to_complete` is a toolchain that may download what only loading needs.
    """
    while True:
        environment = choose_environment(python, needs, runtimes, is_builder=True)
        runtime = environment.loads_under
        if to_complete and runtime and runtime.toolchain:
            try:
                to_complete.provide(components_for(needs, to_complete), runtime=True, lean=True)
            except MissingError as error:
                events.warn(f"the artifact may not be loadable here: {error.message}")
        yield environment
        # This machine's ROCm may be older than the toolchain. Then the build is for others.
        runtimes = [other for other in runtimes if other != runtime]
        if not (runtimes and runtime and runtime.is_found_unaided):
            return


def environment_on_node(
    environment: RuntimeEnvironment, needs: Needs, locate: Callable[[str], Path | None]
) -> RuntimeEnvironment:
    """Prefer a node's own ROCm to a stand-in. `locate` finds a library there by its name."""
    here = environment.loads_under
    major = min(needs.hip_majors, default=here.hip_major if here else None)
    if not major or (here and here.is_users):
        return environment
    library = locate(f"libamdhip64.so.{major}")
    return replace(environment, loads_under=node_runtime(library)) if library else environment


def runtimes_at_hand(needs: Needs, settings: Settings) -> Iterator[Runtime]:
    """Yield those that installed programs can run with at once, the machine's first."""
    whole = (c for c in candidates_for(settings, None) if c.can_run(components_for(needs, c)))
    toolchains = map(toolchain_runtime, whole)
    machine = None if settings.rocm else machine_runtime(settings.runtime_paths)
    for runtime in filter(None, (machine, *toolchains)):
        if not runtime.lacks(needs.of("rocm")):
            yield runtime


def runtime_for_command(python: Interpreter, needs: Needs, settings: Settings) -> Runtime:
    """Return the ROCm to run a user's program with.

    If torch has a ROCm, it is always that one. Otherwise it is the first that has everything, and
    failing that the managed ROCm, which is installed as far as needed.
    """
    runtime = torch_runtime(python.torch) or linked_runtime(python.torch)
    runtime = runtime or _compatible_runtime(python, needs, settings)
    if missing := runtime.lacks(needs.of("rocm")):
        events.warn(f"{runtime} is missing {listed(missing)}, so whatever needs that will not load")
    return runtime


def _compatible_runtime(python: Interpreter, needs: Needs, settings: Settings) -> Runtime:
    runtimes = runtimes_for(python, settings)
    compatible = [runtime for runtime in runtimes if needs.hip_majors <= {runtime.hip_major}]
    for runtime in compatible:
        provider = runtime.provider
        is_complete = not provider or provider.can_run(components_for(needs, provider))
        if is_complete and not runtime.lacks(needs.of("rocm")):
            return runtime
    managed = None if bare_runtime(settings.rocm) else downloaded_runtime(needs, settings)
    if best := managed or next(iter(compatible), None):
        return best
    message = f"no ROCm here has {', '.join(needs.of('rocm')) or 'HIP'}"
    hint = "specify one with --rocm, or rebuild with `hipbuild wheel` for a ROCm that is here"
    raise MissingError("no-fitting-toolchain", message, hint=hint)


def downloaded_runtime(needs: Needs, settings: Settings) -> Runtime | None:
    """Install what programs need of the managed ROCm, and return it if it suits them."""
    for candidate in candidates_for(settings, None):
        if candidate.origin == "managed" and needs.hip_majors <= {candidate.hip.major}:
            candidate.provide(components_for(needs, candidate), runtime=True)
            return toolchain_runtime(candidate)
    return None
