"""Install the CUDA compatibility layer for one build, and report its warnings afterwards."""

import fnmatch
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.toml import parse_toml
from hipbuild.builder.launcher.cuda.code import blank_comments_and_literals
from hipbuild.builder.launcher.cuda.settings import DIRECTORY, WARNING, Layer
from hipbuild.builder.plan.cuda_layer import HEADERS
from hipbuild.builder.steps.baseline import source_names
from hipbuild.builder.steps.diagnostics import Location, SourceMap
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.builder.steps.injection import inject

_HOST_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")
_SUFFIXES = (*_HOST_SUFFIXES, ".cu", ".cuh", ".hip", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc")
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*[<"]([^>"\n]+)')
_TESTED_INCLUDE = re.compile(r'__has_include\s*\(\s*[<"]([^>"\n]+)')
# The brackets of `k << <1, 64 >> >(x)`, or of a macro that ends with them. `operator<<` is matched
# only to be skipped.
_LAUNCH = re.compile(
    r"\boperator\s*<<|(<\s*<\s*<)[^;]+?(>\s*>\s*>)(?=\s*\\?\s*\(|[ \t\r]*$)", re.MULTILINE
)
# A quick test for a space inside either of those brackets.
_SPACED_BRACKET = re.compile(r"<\s+<\s*<|<<\s+<|(?:>\s+>\s*>|>>\s+>)\s*[(\\]")
# Text that hipify would change, such as a launch, `cudaMalloc` or `cuda_fp16.h`.
_USES_CUDA = re.compile(r"<<<|\bcuda[A-Z]\w+|\bcuda_\w+\.h|\bcub::|\b(at|c10)::cuda::")
_HANDLES_HIP = re.compile(r"CUDACC|NVCC|HIP|ROCM")
# `properties.warpSize`, `at::cuda::warp_size()` or `cudaDevAttrWarpSize`.
_HOST_QUERY = (
    r"(?:\.|->)\s*warpSize\b|\b(?:cuda|hip)::warp_size\b"
    r"|\w+Attr\w*WarpSize\b|\w+ATTRIBUTE_WARP_SIZE\b"
)
# `C10_WARP_SIZE` or `kWarpSize = 64`.
_HOST_CONSTANT = r"\bC10_WARP_SIZE\b|(?i:\w*(?:warp|wave|wavefront)_?size)(?=[ \t=]+64\b)"
# `properties.warp_size`, `getattr(properties, "warp_size")` or `64 if torch.version.hip`.
_PYTHON_QUERY = r"""(?<!self)\.warp_size\b|(?<=, ["'])warp_size\b|(?i:\w*warp_?size)(?= = 64 if )"""
_NOT_THE_EXTENSION = re.compile(r"(.*/)?(tests?|examples?|bench\w*|docs?|third.?party)/.*")
_MAX_WARNINGS = 5


def install_cuda_layer(environment: BuildEnvironment) -> None:
    """Install the CUDA compatibility layer into the workspace, if the build uses it."""
    plan = environment.plan
    if plan.inputs.cuda_layer and plan.torch:
        install_layer(
            environment.workspace.plain_root,
            environment.project,
            environment.site_packages,
            standard=standard_of(plan.torch.directory),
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
    """Install the CUDA compatibility layer's headers, its settings and its hook for hipify.

    This also rewrites kernel launches such as `k << <1, 64 >> >(x)` in the project's files.
    """
    directory = workspace / DIRECTORY
    shutil.copytree(HEADERS, directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tables = parse_toml((HEADERS / "tables.toml").read_text(encoding="utf-8"))
    texts = _texts_in(project)
    included, tested = set(), set()
    for path, text in texts.items():
        included.update(_INCLUDE.findall(text))
        tested.update(_TESTED_INCLUDE.findall(text))
        if path.suffix != ".py" and (joined := join_launch_brackets(text)) != text:
            path.unlink()  # It may be a link, or read-only.
            path.write_bytes(os.fsencode(joined))
            texts[path] = joined
    # A project that tests for a header has its own answer to that header's absence.
    for name in included - tested:
        for pattern, replacement in tables["headers"].items():
            if fnmatch.fnmatchcase(name, pattern) and ".." not in name:
                (directory / "include" / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / "include" / name).write_text(f"#include <{replacement}>\n")
    layer = Layer(
        directory=str(directory),
        standard=standard,
        intrinsics=intrinsic_names("intrinsics.h"),
        arithmetic=intrinsic_names("arithmetic.h"),
        macros=tables["macros"],
        host_queries=list(_host_queries(project, texts)),
        vouched=vouched,
        targets=targets,
    )
    (directory / "layer.json").write_text(json.dumps(layer._asdict()))
    inject(
        "hipbuild_hipify",
        target="torch.utils.hipify.hipify_python",
        settings=_files_to_hipify(project, texts),
        site_packages=site_packages,
    )


def join_launch_brackets(text: str) -> str:
    """Rewrite kernel launches such as `k << <1, 64 >> >(x)` to use `<<<` and `>>>`.

    Only nvcc accepts spaces within the brackets.
    """
    if not _SPACED_BRACKET.search(text):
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


def intrinsic_names(header: str) -> list[str]:
    """Return the names of the CUDA intrinsics that the file cuda_compat/`header` defines."""
    text = (HEADERS / "include/cuda_compat" / header).read_text(encoding="utf-8")
    packed = re.findall(r"HIPBUILD_SIMD\w*\((__\w+)", text)
    names = {*re.findall(r"HIPBUILD_NAME\((\w+)\)", text)} - {"name"}
    return sorted(names.union(f"{name}{count}" for name in packed for count in (2, 4)))


def wavefront_warnings(environment: BuildEnvironment) -> tuple[str, ...]:
    """Return a warning for each source line that may give wrong results on AMD GPUs.

    The launcher records these lines as it compiles, such as code that assumes 32-lane warps.
    """
    journal = environment.launcher.journal() if environment.launcher else []
    entries = {line.partition(" ")[2] for line in journal if line.startswith(f"{WARNING} ")}
    if not entries:
        return ()
    workspace = environment.workspace
    log = workspace.log_file.read_text(encoding="utf-8", errors="replace")
    source_map = SourceMap(workspace.root, environment.project, log, source_names(workspace.root))
    found = {}
    for file, line, reason in map(json.loads, sorted(entries)):
        if location := source_map.locate([Location(file, line)], [environment.project]):
            found[location] = f"{location.file}:{location.line}: {reason}"
    warnings = [text for _, text in sorted(found.items())]
    if len(warnings) > _MAX_WARNINGS + 1:
        count = len(warnings) - _MAX_WARNINGS
        warnings[_MAX_WARNINGS:] = [f"{count} more lines may give wrong results; see the build log"]
    return tuple(warnings)


def _texts_in(project: Path) -> dict[Path, str]:
    """Return the text of the project's C++, GPU and Python files, and of files they include."""
    paths = [path for path in sorted(files.files_below(project)) if path.is_file()]
    texts: dict[Path, str] = {}
    found = [path for path in paths if path.suffix in (*_SUFFIXES, ".py")]
    while found:
        texts |= {path: os.fsdecode(files.content_of(path) or b"") for path in found}
        names = _included_names(texts[path] for path in found)
        found = [path for path in paths if path.name in names and path not in texts]
    return texts


def _included_names(texts: Iterable[str]) -> set[str]:
    return {name.rpartition("/")[2] for text in texts for name in _INCLUDE.findall(text)}


def _host_queries(project: Path, texts: dict[Path, str]) -> Iterator[tuple[str, int, str]]:
    """Yield (file, line, expression) wherever host code obtains the GPU's wavefront size.

    Host code may pass that value to any kernel.
    """
    texts = {
        path: text
        for path, text in texts.items()
        if not _NOT_THE_EXTENSION.fullmatch(str(path.relative_to(project)))
    }
    host_code = _host_code(texts)
    for path, text in texts.items():
        if not re.search("(?i)(warp|wave|wavefront)_?size", text):
            continue
        if path.suffix == ".py":
            asks_torch = "get_device_properties" in text or "version.hip" in text
            found = re.finditer(_PYTHON_QUERY, text if asks_torch else "")
        else:
            # The guard never sees these files beside a kernel, so a constant in them counts too.
            pattern = f"{_HOST_QUERY}|{_HOST_CONSTANT}" if path in host_code else _HOST_QUERY
            found = re.finditer(pattern, blank_comments_and_literals(text))
        for query in found:
            yield str(path), text.count("\n", 0, query.start()) + 1, query[0].lstrip(".-> ")


def _host_code(texts: dict[Path, str]) -> set[Path]:
    """Return the source files that have no device code, and their headers that have none."""
    plain = {path for path, text in texts.items() if not re.search("__(global|device)__|<<<", text)}
    found = {path for path in texts if path.suffix in _HOST_SUFFIXES}
    host_code = found | {path for path in plain if path.suffix in (".cu", ".hip")}
    while found:
        names = _included_names(texts[path] for path in found)
        found = {path for path in plain - host_code if path.name in names}
        host_code |= found
    return host_code


def standard_of(torch: Path) -> int:
    """Return the C++ standard that torch compiles extensions with by default."""
    text = files.content_of(torch / "utils/cpp_extension.py") or b""
    return max(map(int, re.findall(rb"""['"](?:-std=)?c\+\+(\d\d)['"]""", text)), default=17)


def _files_to_hipify(project: Path, texts: dict[Path, str]) -> list[str]:
    """Return the names of the included files that do not compile unless hipify processes them.

    Those are the files in a directory that hipify copies, the files that use CUDA unconditionally,
    and the files that include one of these. Any other file is better left as it is.
    """
    names = _included_names(texts.values())
    needed: set[str] = set()
    includes: dict[str, set[str]] = {}
    for path, text in texts.items():
        if path.name not in names:
            continue
        if re.search("cuda|CUDA|THC", str(path.parent.relative_to(project))):
            needed.add(path.name)
        elif not _HANDLES_HIP.search(text):
            includes.setdefault(path.name, set()).update(_included_names([text]))
            if _USES_CUDA.search(text):
                needed.add(path.name)
    while more := {name for name in includes.keys() - needed if includes[name] & needed}:
        needed |= more
    return sorted(needed)
