"""Check that the dynamic loader finds every library and symbol that an extension needs."""

from dataclasses import replace

from hipbuild.base.wording import format_list
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.loading.libraries import trace_libraries
from hipbuild.rocm.runtime.find import linked_runtime
from hipbuild.tools.doctor.finding import Finding, shell_command


def import_finding(name: str, package: str, loading: Loading, rebuild: str) -> Finding | None:
    """Return a failed check if a missing library or symbol prevents importing `package`.

    Return None otherwise. `rebuild` is the command to suggest as the fix. Libraries are looked up
    only in the ROCm that the user's program would find, not in one that hipbuild manages.
    """
    environment = loading.environment
    wheel = loading.artifact.wheel
    runtime = environment.rocm or linked_runtime(environment.python.torch)
    if wheel and any(requirement.name.lower() == "rocm" for requirement in wheel.requirements):
        runtime = environment.loads_under  # Such a package loads AMD's ROCm wheels by itself.
    found = trace_libraries(replace(loading, environment=replace(environment, loads_under=runtime)))
    problems = list(dict.fromkeys(found.absent or found.own or found.indirect)) if found else []
    if not problems:
        return None
    detail = f"{package} cannot be imported: {format_list(problems, '; ')}"
    needed = loading.artifact.needs.of("rocm")
    if not runtime and any(library in detail for library in needed):
        module = loading.artifact.linked[0].name.partition("/")[0].partition(".")[0]
        python = [environment.python.executable, "-c", f"import {module}"]
        command = shell_command("hipbuild", "run", "--", *python)
        fix = f"{command}  # start your program this way, install ROCm, or run: module load rocm"
        return Finding(name, "failed", detail, fix)
    return Finding(name, "failed", detail, rebuild)
