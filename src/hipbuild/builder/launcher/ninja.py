"""A program that runs Ninja so that errors in HIP files show up early.

It moves the HIP compiles ahead of the host compiles, and stops Ninja as soon as a compile fails
instead of waiting for the other jobs. In a torch build, it also raises Ninja's job limit. Its
arguments are the real Ninja and Ninja's own arguments.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

# The rule names are those of torch's cpp_extension and of CMake.
_COMPILE = re.compile(
    rb"^build (?P<output>(?:\$.|[^$:| \n])+)[^\n]*?: "
    rb"(?:(?P<hip>cuda_compile|HIP_COMPILER__\S+)|compile|(?:C|CXX)_COMPILER__\S+) "
    rb"(?:\$\n|[^\n])*\n(?:[ ]+\S(?:\$\n|[^\n])*\n)*",
    re.MULTILINE,
)
_DEFINITION = re.compile(rb"^(?:rule |pool |include |subninja |default |[\w.-]+ *=)", re.MULTILINE)
# In torch's manifests, every job is a compile, and this variable is the host compiler.
_LAUNCHER_OF_TORCH = re.compile(rb"^cxx = (/.*/launcher)/host/[^/ ]+$", re.MULTILINE)
_FAILED = re.compile(rb"FAILED: (?:\[code=\d+\] )?(.*?) *\n")
# With these options Ninja builds nothing, keeps going, or reads another manifest.
_PASS_THROUGH_OPTIONS = ("-t", "-n", "-k", "-f", "--version")


def with_hip_first(manifest: bytes) -> bytes:
    """Return a Ninja manifest with the HIP compiles before the other compiles.

    Among jobs of equal priority, Ninja starts the one that is written first. Only the compile
    statements trade places, so the link order stays the same. A manifest that defines a rule or a
    variable between them is returned unchanged, since moving a statement could change its meaning.
    """
    compiles = list(_COMPILE.finditer(manifest))
    if not compiles or _DEFINITION.search(manifest, compiles[0].start(), compiles[-1].end()):
        return manifest
    reordered = iter(sorted(compiles, key=lambda statement: not statement["hip"]))
    return _COMPILE.sub(lambda _: next(reordered)[0], manifest)


def with_spare_jobs(arguments: list[str], manifest: bytes) -> list[str]:
    """Double the value of -j in Ninja's `arguments`, if the launcher limits every job anyway.

    A job that waits for a precompiled header uses no CPU, so Ninja should start another one. The
    launcher's job slots still limit the number of compilers (see `slots.py`).
    """
    launcher = _LAUNCHER_OF_TORCH.search(manifest)
    if not launcher or "-j" not in arguments:
        return arguments
    with suppress(OSError, ValueError, IndexError):
        setup = json.loads(Path(os.fsdecode(launcher[1]), "setup.json").read_bytes())
        if Path(setup["pool"], "slots").is_dir():  # `hipbuild shell` has no job slots.
            position = arguments.index("-j") + 1
            doubled = str(int(arguments[position]) * 2)
            return [*arguments[:position], doubled, *arguments[position + 1 :]]
    return arguments


def _main(ninja: str, *arguments: str) -> int:
    command = [ninja, *arguments]
    directory = dict(pairwise(arguments)).get("-C", ".")
    path = Path(directory, "build.ninja")
    manifest = b""
    if not any(argument.startswith(_PASS_THROUGH_OPTIONS) for argument in arguments):
        with suppress(OSError):
            manifest = path.read_bytes()
    compiles = list(_COMPILE.finditer(manifest))
    if manifest and "HIPBUILD_CHECK_ONLY" in os.environ:
        os.execv(command[0], [command[0], "-k0", *arguments])
    if not any(statement["hip"] for statement in compiles) or sys.stdout.isatty():
        os.execv(command[0], command)
    _rewrite(path, manifest, with_hip_first(manifest))
    objects = {re.sub(rb"\$(.)", rb"\1", statement["output"]) for statement in compiles}
    return _run_until_failure(with_spare_jobs(command, manifest), objects)


def _rewrite(path: Path, old: bytes, new: bytes) -> None:
    if new == old:
        return
    status = path.stat()
    temporary = path.with_name(f"build.ninja.{os.getpid()}")
    temporary.write_bytes(new)
    # Ninja decides by the manifest's modification time whether to run CMake again.
    os.utime(temporary, ns=(status.st_atime_ns, status.st_mtime_ns))
    temporary.replace(path)


def _run_until_failure(command: list[str], objects: set[bytes]) -> int:
    """Relay Ninja's output, and stop Ninja when it fails to build one of `objects`."""
    has_failed = False
    # make's jobserver may be an inherited pipe.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, close_fds=False
    ) as ninja:
        assert ninja.stdout
        for line in ninja.stdout:
            failed = _FAILED.fullmatch(line)
            if failed and failed[1] in objects:
                has_failed = True
                ninja.terminate()
            if has_failed and line == b"ninja: build stopped: interrupted by user.\n":
                sys.stdout.buffer.write(b"ninja: build stopped: subcommand failed.\n")
            else:
                sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
    return 1 if has_failed or ninja.returncode < 0 else ninja.returncode


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
