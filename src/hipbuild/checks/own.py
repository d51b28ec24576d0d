"""Run a recipe's own check: a script that can import the artifact, or one of its programs.

A failure is decisive only if the check reports a wrong answer: a script calls `sys.exit` or fails
an assertion, or the output has another value than the recipe expects.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from hipbuild.base.wording import listed
from hipbuild.binaries.scan import scan_folder
from hipbuild.checks.device_code import judge_targets
from hipbuild.checks.loading import FOR_ANOTHER_PYTHON, Loading
from hipbuild.checks.ran import Ran, cleaned_output
from hipbuild.checks.result import Check
from hipbuild.gfx.target import Target
from hipbuild.recipe.scripts import CheckScript
from hipbuild.runtime.model import Runtime

# Printed by remote/run_check.py.
_WRONG_ANSWER = "hipbuild-wrong-answer\n"
# RCCL stops without it on gfx942 and gfx950, if their firmware is old or cannot be read.
_FOR_RCCL = {"HSA_NO_SCRATCH_RECLAIM": "1"}
# Inside an srun step, Open MPI 3 and 4 abort without Slurm's PMI. A check is a single process.
_FOR_MPI = {"SLURM_STEP_ID": None}
_TORCH_CONTROL = """\
import torch
assert torch.version.hip, "it is not built for ROCm"
torch.ones(8, device="cuda").sum().item()
"""


def run_own_check(
    loading: Loading, script: CheckScript, target: Target | None, variables: Mapping[str, str]
) -> Check:
    """Run one of the recipe's checks, for a target if it takes one."""
    check = _result_of(loading, script, target, {**_FOR_RCCL, **_FOR_MPI, **variables})
    detail = cleaned_output(check.detail).replace(f"{loading.artifact.root}/", "")
    return msgspec.structs.replace(check, detail=detail, target=str(target) if target else None)


def _result_of(
    loading: Loading,
    script: CheckScript,
    target: Target | None,
    variables: Mapping[str, str | None],
) -> Check:
    def run_control(code: str) -> Ran:
        # It needs a process of its own: HIP crashes when torch has no code for the GPU.
        command = [str(loading.machine.python), "-c", code]
        return loading.machine.run(command, variables, under=_runtime(loading, script))

    if not loading.suits_python:
        return Check(script.name, "not-run", FOR_ANOTHER_PYTHON)
    if modules := ", ".join(script.imports):
        imported = run_control(f"import {modules}")
        if imported.status != "passed":
            reason = f"it needs {modules} in this Python: {imported.detail}"
            return Check(script.name, "not-run", reason, transient=imported.was_interrupted)

    directory = loading.machine.new_folder()
    check = _judge(script, _run(loading, script, target, variables, directory))
    if check.status == "passed" and script.writes_code and target:
        return _judge_written_code(script.name, directory, target)
    if check.status == "failed" and _may_use_torch_on_gpu(script):
        return _given_torch_control(check, run_control(_TORCH_CONTROL))
    return check


def _run(
    loading: Loading,
    script: CheckScript,
    target: Target | None,
    variables: Mapping[str, str | None],
    directory: Path,
) -> Ran:
    machine, root = loading.machine, loading.artifact.root
    command: list[str | Path]
    if script.command:
        program = root / script.command[0]
        command = [program, *script.command[1:]]
        # Under a private loader a program cannot find its own path, and looks in this directory.
        directory = program.parent
    else:
        file = machine.new_folder() / "check.py"
        file.write_text(script.text, encoding="utf-8")
        command = [*machine.script("run_check.py"), file, *([str(target)] if target else [])]
    return machine.run(
        command,
        {**variables, **machine.python_path(root), "HIPBUILD_ARTIFACT": str(root)},
        under=_runtime(loading, script),
        # torch loads its own ROCm, and a second copy in the process would break it.
        needed=[] if "torch" in script.imports else loading.artifact.needs.of("rocm"),
        folder=directory if directory.is_dir() else root,
    )


def _runtime(loading: Loading, script: CheckScript) -> Runtime | None:
    wanted = script.runs == "per-gpu" or loading.artifact.needs.of("rocm")
    return loading.environment.loads_under if wanted else None


def _judge(script: CheckScript, ran: Ran) -> Check:
    is_wrong = ran.status == "failed" and _WRONG_ANSWER in ran.stdout
    ran = replace(ran, stdout=ran.stdout.replace(_WRONG_ANSWER, ""))
    output = f"{ran.stdout}\n{ran.stderr}"
    found = re.search(script.find, output, re.MULTILINE) if script.find else None
    if found and script.expect is not None and found[1] != script.expect:
        return Check(script.name, "failed", found[0].strip(), decisive=True)
    if ran.status != "passed":
        return Check(script.name, ran.status, ran.detail, decisive=is_wrong)
    if script.find and not found:
        detail = f"its output does not match `{script.find}`, and ends with: {ran.detail}"
        return Check(script.name, "failed", detail)
    return Check(script.name, "passed", found[0].strip() if found else ran.detail, decisive=True)


def _may_use_torch_on_gpu(script: CheckScript) -> bool:
    uses_torch = "torch" in script.imports or re.search(r"(import|from) .*\btorch\b", script.text)
    return script.runs == "per-gpu" and bool(uses_torch)


def _given_torch_control(failure: Check, control: Ran) -> Check:
    """Return what a failure means, given whether torch can use the GPU without the artifact."""
    if control.status == "passed":
        return failure
    reason = f"torch itself cannot use the GPU: {control.detail}"
    if failure.decisive:  # The script may use torch only on the CPU, so this must not pass.
        return Check(failure.name, "failed", f"{failure.detail}; but {reason}")
    return Check(failure.name, "not-run", reason, transient=True)


def _judge_written_code(name: str, directory: Path, target: Target) -> Check:
    binaries = [binary for binary in scan_folder(directory) if binary.is_loose or binary.fault]
    kernels = {k.name for binary in binaries for code in binary.code_objects for k in code.kernels}
    # A compiler that is given a processor leaves its features open, and that code is compatible.
    targets = judge_targets(binaries, [Target(target.processor)])
    if targets.status == "failed":
        return Check(name, "failed", targets.detail)
    if not kernels:
        return Check(name, "failed", "it wrote no code object with a kernel")
    detail = f"{target.processor} code for {listed(sorted(kernels))}"
    return Check(name, "passed", detail, decisive=True)
