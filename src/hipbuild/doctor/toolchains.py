"""Each ROCm that is here: which targets its compiler knows, and whether it really builds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import HipbuildError, InputError, MissingError
from hipbuild.base.wording import listed, size_text
from hipbuild.doctor.finding import Finding
from hipbuild.gfx.catalog import known_processors
from hipbuild.gfx.target import Target, names_of
from hipbuild.interpreter import find_interpreter
from hipbuild.plan.variables import passed_variables
from hipbuild.settings.model import Settings
from hipbuild.toolchain.candidate import Candidate, describe
from hipbuild.toolchain.host import find_host
from hipbuild.toolchain.inventory import candidates_for
from hipbuild.toolchain.trial import try_kernel

# For the trial where no target is asked for. Every release knows it.
_ANY_TARGET = Target("gfx90a")


@dataclass(frozen=True, kw_only=True)
class CompilerReport:
    rocm: str
    hip: str
    path: Path
    origin: str
    targets: tuple[str, ...]
    """Empty until it is installed."""


def examine_toolchains(
    settings: Settings, targets: Sequence[Target]
) -> tuple[list[CompilerReport], list[Finding]]:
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
    known: tuple[str, ...] = ()
    title = describe(candidate)
    if candidate.state == "absent":
        size = size_text(candidate.download_size(()))
        finding = Finding("toolchain", "not-run", f"{title}: a build would download it ({size})")
    else:
        try:
            known = _targets_known_to(candidate.provide(()).clang)
            tried = _try(candidate, settings, targets or [_ANY_TARGET])
        except InputError:
            raise  # A target that does not exist.
        except HipbuildError as error:
            detail = f"{error.message}; {error.hint}"
            finding = Finding("toolchain", "failed", detail, _cure_for(candidate, settings))
        else:
            unknown = [name for name in known_processors() if name not in known]
            others = (
                f"all of hipbuild's targets but {listed(unknown)}"
                if unknown
                else "all of hipbuild's targets"
            )
            finding = Finding(
                "toolchain", "passed", f"{title} builds for {tried}, and knows {others}"
            )
    rocm, hip = str(candidate.rocm), str(candidate.hip)
    return CompilerReport(
        rocm=rocm, hip=hip, path=candidate.home, origin=candidate.origin, targets=known
    ), finding


def _targets_known_to(clang: Path) -> tuple[str, ...]:
    result = process.run([clang, "--target=amdgcn-amd-amdhsa", "--print-supported-cpus"])
    return tuple(re.findall(r"(?m)^\s+(gfx[\w-]+)$", f"{result.stdout}\n{result.stderr}"))


def _try(candidate: Candidate, settings: Settings, targets: Sequence[Target]) -> str:
    """Afresh: what a pass depended on may have changed since."""
    passed_on = passed_variables(settings)
    processors = sorted({Target(target.processor) for target in targets})
    try_kernel(
        candidate.provide(()), find_host(settings.host_compiler), processors, passed_on, None
    )
    return names_of(processors)


def _cure_for(candidate: Candidate, settings: Settings) -> str:
    if candidate.origin == "managed":
        return f"hipbuild toolchain remove {candidate.rocm} && hipbuild toolchain install"
    return "unset HIPBUILD_ROCM; " * bool(settings.rocm) + "hipbuild toolchain install"
