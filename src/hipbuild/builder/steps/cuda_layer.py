"""Install the CUDA compatibility layer for one build, and report its warnings afterwards."""

import fnmatch
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.toml import parse_toml
from hipbuild.builder.launcher.cuda import DIRECTORY
from hipbuild.builder.launcher.cuda.code import blank_comments_and_literals
from hipbuild.builder.launcher.cuda.layer import WARNING, Layer
from hipbuild.builder.plan.cuda_layer import HEADERS, HIPIFY_HOOK
from hipbuild.builder.steps.diagnostics import Location, SourceMap
from hipbuild.builder.steps.environment import BuildEnvironment

_CODE = re.compile(r"\.(cu|cuh|hip|c|cc|cpp|cxx|h|hh|hpp|hxx|inl|inc|ipp|tcc|tpp)")
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*[<"]([^>"\n]+)')
_TESTED_INCLUDE = re.compile(r'__has_include\s*\(\s*[<"]([^>"\n]+)')
_LAUNCH = re.compile(
    r"\boperator\s*<<|(<\s*<\s*<)[^;]+?(>\s*>\s*>)(?=\s*\\?\s*\(|[ \t]*$)", re.MULTILINE
)
_USES_CUDA = re.compile(r"<<<|\bcuda[A-Z]\w+|\bcuda_\w+\.h|\bcub::|\b(at|c10)::cuda::")
_HANDLES_HIP = re.compile(r"CUDACC|NVCC|HIP|ROCM")
_HOST_QUERY = re.compile(
    r"(?:\.|->)\s*warpSize\b|\b(?:cuda|hip)::warp_size\b|\w+Attr\w*WarpSize\b|\w+ATTRIBUTE_WARP_SIZE\b"
)
_HOST_CONSTANT = r"|\bC10_WARP_SIZE\b|(?i:\w*warp_?size)(?=[ \t=]+64\b)"
_NOT_THE_EXTENSION = re.compile(r"(.*/)?(tests?|examples?|bench\w*|docs?|third.?party)/.*")
_MAX_WARNINGS = 5


def install_cuda_layer(environment: BuildEnvironment) -> None:
    """Set up the layer, if the build uses it."""
    plan = environment.plan
    if plan.inputs.cuda_layer and plan.torch:
        install_layer(
            environment.workspace.plain_root,
            environment.project,
            environment.site_packages,
            standard=standard_of(plan.torch.folder),
            vouched=list(plan.recipe.cuda.vouch),
            targets=[str(target) for target in plan.targets],
        )


def install_layer(
    workspace: Path,
    project: Path,
    site_packages: Path,
    *,
    standard: int,
    vouched: list[str],
    targets: list[str],
) -> None:
    """Copy the layer to where the launcher finds it, and repair the project's spaced launches."""
    directory = workspace / DIRECTORY
    shutil.copytree(HEADERS, directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tables = parse_toml((HEADERS / "tables.toml").read_text(encoding="utf-8"))
    included, tested = set(), set()
    queries: list[tuple[str, int, str]] = []
    for path, text in _texts_in(project):
        included.update(_INCLUDE.findall(text))
        tested.update(_TESTED_INCLUDE.findall(text))
        if not _NOT_THE_EXTENSION.fullmatch(str(path.relative_to(project))):
            queries += _host_queries(path, text)
        if path.suffix != ".py" and (joined := join_launch_brackets(text)) != text:
            path.unlink()  # It may be a link, or read-only.
            path.write_bytes(os.fsencode(joined))
    # A project that tests for a header has its own answer to that header's absence.
    for name in included - tested:
        for pattern, replacement in tables["headers"].items():
            if fnmatch.fnmatchcase(name, pattern) and ".." not in name:
                (directory / "include" / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / "include" / name).write_text(f"#include <{replacement}>\n")
    layer = Layer(
        directory=str(directory),
        standard=standard,
        intrinsics=intrinsic_names(),
        macros=tables["macros"],
        host_queries=queries,
        vouched=vouched,
        targets=targets,
    )
    (directory / "layer.json").write_text(json.dumps(layer._asdict()))
    _install_hipify_hook(site_packages, _files_to_hipify(project, included))


def join_launch_brackets(text: str) -> str:
    """Rewrite a launch such as `k << <1, 64 >> >(x)`, which only nvcc accepts."""
    if not re.search(r"<\s+<\s*<|<<\s+<|>\s+>\s*>\s*\(|>>\s+>\s*\(", text):
        return text
    for launch in _LAUNCH.finditer(blank_comments_and_literals(text)):
        if not launch[1]:  # As in `operator<< <T>`.
            continue
        (open_start, open_end), (close_start, close_end) = launch.span(1), launch.span(2)
        # The white space moves inside the brackets, so that all offsets and lines stay the same.
        opening = "<<<" + launch[1].replace("<", "")
        closing = launch[2].replace(">", "") + ">>>"
        text = text[:open_start] + opening + text[open_end:close_start] + closing + text[close_end:]
    return text


def intrinsic_names() -> list[str]:
    """Return the names that the layer's header of intrinsics defines."""
    text = (HEADERS / "include/cuda_compat/intrinsics.h").read_text(encoding="utf-8")
    packed = re.findall(r"HIPBUILD_SIMD\((__\w+)", text)
    names = {*re.findall(r"HIPBUILD_NAME\((\w+)\)", text)} - {"name"}
    return sorted(names.union(f"{name}{count}" for name in packed for count in (2, 4)))


def wavefront_warnings(environment: BuildEnvironment) -> tuple[str, ...]:
    """Return a warning for each hard-coded wavefront size that the launcher has seen."""
    journal = environment.launcher.journal() if environment.launcher else []
    entries = {line.partition(" ")[2] for line in journal if line.startswith(f"{WARNING} ")}
    if not entries:
        return ()
    workspace = environment.workspace
    log = workspace.log_file.read_text(encoding="utf-8", errors="replace")
    sources = {os.path.relpath(p, workspace.root) for p, _ in _texts_in(environment.project)}
    source_map = SourceMap(workspace.root, environment.project, log, sources)
    found = {}
    for file, line, reason in map(json.loads, sorted(entries)):
        if location := source_map.locate([Location(file, line)], [environment.project]):
            found[location] = f"{location.file}:{location.line}: {reason}"
    warnings = [text for _, text in sorted(found.items())]
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [
            f"{len(warnings) - _MAX_WARNINGS} more lines assume a wavefront size"
        ]
    return tuple(warnings)


def _texts_in(project: Path) -> Iterator[tuple[Path, str]]:
    for path in sorted(files.files_below(project)):
        if (_CODE.fullmatch(path.suffix) or path.suffix == ".py") and path.is_file():
            yield path, os.fsdecode(files.content_of(path) or b"")


def _host_queries(path: Path, text: str) -> Iterator[tuple[str, int, str]]:
    """Yield where a file asks for the GPU's wavefront size, which it may pass to any kernel."""
    if not re.search("(?i)warp_?size", text):
        return
    if path.suffix == ".py":
        found = re.finditer(r"get_device_properties\(.*\)\.warp_size\b", text)
    else:
        # The guard never sees these files, so a constant in them counts too.
        macro = _HOST_CONSTANT if path.suffix in (".cpp", ".cc", ".cxx") else ""
        found = re.finditer(_HOST_QUERY.pattern + macro, blank_comments_and_literals(text))
    for query in found:
        yield str(path), text.count("\n", 0, query.start()) + 1, query[0].lstrip(".-> ")


def standard_of(torch: Path) -> int:
    """Return the C++ standard that torch compiles extensions with by default."""
    text = files.content_of(torch / "utils/cpp_extension.py") or b""
    return max(map(int, re.findall(rb"""['"](?:-std=)?c\+\+(\d\d)['"]""", text)), default=17)


def _files_to_hipify(project: Path, included: set[str]) -> list[str]:
    """Return the names of the included files that do not compile unless hipify processes them.

    Those are the files in a directory that hipify copies, the files that use CUDA unconditionally,
    and the files that include one of these. Any other file is better left as it is.
    """
    names = {name.rpartition("/")[2] for name in included}
    needed: set[str] = set()
    includes: dict[str, set[str]] = {}
    for path in files.files_below(project):
        if path.name not in names or not path.is_file():
            continue
        text = os.fsdecode(files.content_of(path) or b"")
        if re.search("cuda|CUDA|THC", str(path.parent.relative_to(project))):
            needed.add(path.name)
        elif not _HANDLES_HIP.search(text):
            own = includes.setdefault(path.name, set())
            own.update(name.rpartition("/")[2] for name in _INCLUDE.findall(text))
            if _USES_CUDA.search(text):
                needed.add(path.name)
    while more := {name for name in includes.keys() - needed if includes[name] & needed}:
        needed |= more
    return sorted(needed)


def _install_hipify_hook(site_packages: Path, names: list[str]) -> None:
    module = site_packages / HIPIFY_HOOK.name
    shutil.copyfile(HIPIFY_HOOK, module)
    module.with_suffix(".json").write_text(json.dumps(names))
    module.with_suffix(".pth").write_text(f"import {module.stem}; {module.stem}.install()\n")
