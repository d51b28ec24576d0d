"""The launcher's entry: split a command that is understood, and run any other as it is."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from hipbuild.builder.launcher import check_only, cuda
from hipbuild.builder.launcher.cmake_trials import for_any_trial
from hipbuild.builder.launcher.command import Command, SourceFile, expand_response_files
from hipbuild.builder.launcher.depfile import escaped, write_depfile
from hipbuild.builder.launcher.flags import without_inherited_debug_info
from hipbuild.builder.launcher.passes import status_of
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import slot
from hipbuild.builder.launcher.split import Compiler, FailedError

# With these no bundle is embedded, or the project has decided. It may read a loose one itself.
_NOT_TO_COMPRESS = re.compile(r".*(device-only|host-only|offload-compress)|--genco|-fgpu-rdc|-[ES]")


def main() -> int:
    """Run one compile. The arguments are the setup's file, and then a compiler with its own."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    setup, program, words = Setup.read(sys.argv[1]), sys.argv[2], sys.argv[3:]
    try:
        if program not in setup.compilers:
            os.execvp(program, [program, *words])  # hipcc, for one. Its clang comes back here.
        compiler = Compiler(*setup.compilers[program], for_any_trial(setup, words))
        if not Path(setup.workspace, cuda.DIRECTORY).exists():
            return _launch(compiler, words)
        # Its patterns would add a quarter to the start-up time of every other build's compiles.
        from hipbuild.builder.launcher.cuda import layer  # noqa: PLC0415

        return layer.launch(partial(_launch, compiler), compiler.path, words, setup)
    except FailedError as error:
        return int(error.args[0])
    except OSError as error:
        sys.exit(f"hipbuild's launcher: error: {error}")


def _launch(compiler: Compiler, words: list[str]) -> int:
    setup = compiler.setup
    words = without_inherited_debug_info(words, setup.python_flags)
    command = Command(map(setup.with_real_torch, expand_response_files(words)))
    if not command.sources:
        os.execv(compiler.path, [compiler.path, *words])
    is_hip = bool(command.hip_sources) and compiler.path in setup.clangs
    if is_hip and setup.code_object_version:
        flag = f"-mcode-object-version={setup.code_object_version}"
        words = [flag, *words]
        command = Command([flag, *command.words])
    if is_hip and setup.compress and not any(map(_NOT_TO_COMPRESS.fullmatch, command.words)):
        words = [*words, "--offload-compress"]
        command = Command([*command.words, "--offload-compress"])
        # Every runtime that reads compressed code reads this version.
        os.environ["COMPRESSED_BUNDLE_FORMAT_VERSION"] = "2"
    if check_only.applies_to(command, setup):
        return check_only.check(compiler.path, command, setup)
    if command.obstacle:
        return _run_whole(compiler, words, command, command.obstacle)
    if command.hip_sources and not (is_hip and setup.split):
        return _run_whole(compiler, words, command, "this compiler's passes are not split")
    with_device_code = [] if command.is_host_only else command.hip_sources
    bundlers = {source: compiler.bundler_for(command, source) for source in with_device_code}
    if not all(bundlers.values()):
        return _run_whole(compiler, words, command, "clang's steps are not the known ones")
    with tempfile.TemporaryDirectory(dir=setup.folder) as scratch:
        objects = {}
        for number, source in enumerate(command.sources):
            folder = Path(scratch, str(number))
            folder.mkdir()
            objects[source], included = compiler.make_object(
                command, source, bundlers.get(source), folder
            )
        if command.links:
            return _link(compiler, command, objects)
        _deliver(command, objects[source], included)
    return 0


def _run_whole(compiler: Compiler, words: list[str], command: Command, reason: str) -> int:
    sources = command.hip_sources if compiler.path in compiler.setup.clangs else []
    # clang's own id depends on the directory, and so would the bytes. But several files must keep
    # theirs: with one id between them, or with none, each defines the same symbol.
    if len(sources) == 1 and not any("cuid" in word for word in command.unknown):
        words = [*words, compiler.unit_id(command, sources[0])]
    if sources and not command.is_host_only:
        compiler.setup.record("whole", f"{sources[0].path}: {reason}")
    with slot(compiler.setup.pool):
        words = [compiler.path, *compiler.setup.flags, *words]
        return status_of(subprocess.run(words, close_fds=False, check=False))


def _deliver(command: Command, made: Path, included: list[str]) -> None:
    if command.depfile:
        options = command.options
        targets = [*options.get("-MT", ()), *map(escaped, options.get("-MQ", ()))]
        target = " ".join(targets) or escaped(command.output)
        write_depfile(Path(command.depfile), target, included, phony="-MP" in options)
    shutil.move(made, command.output)


def _link(compiler: Compiler, command: Command, objects: dict[SourceFile, Path]) -> int:
    words = [each if isinstance(each, str) else str(objects[each]) for each in command.linking]
    if command.hip_sources:
        words.append("--hip-link")
    if command.hip_sources or command.bundling:
        words.append("-Qunused-arguments")
    if "-o" in command.options:
        words += ["-o", command.output]
    with slot(compiler.setup.pool):
        return status_of(subprocess.run([compiler.path, *words], check=False))
