"""Does AMD's own runtime accept the device code? It is shown a GPU of each target in turn."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.base.wording import counted, listed
from hipbuild.checks.artifact import OpenArtifact, matches_any
from hipbuild.checks.loading.code_loader import BundleToLoad, CodeLoader, LoadResult
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.result import CODE_FORMAT, Check, Status, failures, has_failed
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.targets.catalog import is_listed
from hipbuild.gpu.targets.compatibility import code_for, members_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.virtual_gpu.driver import provide_driver

_NAME = "virtual-gpu"


def check_virtual_gpu(loading: Loading) -> Check | None:
    """Have AMD's runtime load each file's code on a virtual GPU, and look up each kernel."""
    artifact, runtime, options = loading.artifact, loading.environment.loads_under, loading.options
    targets = [target for target in artifact.targets_for(loading.asked) if target != SPIRV]
    if not (targets and options.virtual_gpu):
        return None
    if not any(binary.has_device_code for binary in artifact.in_use):
        return None
    if has_failed("targets", loading.earlier) or has_failed("kernels", loading.earlier):
        return Check(_NAME, "not-run", "it must first pass `targets` and `kernels`")
    if has_failed(CODE_FORMAT, loading.earlier):
        return Check(_NAME, "not-run", f"it must first pass `{CODE_FORMAT}`")
    if not (runtime and runtime.hip_library):
        return Check(
            _NAME, "not-run", "there is no HIP runtime: neither torch's nor this machine's"
        )
    if artifact.needs.hip_majors and runtime.hip_major not in artifact.needs.hip_majors:
        return Check(_NAME, "not-run", f"{runtime} has another major version of HIP")
    try:
        driver = provide_driver(options.cache_dir, options.host_compiler, loading.machine.folder)
    except MissingError as error:
        return Check(_NAME, "not-run", f"{error.message}; {error.hint}", transient=True)
    with events.task("loading its code on a virtual GPU"):
        return _VirtualTrial(loading, CodeLoader(loading.machine, runtime, driver)).run(targets)


@dataclass
class _VirtualTrial:
    loading: Loading
    loader: CodeLoader
    hip: tuple[int, int] | None = None
    """The runtime's version, once it has refused the broken sample."""
    tried: list[str] = field(default_factory=list)
    found: set[tuple[str, str]] = field(default_factory=set)
    """The file and name of each kernel that the runtime found, for any target."""

    def run(self, targets: Sequence[Target]) -> Check:
        problems = list(filter(None, map(self._problem_with, targets)))
        if refusals := [check.detail for check in failures(problems)]:
            return Check(_NAME, "failed", listed(dict.fromkeys(refusals), "; "))
        details = list(dict.fromkeys(check.detail for check in problems))
        if self.tried:
            details.append(
                f"{self.loader.runtime} loads the code for {', '.join(self.tried)} and finds "
                f"{self._describe_kernels()}; no kernel ran"
            )
        status: Status = "not-run" if problems else "passed"
        is_transient = any(check.transient for check in problems)
        return Check(_NAME, status, listed(details, "; "), transient=is_transient)

    def _describe_kernels(self) -> str:
        """Count the kernels as the `kernels` check does: once per file, whatever the targets.

        Optional kernels, and those in code that a program loads by itself, are counted apart.
        """
        artifact = self.loading.artifact
        required = self.found & {
            (str(artifact.root / binary.name), name)
            for binary in artifact.in_use
            if not binary.is_loose
            for name in artifact.required_names(binary)
        }
        others = {name for _, name in self.found - required}
        text = counted(len(required or others), "kernel")
        if required and others:
            text += f", plus {len(others)} that the host code does not require"
        return text

    def _problem_with(self, code: Target) -> Check | None:
        """Try the code for one target. Return what went wrong, if anything did."""
        gpu = self._proven_gpu(code)
        if isinstance(gpu, Check):
            return gpu
        work = list(self._work_for(gpu))
        while work:
            bundles = work.pop(0)
            result = self.loader.load(gpu, bundles)
            if result.culprit and result.culprit != bundles[0].file:
                # An earlier file may have upset the process, so this one gets a fresh one.
                position = [bundle.file for bundle in bundles].index(result.culprit)
                work.append(bundles[position:])
                bundles = bundles[:position]
            elif not result.hip:
                return self._judged(result, gpu)
            self.found |= {(bundle.file, name) for bundle in bundles for name in bundle.kernels}
        self.tried.append(f"{code} (on {gpu})" if code.is_generic else str(code))
        return None

    def _proven_gpu(self, code: Target) -> Target | Check:
        """Return a GPU for `code` on which the runtime tells a sound sample from a broken one."""
        runtime = self.loader.runtime
        if not is_listed(code.processor):
            return Check(_NAME, "not-run", f"hipbuild has no facts of {code} to make one from")
        for gpu in _gpus_for(code, self.loading.artifact.targets):
            sound = self.loader.load_sample(gpu, code)
            if sound.hip:
                break
        else:
            reason = f"{runtime} does not work with a virtual GPU for {code}: {sound.reason}"
            return sound.ran.not_run_if_interrupted(_NAME) or Check(_NAME, "not-run", reason)
        if not self.hip and not self.loader.load_sample(gpu, code, is_sound=False).culprit:
            return Check(_NAME, "not-run", f"{runtime} does not refuse a broken sample")
        self.hip = sound.hip
        return gpu

    def _work_for(self, gpu: Target) -> Iterator[list[BundleToLoad]]:
        """Yield what each process loads. Loose files share one, since there may be thousands."""
        artifact = self.loading.artifact
        loose: list[BundleToLoad] = []
        for binary in artifact.in_use:
            if binary.is_loose:
                loose += _bundles_for(gpu, binary, artifact)
            elif bundles := list(_bundles_for(gpu, binary, artifact)):
                yield bundles
        if loose:
            yield loose

    def _judged(self, result: LoadResult, gpu: Target) -> Check:
        artifact, runtime = self.loading.artifact, self.loader.runtime
        if not result.culprit:
            return Check(
                _NAME, "not-run", f"{runtime} did not start: {result.reason}", transient=True
            )
        name = Path(result.culprit).relative_to(artifact.root)
        refusal = f"{runtime} refuses {name} on {gpu}: {result.reason}"
        built_with = artifact.build.hip if artifact.build else None
        is_older = bool(built_with and self.hip and self.hip < built_with)
        if is_older and not runtime.is_users:  # A fallback says nothing about the user's runtime.
            return Check(_NAME, "not-run", f"{refusal}; but it is older than the build's ROCm")
        return result.ran.not_run_if_interrupted(_NAME) or Check(_NAME, "failed", refusal)


def _gpus_for(code: Target, held: Collection[Target]) -> list[Target]:
    """Return the GPUs that can run `code`, first those for which the runtime would choose it."""
    gpus = [Target(processor, code.features) for processor in members_of(code)]
    return sorted(gpus, key=lambda gpu: code_for(gpu, held)[:1] != [code])


def _bundles_for(gpu: Target, binary: Binary, artifact: OpenArtifact) -> Iterator[BundleToLoad]:
    # A feature that the target leaves open has its usual state on the virtual GPU.
    features = {"sramecc": True, "xnack": False} | dict(gpu.features)
    gpu = Target(gpu.processor, tuple(features.items()))
    optional = artifact.promises.optional_kernels if artifact.promises else ()
    for bundle in (*binary.bundles, *binary.embedded):
        chosen = code_for(gpu, bundle.targets)[:1]
        for code in bundle.code_objects:
            if code.target in chosen and code.is_linked:
                host = artifact.host_kernels(binary)
                registered = host.placed.get(bundle.offset, set()) - host.variables
                required = {name for name in registered if not matches_any(name, optional)}
                kernels = sorted(required | {kernel.name for kernel in code.kernels})
                yield BundleToLoad(
                    str(artifact.root / binary.name), bundle.offset, bundle.size, kernels
                )
