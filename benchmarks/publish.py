"""Time publishing, releasing, pushing and pruning, in a small wheelhouse and in a large one."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from hipbuild.base.records import encode_record
from hipbuild.builder.package.wheel_file import pack_wheel
from hipbuild.wheelhouse.status import UNLISTED
from hipbuild.wheelhouse.store import LocalWheelhouse

SIZES = (500, 5000)
DIRECTORY_SIZES = (300, 1200)
RUNS = 3
# How many projects a wheelhouse of that size has.
SHAPES: dict[str, Callable[[int], int]] = {
    "20 projects": lambda _: 20,
    "one project": lambda _: 1,
    "a project each": int,
}


def make_wheel(directory: Path, name: str, version: str) -> Path:
    info = directory / f"tree-{version}" / f"{name}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    pack_wheel(info.parent, info.name, wheel := directory / f"{name}-{version}-py3-none-any.whl")
    return wheel


def index(house: Path, *arguments: str | Path) -> float:
    command = [sys.executable, "-m", "hipbuild", "index", *arguments, "--wheelhouse", house]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def fill(directory: Path, size: int, projects: int) -> Path:
    """Create a wheelhouse by copying one wheel's records, and let `--repair` write its pages."""
    house = LocalWheelhouse(directory / "house")
    wheel = make_wheel(directory, "p0", "1.0")
    index(house.root, "add", wheel, "--arch=gfx90a")
    first = house.published(wheel.name)
    for number in range(1, size):
        name, version = f"p{number % projects}", f"1.{number}"
        file = f"{name}-{version}-py3-none-any.whl"
        manifest = msgspec.structs.replace(first, name=name, version=version, file=file)
        house.path_of(manifest).parent.mkdir(exist_ok=True)
        house.path_of(manifest).hardlink_to(wheel)
        Path(f"{house.path_of(manifest)}.json").write_bytes(encode_record(manifest))
        listing = msgspec.structs.replace(UNLISTED, indexes={"any/gfx90a": number})
        house.path(file, ".listing").write_bytes(encode_record(listing))
    index(house.root, "check", "--repair")
    return house.root


def time_per_wheel(count: int) -> float:
    with tempfile.TemporaryDirectory() as temporary:
        for number in range(count):
            make_wheel(Path(temporary), f"p{number % 20}", f"1.{number}")
        return index(Path(temporary, "house"), "add", temporary, "--arch=gfx90a") / count


def time_commands(original: Path, wheel: Path) -> dict[str, float]:
    """Time each command on a copy of a wheelhouse, in which every file is a release."""
    with tempfile.TemporaryDirectory() as temporary:
        house = shutil.copytree(original, Path(temporary, "house"))
        return {
            "add": index(house, "add", wheel, "--arch=gfx90a"),
            "push": index(house, "push", Path(temporary, "copy")),
            "promote": index(house, "promote", "p0==1.0"),
            "prune": index(house, "prune", "--keep=1", "--yes"),
        }


def main() -> None:
    few, many = map(time_per_wheel, DIRECTORY_SIZES)
    print(f"a wheel in a directory of {DIRECTORY_SIZES[0]}: {few * 1000:.0f} ms; ", end="")
    print(f"of {DIRECTORY_SIZES[1]}: {many * 1000:.0f} ms; ratio {many / few:.2f}\n", flush=True)
    print(f"| command | projects | {SIZES[0]:,} files | {SIZES[1]:,} files | ratio |")
    for shape, projects_of in SHAPES.items():
        with tempfile.TemporaryDirectory() as temporary:
            houses = [fill(Path(temporary, str(size)), size, projects_of(size)) for size in SIZES]
            wheel = make_wheel(Path(temporary), "p0", "2")
            runs = [[time_commands(house, wheel) for house in houses] for _ in range(RUNS)]
        for command in runs[0][0]:
            small, large = (statistics.median(run[n][command] for run in runs) for n in (0, 1))
            row = f"{small:.2f} s | {large:.2f} s | {large / small:.1f}"
            print(f"| {command} | {shape} | {row} |", flush=True)


if __name__ == "__main__":
    main()
