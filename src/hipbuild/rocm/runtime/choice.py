"""Choose the ROCm runtime for a build, for `verify`, for a GPU node, or for a user's program."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_list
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
from hipbuild.rocm.runtime.model import Runtime, RuntimeEnvironment
from hipbuild.rocm.runtime.stubs import components_for
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.inventory import candidates_for


def runtimes_for(
    python: Interpreter,
    settings: Settings,
    built_with: Candidate | None = None,
    *,
    after_torch: bool = True,
) -> list[Runtime]:
    """Return the runtimes that `python` would load, in order, followed by any fallbacks.

    The fallbacks are the toolchains' libraries. Set `after_torch` to False if the artifact is
    loaded before torch is imported, in which case the machine's ROCm takes precedence.
    """
    machine = machine_runtime(settings.runtime_paths)
    if bundled := torch_runtime(python.torch):
        bundled = replace(
            bundled, directories=bundled.directories + (machine.directories if machine else ())
        )
        return [machine, bundled] if machine and not after_torch else [bundled]
    if built_with:
        return list(filter(None, (machine, toolchain_runtime(built_with))))
    if bare := bare_runtime(settings.rocm):
        return [bare]
    candidates = candidates_for(settings, python.scripts_dir, at_least_one=False)
    toolchains = [
        toolchain_runtime(candidate, is_users=bool(settings.rocm)) for candidate in candidates
    ]
    return list(filter(None, toolchains if settings.rocm else [machine, *toolchains]))


def choose_environment(
    python: Interpreter, needs: Needs, runtimes: Sequence[Runtime], *, is_builder: bool
) -> RuntimeEnvironment:
    """Choose the first runtime that has every ROCm library that the artifact requires.

    If none does, choose the user's own runtime, so that the checks report what it is missing.
    """
    required = needs.of("rocm")
    compatible = next((runtime for runtime in runtimes if not runtime.missing(required)), None)
    users = next((runtime for runtime in runtimes if runtime.is_users), None)
    if is_builder and users and users.is_found_unaided and users != compatible:
        users = None  # The build must be meant for other machines.
    loads_under = compatible or users or next(iter(runtimes), None)
    return RuntimeEnvironment(
        python=python, rocm=users, loads_under=loads_under, is_builder=is_builder
    )


def environments_for_build(
    python: Interpreter, needs: Needs, runtimes: Sequence[Runtime], to_complete: Candidate | None
) -> Iterator[RuntimeEnvironment]:
    """Yield the environment to load a build in, and then fallbacks to try if loading fails.

    `to_complete` is a toolchain that may download components that are only needed for loading.
    """
    while True:
        environment = choose_environment(python, needs, runtimes, is_builder=True)
        runtime = environment.loads_under
        if to_complete and runtime and runtime.toolchain:
            try:
                to_complete.provide(components_for(needs, to_complete), runtime=True, lean=True)
            except MissingError as error:
                events.warn(f"the artifact may not load on this machine: {error.message}")
        yield environment
        # Retry only after this machine's ROCm. It may be older than the toolchain, in which case
        # the build is meant for other machines.
        runtimes = [other for other in runtimes if other != runtime]
        if not (runtimes and runtime and runtime.is_found_unaided):
            return


def environment_on_node(
    environment: RuntimeEnvironment, needs: Needs, locate: Callable[[str], Path | None]
) -> RuntimeEnvironment:
    """Prefer a GPU node's own ROCm to a fallback. `locate` finds a library on the node by name."""
    local = environment.loads_under
    major = min(needs.hip_majors, default=local.hip_major if local else None)
    if not major or (local and local.is_users):
        return environment
    library = locate(f"libamdhip64.so.{major}")
    return replace(environment, loads_under=node_runtime(library)) if library else environment


def available_runtimes(needs: Needs, settings: Settings) -> Iterator[Runtime]:
    """Yield the runtimes that satisfy `needs` without a download, starting with the machine's."""
    complete = (c for c in candidates_for(settings, None) if c.can_run(components_for(needs, c)))
    toolchains = map(toolchain_runtime, complete)
    machine = None if settings.rocm else machine_runtime(settings.runtime_paths)
    for runtime in filter(None, (machine, *toolchains)):
        if not runtime.missing(needs.of("rocm")):
            yield runtime


def runtime_for_command(python: Interpreter, needs: Needs, settings: Settings) -> Runtime:
    """Return the runtime to run a user's program with.

    If torch has a ROCm, that is always used. Otherwise, this is the first runtime with all the
    required libraries, or else the managed ROCm, whose missing components are installed.
    """
    runtime = torch_runtime(python.torch) or linked_runtime(python.torch)
    runtime = runtime or _compatible_runtime(python, needs, settings)
    if missing := runtime.missing(needs.of("rocm")):
        events.warn(
            f"{runtime} is missing {format_list(missing)}; dependent libraries will not load"
        )
    return runtime


def _compatible_runtime(python: Interpreter, needs: Needs, settings: Settings) -> Runtime:
    runtimes = runtimes_for(python, settings)
    compatible = [runtime for runtime in runtimes if needs.hip_majors <= {runtime.hip_major}]
    for runtime in compatible:
        provider = runtime.provider
        is_complete = not provider or provider.can_run(components_for(needs, provider))
        if is_complete and not runtime.missing(needs.of("rocm")):
            return runtime
    managed = None if bare_runtime(settings.rocm) else downloaded_runtime(needs, settings)
    if best := managed or next(iter(compatible), None):
        return best
    message = f"no available ROCm has {', '.join(needs.of('rocm')) or 'HIP'}"
    hint = "specify one with --rocm, or rebuild with `hipbuild wheel` for an installed ROCm"
    raise MissingError("no-fitting-toolchain", message, hint=hint)


def downloaded_runtime(needs: Needs, settings: Settings) -> Runtime | None:
    """Install and return the managed runtime for `needs`, or None if it is not compatible."""
    for candidate in candidates_for(settings, None):
        if candidate.origin == "managed" and needs.hip_majors <= {candidate.hip.major}:
            candidate.provide(components_for(needs, candidate), runtime=True)
            return toolchain_runtime(candidate)
    return None
