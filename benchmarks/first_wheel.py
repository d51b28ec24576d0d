"""Compare with 0.1.0: install the toolchain, and build a wheel that links hipBLAS and hipBLASLt.

Run it on an idle machine, in a git checkout. Each round downloads 1.7 GB.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from timing import ROUNDS, machine_code, print_row, timed

from hipbuild.gpu.binaries.unpack import unpack_archive

REPOSITORY = Path(__file__).parents[1]
RELEASED = "68ded43"


def install_released(directory: Path) -> Path:
    timed("git", "clone", "--quiet", REPOSITORY, directory / "source")
    timed("git", "-C", directory / "source", "checkout", RELEASED)
    timed(sys.executable, "-m", "venv", directory / "venv")
    python = directory / "venv/bin/python"
    timed(python, "-m", "pip", "install", directory / "source")
    return python


def first_wheel(python: Path) -> tuple[float, float, list[bytes]]:
    """Return the seconds, the megabytes of toolchain and cache, and the wheel's machine code."""
    with tempfile.TemporaryDirectory() as temporary:
        directories = {"HIPBUILD_TOOLCHAIN_DIR": "toolchains", "HIPBUILD_CACHE_DIR": "cache"}
        seconds, output = timed(
            *(python, "-m", "hipbuild", "wheel", REPOSITORY / "benchmarks/blas/blas.toml"),
            *("--arch=gfx90a", f"--python={sys.executable}", f"--wheelhouse={temporary}/wheels"),
            "--json",
            env=os.environ
            | {name: f"{temporary}/{directory}" for name, directory in directories.items()},
        )
        megabytes = int(timed("du", "-s", "-BMB", temporary)[1].partition("MB")[0])
        (artifact,) = json.loads(output)["artifacts"]
        results = {check["name"]: check["status"] for check in artifact["checks"]}
        if results["load"] != "passed":
            sys.exit(f"{python} did not load the wheel")
        unpack_archive(Path(artifact["path"]), Path(temporary, "wheel"))
        return seconds, megabytes, list(machine_code(Path(temporary, "wheel/blas/libscale.so")))


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        pythons = [install_released(Path(temporary)), Path(sys.executable)]
        rounds = []
        for number in range(ROUNDS):
            order = reversed(pythons) if number % 2 else pythons
            results = {python: first_wheel(python) for python in order}
            rounds.append([results[python] for python in pythons])
    print_row("no toolchain to a wheel: time", [(old[0], new[0]) for old, new in rounds])
    print_row("no toolchain to a wheel: disk", [(old[1], new[1]) for old, new in rounds], "MB")
    print("same machine code:", all(old[2] == new[2] != [] for old, new in rounds))


if __name__ == "__main__":
    main()
