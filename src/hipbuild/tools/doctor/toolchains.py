"""Each ROCm that is here: which targets its compiler knows, and whether it really builds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import HipbuildError, InputError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import listed, size_text
from hipbuild.builder.plan.variables import passed_variables
from hipbuild.gpu.targets.catalog import known_processors
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.host import find_host
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.toolchain.trial import try_kernel
from hipbuild.tools.doctor.finding import Finding

# For the trial where no target is asked for. Every release knows it.
_ANY_TARGET = Target("gfx90a")


@dataclass(frozen=True)
class CompilerReport:
    """One ROCm, and the targets that its compiler knows."""

    rocm: str
    hip: str
    path: Path
    origin: str
    targets: tuple[str, ...] = ()
    """Empty until it is installed."""


def examine_toolchains(
    settings: Settings, targets: Sequence[Target]
) -> tuple[list[CompilerReport], list[Finding]]:
    """Try each ROCm that is here on `targets`. Return a report and a finding for each."""
    scripts_dir = None
    with suppress(MissingError):
        scripts_dir = find_interpreter(settings.python, settings.project_dir).scripts_dir
    results = [_examined(each, settings, targets) for each in candidates_for(settings, scripts_dir)]
    findings = [finding for _, finding in results]
    if any(finding.status != "failed" for finding in findings):  # A build passes over the others.
        findings = [replace(f, status="warning") if f.status == "failed" else f for f in findings]
    return [compiler for compiler, _ in results], findings


def _examined(
    candidate: Candidate, settings: Settings, targets: Sequence[Target]
) -> tuple[CompilerReport, Finding]:
    report = CompilerReport(
        str(candidate.rocm), str(candidate.hip), candidate.home, candidate.origin
    )
    if candidate.state == "absent":
        size = size_text(candidate.download_size(()))
        detail = f"{candidate}: a build would download it ({size})"
        return report, Finding("toolchain", "not-run", detail)
    tried = sorted({Target(target.processor) for target in targets}) or [_ANY_TARGET]
    try:
        toolchain = candidate.provide(())
        report = replace(report, targets=_targets_known_to(toolchain.clang))
        passed_on = passed_variables(settings)
        # With no memo, since what a pass depended on may have changed.
        try_kernel(toolchain, find_host(settings.host_compiler), tried, passed_on, None)
    except InputError:
        raise  # A target that does not exist.
    except HipbuildError as error:
        detail = f"{error.message}; {error.hint}"
        return report, Finding("toolchain", "failed", detail, _cure_for(candidate, settings))
    detail = f"{candidate} builds for {names_of(tried)}, and knows all of hipbuild's targets"
    if unknown := [name for name in known_processors() if name not in report.targets]:
        detail += f" but {listed(unknown)}"
    return report, Finding("toolchain", "passed", detail)


def _targets_known_to(clang: Path) -> tuple[str, ...]:
    # Without -nogpulib, clang 19 stops because it has not been told where the device libraries are.
    query = ("--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus")
    result = process.run([clang, *query])
    return tuple(re.findall(r"(?m)^\s+(gfx[\w-]+)$", f"{result.stdout}\n{result.stderr}"))


def _cure_for(candidate: Candidate, settings: Settings) -> str:
    if candidate.origin == "managed":
        return f"hipbuild toolchain remove {candidate.rocm} && hipbuild toolchain install"
    unset = "unset HIPBUILD_ROCM; " if settings.rocm else ""
    return f"{unset}hipbuild toolchain install"
