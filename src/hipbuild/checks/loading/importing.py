"""Check that a wheel's extension modules can be imported, without a GPU."""

import importlib.metadata
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from hipbuild.base.wording import pluralize
from hipbuild.checks.artifact import Reading
from hipbuild.checks.loading.context import INCOMPATIBLE_PYTHON, Loading, obstacle_to_running
from hipbuild.checks.loading.modules import Module, find_modules
from hipbuild.checks.process_result import MAX_CAUSE_LENGTH, CheckProcessResult, cleaned_output
from hipbuild.checks.result import Check, failures, result_of, verdict

_MARKER = "hipbuild-import:"
# Hide all GPUs, so that the result is the same on every machine and no other job is disturbed.
_NO_GPU = {"HIP_VISIBLE_DEVICES": "-1", "CUDA_VISIBLE_DEVICES": "-1"}
_BEING_IMPORTED = re.compile(r'^ +File "(.*)", line \d+ in <module>$', re.MULTILINE)
_NOT_FOUND_BY_LOADER = re.compile(r"([^\s:'\"]+): cannot open shared object file")
_MENTIONS_GPU_OR_ROCM = re.compile(
    r"(?<![\w./'])(GPUs?|ROCm|HIP|CUDA|active drivers)\b(?![./]\w)"
    r"|\b(hipError\w+|(ROCM|HIP)_(PATH|HOME))\b|/dev/kfd",
    re.IGNORECASE,
)


class _Progress(msgspec.Struct):
    """The status lines from remote/import_modules.py, merged so that later values win."""

    module: str = ""
    done: bool = False
    error: str = ""
    messages: str = ""
    """The messages of the import's exception and of its causes."""
    is_code_error: bool = False
    """True for a NameError or SyntaxError, which the environment cannot have caused."""
    missing: list[str] = []
    files: list[str] = []
    """The files that were being imported, or that could not be opened."""


def check_init_functions(reading: Reading) -> Check | None:
    """Check that each extension module of a wheel exports its init function.

    This only reads the files, so it does not need a compatible Python or the wheel's dependencies.
    """
    problems = [module.problem for module in find_modules(reading.artifact) if module.problem]
    return verdict("import", problems, "") if problems else None


def check_import(loading: Loading) -> Check | None:
    """Import each extension module of a wheel with `--python`. It must not raise or crash."""
    modules = find_modules(loading.artifact)
    if not modules or any(module.problem for module in modules):
        return None  # `check_init_functions` has already reported any problem.
    if not loading.is_python_compatible:
        return _not_run(INCOMPATIBLE_PYTHON)
    if obstacle := obstacle_to_running(loading.artifact, loading.earlier):
        return _not_run(obstacle)
    names = {module.name for module in modules if _should_import(loading, module)}
    if not names:
        return _not_run("the wheel has no modules to import with this Python")
    if problems := _import_problems(loading, sorted(names)):
        return (failures(problems) or problems)[0]
    order = " after `import torch`" if _needs_torch_first(loading) else ""
    imported = f"{pluralize(len(names), 'module')} imported{order}"
    return Check("import", "passed", f"{imported}{loading.under}")


def _should_import(loading: Loading, module: Module) -> bool:
    own_tag = f"cpython-{loading.environment.python.abi.removeprefix('cp')}-"
    is_for_this_python = not module.tag or module.tag.startswith(("abi3", own_tag))
    # A package may add a directory such as `lib-cpu` to sys.path. Its modules' names are unknown.
    is_in_package = all(map(str.isidentifier, module.name.split(".")[:-1]))
    return module.binary in loading.artifact.linked and is_for_this_python and is_in_package


def _import_problems(loading: Loading, names: list[str]) -> list[Check]:
    """Import the modules `names`, and return a result for each that cannot be imported.

    This stops at the first error that is the wheel's fault, or at a timeout or kill. Modules share
    a process, for speed. A module that fails after others were imported is retried in a new
    process, because an earlier import may have caused the failure.
    """
    problems: list[Check] = []
    while names:
        ran, progress = _import(loading, names)
        if progress.done:
            break
        if progress.module in names[1:] and not ran.was_interrupted:
            names = names[names.index(progress.module) :]
            continue
        problems.append(_classify_failure(loading, ran, progress))
        if problems[-1].status == "failed" or problems[-1].transient:
            break
        names = names[1:]
    return problems


def _import(loading: Loading, names: Sequence[str]) -> tuple[CheckProcessResult, _Progress]:
    stack = loading.machine.new_directory() / "stack"
    stack.touch()
    first = ["torch"] if _needs_torch_first(loading) else []
    arguments = [str(loading.artifact.root), str(stack), *first, *names]
    ran = loading.run_script("import_modules.py", arguments, _NO_GPU)
    fields = {"files": _BEING_IMPORTED.findall(stack.read_text(errors="replace"))}
    other_lines = []
    for line in ran.stdout.splitlines():
        if line.startswith(_MARKER):
            fields |= msgspec.json.decode(line.removeprefix(_MARKER))
        else:
            other_lines.append(line)
    return replace(ran, stdout="\n".join(other_lines)), msgspec.convert(fields, _Progress)


def _needs_torch_first(loading: Loading) -> bool:
    load = result_of("load", loading.earlier)
    loads_alone = load and load.status == "passed" and not loading.artifact.imports_torch_first
    return loading.depends_on_torchs_import and not loads_alone


def _classify_failure(loading: Loading, ran: CheckProcessResult, progress: _Progress) -> Check:
    """Return `failed` if the wheel caused an import error, or `not-run` if the environment did."""
    artifact, module = loading.artifact, progress.module
    cause = cleaned_output(progress.error).strip().partition("\n")[0][:MAX_CAUSE_LENGTH]
    cause = cause or (ran.detail if ran.status == "failed" else "the process exited early")
    cause = cause.replace(f"{artifact.root}/", "")
    if ran.was_interrupted:
        return _not_run(f"{module or 'Python'}: {cause}", transient=True)
    if not module:
        return _not_run(f"Python failed to start{loading.under}: {cause}")
    if module == "torch":
        return _not_run(f"failed to import torch: {cause}")
    for name in progress.missing:
        if not _belongs_in_wheel(loading, name):
            check = _not_run(f"{module} requires {name}, which is not installed")
            # A later build can detect a newly installed package, but not a new submodule.
            is_submodule = loading.environment.python.seems_to_have(name)
            return check if is_submodule else msgspec.structs.replace(check, missing_module=name)
    missing = _missing_from_machine(loading, ran, progress)
    missing = missing or _missing_from_python(loading, progress)
    if missing:
        return _not_run(f"{module} requires {missing}: {cause}")
    detail = f"failed to import {module}{loading.under}: {cause}"
    return Check("import", "failed", detail)


def _belongs_in_wheel(loading: Loading, module: str) -> bool:
    # Other wheels can add to a namespace package, which has no `__init__`.
    root = loading.artifact.root
    *parents, _ = module.split(".")
    return bool(parents) and any(root.joinpath(*parents).glob("__init__.*"))


def _missing_from_machine(
    loading: Loading, ran: CheckProcessResult, progress: _Progress
) -> str | None:
    if progress.is_code_error:
        return None
    if ran.wanted_a_gpu:
        return "a GPU"
    if _MENTIONS_GPU_OR_ROCM.search(progress.messages or ran.detail):
        return "a GPU or a system ROCm installation"
    for library in _NOT_FOUND_BY_LOADER.findall(progress.messages):
        if _is_outside(loading, library):
            return "a library that is not installed"
    return None


def _missing_from_python(loading: Loading, progress: _Progress) -> str | None:
    # A broken or incompatible dependency can cause any error, so the wheel is not blamed.
    if any(_is_outside(loading, file) for file in progress.files):
        return "a dependency that does not work on this machine"
    wheel, path = loading.artifact.wheel, list(loading.environment.python.path)
    for requirement in wheel.requirements if wheel else ():
        found = importlib.metadata.distributions(name=requirement.name, path=path)
        installed = next(iter(found), None)
        if installed and not requirement.specifier.contains(installed.version, prereleases=True):
            return f"{requirement}, but {installed.version} is installed"
    return None


def _is_outside(loading: Loading, file: str) -> bool:
    roots = (loading.artifact.root, loading.machine.directory)
    # Cython puts the relative paths of its source files in tracebacks.
    if not file.startswith("/") and not re.search(r"\.so[.\d]*$", file):
        return False
    return not any(Path(file).resolve().is_relative_to(root.resolve()) for root in roots)


def _not_run(reason: str, *, transient: bool = False) -> Check:
    detail = f"{reason} (the init functions are valid)"
    return Check("import", "not-run", detail, transient=transient)
