"""One pass over one file: from the cache, or compiled.

ccache is not shown the real command. It sees a plain C++ compile whose one macro is a hash of
that command, and calls `compile_pass` as its compiler. So it needs to know nothing of HIP, and a
header is precompiled only once something has to be compiled.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hipbuild.launcher.depfile import read_depfile, write_depfile
from hipbuild.launcher.flags import HEADER_SUFFIXES
from hipbuild.launcher.precompiled import search_path
from hipbuild.launcher.setup import Setup
from hipbuild.launcher.slots import slot, turn

PASS_VARIABLE = "HIPBUILD_PASS"

_READ_BY_COMPILERS = re.compile(
    r"CPATH|C(PLUS)?_INCLUDE_PATH|CCC_OVERRIDE_OPTIONS|COMPILER_PATH|GCC_EXEC_PREFIX"
    r"|SOURCE_DATE_EPOCH|ROCM_PATH|HIP_(DEVICE_LIB_)?PATH"
)
_ASSEMBLER_READS = re.compile(rb"\.(incbin|include)\s*\\?\"|\.incbin\b")
_HEADER_FLAGS = ("-S", "-Xclang", "-emit-pch")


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
    cwd: str

    @property
    def output(self) -> Path:
        return Path(f"{self.stem}.o")

    @property
    def depfile(self) -> Path:
        """With portable paths."""
        return Path(f"{self.stem}.d")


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


def run_pass(job: Pass, setup: Setup, identity: str | None) -> tuple[int, bytes]:
    """Return its status and its messages. With no `identity`, it is not cached."""
    key = _key(job, setup, identity or "")
    (ticket := Path(f"{job.stem}.json")).write_text(json.dumps(job))
    command = [str(setup.folder / "compile-pass")]
    if setup.ccache and identity:
        source = ("-x", "c++", "-c", setup.portable(job.source[-1]), f"-DPASS={key}")
        outputs = ("-o", str(job.output), "-MD", "-MF", str(job.depfile), "-MT", "pass")
        command = [setup.ccache, *command, *source, *outputs]
    environment = {**os.environ, **setup.ccache_variables, PASS_VARIABLE: str(ticket)}
    # A build for another target may be at this very pass. It is in the cache after that.
    with turn(Path(setup.pool, key)), slot(setup.pool):
        result = subprocess.run(
            command, cwd=setup.workspace, env=environment, stderr=subprocess.PIPE, check=False
        )
    was_compiled = Path(f"{job.stem}.raw").exists() or result.returncode
    setup.record("compiled" if was_compiled else "cached", f"{job.title} {job.source[-1]}")
    return result.returncode, result.stderr


def compile_pass(setup: Setup, arguments: list[str]) -> int:
    if "-E" in arguments:  # ccache then gives up on caching, and calls again.
        return 1
    ticket = os.environ[PASS_VARIABLE]
    job = Pass(*json.loads(Path(ticket).read_bytes()))
    os.chdir(job.cwd)
    raw = Path(f"{job.stem}.raw")
    command = [*job.command, *_listing_into(raw, job), "-c", *job.source, "-o", str(job.output)]
    included, result = [], None
    if job.header and (header := _precompiled(job, setup)):
        result = _run([*command, "-Xclang", "-include-pch", "-Xclang", str(header)])
        included = read_depfile(header.with_suffix(".d"))
    # The header may have been edited since. A real error is also told best without it.
    if not result or result.returncode:
        result = _run(command)
    sys.stderr.buffer.write(result.stdout)
    if result.returncode:
        return status_of(result)
    names = [n for n in (*read_depfile(raw), *included) if not n.startswith(f"{setup.folder}/")]
    own = [name for name in names if setup.portable(name).startswith("./")]
    if any(_ASSEMBLER_READS.search(Path(name).read_bytes()) for name in own):
        # No depfile lists what the assembler reads. One that lists the ticket never holds again.
        names.append(ticket)
    write_depfile(job.depfile, "pass", map(setup.portable, names))
    return 0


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
