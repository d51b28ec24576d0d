"""Choose the ROCm for a user's command, and start the command with it."""

import os
import shutil
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.base.errors import InputError
from hipbuild.base.settings.model import Settings
from hipbuild.rocm.interpreter import Interpreter, find_interpreter
from hipbuild.rocm.runtime.choice import runtime_for_command, runtimes_for
from hipbuild.rocm.runtime.find import torch_runtime
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.private_loader import private_loader_variables
from hipbuild.tools.run.python import python_of
from hipbuild.tools.run.wheels import common_needs, needs_of_file, rocm_wheels


@dataclass(frozen=True)
class PreparedCommand:
    """The executable that a user's command starts, and the Python and ROCm that it will use."""

    program: Path
    python: Interpreter
    runtime: Runtime
    libraries: list[str]
    """The ROCm libraries that the command needs, except those that `import torch` loads."""


def prepare(command: Sequence[str], settings: Settings, python_flag: str | None) -> PreparedCommand:
    """Find a command's executable and a compatible ROCm, and install missing ROCm libraries."""
    found = shutil.which(command[0])
    if not found:
        hint = "specify an executable on PATH or by its path, after --, as in -- python app.py"
        raise InputError("bad-usage", f"{command[0]} was not found or is not executable", hint=hint)
    program = Path(found).absolute()
    # The `python` setting is only a default here, since it is meant for builds.
    if python_flag:
        python = find_interpreter(settings.python, settings.project_dir)
    else:
        python = python_of(program, command[1:], settings)

    needs = needs_of_file(program)
    if needs.libraries:
        torch_rocm = torch_runtime(python.torch)
        if torch_rocm and torch_rocm.missing(
            needs.libraries
        ):  # Such a program does not load torch.
            python = replace(python, torch=None)
    else:
        available = [runtime.hip_major for runtime in runtimes_for(python, settings)]
        needs = common_needs(list(rocm_wheels(python, settings.value_cache)), available)
    runtime = runtime_for_command(python, needs, settings)
    events.info(f"using {runtime}, from {', '.join(map(str, runtime.directories))}")
    return PreparedCommand(program, python, runtime, needs.of("rocm"))


def run_with_rocm(
    command: Sequence[str], settings: Settings, *, python_flag: str | None, as_json: bool
) -> int:
    """Run a user's command in an environment where it finds a compatible ROCm.

    The command replaces this process, so that signals and the exit status pass through. With
    `as_json` it runs as a child process instead, and its exit status is returned.
    """
    prepared = prepare(command, settings, python_flag)
    environment = os.environ | _search_variables(prepared, settings)
    environment |= private_loader_variables(prepared.runtime, os.environ, settings.cache_dir)
    if as_json:
        return process.attached(command, cwd=Path.cwd(), env=environment, to_stderr=True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(prepared.program, list(command), environment)
    except OSError as error:
        raise process.start_error(command[0], error) from error


def _search_variables(prepared: PreparedCommand, settings: Settings) -> dict[str, str]:
    runtime = prepared.runtime
    is_loaded_by_torch = torch_runtime(prepared.python.torch) and not prepared.libraries
    if runtime.private_loader or is_loaded_by_torch:
        return {}
    # hipbuild's own wheels search these directories by themselves, but other binaries may not.
    searched = [Path(path) for path in settings.runtime_paths if Path(path) in runtime.directories]
    existing = [directory for directory in searched if directory.is_dir()]
    _, variables = runtime.launch(os.environ, prepared.libraries, existing)
    return variables
