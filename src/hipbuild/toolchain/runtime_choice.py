"""Which ROCm an artifact is tried with."""

from collections.abc import Iterator
from dataclasses import replace

from hipbuild import events
from hipbuild.binaries import Needs
from hipbuild.config import Settings
from hipbuild.errors import MissingError
from hipbuild.interpreter import Interpreter
from hipbuild.toolchain.candidate import Candidate
from hipbuild.toolchain.inventory import candidates_for
from hipbuild.toolchain.runtime import (
    Runtime,
    components_of,
    machine_runtime,
    toolchain_runtime,
    torch_runtime,
)


def runtimes_for(
    python: Interpreter, settings: Settings, built_with: Candidate | None = None
) -> list[Runtime]:
    """In the order in which a process meets them, then the toolchains that can stand in."""
    machine = machine_runtime(settings.runtime_paths)
    if torchs := torch_runtime(python.torch):
        return [replace(torchs, folders=torchs.folders + (machine.folders if machine else ()))]
    if built_with:
        return list(filter(None, (machine, toolchain_runtime(built_with))))
    toolchains = _of_toolchains(python, settings)
    return list(toolchains if settings.rocm else filter(None, (machine, *toolchains)))


def _of_toolchains(python: Interpreter, settings: Settings) -> Iterator[Runtime]:
    for candidate in candidates_for(settings, python.scripts_dir, at_least_one=False):
        if runtime := toolchain_runtime(candidate, is_consumers=bool(settings.rocm)):
            yield runtime


def complete_for_loading(toolchain: Candidate, needs: Needs) -> None:
    """A managed ROCm gets what only loading needs when it is first asked to load."""
    try:
        toolchain.provide(components_of(needs.of("rocm"), toolchain), runtime=True)
    except MissingError as error:
        events.warn(f"the artifact may not be loadable here: {error.message}")
