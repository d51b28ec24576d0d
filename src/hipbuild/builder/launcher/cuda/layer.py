"""Apply the CUDA compatibility layer to one compile.

A file gets the features of the layer that it uses. A feature that could give wrong results in that
file is withheld, so that the compile fails with an explanation instead.

These decisions become compiler flags before the compiler cache is consulted, so a cached object was
always compiled under the same decisions.
"""

import fnmatch
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher.check_only import compile_flags
from hipbuild.builder.launcher.command import Command, SourceFile, expand_response_files
from hipbuild.builder.launcher.cuda import branches, guard, needs, nvcc
from hipbuild.builder.launcher.cuda.code import COMMAND_LINE, Code, CodeLine
from hipbuild.builder.launcher.cuda.guard import Hazard
from hipbuild.builder.launcher.cuda.settings import DIRECTORY, WARNING, Layer
from hipbuild.builder.launcher.driver import check_resources
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import slot

_MAX_ERRORS = 8
_EMPTIED = "this #if removes the whole body, because HIP does not define __CUDA_ARCH__"
# The paths in a workspace that are not the project's code.
_NOT_OWN = re.compile(r"(toolchain|tools|launcher)/|.*/torch/include/")


class _LayerPart(NamedTuple):
    """A feature of the CUDA compatibility layer that is withheld from a file if it is unsafe."""

    flag: str
    symptom: str
    """A regex for the compiler error that results if a file needs the withheld feature."""
    problem: str


_WARPS = _LayerPart(
    "-DHIPBUILD_REFUSE_WARPS", "hipbuild_refuses_warps", "and this file uses CUDA's warps of 32"
)
_HALF_SHUFFLES = _LayerPart(
    "-DHIPBUILD_REFUSE_WAVEFRONTS",
    "hipbuild_refuses_wavefronts",
    "and this file, which shuffles at::Half, may be written for another size",
)
_CONSTANT = _LayerPart(
    "-DHIPBUILD_RUN_TIME_WARP_SIZE",
    "(?s)(constant|variable.length|no matching function).*warpSize",
    "so warpSize cannot safely be made a constant",
)


class _Withheld(NamedTuple):
    """Why a feature of the CUDA compatibility layer is withheld from one file."""

    symptom: str
    problem: str
    findings: list[Hazard]


def launch(
    compile_with: Callable[[list[str]], int], compiler: str, arguments: list[str], setup: Setup
) -> int:
    """Run a compile with the CUDA compatibility layer, and return its exit status.

    This translates nvcc's flags in `arguments`, adds the layer's flags, and passes the result to
    `compile_with`.
    """
    settings = Path(setup.workspace, DIRECTORY, "layer.json")
    layer = Layer(**json.loads(settings.read_bytes()))
    expanded = changed = list(expand_response_files(arguments))
    is_clang = compiler in setup.clangs
    if is_clang and any(re.fullmatch(r".*\.(hip|cu)|hip|--offload-arch=.*", a) for a in expanded):
        changed = nvcc.translate(changed)
    if any("/torch/include" in argument for argument in changed):
        changed = nvcc.with_standard(changed, layer.standard)
    command = Command(changed)
    # A configure probe must not conclude that CUDA's headers are there.
    if not command.sources or Path.cwd().name.startswith("TryCompile-"):
        return compile_with(arguments if changed == expanded else changed)
    changed = [*changed, "-idirafter", f"{layer.directory}/include"]
    if not (is_clang and command.hip_sources):
        return compile_with(changed)
    changed = [f"-I{layer.directory}/wrappers", *changed]
    plan = _Decisions(compiler, Command(changed), layer, setup)
    for source in command.hip_sources:
        plan.add(source)
    return _explaining(plan.refusals, lambda: compile_with([*changed, *plan.flags]))


def wavefront_of(target: str, arguments: Iterable[str] = ()) -> int:
    """Return the number of lanes in a GPU target's wavefront: normally 32 on RDNA, or else 64."""
    return 32 if re.match(r"gfx1\d", target) and "-mwavefrontsize64" not in arguments else 64


class _Decisions:
    """The compatibility flags for one compile command, and the features withheld from it."""

    def __init__(self, compiler: str, command: Command, layer: Layer, setup: Setup) -> None:
        self.flags: list[str] = []
        self.refusals: list[_Withheld] = []
        self._arguments = [compiler, *setup.flags, *compile_flags(command)]
        self._layer, self._setup = layer, setup
        listed = [flag.partition("=")[2] for flag in command.bundling if "compress" not in flag]
        targets = ",".join(layer.targets if listed in ([], ["native"]) else listed).split(",")
        self._sizes = {target: wavefront_of(target, command.arguments) for target in targets}

    def add(self, source: SourceFile) -> None:
        """Analyze one source file, and add its flags and withheld features to this object."""
        codes = self._preprocess(source)
        layer = self._layer
        flags = needs.flags_for(codes.values(), layer.intrinsics, layer.arithmetic, layer.macros)
        # These replace names of HIP's, and the guard must see the code as it will be compiled.
        renaming = [flag for flag in flags if flag in (needs.ACTIVEMASK, needs.PARTITIONS)]
        names = set().union(*(code.names for code in codes.values()))
        if renaming and names & {"__activemask", "coalesced_threads"}:
            codes = self._preprocess(source, *renaming)

        # A flag that has no effect would still keep builds from sharing the host pass.
        parts = []
        if any(needs.warps(code, flags) for code in codes.values()):
            parts.append(_WARPS)
        if needs.HALF_SHUFFLES in flags:
            parts.append(_HALF_SHUFFLES)
        if any(map(needs.constant_warp_size, codes.values())):
            parts.append(_CONSTANT)
        refused = {
            part
            for target, code in codes.items()
            for part in self._guard(source, target, code, parts)
        }
        flags += [part.flag for part in parts if part in refused]
        if _CONSTANT in parts and _CONSTANT not in refused:
            size = min(self._sizes.values())
            flags += [f"-DHIPBUILD_WAVEFRONT={size}", "-include", "cuda_compat/warp_size.h"]
        self.flags += flags

    def _preprocess(self, source: SourceFile, *flags: str) -> dict[str, Code]:
        """Preprocess `source` for each GPU target, and return the code by target.

        Of the targets with 32-lane wavefronts, only the first is included.
        """
        narrow = [target for target, size in self._sizes.items() if size == 32]
        codes = {}
        for target in (target for target in self._sizes if target not in narrow[1:]):
            command = [*self._arguments, *flags, f"--offload-arch={target}"]
            command += ["--offload-device-only", "-E", "-dD", "-w", *source.arguments, "-o", "-"]
            with (
                slot(self._setup.pool),
                tempfile.TemporaryFile(dir=self._setup.directory) as output,
            ):
                run = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, check=False)
                check_resources(run, f"preprocess {source.path}")
                if run.returncode and b"file not found" not in run.stderr:
                    # Nothing is known about the file, and yet its compile might succeed.
                    self.flags += [_WARPS.flag, _HALF_SHUFFLES.flag]
                output.seek(0)
                codes[target] = Code(os.fsdecode(output.read()), self._is_own)
        return codes

    def _is_own(self, file: str) -> bool:
        path = self._setup.normalize_paths(_absolute(file))
        return file[0] != "<" and path.startswith("<.>/") and not _NOT_OWN.match(path[4:])

    def _guard(
        self, source: SourceFile, target: str, code: Code, parts: list[_LayerPart]
    ) -> Iterator[_LayerPart]:
        """Yield the features in `parts` that are unsafe for `source` on one GPU target.

        This also saves the reasons in `refusals`, and writes any warnings to the launcher's
        journal.
        """
        size = self._sizes[target]
        verdict = guard.judge(code, size)
        warps, constant = verdict.against_warps, verdict.against_constant
        if size == 64:
            warps = [*warps, *self._outside_this_file(source)]
        if not target.startswith("gfx"):
            constant = [Hazard(CodeLine(source.path, 1), "SPIR-V runs on GPUs of either size")]
        elif len({*self._sizes.values()}) > 1:
            constant = [*constant, *guard.warp_size_outside_device_code(code)]

        fact = f"{target} has wavefronts of {size}"
        warnings = [Hazard(place, f"{reason}, but {fact}") for place, reason in verdict.warnings]
        warnings += [Hazard(place, _EMPTIED) for place in branches.emptied_bodies(code)]
        for (file, line), reason in self._unvouched(source, warnings):
            self._setup.record(WARNING, json.dumps([_absolute(file), line, reason]))
        against = {
            _WARPS: warps,
            _HALF_SHUFFLES: verdict.against_half_shuffles,
            _CONSTANT: constant,
        }
        for part in parts:
            if unvouched := self._unvouched(source, against[part]):
                self.refusals.append(_Withheld(part.symptom, f"{fact}, {part.problem}", unvouched))
                yield part

    def _outside_this_file(self, source: SourceFile) -> Iterator[Hazard]:
        for file, line, text in self._layer.host_queries:
            yield Hazard(
                CodeLine(file, line), f"{text} is 64 in host code, which may launch kernels"
            )
        choices = [flag for flag in self._arguments if flag in ("-fgpu-rdc", "-fno-gpu-rdc")]
        if choices[-1:] == ["-fgpu-rdc"]:
            yield Hazard(CodeLine(source.path, 1), "with -fgpu-rdc, it may call code for 64 lanes")

    def _unvouched(self, source: SourceFile, findings: list[Hazard]) -> list[Hazard]:
        def is_vouched(file: str) -> bool:
            return any(matches(pattern, _absolute(file)) for pattern in self._layer.vouched)

        kept = {}
        for place, reason in [] if is_vouched(source.path) else findings:
            if place.file == COMMAND_LINE:
                kept[CodeLine(source.path, 1)] = f"on the command line, {reason}"
            elif not is_vouched(place.file):
                kept.setdefault(place, reason)
        return [Hazard(*item) for item in kept.items()]


def matches(pattern: str, path: str) -> bool:
    """Return whether `pattern` matches the end of `path`, or of the file it was hipified from."""
    renamed = re.sub(r"\.cu$", ".hip", pattern.replace("cuda", "hip").replace("CUDA", "HIP"))
    # hipify appends _hip to a name that it would otherwise leave unchanged.
    without_suffix = re.sub(r"_hip(\.(?!hip$)\w+)$", r"\1", path)
    pairs = ((path, pattern), (path, renamed), (without_suffix, pattern))
    return any(fnmatch.fnmatchcase(name, f"*/{each}") for name, each in pairs)


def _explaining(refusals: list[_Withheld], run: Callable[[], int]) -> int:
    """Call `run` to compile, and explain any compiler error that a withheld feature causes."""
    if not refusals:
        return run()
    with tempfile.TemporaryFile() as captured:
        original = os.dup(2)
        os.dup2(captured.fileno(), 2)
        try:
            return run()
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            captured.seek(0)
            sys.stderr.buffer.write(
                os.fsencode(_with_reasons(os.fsdecode(captured.read()), refusals))
            )


def _with_reasons(output: str, refusals: list[_Withheld]) -> str:
    errors = output.partition("error")[2]
    lines = [
        f"{_absolute(file)}:{line}:1: error: hipbuild: {reason}; {refusal.problem}\n"
        for refusal in refusals
        if re.search(refusal.symptom, errors)
        for (file, line), reason in refusal.findings[:_MAX_ERRORS]
    ]
    is_replaced = lines and "hipbuild_refuses" in errors
    return "".join(dict.fromkeys(lines)) + ("" if is_replaced else output)


def _absolute(path: str) -> str:
    return os.path.abspath(path)  # noqa: PTH100  # A link must not lead out of the workspace.
