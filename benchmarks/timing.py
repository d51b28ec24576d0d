"""Helpers for the benchmarks: time a command, extract machine code, and print a table row."""

import io
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import zstandard
from elftools.elf.elffile import ELFFile

ROUNDS = 3


def timed(*command: object, env: dict[str, str] | None = None) -> tuple[float, str]:
    """Run a command, and return the elapsed seconds and its output. Exit if it fails."""
    start = time.perf_counter()
    result = subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, check=False
    )
    if result.returncode:
        sys.exit(result.stdout[-3000:] + result.stderr[-3000:])
    return time.perf_counter() - start, result.stdout


def machine_code(library: Path) -> Iterator[bytes]:
    """Yield the instructions of each code object. The other sections contain clang's unit ID."""
    with library.open("rb") as file:
        fatbin = next(s for s in ELFFile(file).iter_sections() if s.name == ".hip_fatbin").data()
    for start in range(0, len(fatbin), 4096):
        if fatbin.startswith(b"CCOB", start):
            frame = fatbin[fatbin.index(zstandard.FRAME_HEADER, start) :]
            bundle = zstandard.ZstdDecompressor().decompressobj().decompress(frame)
            for offset in range(0, len(bundle), 4096):
                if bundle.startswith(b"\x7fELF", offset):
                    sections = ELFFile(io.BytesIO(bundle[offset:])).iter_sections()
                    yield b"".join(s.data() for s in sections if s.name == ".text")


def print_row(case: str, pairs: Sequence[tuple[float, float]], unit: str = "s") -> None:
    """Print the medians of the baseline's and hipbuild's rounds, and their ratio with its range."""
    baseline, own = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = sorted(own / baseline for baseline, own in pairs)
    ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"| {case} | {baseline:.0f} {unit} | {own:.0f} {unit} | {ratio} |", flush=True)
