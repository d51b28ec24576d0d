"""Build an object file by compiling its host and device code separately and combining them."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher.command import Command, SourceFile
from hipbuild.builder.launcher.driver import steps_of
from hipbuild.builder.launcher.embed import embed, has_placeholder
from hipbuild.builder.launcher.passes import Pass, PassResult, exit_status, run_pass
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import slot


class FailedError(Exception):
    """A program failed and has already printed its error. The argument is its exit status."""


class Compiler(NamedTuple):
    """The real compiler behind the launcher. `identity` stands for it in cache keys."""

    path: str
    identity: str
    setup: Setup

    def unit_id(self, command: Command, source: SourceFile) -> str:
        """Return a -cuid flag with a compilation unit ID that is unique within the build.

        clang's default ID also hashes the directory and the targets, which would prevent builds
        from sharing any cached result.
        """
        arguments = (*command.compiling, *command.unknown, source.path, command.output)
        return f"-cuid={self.setup.digest(*arguments)}"

    def bundler_for(self, command: Command, source: SourceFile) -> list[str] | None:
        """Return the clang-offload-bundler command that clang would run for `source`.

        Return None unless clang would take the usual steps: compile for each target, bundle the
        results, and embed the bundle in the host object.
        """
        arguments = [self.path, *command.compiling, *command.bundling, "-c", *source.arguments]
        steps = steps_of(arguments)[-2:]
        if len(steps) < 2 or "-fcuda-include-gpubinary" not in steps[1]:
            return None
        is_plain = "clang-offload-bundler" in steps[0][0] and "-input=/dev/null" in steps[0]
        return steps[0] if is_plain and "spirv" not in " ".join(steps[0]) else None

    def make_object(
        self, command: Command, source: SourceFile, bundler: list[str] | None, directory: Path
    ) -> tuple[Path, list[str]]:
        """Compile `source` in the empty `directory`. Return the object's path and the files read.

        `bundler` is the result of `bundler_for`, or None if there is no device code to compile.
        """
        flags = [self.path, *self.setup.flags, *command.compiling]
        commands = {"plain": flags}
        if bundler:
            commands = self._hip_commands(flags, self.unit_id(command, source), bundler)
        elif source.language == "hip":
            host_only = [self.unit_id(command, source), *command.bundling, "--offload-host-only"]
            commands = {"host": [*flags, *host_only]}
        passes = []
        is_verbose = "-v" in command.options
        for number, (title, arguments) in enumerate(commands.items()):
            passes.append(
                Pass(title, arguments, source.arguments, directory / str(number), is_verbose)
            )
            passes[-1].directory.mkdir()
        *devices, host = passes
        included = [source.path, *self._run_all(passes)]
        if bundler and has_placeholder(host.output):
            embed(self._bundle(devices, bundler, directory), host.output)
        return host.output, included

    def _hip_commands(
        self, flags: list[str], unit_id: str, bundler: list[str]
    ) -> dict[str, list[str]]:
        commands = {target: device_command(flags, unit_id, target) for target in _targets(bundler)}
        # Up to clang 19 the driver drops the ID from a host-only pass, so -Xclang repeats it.
        host = [*flags, "--offload-host-only", unit_id, "-Xclang", unit_id]
        host += ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", str(self.setup.placeholder)]
        return commands | {"host": host}

    def _run_all(self, passes: list[Pass]) -> list[str]:
        """Run the passes in parallel, and return the files that they read."""
        results = [PassResult(1, b"", [])] * len(passes)

        def run(number: int) -> None:
            try:
                results[number] = run_pass(passes[number], self.setup, self.identity)
            except OSError as error:
                message = os.fsencode(f"hipbuild's launcher: error: {error}\n")
                results[number] = PassResult(1, message, [])

        threads = [threading.Thread(target=run, args=(number,)) for number in range(len(passes))]
        for thread in threads:
            thread.start()
            # `hipbuild shell` has no job slots, so the passes run one at a time there.
            if not Path(self.setup.pool).exists():
                thread.join()
        for thread in threads:
            thread.join()
        for result in results:
            sys.stderr.buffer.write(result.messages)
            if result.status:
                raise FailedError(result.status)
        return [name for result in reversed(results) for name in result.files]

    def _bundle(self, devices: list[Pass], bundler: list[str], directory: Path) -> Path:
        arguments = [
            argument for argument in bundler if not argument.startswith(("-input=", "-output="))
        ]
        arguments += [f"-input={path}" for path in (os.devnull, *(job.output for job in devices))]
        with slot(self.setup.pool):
            result = subprocess.run([*arguments, "-output=bundle"], cwd=directory, check=False)
        if result.returncode:
            raise FailedError(exit_status(result))
        return directory / "bundle"


def device_command(flags: list[str], unit_id: str, target: str) -> list[str]:
    """Return the command that compiles only the device code for one GPU `target`.

    `flags` starts with the compiler, and `unit_id` is the -cuid flag.
    """
    device_only = ("--offload-device-only", "--no-gpu-bundle-output")
    return [*flags, unit_id, *device_only, f"--offload-arch={target}"]


def _targets(bundler: list[str]) -> list[str]:
    entries = next(argument for argument in bundler if argument.startswith("-targets=")).split(",")[
        1:
    ]
    return [entry.partition("--")[2] for entry in entries]
