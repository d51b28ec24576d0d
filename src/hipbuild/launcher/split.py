"""Make one object file, from the passes that its source needs."""

import os
import re
import shlex
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from hipbuild.launcher.command import Command, Source
from hipbuild.launcher.depfile import read_depfile
from hipbuild.launcher.passes import Pass, digest, run_pass, status_of
from hipbuild.launcher.precompiled import header_for
from hipbuild.launcher.setup import Setup
from hipbuild.launcher.slots import slot

# The host pass leaves these to the linker. Older compilers leave the handle too.
_FATBIN_SYMBOL = re.compile(rb"__hip_fatbin_([0-9a-f]{8,16})\0")
_FATBIN_ASSEMBLY = """\
.file "fatbin"
.section .hip_fatbin, "a", @progbits
.balign 4096
.globl __hip_fatbin_{id}
.hidden __hip_fatbin_{id}
__hip_fatbin_{id}: .incbin "fatbin"
.size __hip_fatbin_{id}, . - __hip_fatbin_{id}
.bss
.balign 8
.weak __hip_gpubin_handle_{id}
.hidden __hip_gpubin_handle_{id}
__hip_gpubin_handle_{id}: .zero 8
.section .note.GNU-stack, "", @progbits
"""


class FailedError(Exception):
    """A program failed, and has said why. The argument is its status."""


class Compiler(NamedTuple):
    path: str
    identity: str | None
    setup: Setup

    def unit_id(self, command: Command, source: Source) -> str:
        """clang's own hashes the folder and the targets, so no pass could be shared."""
        words = (*command.compiling, *command.unknown, source.path)
        return f"-cuid={digest(self.setup, *words)}"

    def bundler_for(self, command: Command, source: Source) -> list[str] | None:
        """clang's own command, if it would compile passes, bundle them, and embed the bundle."""
        words = [self.path, *command.compiling, *command.bundling, "-###", "-c", *source.words]
        listing = subprocess.run(words, capture_output=True, check=False)
        lines = os.fsdecode(listing.stderr).splitlines()
        steps = [shlex.split(line) for line in lines[-2:] if line.startswith(' "')]
        if listing.returncode or len(steps) < 2 or "-fcuda-include-gpubinary" not in steps[1]:
            return None
        is_plain = "clang-offload-bundler" in steps[0][0] and "-input=/dev/null" in steps[0]
        return steps[0] if is_plain and "spirv" not in " ".join(steps[0]) else None

    def make_object(
        self, command: Command, source: Source, bundler: list[str] | None, folder: Path
    ) -> tuple[Path, list[str]]:
        """Return the object, and the files that went into it. `folder` is empty."""
        flags = [self.path, *self.setup.flags, *command.compiling]
        kinds, header = {"plain": flags}, None
        if bundler:
            flags.append(self.unit_id(command, source))
            device = [*flags, "--offload-device-only", "--no-gpu-bundle-output"]
            kinds = {target: [*device, f"--offload-arch={target}"] for target in _targets(bundler)}
            kinds["host"] = [*flags, "--offload-host-only"]
            header = header_for(source.path, flags, self.setup)
        *devices, host = passes = [
            Pass(title, words, source.words, header, str(folder / str(number)))
            for number, (title, words) in enumerate(kinds.items())
        ]
        self._run_all(passes)
        names = (name for job in (host, *devices) for name in read_depfile(job.depfile))
        included = [source.path, *map(self.setup.local, dict.fromkeys(names))]
        return self._joined(host, devices, bundler) if bundler else host.output, included

    def _run_all(self, passes: list[Pass]) -> None:
        results = dict.fromkeys(range(len(passes)), (1, b""))

        def run(number: int) -> None:
            try:
                results[number] = run_pass(passes[number], self.setup, self.identity)
            except OSError as error:
                results[number] = 1, os.fsencode(f"hipbuild's launcher: error: {error}\n")

        threads = [threading.Thread(target=run, args=(number,)) for number in results]
        for thread in threads:
            thread.start()
            if not Path(self.setup.pool).exists():  # In a failed build's shell there is no budget.
                thread.join()
        for thread in threads:
            thread.join()
        for status, messages in results.values():
            sys.stderr.buffer.write(messages)
            if status:
                raise FailedError(status)

    def _joined(self, host: Pass, devices: list[Pass], bundler: list[str]) -> Path:
        if not (symbol := _FATBIN_SYMBOL.search(host.output.read_bytes())):
            return host.output  # It has no kernel and no device variable.
        folder = host.output.parent
        bundling = [word for word in bundler if not word.startswith(("-input=", "-output="))]
        bundling += [f"-input={path}" for path in (os.devnull, *(job.output for job in devices))]
        (folder / "fatbin.s").write_text(_FATBIN_ASSEMBLY.format(id=symbol[1].decode()))
        linking = ["-r", "-nostdlib", "-fuse-ld=lld", "-Wl,--build-id=none"]
        with slot(self.setup.pool):
            for step in (
                [*bundling, "-output=fatbin"],
                [self.path, *linking, host.output.name, "fatbin.s", "-o", "joined.o"],
            ):
                if status := status_of(subprocess.run(step, cwd=folder, check=False)):
                    raise FailedError(status)
        return folder / "joined.o"


def _targets(bundler: list[str]) -> list[str]:
    entries = next(word for word in bundler if word.startswith("-targets=")).split(",")[1:]
    return [entry.partition("--")[2] for entry in entries]
