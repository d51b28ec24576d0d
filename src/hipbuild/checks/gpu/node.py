"""Run the checks on every GPU of a machine, and combine their results."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from hipbuild.base import events
from hipbuild.base.wording import listed
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.gpu.discovery import Gpu, Seat, hip_library_on, list_gpus, seats_for
from hipbuild.checks.gpu.kernels import GpuTrial, what_the_machine_lacks
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.machine import LostMachineError
from hipbuild.checks.result import CODE_FORMAT, PROBE, Check, failures, has_failed
from hipbuild.checks.runner import CheckRun
from hipbuild.checks.scripts import run_own_check
from hipbuild.checks.table import ON_A_GPU
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.rocm.runtime.choice import environment_on_node
from hipbuild.rocm.runtime.model import Runtime


@dataclass
class GpuUnavailableError(Exception):
    """The checks cannot run on a GPU, for a reason that says nothing about the artifact."""

    reason: str
    is_failure: bool = False
    """The machine or the runner is broken, as opposed to having no compatible GPU."""

    def results_for(self, artifact: OpenArtifact) -> list[Check]:
        """Return a result for each check that would have run."""
        if not self.is_failure:
            return not_run_on_gpus(artifact, self.reason)
        _probe, *others = not_run_on_gpus(artifact, "the GPU could not be tried")
        return [Check(PROBE, "failed", self.reason), *others]


@dataclass(frozen=True)
class GpuNode:
    """A machine that has a compatible GPU for the artifact."""

    loading: Loading
    hip: tuple[int, int]
    """The version of its runtime."""
    seats: Sequence[Seat]
    untried: Sequence[Check]
    """The results for the targets that it has no GPU for."""

    def run_checks(self, runtime: Runtime, probe: OpenArtifact) -> tuple[list[Check], list[Gpu]]:
        """Return the results of the checks on all the GPUs, and the probe's description of each."""
        environment = replace(self.loading.environment, loads_under=runtime)
        loading = replace(self.loading, environment=environment)
        gpus: list[Gpu] = []
        results = {}
        with events.task(f"checking on {loading.machine.name}") as advance:
            for done, seat in enumerate(self.seats):
                advance(done, len(self.seats))
                results[seat] = _on_gpu(GpuTrial(loading, probe, runtime, seat, self.hip, gpus))
        return [*_combined(results), *self.untried], gpus


def not_run_on_gpus(artifact: OpenArtifact, reason: str) -> list[Check]:
    """Return `not-run` for each check that would have needed a GPU."""
    names = [row.name for row in ON_A_GPU if row.applies(artifact)]
    names += [script.name for script in artifact.scripts if script.runs == "per-gpu"]
    return [Check(name, "not-run", reason) for name in names]


@contextmanager
def connect_to_gpus(run: CheckRun) -> Iterator[GpuNode]:
    """Yield this machine, or the runner's. Raise `GpuUnavailableError` if it cannot be used."""
    options, environment = run.options, run.environment
    if has_failed(CODE_FORMAT, run.results) and not options.runner:
        raise GpuUnavailableError(f"it must first pass `{CODE_FORMAT}`")
    try:
        with run.connect(options.runner) as machine:
            if options.runner:  # A login node often has no ROCm, where that node has one.
                locate = partial(hip_library_on, machine, runtime_paths=options.runtime_paths)
                environment = environment_on_node(environment, run.artifact.needs, locate)
            yield _find_gpus(Loading(run.artifact, environment, machine, options), run.targets)
    except LostMachineError as error:
        raise GpuUnavailableError(f"{error.message}; {error.hint}", is_failure=True) from error


def _find_gpus(loading: Loading, targets: Sequence[Target]) -> GpuNode:
    machine, runtime = loading.machine, loading.environment.loads_under
    if not runtime:
        raise GpuUnavailableError("there is no HIP runtime: neither torch's nor this machine's")
    listing, ran = list_gpus(machine, runtime)
    if ran.status == "failed":
        reason = f"the HIP runtime cannot list the GPUs: {ran.detail}"
        raise GpuUnavailableError(reason, is_failure=True)
    if not listing:
        barred = "you may not open /dev/kfd; join its group, usually render"
        raise GpuUnavailableError(f"no GPU: {barred if machine.gpu_is_barred else ran.detail}")
    gpus = [Target.from_id(gpu) for gpu in listing.targets]
    seats = seats_for(gpus, targets, machine)
    without_gpu = set(targets) - {seat.target for seat in seats}
    reason = f"no GPU for {names_of(without_gpu)}: the GPUs here are {names_of(gpus)}"
    if not seats:
        raise GpuUnavailableError(reason)
    untried = not_run_on_gpus(loading.artifact, reason) if without_gpu else []
    return GpuNode(loading, listing.hip, seats, untried)


def _on_gpu(trial: GpuTrial) -> list[Check]:
    results: list[Check] = []
    trial = replace(trial, loading=replace(trial.loading, earlier=results))
    seat, loading = trial.seat, trial.loading

    def add(check: Check) -> None:
        results.append(msgspec.structs.replace(check, decisive=check.decisive and trial.is_fair))

    for row in ON_A_GPU:
        if not row.applies(loading.artifact):
            continue
        if trial.obstacle:
            add(Check(row.name, "not-run", trial.obstacle, str(seat.target)))
        elif check := row.run(trial):
            add(check)
    scripts = [script for script in loading.artifact.scripts if script.runs == "per-gpu"]
    obstacle = (trial.obstacle or what_the_machine_lacks(trial)) if scripts else None
    for script in scripts:
        if obstacle:
            add(Check(script.name, "not-run", obstacle, str(seat.target)))
        else:
            add(run_own_check(loading, script, seat.target, seat.variables(loading.machine)))
    return results


def _combined(results: Mapping[Seat, Sequence[Check]]) -> Iterator[Check]:
    """Yield one result for each check, target and kind of GPU, however many GPUs there are."""
    groups: dict[tuple[str, Target, str], dict[Seat, Check]] = {}
    for seat, checks in results.items():
        for check in checks:
            groups.setdefault((check.name, seat.target, seat.gpu.processor), {})[seat] = check
    for (_, _, processor), group in groups.items():
        alike = list(group.values())
        ran = [check for check in alike if check.status != "not-run"]
        wrong = [check for check in ran if check.withdraws]
        lead = (wrong or failures(ran) or ran or alike)[0]
        seats_by_detail: dict[str, list[str]] = {}
        for seat, check in group.items():
            if check.status == lead.status:
                seats_by_detail.setdefault(check.detail, []).append(str(seat))
        details = (f"{', '.join(seats)}: {text}" for text, seats in seats_by_detail.items())
        agreed = all(check.decisive and check.status == lead.status for check in ran)
        # A failure decides nothing while another GPU of the kind could not be tried.
        is_open = lead.status == "failed" and any(check.transient for check in alike)
        decisive = bool(ran) and agreed and not is_open
        yield msgspec.structs.replace(
            lead, detail=listed(details, "; "), gpu=processor, decisive=decisive
        )
