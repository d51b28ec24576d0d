"""Run a recipe's own check: a script that imports the artifact, or a program in the artifact.

A failure is blamed on the build (`Check.decisive`) only if the check reports a wrong answer: a
script calls `sys.exit` or fails an assertion, or the output contains a different value than the
recipe expects.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from hipbuild.base.wording import format_list
from hipbuild.checks.loading.context import INCOMPATIBLE_PYTHON, Loading
from hipbuild.checks.process_result import CheckProcessResult, cleaned_output
from hipbuild.checks.reading.device_code import check_binary_targets
from hipbuild.checks.result import Check
from hipbuild.gpu.binaries.scan import scan_directory
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.scripts import CheckScript
from hipbuild.rocm.runtime.model import Runtime

# Printed by remote/run_check.py.
_VERDICT_MARKER = "hipbuild-verdict\n"
# Statuses above 125 report how a shell or a child process died.
_WRONG_ANSWER_STATUSES = set(range(1, 126)) - {77}
# RCCL aborts without this on gfx942 and gfx950 if the firmware is old or unreadable.
_FOR_RCCL = {"HSA_NO_SCRATCH_RECLAIM": "1"}
# Inside an srun step, Open MPI 3 and 4 abort without Slurm's PMI. A check is a single process.
_FOR_MPI = {"SLURM_STEP_ID": None}
_IMPORTS_TORCH = re.compile(r"(import|from) .*\btorch\b")
_TORCH_CONTROL = """\
import torch
assert torch.version.hip, "torch is not a ROCm build"
torch.ones(8, device="cuda").sum().item()
"""


def run_own_check(
    loading: Loading, script: CheckScript, target: Target | None, variables: Mapping[str, str]
) -> Check:
    """Run one of the recipe's checks. `target` is None for a check that runs only once."""
    check = _OwnCheck(loading, script, target, {**_FOR_RCCL, **_FOR_MPI, **variables}).result()
    detail = cleaned_output(check.detail).replace(f"{loading.artifact.root}/", "")
    return msgspec.structs.replace(check, detail=detail, target=str(target) if target else None)


@dataclass(frozen=True)
class _OwnCheck:
    loading: Loading
    script: CheckScript
    target: Target | None
    variables: Mapping[str, str | None]

    def result(self) -> Check:
        script = self.script
        if not self.loading.is_python_compatible:
            return Check(script.name, "not-run", INCOMPATIBLE_PYTHON)
        if modules := ", ".join(script.imports):
            imported = self._run_control(f"import {modules}")
            if imported.status != "passed":
                reason = f"requires {modules} in the Python environment: {imported.detail}"
                return Check(script.name, "not-run", reason, transient=imported.was_interrupted)

        directory = self.loading.machine.new_directory()
        check = judge_own_check(script, self._run(directory))
        if check.status == "passed" and script.writes_code and self.target:
            return _check_written_code(script.name, directory, self.target)
        uses_torch = "torch" in script.imports or _IMPORTS_TORCH.search(script.text)
        if check.status == "failed" and script.runs == "per-gpu" and uses_torch:
            return _apply_torch_control(check, self._run_control(_TORCH_CONTROL))
        return check

    def _run_control(self, code: str) -> CheckProcessResult:
        # Use a separate process, because HIP crashes if torch has no code for the GPU.
        machine = self.loading.machine
        return machine.run([str(machine.python), "-c", code], self.variables, under=self._runtime)

    def _run(self, directory: Path) -> CheckProcessResult:
        machine = self.loading.machine
        artifact = self.loading.artifact
        script = self.script
        root = artifact.root
        command: list[str | Path]
        if script.command:
            program = root / script.command[0]
            # Under a private loader, a program cannot find its own path and falls back on the
            # working directory.
            command = [program, *script.command[1:]]
            directory = program.parent
        else:
            file = machine.new_directory() / "check.py"
            file.write_text(script.text, encoding="utf-8")
            arguments = [str(self.target)] if self.target else []
            command = [*machine.script("run_check.py"), file, *arguments]
        return machine.run(
            command,
            {**self.variables, **machine.python_path(root), "HIPBUILD_ARTIFACT": str(root)},
            under=self._runtime,
            # torch loads its own ROCm, and a second copy in the process would break it.
            needed=[] if "torch" in script.imports else artifact.needs.of("rocm"),
            cwd=directory if directory.is_dir() else root,
        )

    @property
    def _runtime(self) -> Runtime | None:
        needs_runtime = self.script.runs == "per-gpu" or self.loading.artifact.needs.of("rocm")
        return self.loading.environment.loads_under if needs_runtime else None


def judge_own_check(script: CheckScript, ran: CheckProcessResult) -> Check:
    """Convert the exit status and output of a recipe's check into a result."""
    is_wrong = _VERDICT_MARKER in ran.stdout and ran.exit_status in _WRONG_ANSWER_STATUSES
    ran = replace(ran, stdout=ran.stdout.replace(_VERDICT_MARKER, ""))
    output = f"{ran.stdout}\n{ran.stderr}"
    found = re.search(script.find, output, re.MULTILINE) if script.find else None
    if found and script.expect is not None and found[1] != script.expect:
        return Check(script.name, "failed", found[0].strip(), decisive=True)
    if ran.status != "passed":
        return Check(script.name, ran.status, ran.detail, decisive=is_wrong)
    if script.find and not found:
        detail = f"the output does not match `{script.find}`; last line: {ran.detail}"
        return Check(script.name, "failed", detail)
    return Check(script.name, "passed", found[0].strip() if found else ran.detail, decisive=True)


def _apply_torch_control(failure: Check, control: CheckProcessResult) -> Check:
    """Return a script's `failure`, downgraded if torch cannot use the GPU even by itself.

    `control` is the result of running a trivial torch program without the artifact.
    """
    if control.status == "passed":
        return failure
    reason = f"torch itself cannot use the GPU: {control.detail}"
    if failure.decisive:  # The script may use torch only on the CPU, so this must not pass.
        return Check(failure.name, "failed", f"{failure.detail}; but {reason}")
    return Check(failure.name, "not-run", reason, transient=True)


def _check_written_code(name: str, directory: Path, target: Target) -> Check:
    binaries = [
        binary for binary in scan_directory(directory) if binary.is_loose or binary.read_error
    ]
    kernels = {k.name for binary in binaries for code in binary.code_objects for k in code.kernels}
    # Code that is compiled for a bare processor is compatible with any of its features.
    targets = check_binary_targets(binaries, [Target(target.processor)])
    if targets.status == "failed":
        return Check(name, "failed", targets.detail)
    if not kernels:
        return Check(name, "failed", "the script did not write a code object with a kernel")
    detail = f"{target.processor} code for {format_list(sorted(kernels))}"
    return Check(name, "passed", detail, decisive=True)
