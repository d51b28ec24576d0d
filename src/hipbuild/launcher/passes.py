"""One pass over one file: from the cache, or compiled."""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hipbuild.launcher.depfile import read_depfile, write_depfile
from hipbuild.launcher.flags import HEADER_SUFFIXES
from hipbuild.launcher.precompiled import search_path
from hipbuild.launcher.setup import Setup
from hipbuild.launcher.slots import slot, turn
from hipbuild.launcher.store import Result, through_ccache

_READ_BY_COMPILERS = re.compile(
    r"CPATH|C(PLUS)?_INCLUDE_PATH|CCC_OVERRIDE_OPTIONS|COMPILER_PATH|GCC_EXEC_PREFIX"
    r"|SOURCE_DATE_EPOCH|ROCM_PATH|HIP_(DEVICE_LIB_)?PATH"
)
_ASSEMBLER_READS = re.compile(rb"\.(incbin|include)\s*\\?\"|\.incbin\b")
_HEADER_FLAGS = ("-S", "-Xclang", "-emit-pch", "-fpch-instantiate-templates")


class Pass(NamedTuple):
    title: str
    command: list[str]
    """Without the source and the outputs."""
    source: list[str]
    """Its path comes last."""
    header: str | None
    """To use precompiled."""
    stem: str
    """Of its outputs."""

    @property
    def output(self) -> Path:
        return Path(f"{self.stem}.o")

    @property
    def depfile(self) -> Path:
        """With portable paths."""
        return Path(f"{self.stem}.d")

    @property
    def own_depfile(self) -> Path:
        """As the compiler writes it."""
        return Path(f"{self.stem}.raw")


def digest(setup: Setup, *words: str) -> str:
    portable = [setup.portable(""), *map(setup.without_places, words)]
    return hashlib.sha256(os.fsencode("\0".join(portable))).hexdigest()[:32]


def _key(job: Pass, setup: Setup, identity: str) -> str:
    """Of all but the contents of files, which are ccache's to compare."""
    variables = [
        f"{k}={v}" for k, v in sorted(os.environ.items()) if _READ_BY_COMPILERS.fullmatch(k)
    ]
    # A folder in a macro ends up in the code, so there it counts as it is.
    macros = [os.fsencode(word).hex() for word in job.command if word.startswith("-D")]
    words = [*job.command[1:], *job.source, job.header or "", *variables, *macros]
    return digest(setup, identity, *words, *_other_headers(job, setup))


def _other_headers(job: Pass, setup: Setup) -> Iterator[str]:
    """A generated one may hide another. Those of the source and the ROCm are in the identity."""
    for folder in search_path(job.command, "-I", "-iquote", "-isystem"):
        if os.path.normpath(setup.portable(f"{folder}/")).split("/")[0] not in ("source", "rocm"):
            with suppress(OSError):
                yield from sorted(n for n in os.listdir(folder) if n.endswith(HEADER_SUFFIXES))  # noqa: PTH208


def run_pass(job: Pass, setup: Setup, identity: str | None) -> Result:
    """With no `identity`, it is not cached."""
    key, compile_pass = _key(job, setup, identity or ""), partial(_compile, job, setup)
    # A build for another target may be at this very pass. It is in the cache after that.
    with turn(Path(setup.pool, key)), slot(setup.pool):
        if setup.ccache and identity:
            source = setup.portable(job.source[-1])
            status, messages = through_ccache(setup, key, source, job.stem, compile_pass)
        else:
            status, messages = compile_pass()
    was_compiled = job.own_depfile.exists() or status
    setup.record("compiled" if was_compiled else "cached", f"{job.title} {job.source[-1]}")
    return status, messages


def _compile(job: Pass, setup: Setup) -> Result:
    listing = _listing_into(job.own_depfile, job)
    command = [*job.command, *listing, "-c", *job.source, "-o", str(job.output)]
    included, result = [], None
    if job.header and (header := _precompiled(job, setup)):
        result = _run([*command, "-Xclang", "-include-pch", "-Xclang", str(header)])
        included = read_depfile(header.with_suffix(".d"))
    # The header may have been edited since. A real error is also told best without it.
    if not result or result.returncode:
        result = _run(command)
    if not result.returncode:
        _write_portable_depfile(job, setup, [*read_depfile(job.own_depfile), *included])
    return status_of(result), result.stdout


def _write_portable_depfile(job: Pass, setup: Setup, included: list[str]) -> None:
    launchers = f"{setup.folder}/"
    names = {name: setup.portable(name) for name in included if not name.startswith(launchers)}
    own = (name for name, portable in names.items() if portable.startswith("./"))
    if any(_ASSEMBLER_READS.search(Path(name).read_bytes()) for name in own):
        # No depfile lists what the assembler reads. One with a scratch file never holds again.
        names[""] = setup.portable(str(job.own_depfile))
    write_depfile(job.depfile, "pass", names.values())


def status_of(result: "subprocess.CompletedProcess[bytes]") -> int:
    """As a shell has it."""
    return result.returncode if result.returncode >= 0 else 128 - result.returncode


def _run(command: list[str]) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)


def _listing_into(depfile: Path, job: Pass) -> list[str]:
    if "--offload-device-only" not in job.command:
        return ["-MD", "-MF", str(depfile), "-MT", "pass"]
    # The driver writes none for a device pass.
    words = ("-dependency-file", str(depfile), "-MT", "pass", "-sys-header-deps")
    return [each for word in words for each in ("-Xclang", word)]


def _precompiled(job: Pass, setup: Setup) -> Path | None:
    """Made once in a build, for all files with the same flags."""
    assert job.header
    command = [word for word in job.command if not word.startswith("-cuid=")]
    header = setup.folder / "headers" / f"{digest(setup, job.header, *command)}.pch"
    header.parent.mkdir(exist_ok=True)
    with turn(header.with_suffix(".lock")):
        if not (tried := header.with_suffix(".tried")).exists():
            tried.touch()
            listing = _listing_into(header.with_suffix(".d"), job)
            _run([*command, *listing, *_HEADER_FLAGS, "-x", "hip", job.header, "-o", str(header)])
            setup.record("precompiled", f"{job.title} {job.header}")
    return header if header.exists() else None
