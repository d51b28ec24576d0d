"""The entry point of the compiler launcher.

A command that the launcher understands is split into host and device compiles, which are cached.
Any other command is run as it is.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from hipbuild.builder.launcher import check_only
from hipbuild.builder.launcher.command import Command, SourceFile, expand_response_files
from hipbuild.builder.launcher.cuda.settings import DIRECTORY as LAYER_DIRECTORY
from hipbuild.builder.launcher.depfile import escaped, write_depfile
from hipbuild.builder.launcher.flags import without_inherited_debug_info
from hipbuild.builder.launcher.passes import exit_status
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import slot
from hipbuild.builder.launcher.split import Compiler, FailedError
from hipbuild.builder.launcher.try_compile import setup_for_try_compile

# With these flags, the project has made its own choice, or no bundle is embedded. The project may
# parse a standalone bundle itself, and would not expect compression.
_DISABLES_COMPRESSION = re.compile(
    r".*(device-only|host-only|offload-compress)|--genco|-fgpu-rdc|-[ES]"
)


def main() -> int:
    """Run one compile. The arguments are the setup file, the compiler, and its arguments."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    setup_file, program, *arguments = sys.argv[1:]
    setup = Setup.read(setup_file)
    try:
        if program not in setup.compilers:
            # A wrapper such as hipcc. It runs clang through the launcher again.
            os.execvp(program, [program, *arguments])
        compiler = Compiler(*setup.compilers[program], setup_for_try_compile(setup, arguments))
        if not Path(setup.workspace, LAYER_DIRECTORY).exists():
            return _launch(compiler, arguments)
        # Compiling the layer's regular expressions adds a quarter to the launcher's startup time.
        from hipbuild.builder.launcher.cuda import layer  # noqa: PLC0415

        return layer.launch(partial(_launch, compiler), compiler.path, arguments, setup)
    except FailedError as error:
        return int(error.args[0])
    except OSError as error:
        sys.exit(f"hipbuild's launcher: error: {error}")


def _launch(compiler: Compiler, arguments: list[str]) -> int:
    setup = compiler.setup
    arguments = without_inherited_debug_info(arguments, setup.python_flags)
    command = Command(map(setup.with_real_torch, expand_response_files(arguments)))
    if not command.sources:
        os.execv(compiler.path, [compiler.path, *arguments])
    is_hip = bool(command.hip_sources) and compiler.path in setup.clangs
    if is_hip and setup.code_object_version:
        flag = f"-mcode-object-version={setup.code_object_version}"
        arguments = [flag, *arguments]
        command = Command([flag, *command.arguments])
    if (
        is_hip
        and setup.compress
        and not any(map(_DISABLES_COMPRESSION.fullmatch, command.arguments))
    ):
        arguments = [*arguments, "--offload-compress"]
        command = Command([*command.arguments, "--offload-compress"])
        # Every runtime that supports compressed bundles can read version 2.
        os.environ["COMPRESSED_BUNDLE_FORMAT_VERSION"] = "2"
    if check_only.applies_to(command, setup):
        return check_only.check(compiler.path, command, setup)
    if command.reason_not_to_split:
        return _run_unsplit(compiler, arguments, command, command.reason_not_to_split)
    if command.hip_sources and not (is_hip and setup.split):
        return _run_unsplit(compiler, arguments, command, "splitting is disabled for this compiler")
    with_device_code = [] if command.is_host_only else command.hip_sources
    bundlers = {source: compiler.bundler_for(command, source) for source in with_device_code}
    if not all(bundlers.values()):
        return _run_unsplit(compiler, arguments, command, "clang would run unexpected subcommands")
    with tempfile.TemporaryDirectory(dir=setup.directory) as temporary:
        objects = {}
        for number, source in enumerate(command.sources):
            directory = Path(temporary, str(number))
            directory.mkdir()
            objects[source], included = compiler.make_object(
                command, source, bundlers.get(source), directory
            )
        if command.links:
            return _link(compiler, command, objects)
        _write_outputs(command, objects[source], included)
    return 0


def _run_unsplit(compiler: Compiler, arguments: list[str], command: Command, reason: str) -> int:
    """Run a compile as one command, without the cache, and return its exit status.

    If it has device code, `reason` is recorded in the launcher's journal.
    """
    sources = command.hip_sources if compiler.path in compiler.setup.clangs else []
    # clang's default compilation unit ID depends on the directory, so the output would too. But a
    # command with several files must keep the defaults, or each file would define the same symbol.
    if len(sources) == 1 and not any("cuid" in flag for flag in command.unknown):
        arguments = [*arguments, compiler.unit_id(command, sources[0])]
    if sources and not command.is_host_only:
        compiler.setup.record("whole", f"{sources[0].path}: {reason}")
    with slot(compiler.setup.pool):
        full_command = [compiler.path, *compiler.setup.flags, *arguments]
        return exit_status(subprocess.run(full_command, close_fds=False, check=False))


def _write_outputs(command: Command, object_file: Path, included: list[str]) -> None:
    if command.depfile:
        options = command.options
        targets = [*options.get("-MT", ()), *map(escaped, options.get("-MQ", ()))]
        target = " ".join(targets) or escaped(command.output)
        write_depfile(Path(command.depfile), target, included, phony="-MP" in options)
    shutil.move(object_file, command.output)


def _link(compiler: Compiler, command: Command, objects: dict[SourceFile, Path]) -> int:
    arguments = [item if isinstance(item, str) else str(objects[item]) for item in command.linking]
    if command.hip_sources:
        arguments.append("--hip-link")
    if command.hip_sources or command.bundling:
        arguments.append("-Qunused-arguments")
    if "-o" in command.options:
        arguments += ["-o", command.output]
    with slot(compiler.setup.pool):
        return exit_status(subprocess.run([compiler.path, *arguments], check=False))
