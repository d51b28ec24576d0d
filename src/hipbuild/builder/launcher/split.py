"""Make one object file, from the passes that its source needs."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher.command import Command, SourceFile
from hipbuild.builder.launcher.driver import steps_of
from hipbuild.builder.launcher.embed import embed, has_placeholder
from hipbuild.builder.launcher.passes import Pass, PassResult, run_pass, status_of
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import slot


class FailedError(Exception):
    """A program failed, and has said why. The argument is its status."""


class Compiler(NamedTuple):
    """A real compiler, with what stands for it in the key of a pass."""

    path: str
    identity: str
    setup: Setup

    def unit_id(self, command: Command, source: SourceFile) -> str:
        """Return the flag that tells this compile from every other one of the build.

        clang's own id also hashes the folder and the targets, so no pass could be shared.
        """
        words = (*command.compiling, *command.unknown, source.path, command.output)
        return f"-cuid={self.setup.digest(*words)}"

    def bundler_for(self, command: Command, source: SourceFile) -> list[str] | None:
        """Return clang's command for bundling, if it would compile, bundle and embed passes."""
        words = [self.path, *command.compiling, *command.bundling, "-c", *source.words]
        steps = steps_of(words)[-2:]
        if len(steps) < 2 or "-fcuda-include-gpubinary" not in steps[1]:
            return None
        is_plain = "clang-offload-bundler" in steps[0][0] and "-input=/dev/null" in steps[0]
        return steps[0] if is_plain and "spirv" not in " ".join(steps[0]) else None

    def make_object(
        self, command: Command, source: SourceFile, bundler: list[str] | None, folder: Path
    ) -> tuple[Path, list[str]]:
        """Return the object, and the files that went into it. `folder` is empty."""
        flags = [self.path, *self.setup.flags, *command.compiling]
        commands = {"plain": flags}
        if bundler:
            commands = self._hip_commands(flags, self.unit_id(command, source), bundler)
        elif source.language == "hip":
            own = [self.unit_id(command, source), *command.bundling, "--offload-host-only"]
            commands = {"host": [*flags, *own]}
        passes = []
        for number, (title, words) in enumerate(commands.items()):
            is_verbose = "-v" in command.options
            passes.append(Pass(title, words, source.words, folder / str(number), is_verbose))
            passes[-1].folder.mkdir()
        *devices, host = passes
        included = [source.path, *self._run_all(passes)]
        if bundler and has_placeholder(host.output):
            embed(self._bundle(devices, bundler, folder), host.output)
        return host.output, included

    def _hip_commands(
        self, flags: list[str], unit_id: str, bundler: list[str]
    ) -> dict[str, list[str]]:
        commands = {target: device_command(flags, unit_id, target) for target in _targets(bundler)}
        # Up to clang 19 the driver drops the id from a host-only pass, so -Xclang repeats it.
        host = [*flags, "--offload-host-only", unit_id, "-Xclang", unit_id]
        host += ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", str(self.setup.placeholder)]
        return commands | {"host": host}

    def _run_all(self, passes: list[Pass]) -> list[str]:
        """Run the passes side by side, and return the files that they read."""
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
            if not Path(self.setup.pool).exists():  # In a failed build's shell there is no budget.
                thread.join()
        for thread in threads:
            thread.join()
        for result in results:
            sys.stderr.buffer.write(result.messages)
            if result.status:
                raise FailedError(result.status)
        return [name for result in reversed(results) for name in result.files]

    def _bundle(self, devices: list[Pass], bundler: list[str], folder: Path) -> Path:
        words = [word for word in bundler if not word.startswith(("-input=", "-output="))]
        words += [f"-input={path}" for path in (os.devnull, *(job.output for job in devices))]
        with slot(self.setup.pool):
            result = subprocess.run([*words, "-output=bundle"], cwd=folder, check=False)
        if result.returncode:
            raise FailedError(status_of(result))
        return folder / "bundle"


def device_command(flags: list[str], unit_id: str, target: str) -> list[str]:
    """Return the command of a device pass. `flags` start with the compiler."""
    device_only = ("--offload-device-only", "--no-gpu-bundle-output")
    return [*flags, unit_id, *device_only, f"--offload-arch={target}"]


def _targets(bundler: list[str]) -> list[str]:
    entries = next(word for word in bundler if word.startswith("-targets=")).split(",")[1:]
    return [entry.partition("--")[2] for entry in entries]
