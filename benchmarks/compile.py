"""Compare hipbuild with plain CMake, Ninja and ccache on a sample of llama.cpp's HIP files.

Run it on an idle machine. Both sides start with an empty cache, and use the same flags, number of
jobs and toolchain.
"""

import argparse
import json
import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from timing import ROUNDS, machine_code, print_row, timed

from hipbuild.base.bundled_programs import bundled
from hipbuild.base.settings.load import load_settings
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source
from hipbuild.gpu.binaries.unpack import unpack_archive
from hipbuild.recipe.lookup import load_recipe
from hipbuild.rocm.toolchain.debian.install import DebianToolchain
from hipbuild.rocm.toolchain.host import find_host
from hipbuild.rocm.toolchain.model import Toolchain

FOUR = ["gfx90a", "gfx942", "gfx1030", "gfx1100"]
FIFTH = "gfx1201"
# To limit the run time, compile every 6th HIP file for one target, and every 24th for several.
DENSE, SPARSE = 6, 24
HEAVY_FILE = "mmq-instance"
JOBS = len(os.sched_getaffinity(0))

Code = list[bytes]


@dataclass
class Side:
    """One way to build, with its own source copy, caches and measurements."""

    directory: Path
    rocm: Toolchain
    seconds: dict[str, float] = field(default_factory=dict)
    code: dict[str, Code] = field(default_factory=dict)

    @property
    def source(self) -> Path:
        return self.directory / "source"

    def record(self, case: str, *builds: tuple[float, Code]) -> None:
        self.seconds[case] = sum(seconds for seconds, _ in builds)
        self.code[case] = [text for _, code in builds for text in code]

    def add_declaration(self) -> None:
        header = self.source / "ggml/include/ggml.h"
        anchor = "    GGML_API void    ggml_time_init("
        before, after = header.read_text().split(anchor)
        header.write_text(f"{before}    GGML_API int ggml_added(int);\n{anchor}{after}")

    def by_hand(self, name: str, targets: list[str], stride: int = SPARSE) -> tuple[float, Code]:
        """Build with CMake, reusing any existing build directory. ccache runs in depend mode."""
        rocm = self.rocm
        build = self.directory / name
        ccache = rocm.root / "bin/ccache"
        maps = [f"-ffile-prefix-map={self.source.parent}=.", f"-ffile-prefix-map={rocm.root}=rocm"]
        flags = [*rocm.hip_flags(find_host(None)), *maps, "--offload-compress"]
        environment = os.environ | rocm.environment()
        environment |= {"HIPFLAGS": shlex.join(flags), "LDFLAGS": shlex.join(rocm.link_flags())}
        environment |= {
            "CCACHE_DIR": str(self.directory / f"ccache-{stride}"),
            "CCACHE_DEPEND": "1",
        }
        defines = {f"CMAKE_{lang}_COMPILER_LAUNCHER": str(ccache) for lang in ("C", "CXX", "HIP")}
        defines |= dict.fromkeys(("GPU_TARGETS", "CMAKE_HIP_ARCHITECTURES"), ";".join(targets))
        defines |= {"CMAKE_BUILD_TYPE": "Release", "STRIDE": str(stride)}
        defines |= {"CMAKE_MAKE_PROGRAM": str(bundled("ninja"))}
        defines |= {"CMAKE_HIP_COMPILER_ROCM_ROOT": str(rocm.root)}
        arguments = [f"-D{name}={value}" for name, value in defines.items()]
        cmake = bundled("cmake")
        configuring, _ = timed(
            cmake, "-GNinja", "-S", self.source, "-B", build, *arguments, env=environment
        )
        compiling, _ = timed(cmake, "--build", build, f"-j{JOBS}", env=environment)
        return configuring + compiling, list(machine_code(next(build.rglob("libggml-hip.so"))))

    def with_hipbuild(self, cache: str, targets: list[str], *flags: str) -> tuple[float, Code]:
        seconds, output = timed(
            *(sys.executable, "-m", "hipbuild", "binary", self.source / "backend.toml", *flags),
            *(f"--arch={','.join(targets)}", f"-j{JOBS}", f"--python={sys.executable}", "--json"),
            *(f"--rocm={self.rocm.rocm}", f"--wheelhouse={self.directory / cache / 'wheels'}"),
            env=os.environ | {"HIPBUILD_CACHE_DIR": str(self.directory / cache / "cache")},
        )
        code: Code = []
        for artifact in json.loads(output)["artifacts"]:
            tree = self.directory / cache / artifact["sha256"]
            unpack_archive(Path(artifact["path"]), tree)
            code += machine_code(next(tree.rglob("libggml-hip.so")))
        return seconds, code


ONE = "one target, cold"
MATRIX = "four targets and a fat one, cold"
ADDED = "a fifth target added to the fat one"
EDIT = "a declaration added to `ggml.h`"
HEAVY = "a fat build of one heavy file, after its four thin ones"


def run_by_hand(side: Side) -> None:
    side.record(ONE, side.by_hand("one", FOUR[:1], DENSE))
    thin = [side.by_hand(target, [target]) for target in FOUR]
    side.record(MATRIX, *thin, side.by_hand("fat", FOUR))
    side.record(ADDED, side.by_hand("fat", [*FOUR, FIFTH]))
    side.add_declaration()
    side.record(EDIT, side.by_hand("one", FOUR[:1], DENSE))


def run_hipbuild(side: Side) -> None:
    side.record(ONE, side.with_hipbuild("one", FOUR[:1], f"-ostride={DENSE}"))
    side.record(MATRIX, side.with_hipbuild("all", FOUR), side.with_hipbuild("all", FOUR, "--fat"))
    side.record(ADDED, side.with_hipbuild("all", [*FOUR, FIFTH], "--fat"))
    only = f"-oonly={HEAVY_FILE}"
    side.record("its four thin ones", side.with_hipbuild("heavy", FOUR, only))
    side.record(HEAVY, side.with_hipbuild("heavy", FOUR, only, "--fat"))
    side.add_declaration()
    side.record(EDIT, side.with_hipbuild("one", FOUR[:1], f"-ostride={DENSE}"))


def one_round(source: Path, rocm: Toolchain, *, hand_first: bool) -> tuple[Side, Side]:
    with tempfile.TemporaryDirectory() as temporary:
        hand, own = Side(Path(temporary, "hand"), rocm), Side(Path(temporary, "own"), rocm)
        runs = [(run_by_hand, hand), (run_hipbuild, own)]
        for run, side in runs if hand_first else reversed(runs):
            shutil.copytree(source, side.source)
            run(side)
            print(run.__name__, side.seconds, file=sys.stderr, flush=True)
    return hand, own


def report(rounds: list[tuple[Side, Side]]) -> None:
    for case in (ONE, MATRIX, ADDED, EDIT):
        print_row(case, [(hand.seconds[case], own.seconds[case]) for hand, own in rounds])
    print_row(HEAVY, [(own.seconds["its four thin ones"], own.seconds[HEAVY]) for _, own in rounds])
    matches = []
    for hand, own in rounds:
        for case, code in own.code.items():
            if case in hand.code:
                matches += [a == b for a, b in zip(code, hand.code[case], strict=True)]
            else:  # The heavy file is part of the sample.
                matches += [text in hand.code[MATRIX] for text in code]
    print(f"same machine code: {sum(matches)} of {len(matches)} code objects")


def fetch_backend(directory: Path) -> Path:
    file = load_recipe("llama.cpp")
    upstream = choose_source(file, FetchOptions.of(load_settings()), ref=None, local=None)
    upstream.provider.copy_to(directory / "upstream")
    source = shutil.copytree(Path(__file__).with_name("backend"), directory / "source")
    (upstream.project_in(directory / "upstream") / "ggml").rename(source / "ggml")
    return source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    count = parser.parse_args().rounds
    rocm = DebianToolchain.default(load_settings()).provide(["hipblas", "rocblas"], lean=True)
    with tempfile.TemporaryDirectory() as temporary:
        source = fetch_backend(Path(temporary))
        report([one_round(source, rocm, hand_first=n % 2 == 0) for n in range(count)])


if __name__ == "__main__":
    main()
