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
    """Return the ROCm runtimes in which to try loading an artifact with `python`, best first.

    If torch bundles a ROCm, that runtime is used. Otherwise this machine's ROCm comes first, and
    the libraries of installed toolchains (or only of `built_with`) follow as fallbacks. `--rocm`
    restricts the choice.

    Set `after_torch` to False if the artifact is loaded before torch is imported. This machine's
    ROCm then takes precedence over torch's.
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
    """Choose the environment for checking an artifact that has the requirements `needs`.

    It uses the first of `runtimes` that has every required ROCm library. If none has, it uses the
    runtime that the user would run with, so that the checks report the missing libraries.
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
    """Yield the environments in which to try loading a newly built artifact, best first.

    The caller asks for the next environment only if loading failed. `to_complete` is a toolchain
    into which the libraries that are needed for loading may be downloaded.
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
    """Adapt `environment` to a remote GPU node, by using the node's own ROCm if it has one.

    The environment is unchanged if it already uses the ROCm that the user will run with. `locate`
    returns the path of a library on the node, given its soname.
    """
    local = environment.loads_under
    major = min(needs.hip_majors, default=local.hip_major if local else None)
    if not major or (local and local.is_users):
        return environment
    library = locate(f"libamdhip64.so.{major}")
    return replace(environment, loads_under=node_runtime(library)) if library else environment


def available_runtimes(needs: Needs, settings: Settings) -> Iterator[Runtime]:
    """Yield the installed runtimes that have every ROCm library in `needs`, the machine's first."""
    complete = (c for c in candidates_for(settings, None) if c.can_run(components_for(needs, c)))
    toolchains = map(toolchain_runtime, complete)
    machine = None if settings.rocm else machine_runtime(settings.runtime_paths)
    for runtime in filter(None, (machine, *toolchains)):
        if not runtime.missing(needs.of("rocm")):
            yield runtime


def runtime_for_command(python: Interpreter, needs: Needs, settings: Settings) -> Runtime:
    """Return the ROCm runtime to run a user's program with.

    If torch bundles or links a ROCm, that ROCm is always used. Otherwise, use the first runtime
    with all the libraries in `needs`, or else the managed ROCm, installing what it is missing.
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
    """Install the libraries in `needs` into the managed ROCm, and return its runtime.

    Return None if no managed ROCm has the required major version of HIP.
    """
    for candidate in candidates_for(settings, None):
        if candidate.origin == "managed" and needs.hip_majors <= {candidate.hip.major}:
            candidate.provide(components_for(needs, candidate), runtime=True)
            return toolchain_runtime(candidate)
    return None
