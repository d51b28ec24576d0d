"""`hipbuild virtual-gpu`: run any program with GPUs that are not there."""

import os
import shutil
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
from hipbuild.gpu.binaries.needs import needs_of
from hipbuild.gpu.targets.catalog import is_listed
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, members_of
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.runtime.choice import runtime_for_command
from hipbuild.rocm.runtime.virtual_gpu.driver import OF_REAL_GPUS, launch_on, provide_driver

_CRASHED = 128 + signal.SIGSEGV


def run_on_virtual_gpus(command: Sequence[str], settings: Settings, *, to_stderr: bool) -> int:
    """Run a program whose runtime sees one GPU for each of the targets. Return its exit status."""
    gpus, words = _gpus_of(settings.arch), _with_its_interpreter(command)
    program = read_binary(Path(words[0]), words[0])
    python = find_interpreter(settings.python, settings.project_dir)
    needs = needs_of([program] if program else [])
    runtime = runtime_for_command(python, needs, settings)
    with settings.scratch() as scratch:
        driver = provide_driver(settings.cache_dir, settings.host_compiler, scratch)
        with connect(python.executable, scratch, seconds=settings.check_timeout) as machine:
            _refuse_unless_shown(gpus, CodeLoader(machine, runtime, driver))
        inherited = {name: text for name, text in os.environ.items() if name not in OF_REAL_GPUS}
        loader, variables = launch_on(gpus, runtime, driver, scratch, inherited, needs.of("rocm"))
        events.note(
            f"running on a virtual {listed(gpus)} under {runtime}. "
            "No kernel runs and nothing is copied, so no result is computed"
        )
        status = process.attached(
            [*loader, *words], cwd=Path.cwd(), env=inherited | variables, to_stderr=to_stderr
        )
    if status == _CRASHED:
        events.note(_words_for_a_crash(program, gpus))
    return status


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


def _with_its_interpreter(command: Sequence[str]) -> list[str]:
    """Return the command with a whole path first. A private loader cannot start a script."""
    program = shutil.which(command[0])
    if not program:
        hint = "name a program on PATH or by its path, after --"
        raise InputError("bad-usage", f"there is no program {command[0]}", hint=hint)
    with Path(program).open("rb") as file:
        first_line = os.fsdecode(file.readline(256))
    interpreter = first_line[2:].split() if first_line.startswith("#!") else []
    if interpreter and Path(interpreter[0]).name == "env":
        interpreter = [word for word in interpreter[1:] if word != "-S"]
    words = [str(Path(program).absolute()), *command[1:]]
    return _with_its_interpreter([*interpreter, *words]) if interpreter else words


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
