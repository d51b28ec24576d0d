"""Check a source file for errors without compiling it.

After a compile error, hipbuild runs the failed step once more with HIPBUILD_CHECK_ONLY set (see
`steps/obstacles.py`). The launcher then saves each file's errors, writes an empty file in place of
the object, and reports success, so that the build tool continues with the remaining files. Nothing
here reads or writes cached objects. Precompiled headers are shared with real compiles.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hipbuild.builder.launcher import flags
from hipbuild.builder.launcher.back_half import FRONT_FLAGS
from hipbuild.builder.launcher.command import Command, SourceFile
from hipbuild.builder.launcher.passes import Pass, precompiled_header_flags
from hipbuild.builder.launcher.ptx import find_ptx
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import slot
from hipbuild.builder.launcher.split import device_command

VARIABLE = "HIPBUILD_CHECK_ONLY"
"""The environment variable that turns on check-only mode.

`steps/supervisor.py` sets it to the inode number of the pipe that carries the step's output.
"""
RESULTS = "checked"
"""The subdirectory of `Setup.directory` with a JSON file for each source that has errors."""

_MAX_RETRIES = 30
_MISSING_HEADER = re.compile(r"fatal error: (?:'(.+)' file not found|(.+): No such file)")
_REJECTED_ARGUMENT = re.compile(
    r"^\S+: error: (?:unknown argument:?|unsupported option|no such file or directory:) '(.+?)'",
    re.MULTILINE,
)
# Only the backend reports errors in inline assembly, and calls of functions marked `error`.
_NEEDS_BACKEND = re.compile(rb' asm (?:[a-z]+ )*"[^"]|"dontcall-error"')
# Read at startup, because the launcher may redirect its standard error later. hipbuild itself
# imports this module too, and its standard error may be closed.
_OWN_ERRORS = os.fstat(2).st_ino if sys.stderr else None


def applies_to(command: Command, setup: Setup) -> bool:
    """Return whether to only check the sources of `command` for errors, instead of running it.

    This is false outside check-only mode, and for a configure script's test compile, which must get
    the compiler's real result. A test compile is recognized because its output does not go to the
    build log, or because its source is in the temporary directory.
    """
    step_output = os.environ.get(VARIABLE)
    if not step_output or {"-E", "-S", "-M", "-MM", "-fsyntax-only"} & {*command.unknown}:
        return False
    if command.links and not command.hip_sources:  # It may be a code generator.
        return False
    temporary = Path(setup.workspace, "tmp").resolve()
    if any(Path(source.path).resolve().is_relative_to(temporary) for source in command.sources):
        return False
    return _output_inode() == step_output


def _output_inode() -> str:
    """Return the inode number of the file that this compile's errors end up in.

    That is normally its standard error. But Ninja gives each job a pipe, and prints what it reads
    from that pipe to its own standard output.
    """
    own = str(_OWN_ERRORS)
    process = os.getppid()
    with suppress(OSError):
        while _inode(f"/proc/{process}/fd/2") == own:
            status = Path(f"/proc/{process}/stat").read_bytes()
            process = int(status.rpartition(b") ")[2].split()[1])
        if Path(f"/proc/{process}/comm").read_bytes().startswith(b"ninja"):
            return _inode(f"/proc/{process}/fd/1")
    return own


def _inode(path: str) -> str:
    return str(Path(path).stat().st_ino)


def check(compiler: str, command: Command, setup: Setup) -> int:
    """Check the command's sources for errors without compiling them, and return exit status 0.

    The errors are saved under RESULTS, and an empty file is created as the command's output.
    """
    output = Path(command.output)
    if output.is_file() and output.stat().st_size:  # It was compiled before the step failed.
        return 0
    arguments = [compiler, *setup.flags, *compile_flags(command), "-w"]
    for source in command.sources:
        passes: list[list[str]] = [[]]
        if source.language == "hip" and compiler in setup.clangs:
            device = ["--offload-device-only", "-Qunused-arguments", "-ferror-limit=100"]
            passes = [[*device, *target] for target in _targets_to_check(command)]
        for pass_flags in passes:
            with tempfile.TemporaryDirectory(dir=setup.directory) as name:
                directory = Path(name)
                header = _header_flags(
                    compiler, command, source, pass_flags, directory, setup=setup
                )
                with slot(setup.pool):
                    _Check([*arguments, *pass_flags], source, directory, header).run(setup)
    output.touch()
    if command.depfile:
        Path(command.depfile).touch()
    return 0


def _header_flags(
    compiler: str,
    command: Command,
    source: SourceFile,
    pass_flags: list[str],
    directory: Path,
    *,
    setup: Setup,
) -> list[str]:
    """Return the flags that load the precompiled header a real GPU compile would use, if any."""
    option, _, target = "".join(pass_flags[-1:]).partition("=")
    if command.reason_not_to_split or option != "--offload-arch":
        return []
    arguments = device_command([compiler, *setup.flags, *command.compiling], "-cuid=check", target)
    job = Pass(target, arguments, source.arguments, directory, is_verbose=False)
    return precompiled_header_flags(job, setup, setup.compilers[compiler][1])


def compile_flags(command: Command) -> Iterator[str]:
    """Yield the command's arguments without its sources, outputs, targets and linker inputs."""
    sources = {source.path for source in command.sources}
    arguments = iter(command.arguments)
    for argument in arguments:
        if argument in ("-o", "-x", "-MF", "-MT", "-MQ", *flags.LINKING_WITH_VALUE):
            next(arguments, None)
        elif argument in (*flags.COMPILING_WITH_VALUE, "-D", "-U", "-I"):
            yield from (argument, next(arguments, ""))
        elif not (
            argument in sources
            or re.fullmatch(r"-[cv]|-M(M?D|P|[FTQ].+)|-x.+|-o(?!bj|ffload|pt).+", argument)
            or flags.BUNDLING.fullmatch(argument)
            or flags.LINKING.fullmatch(argument)
        ):
            yield argument


def _targets_to_check(command: Command) -> list[list[str]]:
    """Return an --offload-arch flag for one of the command's targets of each wavefront size."""
    by_size: dict[bool, list[str]] = {}
    for flag in command.bundling:
        if "compress" not in flag:
            for target in flag.partition("=")[2].split(","):
                by_size.setdefault(target.startswith("gfx9"), [f"--offload-arch={target}"])
    return list(by_size.values()) or [[]]


class _Check:
    """Finds the errors in one source file for one GPU target. Host code is only preprocessed."""

    def __init__(
        self, arguments: list[str], source: SourceFile, directory: Path, header_flags: list[str]
    ) -> None:
        self._header_flags = header_flags
        self._stubs = directory / "stubs"
        self._output = directory / "output"
        self._preprocessed = directory / "preprocessed"
        self._arguments = [*arguments, "-idirafter", str(self._stubs)]
        self._source = source
        self._messages: list[str] = []

    def run(self, setup: Setup) -> None:
        """Check the source, and save the errors if there are any."""
        # A source has a precompiled header only if it has just been preprocessed without errors.
        if not self._header_flags:
            self._preprocess()
        ptx = []
        is_device = "--offload-device-only" in self._arguments
        if is_device and (not self._compiles_for_device() or self._stubs.exists()):
            ptx = self._ptx_statements()
        if self._messages:
            sys.stderr.buffer.write(os.fsencode("".join(self._messages)))
            result = {
                "source": self._source.path,
                "directory": str(Path.cwd()),
                "messages": "".join(self._messages),
                "ptx": ptx,
                "has_missing_headers": self._stubs.exists(),
            }
            path = setup.directory / RESULTS / f"{self._output.parent.name}.json"
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(result))

    def _preprocess(self) -> None:
        """Preprocess the source, and work around the errors that would hide all later ones.

        The compiler stops at a flag that it does not know and at a missing header. So drop that
        flag, or put an empty file in place of that header, and try again.
        """
        for _ in range(_MAX_RETRIES):
            errors = self._errors_of(self._preprocessed, "-E")
            rejected = set(_REJECTED_ARGUMENT.findall(errors)).intersection(self._arguments)
            missing = _MISSING_HEADER.search(errors)
            if rejected:
                self._arguments = [flag for flag in self._arguments if flag not in rejected]
            elif not (missing and self._add_stub(missing[1] or missing[2])):
                return

    def _add_stub(self, header: str) -> bool:
        stub = self._stubs / header
        if header.startswith("/") or ".." in stub.parts or stub.exists():
            return False
        with suppress(OSError):  # <a> and <a/b> cannot both exist.
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.touch()
        return stub.is_file()

    def _compiles_for_device(self) -> bool:
        if self._errors_of(self._output, *self._header_flags, *FRONT_FLAGS.split()):
            return False
        # The backend is too slow to run for every file.
        needs_backend = _NEEDS_BACKEND.search(self._output.read_bytes())
        return not (needs_backend and self._errors_of(self._output, *self._header_flags, "-c"))

    def _ptx_statements(self) -> list[tuple[str, int, int]]:
        if self._header_flags:
            self._preprocess()
        if not self._preprocessed.exists():
            return []
        return list(find_ptx(os.fsdecode(self._preprocessed.read_bytes())))

    def _errors_of(self, output: Path, *action: str) -> str:
        command = [*self._arguments, *action, *self._source.arguments, "-o", str(output)]
        result = subprocess.run(command, capture_output=True, check=False)
        errors = (os.fsdecode(result.stderr) or "\n") if result.returncode else ""
        if errors:
            self._messages.append(errors)
        return errors
