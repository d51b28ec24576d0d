"""The launcher's entry: split a command that is understood, and run any other as it is."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from hipbuild.launcher.command import Command, Source
from hipbuild.launcher.depfile import escaped, write_depfile
from hipbuild.launcher.flags import HEADER_SUFFIXES
from hipbuild.launcher.passes import status_of
from hipbuild.launcher.setup import Setup
from hipbuild.launcher.slots import slot
from hipbuild.launcher.split import Compiler, FailedError

# With these no bundle is embedded, or the project has decided. It may read a loose one itself.
_NOT_TO_COMPRESS = re.compile(r".*(device-only|offload-compress)|--genco|-fgpu-rdc|-[ES]")
_MAKES_A_HEADER = re.compile(r".*\.[gp]ch(/.*)?")
# CMake preprocesses a header to learn which C++ library there is.
_ONLY_READS = {"-E", "-M", "-MM", "-fsyntax-only"}


def main() -> int:
    """The arguments are the setup's file, and then a compiler with its own."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    setup, program, words = Setup.read(sys.argv[1]), sys.argv[2], sys.argv[3:]
    try:
        if not (known := setup.compilers.get(program)):
            os.execvp(program, [program, *words])  # hipcc, for one. Its clang comes back here.
        return launch(Compiler(*known, setup), words)
    except FailedError as error:
        return int(error.args[0])
    except OSError as error:
        sys.exit(f"hipbuild's launcher: error: {error}")


def launch(compiler: Compiler, words: list[str]) -> int:
    setup, command = compiler.setup, Command(words)
    is_hip = bool(command.hip_sources) and compiler.path in setup.clangs
    if is_hip and setup.compress and not any(map(_NOT_TO_COMPRESS.fullmatch, words)):
        command = Command([*words, "--offload-compress"])
        # Every runtime that reads compressed code reads this version.
        os.environ["COMPRESSED_BUNDLE_FORMAT_VERSION"] = "2"
    # A depfile may not list what a project's own precompiled header holds.
    own_header = setup.folder / "has-own-header"
    if _precompiles(command) and not own_header.exists():
        own_header.touch()
        setup.record("uncached", "from here on: the project precompiles a header")
    if own_header.exists():
        compiler = compiler._replace(identity=None)
    if obstacle := command.obstacle or (command.hip_sources and _untrusted(setup, is_hip)):
        return _run_whole(compiler, command, obstacle, is_hip)
    bundlers = {source: compiler.bundler_for(command, source) for source in command.hip_sources}
    if not all(bundlers.values()):
        return _run_whole(compiler, command, "clang's steps are not the known ones", is_hip)
    with tempfile.TemporaryDirectory(dir=setup.folder) as scratch:
        objects = {}
        for number, source in enumerate(command.sources):
            (folder := Path(scratch, str(number))).mkdir()
            objects[source], included = compiler.make_object(
                command, source, bundlers.get(source), folder
            )
        if command.links:
            return _link(compiler, command, objects)
        _deliver(command, objects[source], included)
    return 0


def _precompiles(command: Command) -> bool:
    if _ONLY_READS.intersection(command.words):
        return False
    is_header = bool(command.unknown) and command.unknown[-1].endswith(HEADER_SUFFIXES)
    return is_header or any(map(_MAKES_A_HEADER.fullmatch, command.words))


def _untrusted(setup: Setup, is_hip: bool) -> str | None:
    return None if is_hip and setup.split else "this compiler's passes are not split"


def _run_whole(compiler: Compiler, command: Command, reason: str, is_hip: bool) -> int:
    words, sources = [compiler.path, *command.words], command.hip_sources
    if is_hip and not any("cuid" in word for word in command.unknown):
        # Else the bytes would depend on the folder. Several files cannot share one id.
        if len(sources) == 1:
            words.append(compiler.unit_id(command, sources[0]))
        elif "-fgpu-rdc" not in words:
            words.append("-fuse-cuid=none")
    if not command.sources:
        os.execv(compiler.path, words)
    if is_hip and "--cuda-host-only" not in words:  # CMake's test of the compiler has that.
        compiler.setup.record("whole", f"{sources[0].path}: {reason}")
    with slot(compiler.setup.pool):
        return status_of(subprocess.run(words, close_fds=False, check=False))


def _deliver(command: Command, made: Path, included: list[str]) -> None:
    if command.depfile:
        options = command.options
        targets = [*options.get("-MT", ()), *map(escaped, options.get("-MQ", ()))]
        target = " ".join(targets) or escaped(command.output)
        present = (name for name in included if not name.startswith(str(made.parent)))
        write_depfile(Path(command.depfile), target, present, phony="-MP" in options)
    shutil.move(made, command.output)


def _link(compiler: Compiler, command: Command, objects: dict[Source, Path]) -> int:
    words = [str(objects[each]) if isinstance(each, Source) else each for each in command.linking]
    words += ["--hip-link"] * bool(command.hip_sources)
    words += ["-Qunused-arguments"] * bool(command.hip_sources or command.bundling)
    words += [each for output in command.options.get("-o", ()) for each in ("-o", output)]
    with slot(compiler.setup.pool):
        return status_of(subprocess.run([compiler.path, *words], check=False))
