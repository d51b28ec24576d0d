"""Check each ROCm toolchain: list the targets that it supports, and compile a test kernel."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.base.errors import HipbuildError, InputError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_list, format_size
from hipbuild.builder.plan.variables import passed_variables
from hipbuild.gpu.targets.catalog import known_processors
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.host import find_host
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.toolchain.self_test import run_self_test
from hipbuild.tools.doctor.finding import Finding

# The test kernel's target if none is requested. Every ROCm release supports it.
_DEFAULT_TARGET = Target("gfx90a")


@dataclass(frozen=True)
class CompilerReport:
    """A ROCm toolchain and the targets that its compiler supports."""

    rocm: str
    hip: str
    path: Path
    origin: str
    targets: tuple[str, ...] = ()
    """The GPU targets that its compiler supports. Empty if the compiler could not be run."""


def examine_toolchains(
    settings: Settings, targets: Sequence[Target]
) -> tuple[list[CompilerReport], list[Finding]]:
    """Compile a test kernel for `targets` with each installed ROCm toolchain.

    Return a description of each toolchain, and a check result for each.
    """
    scripts_dir = None
    with suppress(MissingError):
        scripts_dir = find_interpreter(settings.python, settings.project_dir).scripts_dir
    candidates = candidates_for(settings, scripts_dir)
    results = [_examine(candidate, settings, targets) for candidate in candidates]
    findings = [finding for _, finding in results]
    # Builds skip broken toolchains, so those are only a warning if another toolchain is usable.
    if any(finding.status != "failed" for finding in findings):
        findings = [replace(f, status="warning") if f.status == "failed" else f for f in findings]
    return [compiler for compiler, _ in results], findings


def _examine(
    candidate: Candidate, settings: Settings, targets: Sequence[Target]
) -> tuple[CompilerReport, Finding]:
    report = CompilerReport(
        str(candidate.rocm), str(candidate.hip), candidate.home, candidate.origin
    )
    if candidate.state == "absent":
        size = format_size(candidate.download_size(()))
        detail = f"{candidate} is not installed; the first build will download it ({size})"
        return report, Finding("toolchain", "not-run", detail)
    test_targets = sorted({Target(target.processor) for target in targets}) or [_DEFAULT_TARGET]
    try:
        toolchain = candidate.provide(())
        report = replace(report, targets=_supported_targets(toolchain.clang))
        variables = passed_variables(settings)
        # Bypass the cache, because the machine may have changed since the test last passed.
        run_self_test(toolchain, find_host(settings.host_compiler), test_targets, variables, None)
    except InputError:
        raise  # The user requested an invalid target.
    except HipbuildError as error:
        detail = f"{error.message}; {error.hint}"
        return report, Finding("toolchain", "failed", detail, _fix_for(candidate, settings))
    detail = f"{candidate} passed a test compile for {format_targets(test_targets)}"
    if unsupported := [name for name in known_processors() if name not in report.targets]:
        events.info(f"{candidate} cannot compile for {format_list(unsupported)}")
    return report, Finding("toolchain", "passed", detail)


def _supported_targets(clang: Path) -> tuple[str, ...]:
    # Without -nogpulib, clang 19 fails because it cannot find the device libraries.
    query = ("--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus")
    result = process.run([clang, *query])
    return tuple(re.findall(r"(?m)^\s+(gfx[\w-]+)$", f"{result.stdout}\n{result.stderr}"))


def _fix_for(candidate: Candidate, settings: Settings) -> str:
    if candidate.origin == "managed":
        return f"hipbuild toolchain remove {candidate.rocm} && hipbuild toolchain install"
    unset = "unset HIPBUILD_ROCM; " if settings.rocm else ""
    return f"{unset}hipbuild toolchain install"
