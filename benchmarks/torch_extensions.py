"""Time hipbuild against `pip wheel --no-build-isolation` on real torch extensions.

Run it on an idle machine. pip gets Ninja, ccache for both compilers, and the same toolchain and
number of jobs. Its cold build is also timed without the -g that it inherits from Python.
torch-cluster turns Ninja off. Like its recipe, the benchmark turns it on again, for both sides.
It also removes the masks from torch-sparse's shuffles, since pip cannot build them on ROCm 7.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from timing import ROUNDS, machine_code, print_row, timed

from hipbuild.base import files
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.settings.load import load_settings
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source
from hipbuild.recipe.lookup import load_recipe
from hipbuild.rocm.interpreter import Interpreter, find_interpreter
from hipbuild.rocm.toolchain.debian.install import DebianToolchain
from hipbuild.rocm.toolchain.host import find_host
from hipbuild.rocm.toolchain.model import Toolchain

TARGET = "gfx1100"
JOBS = len(os.sched_getaffinity(0))
COMPONENTS = ["hipblas", "hipblaslt", "hiprand", "hipsolver", "hipsparse", "rocthrust"]
FIRST, SECOND = "torch-cluster", "torch-sparse"
# Each package's version, and its modules in the order in which a sample includes them.
PACKAGES = {
    FIRST: ("1.6.3", "fps grid rw knn sampler graclus nearest radius version"),
    SECOND: (
        "0.6.18",
        "convert diag rw spmm saint sample relabel metis ego_sample hgt_sample neighbor_sample "
        "version",
    ),
}
RECIPE = """
schema = 1
name = "{name}"
kind = "wheel"
source = {{ pypi = "{name}", version = "{version}" }}
requires = {{ torch = true, components = {components} }}
wheel.env.FORCE_ONLY_CUDA = "1"
verify = {{ device-code = ["*/_{module}_cuda.so"], skip-load = ["*"] }}
"""

COLD = f"{FIRST}, cold"
EDIT = "the same, after one kernel is edited"
NEXT = f"{SECOND}, with the cache of {FIRST}"
WITHOUT_DEBUG_INFO = f"{COLD}, to pip without -g"
OPTIONAL_CASES = {"edit": EDIT, "second": NEXT, "without-g": WITHOUT_DEBUG_INFO}


@dataclass
class Side:
    """One way to build, with its own sources, caches and measurements."""

    directory: Path
    rocm: Toolchain
    python: Interpreter
    seconds: dict[str, float] = field(default_factory=dict)
    code: dict[str, list[bytes]] = field(default_factory=dict)

    def run(self, sources: Path, cases: list[str]) -> None:
        own = shutil.copytree(sources, self.directory / "sources")
        self.measure(COLD, own / FIRST)
        if EDIT in cases:
            kernel = own / FIRST / "csrc/cuda/fps_cuda.cu"
            before, after = kernel.read_text().split("#define THREADS 256")
            kernel.write_text(f"{before}#define THREADS 128{after}")
            self.measure(EDIT, own / FIRST)
        if NEXT in cases:
            self.measure(NEXT, own / SECOND)

    def measure(self, case: str, source: Path) -> None:
        self.seconds[case], wheel = self.build(source)
        self.code[case] = []
        with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as unpacked:
            for name in sorted(archive.namelist()):
                if name.endswith(".so") and b".hip_fatbin" in archive.read(name):
                    self.code[case] += machine_code(Path(archive.extract(name, unpacked)))
        print(self.directory.name, case, f"{self.seconds[case]:.0f} s", file=sys.stderr, flush=True)

    def build(self, source: Path) -> tuple[float, Path]:
        """Return the seconds that the build took, and its wheel."""
        seconds, output = timed(
            *(sys.executable, "-m", "hipbuild", "wheel", source.with_suffix(".toml"), "--json"),
            *(f"--source={source}", f"--arch={TARGET}", f"-j{JOBS}", f"--rocm={self.rocm.rocm}"),
            *(f"--python={self.python.executable}", f"--wheelhouse={self.directory / 'wheels'}"),
            env=os.environ
            | {
                "HIPBUILD_CACHE_DIR": str(self.directory / "cache"),
                "HIPBUILD_COMPILER_CACHE": str(self.directory / "compiled"),
            },
        )
        return seconds, Path(json.loads(output)["artifacts"][0]["path"])


@dataclass
class Pip(Side):
    """The baseline. Each build starts from a clean copy at the same path, so that ccache hits."""

    has_debug_info: bool = True

    def build(self, source: Path) -> tuple[float, Path]:
        copy, wheels = self.directory / "copy", self.directory / "wheels"
        for directory in (copy, wheels):
            files.remove(directory)
        shutil.copytree(source, copy)
        seconds, _ = timed(
            *(self.python.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps"),
            *("--use-pep517", "--no-index", f"--wheel-dir={wheels}", copy),
            env=self.variables(),
        )
        return seconds, next(wheels.glob("*.whl"))

    def variables(self) -> dict[str, str]:
        rocm, host, wrappers = self.rocm, find_host(None), self.directory / "bin"
        wrappers.mkdir(exist_ok=True)
        clang = rocm.clang.with_name("clang")
        compilers = {"gcc": host.cc, "g++": host.cxx, "clang": clang, "clang++": rocm.clang}
        for name, compiler in compilers.items():
            command = shlex.join([str(rocm.root / "bin/ccache"), str(compiler)])
            files.write_script(wrappers / name, f'#!/bin/sh\nexec {command} "$@"\n')
        path = [str(bundled("ninja").parent), str(rocm.root / "bin"), os.environ["PATH"]]
        variables = {
            "PATH": os.pathsep.join(path),
            "CC": str(wrappers / "gcc"),
            "CXX": str(wrappers / "g++"),
            "HIP_CLANG_PATH": str(wrappers),
            "HIPCC_COMPILE_FLAGS_APPEND": shlex.join([*rocm.hip_flags(host), "--offload-compress"]),
            "LDFLAGS": shlex.join(rocm.link_flags()),
            "CCACHE_DIR": str(self.directory / "ccache"),
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
            "PYTORCH_ROCM_ARCH": TARGET,
            "FORCE_ONLY_CUDA": "1",
            "MAX_JOBS": str(JOBS),
        }
        if not self.has_debug_info:
            variables["CPPFLAGS"] = "-g0"
        return os.environ | rocm.environment() | variables


def fetch(name: str, sources: Path, module_count: int | None) -> None:
    """Put a sample of the package's modules into `sources`, with a recipe beside it."""
    version, listed = PACKAGES[name]
    modules = listed.split()[:module_count]
    recipe, source = sources / f"{name}.toml", sources / name
    values = {"name": name, "version": version, "module": modules[0]}
    recipe.write_text(RECIPE.format(components=json.dumps(COMPONENTS), **values))
    options = FetchOptions.of(load_settings())
    upstream = choose_source(load_recipe(str(recipe)), options, ref=None, local=None)
    with tempfile.TemporaryDirectory() as temporary:
        upstream.provider.copy_to(Path(temporary, name))
        # One sdist has a dangling .git file.
        project = upstream.project_in(Path(temporary, name))
        shutil.copytree(project, source, ignore=shutil.ignore_patterns(".git"))
    for path in list(source.glob("csrc/*.cpp")):
        if path.stem not in modules:
            path.unlink()
    script = source / "setup.py"
    script.write_text(script.read_text().replace("use_ninja=False", "use_ninja=True"))
    if name == SECOND:
        header = source / "csrc/cuda/utils.cuh"
        header.write_text(re.sub(r"_sync\((const unsigned )?mask,", "(", header.read_text()))


def one_round(
    sources: Path, rocm: Toolchain, python: Interpreter, cases: list[str], number: int
) -> list[Side]:
    """Return pip's side, pip's without -g, and hipbuild's. Every other round runs backwards."""
    with tempfile.TemporaryDirectory() as temporary:
        pip = Pip(Path(temporary, "pip"), rocm, python)
        without_g = Pip(Path(temporary, "pip-without-g"), rocm, python, has_debug_info=False)
        own = Side(Path(temporary, "hipbuild"), rocm, python)
        runs = [(pip, cases), (own, cases)]
        if WITHOUT_DEBUG_INFO in cases:
            runs.append((without_g, []))
        for side, its_cases in reversed(runs) if number % 2 else runs:
            side.run(sources, its_cases)
    return [pip, without_g, own]


def report(rounds: list[list[Side]], cases: list[str]) -> None:
    for case in (COLD, *cases):
        baseline, measured = (1, COLD) if case == WITHOUT_DEBUG_INFO else (0, case)
        pairs = [(each[baseline].seconds[measured], each[-1].seconds[measured]) for each in rounds]
        print_row(case, pairs)
    matches = [
        ours == theirs
        for pip, _, own in rounds
        for case, code in own.code.items()
        for ours, theirs in zip(code, pip.code[case], strict=True)
    ]
    print(f"same machine code: {sum(matches)} of {len(matches)} code objects")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="a Python with pip and a ROCm torch")
    parser.add_argument("--modules", type=int, help="how many of each package (default: all)")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--skip", action="append", choices=OPTIONAL_CASES, default=[])
    arguments = parser.parse_args()
    cases = [case for name, case in OPTIONAL_CASES.items() if name not in arguments.skip]
    python = find_interpreter(arguments.python, Path.cwd())
    rocm = DebianToolchain.default(load_settings()).provide(COMPONENTS, lean=True)
    with tempfile.TemporaryDirectory() as temporary:
        sources = Path(temporary)
        for name in PACKAGES:
            fetch(name, sources, arguments.modules)
        rounds = [one_round(sources, rocm, python, cases, n) for n in range(arguments.rounds)]
    report(rounds, cases)


if __name__ == "__main__":
    main()
