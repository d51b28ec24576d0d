"""Run a recipe's own check: a script that can import the artifact, or one of its programs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hipbuild.base.wording import listed
from hipbuild.binaries.scan import scan_folder
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.device_code import judge_targets
from hipbuild.checks.machine import Machine
from hipbuild.checks.ran import Ran, without_secrets
from hipbuild.checks.result import Check, Status
from hipbuild.gfx.target import Target
from hipbuild.recipe.scripts import CheckScript
from hipbuild.runtime.model import Runtime, RuntimeEnvironment

# RCCL stops without it on gfx942 and gfx950, if their firmware is old or cannot be read.
_FOR_RCCL = {"HSA_NO_SCRATCH_RECLAIM": "1"}


@dataclass(frozen=True)
class OwnChecks:
    artifact: OpenArtifact
    environment: RuntimeEnvironment
    machine: Machine

    def run(
        self, script: CheckScript, target: Target | None, variables: Mapping[str, str]
    ) -> Check:
        """Run one check, for a target if it takes one."""
        target_id = str(target) if target else None
        variables = {**_FOR_RCCL, **variables}
        if obstacle := self._obstacle(script, target_id, variables):
            return obstacle
        folder = self.machine.new_folder()
        ran = self._start(script, target_id, variables, folder)
        if excused := ran.excused(script.name, target_id):
            return replace(excused, detail=self._shown(excused.detail))
        status, detail = _judged(script, ran)
        if status == "passed" and script.writes_code and target:
            status, detail = _read_back(folder, target)
        decisive = status != "not-run"
        return Check(script.name, status, self._shown(detail), target_id, decisive=decisive)

    def _shown(self, detail: str) -> str:
        return without_secrets(detail).replace(f"{self.artifact.root}/", "")

    def _start(
        self, script: CheckScript, target: str | None, variables: Mapping[str, str], folder: Path
    ) -> Ran:
        command: list[str | Path]
        if script.command:
            program = self.artifact.root / script.command[0]
            # Under a private loader a program cannot tell where it lies, and looks around itself.
            command, folder = [program, *script.command[1:]], program.parent
        else:
            file = self.machine.new_folder() / "check.py"
            file.write_text(script.text, encoding="utf-8")
            command = [self.machine.python, file, *filter(None, [target])]
        root = self.artifact.root
        return self.machine.run(
            command,
            {**variables, **self.machine.python_path(root), "HIPBUILD_ARTIFACT": str(root)},
            under=self._runtime(script),
            needed=self._needed(script),
            folder=folder if folder.is_dir() else root,
        )

    def _obstacle(
        self, script: CheckScript, target: str | None, variables: Mapping[str, str]
    ) -> Check | None:
        python, wheel = self.environment.python, self.artifact.wheel
        if wheel and not wheel.suits(python):
            return Check(script.name, "not-run", "the wheel is not for this Python", target)
        if not script.imports:
            return None
        # Apart from the check, so that a broken environment is not held against the artifact.
        command = [str(self.machine.python), "-c", f"import {', '.join(script.imports)}"]
        ran = self.machine.run(command, variables, under=self._runtime(script))
        if ran.status == "passed":
            return None
        reason = f"it needs {', '.join(script.imports)} in this Python: {ran.detail}"
        return ran.excused(script.name, target) or Check(script.name, "not-run", reason, target)

    def _runtime(self, script: CheckScript) -> Runtime | None:
        wanted = script.runs == "per-gpu" or self.artifact.needs.of("rocm")
        return self.environment.loads_under if wanted else None

    def _needed(self, script: CheckScript) -> list[str]:
        """torch loads its own ROCm, and a second copy in the process would break it."""
        return [] if "torch" in script.imports else self.artifact.needs.of("rocm")


def _judged(script: CheckScript, ran: Ran) -> tuple[Status, str]:
    found = script.find and re.search(script.find, f"{ran.stdout}\n{ran.stderr}", re.MULTILINE)
    if found and script.expect is not None and found[1] != script.expect:
        return "failed", found[0].strip()
    if ran.status != "passed" or not script.find:
        return ran.status, ran.detail
    if found:
        return "passed", found[0].strip()
    return "failed", f"its output lacks `{script.find}`, and ends with: {ran.detail}"


def _read_back(folder: Path, target: Target) -> tuple[Status, str]:
    binaries = [binary for binary in scan_folder(folder) if binary.is_loose or binary.fault]
    kernels = {k.name for binary in binaries for code in binary.code_objects for k in code.kernels}
    # A compiler that is given a processor leaves its features open, and that code fits.
    check = judge_targets(binaries, [Target(target.processor)])
    if check.status == "failed":
        return "failed", check.detail
    if not kernels:
        return "failed", "it wrote no code object with a kernel"
    return "passed", f"{target.processor} code for {listed(sorted(kernels))}"
