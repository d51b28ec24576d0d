"""Run the checks on every GPU of a machine, and combine their results."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from hipbuild.base import events
from hipbuild.base.wording import format_list
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.gpu.discovery import (
    Gpu,
    GpuAssignment,
    assign_targets,
    hip_library_on,
    list_gpus,
)
from hipbuild.checks.gpu.kernels import GpuContext, missing_requirement
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.machine import LostMachineError
from hipbuild.checks.result import CODE_FORMAT, PROBE, Check, failures, has_failed
from hipbuild.checks.runner import CheckRun
from hipbuild.checks.scripts import run_own_check
from hipbuild.checks.table import ON_A_GPU
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.rocm.runtime.choice import environment_on_node
from hipbuild.rocm.runtime.model import Runtime


@dataclass
class GpuUnavailableError(Exception):
    """The GPU checks cannot run, for a reason unrelated to the artifact."""

    reason: str
    is_failure: bool = False
    """True if the machine or runner is broken; False if there is only no compatible GPU."""

    def results_for(self, artifact: OpenArtifact) -> list[Check]:
        """Return a result for each GPU check: `not-run`, or a failed probe if `is_failure`."""
        if not self.is_failure:
            return not_run_on_gpus(artifact, self.reason)
        _probe, *others = not_run_on_gpus(artifact, "the GPU could not be accessed")
        return [Check(PROBE, "failed", self.reason), *others]


@dataclass(frozen=True)
class GpuNode:
    """A machine with at least one GPU that is compatible with the artifact."""

    loading: Loading
    hip: tuple[int, int]
    """The version of the machine's HIP runtime."""
    assignments: Sequence[GpuAssignment]
    skipped: Sequence[Check]
    """`not-run` results for the targets that the machine has no GPU for."""

    def run_checks(self, runtime: Runtime, probe: OpenArtifact) -> tuple[list[Check], list[Gpu]]:
        """Run the GPU checks on every GPU, and return their results and each GPU's properties.

        `probe` is the unpacked wheel of hipbuild's GPU test program.
        """
        environment = replace(self.loading.environment, loads_under=runtime)
        loading = replace(self.loading, environment=environment)
        gpus: list[Gpu] = []
        results = {}
        with events.task(f"checking on {loading.machine.name}") as advance:
            for done, assignment in enumerate(self.assignments):
                advance(done, len(self.assignments))
                context = GpuContext(loading, probe, runtime, assignment, self.hip, gpus)
                results[assignment] = _run_on_gpu(context)
        return [*_combine_results(results), *self.skipped], gpus


def not_run_on_gpus(artifact: OpenArtifact, reason: str) -> list[Check]:
    """Return `not-run` for each check that would have needed a GPU."""
    names = [row.name for row in ON_A_GPU if row.applies(artifact)]
    names += [script.name for script in artifact.scripts if script.runs == "per-gpu"]
    return [Check(name, "not-run", reason) for name in names]


@contextmanager
def connect_to_gpus(run: CheckRun) -> Iterator[GpuNode]:
    """Yield the machine to run GPU checks on: this one, or the node that `--runner` reaches.

    Raises `GpuUnavailableError` if no GPU can be used.
    """
    options = run.options
    environment = run.environment
    if has_failed(CODE_FORMAT, run.results) and not options.runner:
        raise GpuUnavailableError(f"requires `{CODE_FORMAT}` to pass")
    try:
        with run.connect(options.runner) as machine:
            if options.runner:  # The node may have ROCm even if the login node does not.
                locate = partial(hip_library_on, machine, runtime_paths=options.runtime_paths)
                environment = environment_on_node(environment, run.artifact.needs, locate)
            yield _find_gpus(Loading(run.artifact, environment, machine, options), run.targets)
    except LostMachineError as error:
        raise GpuUnavailableError(f"{error.message}; {error.hint}", is_failure=True) from error


def _find_gpus(loading: Loading, targets: Sequence[Target]) -> GpuNode:
    machine = loading.machine
    runtime = loading.environment.loads_under
    if not runtime:
        raise GpuUnavailableError("no HIP runtime found in torch or on this machine")
    listing, process = list_gpus(machine, runtime)
    if process.status == "failed":
        reason = f"the HIP runtime failed to list the GPUs: {process.detail}"
        raise GpuUnavailableError(reason, is_failure=True)
    if not listing:
        denied = "permission denied for /dev/kfd; join its group, usually render"
        raise GpuUnavailableError(
            f"no GPU: {denied if machine.gpu_access_denied else process.detail}"
        )
    gpus = [Target.from_id(gpu) for gpu in listing.targets]
    assignments = assign_targets(gpus, targets, machine)
    without_gpu = set(targets) - {assignment.target for assignment in assignments}
    reason = f"no GPU for {format_targets(without_gpu)}: this machine has {format_targets(gpus)}"
    if not assignments:
        raise GpuUnavailableError(reason)
    skipped = not_run_on_gpus(loading.artifact, reason) if without_gpu else []
    return GpuNode(loading, listing.hip, assignments, skipped)


def _run_on_gpu(context: GpuContext) -> list[Check]:
    results: list[Check] = []
    context = replace(context, loading=replace(context.loading, earlier=results))
    assignment = context.assignment
    loading = context.loading

    def add(check: Check) -> None:
        results.append(msgspec.structs.replace(check, decisive=check.decisive and context.is_fair))

    for row in ON_A_GPU:
        if not row.applies(loading.artifact):
            continue
        if context.obstacle:
            add(Check(row.name, "not-run", context.obstacle, str(assignment.target)))
        elif check := row.run(context):
            add(check)
    scripts = [script for script in loading.artifact.scripts if script.runs == "per-gpu"]
    obstacle = (context.obstacle or missing_requirement(context)) if scripts else None
    for script in scripts:
        if obstacle:
            add(Check(script.name, "not-run", obstacle, str(assignment.target)))
        else:
            variables = assignment.variables(loading.machine)
            add(run_own_check(loading, script, assignment.target, variables))
    return results


def _combine_results(results: Mapping[GpuAssignment, Sequence[Check]]) -> Iterator[Check]:
    """Yield one result for each check, target and GPU model, however many GPUs there are."""
    groups: dict[tuple[str, Target, str], dict[GpuAssignment, Check]] = {}
    for assignment, checks in results.items():
        for check in checks:
            key = (check.name, assignment.target, assignment.gpu.processor)
            groups.setdefault(key, {})[assignment] = check
    for (_, _, processor), group in groups.items():
        yield msgspec.structs.replace(_summarize(group), gpu=processor)


def _summarize(group: Mapping[GpuAssignment, Check]) -> Check:
    """Merge the results of one check on GPUs of the same model, keeping the worst status.

    The merged result counts as evidence about the build (`decisive`) only if every GPU that ran the
    check agrees.
    """
    checks = list(group.values())
    completed = [check for check in checks if check.status != "not-run"]
    withdrawing = [check for check in completed if check.withdraws]
    worst = (withdrawing or failures(completed) or completed or checks)[0]
    gpus_by_detail: dict[str, list[str]] = {}
    for assignment, check in group.items():
        if check.status == worst.status:
            gpus_by_detail.setdefault(check.detail, []).append(str(assignment))
    details = (f"{', '.join(gpus)}: {text}" for text, gpus in gpus_by_detail.items())
    all_agree = all(check.decisive and check.status == worst.status for check in completed)
    # A failure is unconfirmed while another GPU of the same model could not be tested.
    is_unconfirmed = worst.status == "failed" and any(check.transient for check in checks)
    decisive = bool(completed) and all_agree and not is_unconfirmed
    return msgspec.structs.replace(worst, detail=format_list(details, "; "), decisive=decisive)
