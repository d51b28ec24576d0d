"""`hipbuild virtual-gpu`: run any program with GPUs that are not there."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import listed
from hipbuild.checks.loading.code_loader import CodeLoader
from hipbuild.checks.machine import connect
from hipbuild.gpu.binaries.binary import Binary, read_binary
from hipbuild.gpu.binaries.fit import fit_of_all
from hipbuild.gpu.targets.catalog import is_listed
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, members_of
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.rocm.runtime.private_loader import private_loader_variables
from hipbuild.rocm.runtime.virtual_gpu.driver import OF_REAL_GPUS, launch_on, provide_driver
from hipbuild.tools.run.command import prepare

_CRASHED = 128 + signal.SIGSEGV
_NO_AMDSMI = 'raise ModuleNotFoundError("amdsmi is hidden on a virtual GPU", name="amdsmi")\n'


def run_on_virtual_gpus(
    command: Sequence[str], settings: Settings, *, python_flag: str | None, to_stderr: bool
) -> int:
    """Run a program whose runtime sees one GPU for each of the targets. Return its exit status."""
    gpus = _gpus_of(settings.arch)
    prepared = prepare(command, settings, python_flag)
    runtime, python = prepared.runtime, prepared.python
    program = read_binary(prepared.program, str(prepared.program))
    with settings.scratch() as scratch:
        driver = provide_driver(settings.cache_dir, settings.host_compiler, scratch)
        with connect(python.executable, scratch, seconds=settings.check_timeout) as machine:
            _refuse_unless_shown(gpus, CodeLoader(machine, runtime, driver))
        inherited = {name: text for name, text in os.environ.items() if name not in OF_REAL_GPUS}
        loader, variables = launch_on(gpus, runtime, driver, scratch, inherited, prepared.libraries)
        variables |= private_loader_variables(runtime, inherited, settings.cache_dir, scratch)
        variables |= _hide_amdsmi(scratch)
        # With the loader in front, even a program whose plugins need ROCm gets it.
        prefix = loader if program and program.linkage else []
        arguments = [*prefix, str(prepared.program), *command[1:]]
        events.note(
            f"running on a virtual {listed(gpus)} under {runtime}. "
            "No kernel runs and nothing is copied, so no result is computed"
        )
        status = process.attached(
            arguments, cwd=Path.cwd(), env=inherited | variables, to_stderr=to_stderr
        )
    if status == _CRASHED:
        events.note(_words_for_a_crash(program, gpus))
    return status


def _hide_amdsmi(scratch: Path) -> dict[str, str]:
    """Return the variables with which Python cannot import amdsmi.

    amdsmi only knows the machine's real GPUs. torch counts GPUs with it if it can be imported, and
    otherwise with HIP.
    """
    directory = scratch / "python"
    directory.mkdir()
    (directory / "amdsmi.py").write_text(_NO_AMDSMI, encoding="utf-8")
    return {"PYTHONPATH": ":".join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))}


def _gpus_of(names: Sequence[str]) -> list[Target]:
    gpus = parse_targets(names)
    if not gpus:
        hint = "name the GPU to show: --arch gfx90a, or --arch 'RX 6700 XT'"
        raise InputError("no-target", "no target was given", hint=hint)
    for gpu in gpus:
        if gpu.is_generic or not is_listed(gpu.processor):
            members = f"one of {listed(members_of(gpu))}" if gpu.is_generic else "a known one"
            raise InputError("bad-target", f"hipbuild knows no GPU {gpu}", hint=f"name {members}")
    return list(gpus)


def _refuse_unless_shown(gpus: Sequence[Target], loader: CodeLoader) -> None:
    for gpu in gpus:
        result = loader.load_sample(gpu, gpu)
        if not result.hip:
            raise MissingError(
                "no-virtual-gpu",
                f"{loader.runtime} does not work with a virtual {gpu}: {result.reason}",
                hint="name a ROCm that knows this GPU with --rocm",
            )


def _words_for_a_crash(program: Binary | None, gpus: Sequence[Target]) -> str:
    habit = "HIP's runtime crashes when a kernel is launched that has no code for the GPU"
    if program and program.targets:
        lacking = [gpu for gpu in gpus if fit_of_all([program], gpu).lacks_code]
        if lacking and not os.environ.get(OVERRIDE_VARIABLE):
            held = names_of(program.targets)
            return f"it crashed, and has code for {held} but not for {listed(lacking)}. {habit}"
    return (
        f"it crashed. {habit}: see `hipbuild inspect PATH --arch {gpus[0]}` for the program and "
        "its libraries. It may also have relied on a result, which is not computed"
    )
