"""Time hipbuild against CMake, Ninja and ccache by hand, on llama.cpp's HIP backend.

Run it on an idle machine. Both start from an empty cache, with the same flags, jobs and toolchain.
"""

import argparse
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import zstandard
from elftools.elf.elffile import ELFFile

from hipbuild.base.bundled_programs import bundled
from hipbuild.binaries.unpack import unpack_archive
from hipbuild.recipe.lookup import load_recipe
from hipbuild.settings.load import load_settings
from hipbuild.source.provider import FetchOptions
from hipbuild.source.select import choose_source
from hipbuild.toolchain.debian.install import DebianToolchain
from hipbuild.toolchain.host import find_host
from hipbuild.toolchain.model import Toolchain

FOUR = ["gfx90a", "gfx942", "gfx1030", "gfx1100"]
FIFTH = "gfx1201"
SAMPLE_STEP = 6
JOBS = len(os.sched_getaffinity(0))


def timed(*command: object, env: dict[str, str]) -> tuple[float, str]:
    start = time.perf_counter()
    result = subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, check=False
    )
    if result.returncode:
        sys.exit(result.stdout[-3000:] + result.stderr[-3000:])
    return time.perf_counter() - start, result.stdout


@dataclass(frozen=True)
class Contest:
    folder: Path
    source: Path
    rocm: Toolchain
    step: int

    def by_hand(self, name: str, targets: list[str]) -> tuple[float, Path]:
        """A build folder that is there is used again. ccache is set for its fastest misses."""
        rocm, build, ccache = self.rocm, self.folder / name, self.rocm.root / "bin/ccache"
        maps = [f"-ffile-prefix-map={self.source.parent}=.", f"-ffile-prefix-map={rocm.root}=rocm"]
        flags = [*rocm.hip_flags(find_host(None)), *maps, "--offload-compress"]
        environment = os.environ | rocm.environment()
        environment |= {"HIPFLAGS": shlex.join(flags), "LDFLAGS": shlex.join(rocm.link_flags())}
        environment |= {"CCACHE_DIR": str(self.folder / "ccache"), "CCACHE_DEPEND": "1"}
        defines = {f"CMAKE_{each}_COMPILER_LAUNCHER": str(ccache) for each in ("C", "CXX", "HIP")}
        defines |= dict.fromkeys(("GPU_TARGETS", "CMAKE_HIP_ARCHITECTURES"), ";".join(targets))
        defines |= {"CMAKE_BUILD_TYPE": "Release", "STEP": str(self.step)}
        defines |= {"CMAKE_MAKE_PROGRAM": str(bundled("ninja"))}
        defines |= {"CMAKE_HIP_COMPILER_ROCM_ROOT": str(rocm.root)}
        words = [f"-D{name}={value}" for name, value in defines.items()]
        cmake = bundled("cmake")
        configuring, _ = timed(
            cmake, "-GNinja", "-S", self.source, "-B", build, *words, env=environment
        )
        compiling, _ = timed(cmake, "--build", build, f"-j{JOBS}", env=environment)
        return configuring + compiling, next(build.rglob("libggml-hip.so"))

    def with_hipbuild(self, targets: list[str], *flags: str) -> tuple[float, list[Path]]:
        seconds, output = timed(
            *(sys.executable, "-m", "hipbuild", "binary", self.source / "backend.toml", *flags),
            *(f"--arch={','.join(targets)}", f"-j{JOBS}", f"-ostep={self.step}", "--json"),
            *(f"--rocm={self.rocm.rocm}", f"--wheelhouse={self.folder / 'wheels'}"),
            env=os.environ | {"HIPBUILD_CACHE_DIR": str(self.folder / "cache")},
        )
        libraries = []
        for artifact in json.loads(output)["artifacts"]:
            unpack_archive(Path(artifact["path"]), tree := self.folder / artifact["sha256"])
            libraries.append(next(tree.rglob("libggml-hip.so")))
        return seconds, libraries


def machine_code(library: Path) -> Iterator[bytes]:
    """Of each code object. Their other parts hold the id that clang gives to a file."""
    with library.open("rb") as file:
        fatbin = next(s for s in ELFFile(file).iter_sections() if s.name == ".hip_fatbin").data()
    for start in range(0, len(fatbin), 4096):
        if fatbin.startswith(b"CCOB", start):
            frame = fatbin[fatbin.index(zstandard.FRAME_HEADER, start) :]
            bundle = zstandard.ZstdDecompressor().decompressobj().decompress(frame)
            for place in range(0, len(bundle), 4096):
                if bundle.startswith(b"\x7fELF", place):
                    sections = ELFFile(io.BytesIO(bundle[place:])).iter_sections()
                    yield b"".join(each.data() for each in sections if each.name == ".text")


def row(
    case: str, goal: float, hand: float, own: float, libraries: list[tuple[Path, Path]]
) -> None:
    pairs = [p for a, b in libraries for p in zip(machine_code(a), machine_code(b), strict=True)]
    same = f"{sum(a == b for a, b in pairs)} of {len(pairs)}"
    print(
        f"| {case} | {hand:.0f} s | {own:.0f} s | {own / hand:.2f} | {goal:.2f} | {same} |",
        flush=True,
    )


def whole_backend(contest: Contest) -> None:
    own, (made,) = contest.with_hipbuild(FOUR[:1])
    hand, library = contest.by_hand("one", FOUR[:1])
    row("one target, cold, the whole backend", 0.90, hand, own, [(library, made)])


def several_targets(contest: Contest) -> None:
    own, made = contest.with_hipbuild(FOUR)
    times, libraries = zip(*(contest.by_hand(target, [target]) for target in FOUR), strict=True)
    row(
        "four targets, one artifact each",
        0.72,
        sum(times),
        own,
        [*zip(libraries, made, strict=True)],
    )
    more, made = contest.with_hipbuild(FOUR, "--fat")
    hand, library = contest.by_hand("fat", FOUR)
    row("those four, and a fat one", 0.45, sum(times) + hand, own + more, [(library, made[0])])
    own, made = contest.with_hipbuild([*FOUR, FIFTH], "--fat")
    hand, library = contest.by_hand("fat", [*FOUR, FIFTH])
    row("a fifth target added to the fat one", 0.22, hand, own, [(library, made[0])])


def fetch_backend(folder: Path) -> Path:
    file = load_recipe("llama.cpp")
    upstream = choose_source(file, FetchOptions(load_settings()), ref=None, local=None)
    upstream.provider.copy_to(folder / "upstream")
    source = shutil.copytree(Path(__file__).with_name("backend"), folder / "source")
    (upstream.project_in(folder / "upstream") / "ggml").rename(source / "ggml")
    return source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["whole", "sample"])
    only = parser.parse_args().only
    rocm = DebianToolchain.default(load_settings()).provide(["hipblas", "rocblas"], runtime=True)
    print("| case | by hand | hipbuild | ratio | goal | same machine code |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        source = fetch_backend(Path(scratch))
        if only != "whole":
            several_targets(Contest(Path(scratch, "sample"), source, rocm, SAMPLE_STEP))
        if only != "sample":
            whole_backend(Contest(Path(scratch, "whole"), source, rocm, 1))


if __name__ == "__main__":
    main()
