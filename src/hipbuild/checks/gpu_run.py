"""Run the checks on every GPU of a machine, and combine their results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError
from hipbuild.base.wording import listed
from hipbuild.checks.gpu import GpuTrial, what_the_machine_lacks
from hipbuild.checks.loading import Loading
from hipbuild.checks.machine import LostMachineError
from hipbuild.checks.own import run_own_check
from hipbuild.checks.probe import Gpu, ProvideProbe, Seat, hip_library_on, list_gpus, seats_for
from hipbuild.checks.result import PROBE, Check, failures
from hipbuild.checks.run import CheckRun
from hipbuild.checks.table import ON_A_GPU, CheckRow
from hipbuild.gfx.target import Target, names_of
from hipbuild.recipe.scripts import CheckScript
from hipbuild.runtime.choice import environment_on_node
from hipbuild.runtime.left_out import completed, components_for


@dataclass(frozen=True)
class GpuRun:
    """The part of a run of checks that needs GPUs."""

    run: CheckRun
    provide_probe: ProvideProbe
    gpus: list[Gpu] = field(default_factory=list)
    """Those that the probe has met."""

    def run_checks(self) -> list[Check]:
        """Reach the machine with the GPUs, and return the results of the checks there."""
        options, environment = self.run.options, self.run.environment
        try:
            with self.run.connect(options.runner) as machine:
                if options.runner:  # A login node often has no ROCm, where that node has one.
                    locate = partial(hip_library_on, machine, runtime_paths=options.runtime_paths)
                    environment = environment_on_node(environment, self.run.artifact.needs, locate)
                return self._on_machine(Loading(self.run.artifact, environment, machine, options))
        except LostMachineError as error:
            return self._broken_off(f"{error.message}; {error.hint}")

    def not_run(self, reason: str) -> list[Check]:
        """Return `not-run` for each check that would have needed a GPU."""
        names = [row.name for row in self._rows] + [script.name for script in self._scripts]
        return [Check(name, "not-run", reason) for name in names]

    @property
    def _rows(self) -> list[CheckRow[GpuTrial]]:
        return [row for row in ON_A_GPU if row.applies(self.run.artifact)]

    @property
    def _scripts(self) -> list[CheckScript]:
        return [script for script in self.run.artifact.scripts if script.runs == "per-gpu"]

    def _broken_off(self, cause: str) -> list[Check]:
        # The machine failed, so nothing that it has said decides anything.
        return [Check(PROBE, "failed", cause), *self.not_run("the GPU could not be tried")[1:]]

    def _on_machine(self, loading: Loading) -> list[Check]:
        machine, runtime = loading.machine, loading.environment.loads_under
        targets = self.run.targets
        if not runtime:
            return self.not_run("there is no HIP runtime: neither torch's nor this machine's")
        listing, ran = list_gpus(machine, runtime)
        if ran.status == "failed":
            return self._broken_off(f"the HIP runtime cannot list the GPUs: {ran.detail}")
        if not listing:
            barred = "you may not open /dev/kfd; join its group, usually render"
            return self.not_run(f"no GPU: {barred if machine.gpu_is_barred else ran.detail}")
        gpus = [Target.from_id(gpu) for gpu in listing.targets]
        here, seats = f"the GPUs here are {names_of(gpus)}", seats_for(gpus, targets, machine)
        if not seats:
            return self.not_run(f"no GPU for {names_of(targets)}: {here}")
        needs = self.run.artifact.needs
        loading = replace(loading, environment=completed(loading.environment, needs))
        runtime = loading.environment.loads_under or runtime
        if runtime.provider and not runtime.provider.can_run(
            components_for(needs, runtime.provider)
        ):
            return self.not_run(
                f"{runtime} lacks parts that a GPU needs; `hipbuild fetch` gets them"
            )
        try:
            processors = sorted({Target(seat.gpu.processor) for seat in seats})
            probe = self.provide_probe(processors, runtime, machine.new_folder())
        except HipbuildError as error:
            return self.not_run(f"the probe cannot be built: {error.message}; {error.hint}")
        results = {}
        with events.task(f"checking on {machine.name}") as advance:
            for done, seat in enumerate(seats):
                advance(done, len(seats))
                trial = GpuTrial(loading, probe, runtime, seat, listing.hip, self.gpus)
                results[seat] = self._on_gpu(trial)
        untried = set(targets) - {seat.target for seat in seats}
        rest = self.not_run(f"no GPU for {names_of(untried)}: {here}") if untried else []
        return [*_combined(results), *rest]

    def _on_gpu(self, trial: GpuTrial) -> list[Check]:
        results: list[Check] = []
        trial = replace(trial, loading=replace(trial.loading, earlier=results))
        seat, loading = trial.seat, trial.loading

        def add(check: Check, *, may_withdraw: bool = True) -> None:
            decisive = check.decisive and may_withdraw and trial.is_fair
            results.append(msgspec.structs.replace(check, decisive=decisive))

        for row in self._rows:
            if trial.obstacle:
                add(Check(row.name, "not-run", trial.obstacle, str(seat.target)))
            elif check := row.run(trial):
                add(check, may_withdraw=row.on_failure == "withdraw")
        obstacle = (trial.obstacle or what_the_machine_lacks(trial)) if self._scripts else None
        for script in self._scripts:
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
        lead = (failures(ran) or ran or alike)[0]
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
