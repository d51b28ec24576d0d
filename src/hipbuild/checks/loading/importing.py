"""Can each extension module of a wheel be imported, where there is no GPU?"""

import importlib.metadata
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from hipbuild.base.wording import counted
from hipbuild.checks.artifact import Reading
from hipbuild.checks.loading.context import FOR_ANOTHER_PYTHON, Loading, obstacle_to_running
from hipbuild.checks.loading.modules import find_modules
from hipbuild.checks.ran import WIDEST_CAUSE, Ran, cleaned_output
from hipbuild.checks.result import Check, failures, result_of, verdict

_MARK = "hipbuild-import:"
# So that the result is the same on every machine, and nobody else's GPU is touched.
_NO_GPU = {"HIP_VISIBLE_DEVICES": "-1", "CUDA_VISIBLE_DEVICES": "-1"}
_BEING_IMPORTED = re.compile(r'^ +File "(.*)", line \d+ in <module>$', re.MULTILINE)
_NOT_FOUND_BY_LOADER = re.compile(r"([^\s:'\"]+): cannot open shared object file")
_OF_GPU_OR_ROCM = re.compile(
    r"(?<![\w./'])(GPUs?|ROCm|HIP|CUDA|active drivers)\b(?![./]\w)"
    r"|\b(hipError\w+|(ROCM|HIP)_(PATH|HOME))\b|/dev/kfd",
    re.IGNORECASE,
)


class _Progress(msgspec.Struct):
    """The lines that remote/import_modules.py has printed, the later over the earlier."""

    module: str = ""
    done: bool = False
    error: str = ""
    messages: str = ""
    """Those of the exception and of its causes."""
    is_mistake: bool = False
    missing: list[str] = []
    files: list[str] = []
    """Those that were being imported, or that could not be opened."""


def check_init_functions(reading: Reading) -> Check | None:
    """Check that each extension module of a wheel exports its init function.

    This only reads the files, so it needs no fitting Python and no dependency.
    """
    faults = [module.fault for module in find_modules(reading.artifact) if module.fault]
    return verdict("import", faults, "") if faults else None


def check_import(loading: Loading) -> Check | None:
    """Import each extension module of a wheel with `--python`. It must not raise or crash."""
    modules = find_modules(loading.artifact)
    if not modules or any(module.fault for module in modules):
        return None  # `check_init_functions` has reported the fault.
    if not loading.suits_python:
        return _not_run(FOR_ANOTHER_PYTHON)
    if obstacle := obstacle_to_running(loading.artifact, loading.earlier):
        return _not_run(obstacle)
    own_tag = f"cpython-{loading.environment.python.abi.removeprefix('cp')}-"
    names = {
        module.name
        for module in modules
        if module.binary in loading.artifact.linked
        if not module.tag or module.tag.startswith(("abi3", own_tag))
        # A package can add such a folder to sys.path, and then the module has another name.
        if all(map(str.isidentifier, module.name.split(".")[:-1]))
    }
    if not names:
        return _not_run("no module is to be imported by this Python")
    if problems := _problems(loading, sorted(names)):
        return (failures(problems) or problems)[0]
    order = " after `import torch`" if _needs_torch_first(loading) else ""
    imported = f"{counted(len(names), 'module')} imported{order}"
    return Check("import", "passed", f"{imported}{loading.under}")


def _problems(loading: Loading, names: list[str]) -> list[Check]:
    # One process serves as many as it can. A module is judged only where it came first.
    problems: list[Check] = []
    while names:
        ran, progress = _import(loading, names)
        if progress.done:
            break
        if progress.module in names[1:] and not ran.was_interrupted:
            names = names[names.index(progress.module) :]
            continue
        problems.append(_judge(loading, ran, progress))
        if problems[-1].status == "failed" or problems[-1].transient:
            break
        names = names[1:]
    return problems


def _import(loading: Loading, names: Sequence[str]) -> tuple[Ran, _Progress]:
    stack = loading.machine.new_folder() / "stack"
    stack.touch()
    first = ["torch"] if _needs_torch_first(loading) else []
    arguments = [str(loading.artifact.root), str(stack), *first, *names]
    ran = loading.run_script("import_modules.py", arguments, _NO_GPU)
    fields = {"files": _BEING_IMPORTED.findall(stack.read_text(errors="replace"))}
    said = []
    for line in ran.stdout.splitlines():
        if line.startswith(_MARK):
            fields |= msgspec.json.decode(line.removeprefix(_MARK))
        else:
            said.append(line)
    return replace(ran, stdout="\n".join(said)), msgspec.convert(fields, _Progress)


def _needs_torch_first(loading: Loading) -> bool:
    load = result_of("load", loading.earlier)
    loads_alone = load and load.status == "passed" and not loading.artifact.imports_torch_first
    return loading.depends_on_torchs_import and not loads_alone


def _judge(loading: Loading, ran: Ran, progress: _Progress) -> Check:
    artifact, module = loading.artifact, progress.module
    cause = cleaned_output(progress.error).strip().partition("\n")[0][:WIDEST_CAUSE]
    cause = cause or (ran.detail if ran.status == "failed" else "it ended the process")
    cause = cause.replace(f"{artifact.root}/", "")
    if ran.was_interrupted:
        return _not_run(f"{module or 'Python'}: {cause}", transient=True)
    if not module:
        return _not_run(f"Python does not start{loading.under}: {cause}")
    if module == "torch":
        return _not_run(f"torch does not import: {cause}")
    for name in progress.missing:
        if not _belongs_in_wheel(loading, name):
            check = _not_run(f"{module} needs {name}; install that in this Python")
            # A later build can see that a package has come, but not a part of one.
            is_part = loading.environment.python.seems_to_have(name)
            return check if is_part else msgspec.structs.replace(check, missing_module=name)
    if need := _need_of_machine(loading, ran, progress) or _need_of_python(loading, progress):
        return _not_run(f"{module} needs {need}: {cause}")
    detail = f"{module} cannot be imported{loading.under}: {cause}"
    return Check("import", "failed", detail)


def _belongs_in_wheel(loading: Loading, module: str) -> bool:
    # Other wheels can add to a namespace package, which has no `__init__`.
    root = loading.artifact.root
    *parents, _ = module.split(".")
    return bool(parents) and any(root.joinpath(*parents).glob("__init__.*"))


def _need_of_machine(loading: Loading, ran: Ran, progress: _Progress) -> str | None:
    if progress.is_mistake:
        return None
    if ran.wanted_a_gpu:
        return "a GPU"
    if _OF_GPU_OR_ROCM.search(progress.messages or ran.detail):
        return "a GPU, or a ROCm of the machine's own"
    for library in _NOT_FOUND_BY_LOADER.findall(progress.messages):
        if _is_outside(loading, library):
            return "a library that this machine lacks"
    return None


def _need_of_python(loading: Loading, progress: _Progress) -> str | None:
    # A dependency that is broken, or of another version, can make anything fail.
    if any(_is_outside(loading, file) for file in progress.files):
        return "something that does not work on this machine"
    wheel, path = loading.artifact.wheel, list(loading.environment.python.path)
    for requirement in wheel.requirements if wheel else ():
        found = importlib.metadata.distributions(name=requirement.name, path=path)
        installed = next(iter(found), None)
        if installed and not requirement.specifier.contains(installed.version, prereleases=True):
            return f"{requirement}, and this Python has {installed.version}"
    return None


def _is_outside(loading: Loading, file: str) -> bool:
    ours = (loading.artifact.root, loading.machine.folder)
    # Cython names its sources in a traceback, by relative paths.
    if not file.startswith("/") and not re.search(r"\.so[.\d]*$", file):
        return False
    return not any(Path(file).resolve().is_relative_to(each.resolve()) for each in ours)


def _not_run(reason: str, *, transient: bool = False) -> Check:
    detail = f"{reason} (the init functions are right)"
    return Check("import", "not-run", detail, transient=transient)
