"""Measure the time and peak memory of `hipbuild inspect`, against unpacking or hashing the file.

Usage: python benchmarks/inspect_files.py FILE...
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from hipbuild.base.wording import format_size

RUNS = 5


def measure(*command: str | Path) -> tuple[float, int]:
    seconds = []
    peak = 0
    for _ in range(RUNS):
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        seconds.append(time.perf_counter() - start)
        peak = max(peak, usage.ru_maxrss * 1024)
    return statistics.median(seconds), peak


def main(files: list[Path]) -> None:
    print("| file | size | time | peak memory | time, against |\n|---|---|---|---|---|")
    for file in files:
        seconds, peak = measure(sys.executable, "-m", "hipbuild", "inspect", file)
        is_wheel = file.suffix == ".whl"
        baseline, _ = measure(
            *([sys.executable, "-m", "zipfile", "-t"] if is_wheel else ["sha256sum"]), file
        )
        against = f"{seconds / baseline:.1f} times {'`zipfile -t`' if is_wheel else '`sha256sum`'}"
        cells = (
            file.name,
            format_size(file.stat().st_size),
            f"{seconds:.1f} s",
            format_size(peak),
            against,
        )
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
