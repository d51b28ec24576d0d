"""`hipbuild virtual-gpu`: run a program on simulated GPUs, which do not execute kernels."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_list
from hipbuild.checks.loading.code_loader import CodeLoader
from hipbuild.checks.machine import connect
from hipbuild.gpu.binaries.binary import Binary, read_binary
from hipbuild.gpu.binaries.gpu_support import fit_of_all
from hipbuild.gpu.targets.catalog import is_listed
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, members_of
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.rocm.runtime.private_loader import private_loader_variables
from hipbuild.rocm.runtime.virtual_gpu.driver import VISIBILITY_VARIABLES, launch_on, provide_driver
from hipbuild.tools.run.command import prepare

_CRASHED = 128 + signal.SIGSEGV
_NO_AMDSMI = 'raise ModuleNotFoundError("amdsmi is hidden on a virtual GPU", name="amdsmi")\n'


def run_on_virtual_gpus(
    command: Sequence[str], settings: Settings, *, python_flag: str | None, to_stderr: bool
) -> int:
    """Run a command with one simulated GPU per --arch target, and return its exit status."""
    gpus = _parse_gpus(settings.arch)
    prepared = prepare(command, settings, python_flag)
    runtime, python = prepared.runtime, prepared.python
    program = read_binary(prepared.program, str(prepared.program))
    with settings.temporary_directory() as temporary:
        driver = provide_driver(settings.cache_dir, settings.host_compiler, temporary)
        with connect(python.executable, temporary, seconds=settings.check_timeout) as machine:
            _check_runtime_supports(gpus, CodeLoader(machine, runtime, driver))
        inherited = {
            name: text for name, text in os.environ.items() if name not in VISIBILITY_VARIABLES
        }
        loader, variables = launch_on(
            gpus, runtime, driver, temporary, inherited, prepared.libraries
        )
        variables |= private_loader_variables(runtime, inherited, settings.cache_dir, temporary)
        variables |= _hide_amdsmi(temporary)
        # Start it through the loader, so that it also works if only its plugins need ROCm.
        prefix = loader if program and program.linkage else []
        arguments = [*prefix, str(prepared.program), *command[1:]]
        events.note(
            f"running on a virtual {format_list(gpus)} under {runtime}. "
            "No kernel runs and no data is copied, so no result is computed"
        )
        status = process.attached(
            arguments, cwd=Path.cwd(), env=inherited | variables, to_stderr=to_stderr
        )
    if status == _CRASHED:
        events.note(_explain_crash(program, gpus))
    return status


def _hide_amdsmi(temporary: Path) -> dict[str, str]:
    """Return environment variables that prevent Python from importing amdsmi.

    torch counts GPUs with amdsmi if it can, and amdsmi only sees real GPUs. Without amdsmi, torch
    asks HIP, which sees the virtual GPUs.
    """
    directory = temporary / "python"
    directory.mkdir()
    (directory / "amdsmi.py").write_text(_NO_AMDSMI, encoding="utf-8")
    return {"PYTHONPATH": ":".join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))}


def _parse_gpus(names: Sequence[str]) -> list[Target]:
    gpus = parse_targets(names)
    if not gpus:
        hint = "specify the GPU to simulate: --arch gfx90a, or --arch 'RX 6700 XT'"
        raise InputError("no-target", "no target was given", hint=hint)
    for gpu in gpus:
        if gpu.is_generic or not is_listed(gpu.processor):
            alternatives = (
                f"one of {format_list(members_of(gpu))}" if gpu.is_generic else "a known GPU"
            )
            raise InputError(
                "bad-target", f"{gpu} is not a known GPU", hint=f"specify {alternatives}"
            )
    return list(gpus)


def _check_runtime_supports(gpus: Sequence[Target], loader: CodeLoader) -> None:
    for gpu in gpus:
        result = loader.load_sample(gpu, gpu)
        if not result.hip:
            raise MissingError(
                "no-virtual-gpu",
                f"{loader.runtime} does not work with a virtual {gpu}: {result.reason}",
                hint="use --rocm to specify a ROCm that supports this GPU",
            )


def _explain_crash(program: Binary | None, gpus: Sequence[Target]) -> str:
    explanation = "The HIP runtime crashes when it launches a kernel that has no code for the GPU"
    if program and program.targets:
        missing = [gpu for gpu in gpus if fit_of_all([program], gpu).lacks_code]
        if missing and not os.environ.get(OVERRIDE_VARIABLE):
            available = format_targets(program.targets)
            return (
                f"the program crashed. It has code for {available} "
                f"but not for {format_list(missing)}. {explanation}"
            )
    return (
        f"the program crashed. {explanation}: run `hipbuild inspect PATH --arch {gpus[0]}` "
        "on the program and its libraries. It may also have relied on the result of a kernel, "
        "which a virtual GPU does not compute"
    )
