"""Measure the fixed costs of a build: a one-file project whose passes are all in the cache.

Usage: cached_build.py [HIPBUILD...]

Each argument is a `hipbuild` command, such as that of an earlier release. The ratios are to the
first. The CPU time includes all child processes, and depends little on the machine's load. Install
every version in the same way, since an editable install starts more slowly.
"""

import os
import resource
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from timing import ROUNDS, timed

SAXPY = Path(__file__).parents[1] / "examples/saxpy.toml"


def build(hipbuild: str, directory: Path) -> tuple[float, float]:
    """Build into an empty wheelhouse, and return the CPU seconds and the elapsed seconds."""
    wheelhouse = directory / "wheels"
    shutil.rmtree(wheelhouse, ignore_errors=True)
    flags = ["--arch=gfx90a", f"--python={sys.executable}", f"--wheelhouse={wheelhouse}"]
    variables = os.environ | {"HIPBUILD_CACHE_DIR": str(directory / "cache")}
    before = cpu_seconds()
    elapsed, _ = timed(hipbuild, "wheel", directory.parent / SAXPY.name, *flags, env=variables)
    return cpu_seconds() - before, elapsed


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    commands = sys.argv[1:] or [str(Path(sys.executable).with_name("hipbuild"))]
    with tempfile.TemporaryDirectory() as temporary:
        shutil.copy(SAXPY, temporary)
        shutil.copytree(SAXPY.with_suffix(""), Path(temporary, SAXPY.stem))
        # The first round fills the caches, and is not counted.
        _, *rounds = [
            [build(command, Path(temporary, str(n))) for n, command in enumerate(commands)]
            for _ in range(ROUNDS + 1)
        ]
    medians = [
        [statistics.median(values) for values in zip(*results, strict=True)]
        for results in zip(*rounds, strict=True)
    ]
    print("| command | CPU time | ratio | elapsed | ratio |")
    for command, (cpu, elapsed) in zip(commands, medians, strict=True):
        cpu_ratio, ratio = cpu / medians[0][0], elapsed / medians[0][1]
        print(f"| {command} | {cpu:.2f} s | {cpu_ratio:.2f} | {elapsed:.2f} s | {ratio:.2f} |")


if __name__ == "__main__":
    main()
