"""Compare a no-op run with `pip --version`, and measure hipbuild's own peak memory."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAMS = Path(sys.executable).parent
SAXPY = Path(__file__).parents[1] / "examples/saxpy.toml"
RUNS = 21

# This prints the peak memory of hipbuild's own process, without the compilers.
MEASURED = """
import atexit, resource
from hipbuild.cli import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000))
main()
"""
SMALL_ARCHIVE = """
schema = 1
name = "small"
kind = "binary"
source.path = "source"
options.n.default = 0
make = {}
binary.files = { share = ["Makefile"] }
verify.device-code = "none"
"""
LARGE = {
    "a 1 GB archive": ("binary", "mkdir -p $(P)/share; head -c 1G /dev/urandom > $(P)/share/blob"),
    "a 1 GB wheel": ("wheel", "head -c 1G /dev/urandom > big/blob"),
    "a 1 GB log": ("wheel", "yes $$(seq -s, 40) | head -c 1G"),
}
BUILD_OUTPUT = """\
[12/345] /opt/rocm/llvm/bin/clang++ -DUSE_HIP -I/src/include -O3 -Werror=format -c /src/kernel.hip
\x1b[1m/src/kernel.hip:17:9: \x1b[35mwarning: \x1b[0munused variable 'error' [-Wunused-variable]
   17 |     int error = launch(stream, blocks);
      |         ^~~~~
1 warning generated when compiling for gfx90a.
"""
PYPROJECT = """
build-system = { requires = ["setuptools"], build-backend = "setuptools.build_meta" }
project = { name = "big", version = "1" }
tool.setuptools = { packages = ["big"], package-data = { big = ["blob"] } }
"""


def seconds(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def measure_startup(directory: Path) -> None:
    hipbuild = PROGRAMS / "hipbuild"
    flags = ["--arch=gfx90a", f"--python={sys.executable}", f"--wheelhouse={directory}"]
    commands: dict[str, list[str | Path]] = {
        "`pip --version`": [PROGRAMS / "pip", "--version"],
        "`hipbuild --help`": [hipbuild, "--help"],
        "`hipbuild wheel examples/saxpy.toml`, built": [hipbuild, "wheel", SAXPY, *flags],
        "`hipbuild wheel flash-attention`, built": [hipbuild, "wheel", "flash-attention", *flags],
    }
    rounds = [[seconds(*command) for command in commands.values()] for _ in range(RUNS + 1)]
    medians = [statistics.median(times[1:]) for times in zip(*rounds, strict=True)]
    for title, median in zip(commands, medians, strict=True):
        print(f"| {title} | {median * 1000:.0f} ms | {median / medians[0]:.2f} |", flush=True)


def peak_megabytes(directory: Path, kind: str, commands: str) -> str:
    (directory / "source/big").mkdir(parents=True)
    (directory / "source/big/__init__.py").touch()
    (directory / "source/pyproject.toml").write_text(PYPROJECT)
    (directory / "source/Makefile").write_text(f"all:\n\t{commands}\n")
    (directory / "big.toml").write_text(
        f'schema = 1\nname = "big"\nkind = "{kind}"\nsource.path = "source"\n'
        'verify.device-code = "none"\nmake.variables.P = "{prefix}"\n'
    )
    (directory / "hipbuild.toml").write_text('cache-dir = "cache"')
    command = [sys.executable, "-c", MEASURED, kind, "big.toml", "--arch=gfx90a"]
    return (
        subprocess.check_output(command, cwd=directory, stderr=subprocess.DEVNULL)
        .split()[-1]
        .decode()
    )


def matrix_megabytes(directory: Path, numbers: range) -> int:
    """Return the peak memory for a matrix of small archives, built one at a time."""
    (directory / "source").mkdir(exist_ok=True)
    (directory / "source/Makefile").write_text("all:\n")
    (directory / "small.toml").write_text(SMALL_ARCHIVE)
    (directory / "hipbuild.toml").write_text(
        'cache-dir = "cache"\narch = "gfx90a"\n'
        f'[[build]]\nrecipe = "small.toml"\noptions.n = {list(numbers)}\n'
    )
    command = [sys.executable, "-c", MEASURED, "build", "--jobs=1"]
    return int(
        subprocess.check_output(command, cwd=directory, stderr=subprocess.DEVNULL).split()[-1]
    )


def measure_matrix() -> None:
    """Compare the memory of a long matrix with that of a short one."""
    with tempfile.TemporaryDirectory() as temporary:
        short = matrix_megabytes(Path(temporary), range(2))
        long = matrix_megabytes(Path(temporary), range(2, 42))
    print(f"| a matrix of 40 | {long} MB | {long / short:.2f} times one of 2 |", flush=True)


def measure_explain(directory: Path) -> str:
    """Time `hipbuild explain` on a 1 GB log whose only error is in the last line."""
    with (log := directory / "build.log").open("w") as file:
        while file.tell() < 10**9:
            file.write(BUILD_OUTPUT * 1000)
        file.write("HIP error: invalid device function\n")
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", MEASURED, "explain", log], text=True)
    own = time.perf_counter() - start
    baseline = seconds("sha256sum", log)
    kind, *_, peak = output.split()
    return f"{kind} | {own:.0f} s | {own / baseline:.1f} times `sha256sum` | {peak} MB"


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        measure_startup(Path(temporary))
        print(f"| explain, 1 GB | {measure_explain(Path(temporary))} |", flush=True)
    measure_matrix()
    for title, (kind, commands) in LARGE.items():
        with tempfile.TemporaryDirectory() as temporary:
            print(f"| {title} | {peak_megabytes(Path(temporary), kind, commands)} MB |", flush=True)


if __name__ == "__main__":
    main()
