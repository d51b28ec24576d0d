"""Run a recipe's own check: a script that can import the artifact, or one of its programs."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from hipbuild.base.wording import listed
from hipbuild.binaries.scan import scan_folder
from hipbuild.checks.device_code import judge_targets
from hipbuild.checks.loading import FOR_ANOTHER_PYTHON, Loading
from hipbuild.checks.ran import Ran, cleaned_output
from hipbuild.checks.result import Check, Status
from hipbuild.gfx.target import Target
from hipbuild.recipe.scripts import CheckScript
from hipbuild.runtime.model import Runtime

# RCCL stops without it on gfx942 and gfx950, if their firmware is old or cannot be read.
_FOR_RCCL = {"HSA_NO_SCRATCH_RECLAIM": "1"}


def run_own_check(
    loading: Loading, script: CheckScript, target: Target | None, variables: Mapping[str, str]
) -> Check:
    """Run one of the recipe's checks, for a target if it takes one."""
    target_id = str(target) if target else None
    variables = {**_FOR_RCCL, **variables}
    if obstacle := _obstacle(loading, script, target_id, variables):
        return obstacle
    folder = loading.machine.new_folder()
    ran = _start(loading, script, target_id, variables, folder)
    check = ran.excused(script.name, target_id)
    if not check:
        status, detail = _judged(script, ran)
        if status == "passed" and script.writes_code and target:
            status, detail = _read_back(folder, target)
        check = Check(script.name, status, detail, target_id, decisive=status != "not-run")
    shown = cleaned_output(check.detail).replace(f"{loading.artifact.root}/", "")
    return replace(check, detail=shown)


def _start(
    loading: Loading,
    script: CheckScript,
    target: str | None,
    variables: Mapping[str, str],
    folder: Path,
) -> Ran:
    machine, root = loading.machine, loading.artifact.root
    command: list[str | Path]
    if script.command:
        program = root / script.command[0]
        # Under a private loader a program cannot tell where it lies, and looks around itself.
        command, folder = [program, *script.command[1:]], program.parent
    else:
        file = machine.new_folder() / "check.py"
        file.write_text(script.text, encoding="utf-8")
        command = [machine.python, file, target] if target else [machine.python, file]
    return machine.run(
        command,
        {**variables, **machine.python_path(root), "HIPBUILD_ARTIFACT": str(root)},
        under=_runtime(loading, script),
        # torch loads its own ROCm, and a second copy in the process would break it.
        needed=[] if "torch" in script.imports else loading.artifact.needs.of("rocm"),
        folder=folder if folder.is_dir() else root,
    )


def _obstacle(
    loading: Loading, script: CheckScript, target: str | None, variables: Mapping[str, str]
) -> Check | None:
    if not loading.suits_python:
        return Check(script.name, "not-run", FOR_ANOTHER_PYTHON, target)
    if not script.imports:
        return None
    # Apart from the check, so that a broken environment is not held against the artifact.
    modules = ", ".join(script.imports)
    command = [str(loading.machine.python), "-c", f"import {modules}"]
    ran = loading.machine.run(command, variables, under=_runtime(loading, script))
    if ran.status == "passed":
        return None
    reason = f"it needs {modules} in this Python: {ran.detail}"
    return ran.excused(script.name, target) or Check(script.name, "not-run", reason, target)


def _runtime(loading: Loading, script: CheckScript) -> Runtime | None:
    wanted = script.runs == "per-gpu" or loading.artifact.needs.of("rocm")
    return loading.environment.loads_under if wanted else None


def _judged(script: CheckScript, ran: Ran) -> tuple[Status, str]:
    if not script.find:
        return ran.status, ran.detail
    found = re.search(script.find, f"{ran.stdout}\n{ran.stderr}", re.MULTILINE)
    if found and script.expect is not None and found[1] != script.expect:
        return "failed", found[0].strip()
    if ran.status != "passed":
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
