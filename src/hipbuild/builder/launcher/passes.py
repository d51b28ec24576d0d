"""One pass over one file: from the cache, or compiled."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher import store
from hipbuild.builder.launcher.back_half import FRONT_FLAGS, compile_ir, digest_of_ir
from hipbuild.builder.launcher.depfile import depfile_flags, read_depfile
from hipbuild.builder.launcher.precompiled import asks_for_debugging, header_for
from hipbuild.builder.launcher.scan import Scan, scan
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import slot, turn

# The scan decides whether a precompiled header holds, so clang need not compare times.
_HEADER_FLAGS = "-S -Xclang -emit-pch -Xclang -fno-pch-timestamp -fpch-instantiate-templates"
# Once precompiled, a header knows itself by its full path, and not as it was included.
_ASKS_FOR_ITS_NAME = re.compile(rb"__builtin_(FILE|source_location)")


class Pass(NamedTuple):
    """One run of the compiler: for a target, for the host side of a HIP file, or for plain C++."""

    title: str
    command: list[str]
    """The compiler and its flags, without the source and the outputs."""
    source: list[str]
    """The words that name the source. Its path comes last."""
    folder: Path
    """An empty folder for its outputs."""
    is_verbose: bool

    @property
    def output(self) -> Path:
        """The object file that it writes."""
        return self.folder / store.OBJECT

    @property
    def ir(self) -> Path:
        """The file that its front half writes."""
        return self.folder / "pass.ll"

    @property
    def depfile(self) -> Path:
        """The list of the files that it reads."""
        return self.folder / "pass.d"


class PassResult(NamedTuple):
    """How a pass ended, what the compiler said, and which files it read."""

    status: int
    messages: bytes
    files: list[str]


def run_pass(job: Pass, setup: Setup, compiler_identity: str) -> PassResult:
    """Write the pass's object, from the cache if that has one made of the same inputs."""
    with slot(setup.pool):
        scanned = scan(job.command, job.source, job.depfile, setup)
    for name in scanned.files if scanned else ():
        if name.startswith(tuple(setup.other_rocm)):
            return PassResult(1, _refusal_of_other_rocm(name, setup), [])
    if not scanned or scanned.obstacle:
        setup.record("uncached", f"{job.source[-1]}: {scanned.obstacle if scanned else 'no scan'}")
        with slot(setup.pool):
            result = _compile(job, setup)
    else:
        result = _cached_or_compiled(job, scanned, setup, compiler_identity)
    report = scanned.report if scanned and job.is_verbose else b""
    return result._replace(messages=report + result.messages)


def _refusal_of_other_rocm(header: str, setup: Setup) -> bytes:
    return os.fsencode(
        f"hipbuild's launcher: error: {header} is not of the chosen ROCm. Build with "
        f"--rocm {Path(setup.other_rocm[0])}, or have the recipe give the project {{rocm}}\n"
    )


def _cached_or_compiled(job: Pass, scanned: Scan, setup: Setup, identity: str) -> PassResult:
    is_hip = job.title != "plain"
    header = header_for(job.source[-1], job.command, scanned, setup) if is_hip else None
    key = setup.digest(identity, scanned.digest, header or "")
    # A build for another target may be at this very pass. It is in the cache after that.
    with turn(Path(setup.pool, key)):
        messages = store.fetch(key, job.folder, setup)
        if messages is not None:
            setup.record("cached", f"{job.title} {job.source[-1]}")
            return PassResult(0, messages, scanned.files)
        with slot(setup.pool):
            precompiled = _precompiled(header, job, scanned, setup)
            salt = f"{identity} {scanned.command_digest}"
            # An error is told best by a whole compile, with no precompiled header.
            result = _in_halves(job, precompiled, setup, salt) or _compile(job, setup)
        # Another job of the build may have written a header since the scan.
        if result.status == 0 and scanned.covers(result.files):
            store.keep(key, job.folder, result.messages, setup)
    return result._replace(files=scanned.files)


def status_of(result: "subprocess.CompletedProcess[bytes]") -> int:
    """Return a program's exit status as a shell reports it."""
    return result.returncode if result.returncode >= 0 else 128 - result.returncode


def _in_halves(job: Pass, precompiled: Path | None, setup: Setup, salt: str) -> PassResult | None:
    """Run the front half, and the back half unless that is cached. None means: compile it whole."""
    # With debug information the IR holds each line's number, so it is never the same again.
    if not (setup.split and job.command[0] in setup.clangs) or asks_for_debugging(job.command):
        return None
    words = [*FRONT_FLAGS.split(), *job.source, "-o", str(job.ir)]
    if precompiled:
        words += ["-Xclang", "-include-pch", "-Xclang", str(precompiled)]
    front = _run(job, words, setup)
    if front.status:
        return None
    key = setup.digest("back half", salt, digest_of_ir(job.ir))
    outcome, messages = "parsed", store.fetch(key, job.folder, setup)
    if messages is None:
        outcome, messages = "compiled", compile_ir(job.command, job.source, job.ir, job.output)
        if messages is None:
            return None
        store.keep(key, job.folder, messages, setup)
    setup.record(outcome, f"{job.title} {job.source[-1]}")
    return front._replace(messages=front.messages + messages)


def _compile(job: Pass, setup: Setup) -> PassResult:
    setup.record("compiled", f"{job.title} {job.source[-1]}")
    return _run(job, ["-c", *job.source, "-o", str(job.output)], setup)


def _run(job: Pass, words: list[str], setup: Setup) -> PassResult:
    command = [*job.command, *depfile_flags(job.command, job.depfile), *words]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    listed = read_depfile(job.depfile) if result.returncode == 0 else []
    files = [name for name in listed if not name.startswith(f"{setup.folder}/")]
    return PassResult(status_of(result), result.stdout, files)


def _precompiled(header: str | None, job: Pass, scanned: Scan, setup: Setup) -> Path | None:
    """Return `header` precompiled, if by itself it means just what it means in the pass's file."""
    if not header:
        return None
    # With no id, clang would make one from the command, and no two files would share a header.
    command = ["-cuid=header" if word.startswith("-cuid=") else word for word in job.command]
    # `#pragma once` does not hold in a main file, which matters if its own includes lead back to
    # it. So it is included, where that keeps its name: clang would put ./ before a relative one.
    is_included = header.startswith("/") and header != str(setup.empty_header)
    source = ["-include", header, str(setup.empty_header)] if is_included else [header]
    header_job = job._replace(command=command, source=["-x", "hip", *source])
    alone = scan(command, header_job.source, job.depfile, setup)
    if not (alone and scanned.starts_with(alone)) or _ASKS_FOR_ITS_NAME.search(alone.text):
        return None
    file = setup.folder / "headers" / f"{alone.digest}.pch"
    file.parent.mkdir(exist_ok=True)
    with turn(file.with_suffix(".lock")):
        if not file.exists():
            draft = job.folder / "header.pch"
            words = [*_HEADER_FLAGS.split(), *header_job.source, "-o", str(draft)]
            result = _run(header_job, words, setup)
            if result.status or not alone.covers(result.files):
                return None
            draft.replace(file)
            setup.record("precompiled", f"{job.title} {header}")
    return file
