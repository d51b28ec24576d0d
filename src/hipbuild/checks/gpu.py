"""The checks that need a GPU.

The probe comes first, as the control. Only what fails on every GPU that passed it, with nothing
else in the way, is held against the artifact.
"""

import dataclasses
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from hipbuild import events
from hipbuild.binaries import SPIRV
from hipbuild.checks.consumer import Consumer
from hipbuild.checks.loading import Loading
from hipbuild.checks.machine import Machine
from hipbuild.checks.own import OwnChecks
from hipbuild.checks.probe import (
    GEMM,
    PROBE,
    Gpu,
    Probe,
    ProvideProbe,
    Seat,
    runtime_on,
    seats_for,
    survey_gpus,
)
from hipbuild.checks.result import Check, Status, failures
from hipbuild.checks.rocblas import rocblas_gaps, uses_rocblas
from hipbuild.checks.subject import Subject
from hipbuild.errors import HipbuildError
from hipbuild.gfx import Target, code_for, names_of
from hipbuild.recipe import CheckScript
from hipbuild.wording import listed

_CODE = "gpu-code"


@dataclass
class GpuChecks:
    subject: Subject | None
    """None to try the GPUs alone."""
    consumer: Consumer
    targets: Collection[Target]
    """Empty for whatever GPUs there are."""
    gpus: list[Gpu] = field(default_factory=list)
    _hip: tuple[int, int] = (0, 0)
    _results: list[tuple[Seat, Check]] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        if not self.subject:
            return [PROBE, GEMM]
        return gpu_check_names(self.subject.scripts, has_code=bool(self.subject.targets))

    def not_run(self, reason: str) -> list[Check]:
        return [Check(name, "not-run", reason) for name in self.names]

    def broken_off(self, cause: str) -> list[Check]:
        """The machine failed, so nothing that it has said decides anything."""
        rest = self.not_run("the GPU could not be tried")[1:]
        return [Check(PROBE, "failed", cause), *rest]

    def prefer_rocm_of(self, node: Machine, runtime_paths: Sequence[str]) -> None:
        """A login node often has no ROCm, where the node behind the runner has one."""
        here = self.consumer.loads_under
        majors = self.subject.needs.hip_majors if self.subject else set()
        major = min(majors, default=here.hip_major if here else None)
        if major and not (here and here.is_consumers):
            theirs = runtime_on(node, f"libamdhip64.so.{major}", runtime_paths)
            self.consumer = dataclasses.replace(self.consumer, loads_under=theirs or here)

    def run(self, machine: Machine, provide_probe: ProvideProbe) -> list[Check]:
        if not (runtime := self.consumer.loads_under):
            return self.not_run("there is no HIP runtime: neither torch's nor this machine's")
        survey, ran = survey_gpus(machine, runtime)
        if ran.status == "failed":
            return self.broken_off(f"the HIP runtime cannot list the GPUs: {ran.detail}")
        if not survey:
            barred = "you may not open /dev/kfd; join its group, usually render"
            return self.not_run(f"no GPU: {barred if machine.gpu_is_barred else ran.detail}")
        gpus, self._hip = list(map(Target.from_id, survey.targets)), survey.hip
        here = f"the GPUs here are {names_of(gpus)}"
        if not (seats := seats_for(gpus, self.targets, machine)):
            return self.not_run(f"no GPU for {names_of(self.targets)}: {here}")
        try:
            processors = sorted({Target(seat.gpu.processor) for seat in seats})
            built = provide_probe(processors, runtime, machine.new_folder())
        except HipbuildError as error:
            return self.not_run(f"the probe cannot be built: {error.message}; {error.hint}")
        with events.task(f"checking on {machine.name}") as advance:
            for done, seat in enumerate(seats):
                advance(done, len(seats))
                self._results += (
                    (seat, c) for c in self._try(Probe(built, machine, runtime), seat)
                )
        untried = set(self.targets) - {seat.target for seat in seats}
        rest = self.not_run(f"no GPU for {names_of(untried)}: {here}") if untried else []
        return [*self._combined(), *rest]

    def _try(self, probe: Probe, seat: Seat) -> Iterator[Check]:
        control, gpu = probe.self_test(seat)
        self.gpus += [gpu] if gpu else []
        yield control
        obstacle = "the probe failed there" if control.status != "passed" else None
        gemm = self._skipped(GEMM, seat, obstacle) if obstacle else probe.gemm(seat)
        yield gemm
        if not (subject := self.subject):
            return
        is_fair = gemm.status != "failed" and not seat.override
        if subject.targets:
            code = (
                self._skipped(_CODE, seat, obstacle)
                if obstacle
                else _load_code(subject, probe, seat)
            )
            yield replace(code, decisive=code.decisive and is_fair and self._can_judge(code))
            if not obstacle and code.status != "passed":
                obstacle = "its code does not load there"
        scripts = [script for script in subject.scripts if script.runs == "per-gpu"]
        obstacle = obstacle or (
            self._what_the_machine_lacks(subject, probe, seat) if scripts else None
        )
        own = OwnChecks(subject, self.consumer, probe.machine)
        for script in scripts:
            if obstacle:
                yield self._skipped(script.name, seat, obstacle)
            else:
                check = own.run(script, seat.target, seat.variables(probe.machine))
                yield replace(check, decisive=check.decisive and is_fair)

    def _can_judge(self, code: Check) -> bool:
        """An older runtime may refuse sound code, and one of another major is never given it."""
        built_with = self.subject and self.subject.build and self.subject.build.hip
        if not built_with:
            return True
        return self._hip[0] == built_with[0] and (
            code.status == "passed" or self._hip >= built_with
        )

    def _what_the_machine_lacks(self, subject: Subject, probe: Probe, seat: Seat) -> str | None:
        if uses_rocblas(subject.needs.libraries):
            for gap in rocblas_gaps(probe.runtime, [seat.gpu]):
                return gap
        loading = Loading(subject, self.consumer, probe.machine)
        if subject.linked and (libraries := loading.check_libraries()).status != "passed":
            return libraries.detail
        load = loading.check_load()
        return load.detail if load.status == "failed" or load.transient else None

    @staticmethod
    def _skipped(name: str, seat: Seat, reason: str) -> Check:
        return Check(name, "not-run", reason, str(seat.target))

    def _combined(self) -> Iterator[Check]:
        """One result for each check, target and kind of GPU, however many GPUs there are."""
        groups: dict[tuple[str, Target, str], list[tuple[Seat, Check]]] = {}
        for seat, check in self._results:
            groups.setdefault((check.name, seat.target, seat.gpu.processor), []).append(
                (seat, check)
            )
        for (_, _, processor), group in groups.items():
            ran = [check for _, check in group if check.status != "not-run"]
            lead = (failures(ran) or ran or [group[0][1]])[0]
            seats_by_detail: dict[str, list[Seat]] = {}
            for seat, check in group:
                if check.status == lead.status:
                    seats_by_detail.setdefault(check.detail, []).append(seat)
            details = (f"{', '.join(map(str, s))}: {text}" for text, s in seats_by_detail.items())
            agreed = all(check.decisive and check.status == lead.status for check in ran)
            detail = listed(details, "; ")
            # A failure decides nothing while another GPU of the kind could not be tried.
            is_open = lead.status == "failed" and any(check.transient for _, check in group)
            decisive = bool(ran) and agreed and not is_open
            yield replace(lead, detail=detail, gpu=processor, decisive=decisive)


def _load_code(subject: Subject, probe: Probe, seat: Seat) -> Check:
    """The runtime is given each bundle whole, so that it chooses the code by its own rules."""
    work = []
    for binary in subject.in_use:
        for bundle in binary.bundles:
            chosen = code_for(seat.gpu, bundle.targets)[:1]
            if chosen or SPIRV in bundle.targets or not binary.is_loose:
                kernels = [
                    k.name for c in bundle.code_objects if c.target in chosen for k in c.kernels
                ]
                place = {"file": binary.name, "offset": bundle.offset, "size": bundle.size}
                work.append({**place, "kernels": kernels})
    plan = probe.machine.new_folder() / "bundles.json"
    plan.write_text(json.dumps({"root": str(subject.root), "bundles": work}))
    ran = probe.run("load", seat, plan)
    target, has_run = str(seat.target), ran.status != "not-run"
    return ran.excused(_CODE, target) or Check(
        _CODE, ran.status, ran.detail, target, decisive=has_run
    )


def gpu_check_names(scripts: Sequence[CheckScript], *, has_code: bool) -> list[str]:
    own = [script.name for script in scripts if script.runs == "per-gpu"]
    return [PROBE, GEMM, *[_CODE] * has_code, *own]


def unproven(checks: Sequence[Check], names: Collection[str], *, every_target: bool) -> list[Check]:
    """The GPU checks that `--require-gpu` misses. The GEMM, which needs rocBLAS, is spared."""
    ran = {check.name for check in checks if check.status != "not-run"}
    return [
        check
        for check in checks
        if check.name in names and check.name != GEMM and check.status == "not-run"
        if every_target or check.name not in ran
    ]


def gpu_status(checks: Sequence[Check]) -> Status:
    """In one word, for the results of one target. A faulty GPU says nothing of the artifact."""
    if not any(check.name == PROBE and check.status == "passed" for check in checks):
        return "not-run"
    tried = [check for check in checks if check.target and check.name not in (PROBE, GEMM)]
    if failures(tried):
        return "failed"
    return "passed" if tried and all(check.status == "passed" for check in tried) else "not-run"
