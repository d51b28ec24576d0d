"""Run one compiler pass, or fetch its result from the cache.

A pass compiles one source file: for one GPU target, for the host side of HIP, or as plain C++.
"""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher import store
from hipbuild.builder.launcher.back_half import FRONT_FLAGS, compile_ir, digest_of_ir
from hipbuild.builder.launcher.depfile import depfile_flags, read_depfile
from hipbuild.builder.launcher.driver import ran_out_of_resources
from hipbuild.builder.launcher.precompiled import Header, header_for
from hipbuild.builder.launcher.prefix import choose_prefix
from hipbuild.builder.launcher.relocation import VIRTUAL_WORKSPACE
from hipbuild.builder.launcher.scan import Scan, scan
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import exclusive_lock, slot

_ERROR_IN_SOURCE = re.compile(rb":\d+:.{0,30} (\x1b\[[\d;]*m|\x1b\[K)*(fatal )?error: ")
_UNUSABLE_HEADER = re.compile(rb"\.gch\b|PCH|precompiled|AST file|internal compiler|PLEASE submit")
# A precompiled header instantiates templates early, loses GCC's diagnostic pragmas, and defines its
# default macros before the project can override them.
_SIDE_EFFECT_OF_HEADER = re.compile(rb"after instantiation|\[-Werror|\bredefined\b")


class Pass(NamedTuple):
    """One compile of one file: for a GPU target, for the host side of HIP, or as plain C++."""

    title: str
    command: list[str]
    """The compiler and its flags, without the source and the outputs."""
    source: list[str]
    """The arguments that specify the source file, such as `-x hip k.cu`, ending with its path."""
    directory: Path
    """An empty directory for the outputs."""
    is_verbose: bool

    @property
    def output(self) -> Path:
        """The object file that the pass writes."""
        return self.directory / store.OBJECT

    @property
    def ir(self) -> Path:
        """The file for the pass's unoptimized LLVM IR."""
        return self.directory / "pass.ll"

    @property
    def depfile(self) -> Path:
        """The dependency file, which lists the files that the pass reads."""
        return self.directory / "pass.d"


class PassResult(NamedTuple):
    """The exit status of a pass, the compiler's messages, and the files that it read."""

    status: int
    messages: bytes
    files: list[str]


def run_pass(job: Pass, setup: Setup, compiler_identity: str) -> PassResult:
    """Compile one file for one GPU target or for the host, or fetch the object from the cache.

    The source is always preprocessed first, to compute the cache key. On a miss, it is compiled,
    with a precompiled header if that is safe. With clang, parsing and optimizing are separate
    steps, so that unchanged LLVM IR is not optimized again (see `back_half.py`).
    """
    with slot(setup.pool):
        scanned = scan(job.command, job.source, job.depfile, setup)
    for name in scanned.files if scanned else ():
        if name.startswith(tuple(setup.other_rocm)):
            return PassResult(1, _other_rocm_error(name, setup), [])
    if not scanned or scanned.reason_not_to_cache:
        reason = scanned.reason_not_to_cache if scanned else "preprocessing failed"
        setup.record("uncached", f"{job.source[-1]}: {reason}")
        result = _compile(job, setup)
    else:
        result = _cached_or_compiled(job, scanned, setup, compiler_identity)
    report = scanned.report if scanned and job.is_verbose else b""
    return result._replace(messages=report + result.messages)


def precompiled_header_flags(job: Pass, setup: Setup, compiler_identity: str) -> list[str]:
    """Return the flags that load a precompiled header for `job`, or [] if it cannot use one.

    The header is built if necessary. The caller must not hold a job slot (see `slots.py`).
    """
    with slot(setup.pool):
        scanned = scan(job.command, job.source, job.depfile, setup)
    if scanned and not scanned.reason_not_to_cache and (prefix := _prefix_of(job, scanned, setup)):
        header = _header_of(job, prefix, scanned, setup, compiler_identity)
        if header and header.provide(job.title, job.directory):
            return header.flags(job.directory)
    return []


def _other_rocm_error(header: str, setup: Setup) -> bytes:
    return os.fsencode(
        f"hipbuild's launcher: error: {header} is not part of the selected ROCm; build with "
        f"--rocm {Path(setup.other_rocm[0])}, or pass {{rocm}} to the project in the recipe\n"
    )


def _cached_or_compiled(job: Pass, scanned: Scan, setup: Setup, identity: str) -> PassResult:
    prefix = _prefix_of(job, scanned, setup)
    key = setup.digest(identity, scanned.digest, *prefix)
    # A build for another target may be compiling the same pass. Wait for it, and use its result.
    with exclusive_lock(Path(setup.pool, key)):
        messages = store.fetch(key, job.directory, setup)
        if messages is not None:
            setup.record("cached", f"{job.title} {job.source[-1]}")
            return PassResult(0, messages, scanned.files)
        result = _with_header(job, prefix, scanned, setup, identity) if prefix else None
        result = result or _compile(job, setup, f"{identity} {scanned.command_digest}")
        # Another job of the build may have modified a header since the scan. GCC's depfile omits
        # the files in a precompiled header, so the scanned files are checked too.
        if result.status == 0 and scanned.is_current_for({*result.files, *scanned.files}):
            store.put(key, job.directory, result.messages, setup)
    return result._replace(files=scanned.files)


def _prefix_of(job: Pass, scanned: Scan, setup: Setup) -> list[str]:
    """Return the headers to precompile for the pass, if its compiler and flags allow that."""
    is_supported = scanned.is_gcc or (_may_split(job, setup) and scanned.language in ("hip", "c++"))
    if not is_supported or _asks_for_debugging(job) or "-imacros" in job.command:
        return []
    return choose_prefix(job.source[-1], scanned, setup)


def _header_of(
    job: Pass, prefix: list[str], scanned: Scan, setup: Setup, identity: str
) -> Header | None:
    with slot(setup.pool):
        return header_for(
            prefix,
            job.command,
            job.source,
            scanned=scanned,
            setup=setup,
            identity=identity,
            directory=job.directory,
        )


def _with_header(
    job: Pass, prefix: list[str], scanned: Scan, setup: Setup, identity: str
) -> PassResult | None:
    """Compile `job` with the headers in `prefix` precompiled.

    Returns None if the caller should compile it without a precompiled header instead.
    """
    header = _header_of(job, prefix, scanned, setup, identity)
    # If the compiler rejects a cached header, the header may be corrupt. Rebuild it once.
    for distrust_cache in (False, True):
        if not (header and header.provide(job.title, job.directory, distrust_cache=distrust_cache)):
            return None
        salt = f"{identity} {scanned.command_digest}"
        result = _compile(job, setup, salt, header.flags(job.directory))
        if result.status and _SIDE_EFFECT_OF_HEADER.search(result.messages):
            return None
        if _is_conclusive(result):
            setup.record("header", f"{job.title} {job.source[-1]}")
            return result
    return None


def _is_conclusive(result: PassResult) -> bool:
    """Return whether retrying a compile without a precompiled header would give the same result.

    Returns False if a failure may be due to the precompiled header or to a compiler crash.
    """
    if result.status == 0 or ran_out_of_resources(result.status, result.messages):
        return True
    is_in_source = _ERROR_IN_SOURCE.search(result.messages)
    return bool(is_in_source) and not _UNUSABLE_HEADER.search(result.messages)


def exit_status(result: "subprocess.CompletedProcess[bytes]") -> int:
    """Return a program's exit status as a shell reports it: 128 + N for signal N."""
    return result.returncode if result.returncode >= 0 else 128 - result.returncode


def _may_split(job: Pass, setup: Setup) -> bool:
    return setup.split and job.command[0] in setup.clangs


def _asks_for_debugging(job: Pass) -> bool:
    return any(argument.startswith("-g") and argument != "-g0" for argument in job.command)


def _compile(
    job: Pass, setup: Setup, salt: str | None = None, header_flags: Sequence[str] = ()
) -> PassResult:
    """Compile `job` once a job slot is free.

    If `salt` is given, the object is also cached by its LLVM IR, with `salt` as part of the key.
    """
    with slot(setup.pool):
        # With debug information the IR contains line numbers, so nearly every edit changes it.
        is_split = _may_split(job, setup) and not _asks_for_debugging(job)
        if salt and is_split and (result := _in_halves(job, header_flags, setup, salt)):
            return result
        setup.record("compiled", f"{job.title} {job.source[-1]}")
        return _run(job, header_flags, ["-c", *job.source, "-o", str(job.output)], setup)


def _in_halves(
    job: Pass, header_flags: Sequence[str], setup: Setup, salt: str
) -> PassResult | None:
    """Compile the source to LLVM IR, and then the IR to an object unless that is cached.

    Returns None if the caller should compile in one step instead. That is the case if compiling the
    IR fails, because its errors would have no line numbers.
    """
    front = _run(job, header_flags, [*FRONT_FLAGS.split(), *job.source, "-o", str(job.ir)], setup)
    if front.status:
        return front if _is_conclusive(front) else None
    key = setup.digest("back half", salt, digest_of_ir(job.ir))
    messages = store.fetch(key, job.directory, setup)
    outcome = "compiled" if messages is None else "parsed"
    if messages is None:
        messages = compile_ir(job.command, job.source, job.ir, job.output)
        if messages is None:
            return None
        store.put(key, job.directory, messages, setup)
    setup.record(outcome, f"{job.title} {job.source[-1]}")
    return front._replace(messages=front.messages + messages)


def _run(job: Pass, header_flags: Sequence[str], arguments: list[str], setup: Setup) -> PassResult:
    compiler, *flags = job.command
    flags += depfile_flags(job.command, job.depfile)
    command = [compiler, *header_flags, *flags, *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    listed = read_depfile(job.depfile) if result.returncode == 0 else []
    files = [
        name for name in listed if not name.startswith((f"{setup.directory}/", VIRTUAL_WORKSPACE))
    ]
    return PassResult(exit_status(result), result.stdout, files)
