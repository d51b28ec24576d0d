"""Check that AMD's runtime accepts the device code, on a virtual GPU for each target."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.base.wording import format_list, pluralize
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
    """Check that AMD's runtime loads each file's code on a virtual GPU, and finds each kernel."""
    artifact = loading.artifact
    runtime = loading.environment.loads_under
    options = loading.options
    targets = [target for target in artifact.targets_for(loading.requested_gpus) if target != SPIRV]
    if not (targets and options.virtual_gpu):
        return None
    if not any(binary.has_device_code for binary in artifact.in_use):
        return None
    if has_failed("targets", loading.earlier) or has_failed("kernels", loading.earlier):
        return Check(_NAME, "not-run", "requires `targets` and `kernels` to pass")
    if has_failed(CODE_FORMAT, loading.earlier):
        return Check(_NAME, "not-run", f"requires `{CODE_FORMAT}` to pass")
    if not (runtime and runtime.hip_library):
        return Check(_NAME, "not-run", "no HIP runtime found in torch or on this machine")
    if artifact.needs.hip_majors and runtime.hip_major not in artifact.needs.hip_majors:
        return Check(_NAME, "not-run", f"{runtime} has a different HIP major version")
    try:
        driver = provide_driver(options.cache_dir, options.host_compiler, loading.machine.directory)
    except MissingError as error:
        return Check(_NAME, "not-run", f"{error.message}; {error.hint}", transient=True)
    with events.task("loading device code on a virtual GPU"):
        return _VirtualGpuCheck(loading, CodeLoader(loading.machine, runtime, driver)).run(targets)


@dataclass
class _VirtualGpuCheck:
    loading: Loading
    loader: CodeLoader
    hip: tuple[int, int] | None = None
    """The runtime's HIP version, or None until the runtime has passed its self-test."""
    loaded: list[str] = field(default_factory=list)
    found: set[tuple[str, str]] = field(default_factory=set)
    """The file and name of each kernel that the runtime found, for any target."""

    def run(self, targets: Sequence[Target]) -> Check:
        problems = list(filter(None, map(self._check_target, targets)))
        if rejections := [check.detail for check in failures(problems)]:
            return Check(_NAME, "failed", format_list(dict.fromkeys(rejections), "; "))
        details = list(dict.fromkeys(check.detail for check in problems))
        if self.loaded:
            details.append(
                f"{self.loader.runtime} loads the code for {', '.join(self.loaded)} and finds "
                f"{self._describe_kernels()}; no kernel ran"
            )
        status: Status = "not-run" if problems else "passed"
        is_transient = any(check.transient for check in problems)
        return Check(_NAME, status, format_list(details, "; "), transient=is_transient)

    def _describe_kernels(self) -> str:
        """Return text such as "3 kernels" for the kernels that the runtime found.

        A kernel counts once per file, however many targets it has, as in the `kernels` check.
        Optional kernels, and kernels in code that a program loads by itself, are counted
        separately.
        """
        artifact = self.loading.artifact
        required = self.found & {
            (str(artifact.root / binary.name), name)
            for binary in artifact.in_use
            if not binary.is_loose
            for name in artifact.required_names(binary)
        }
        others = {name for _, name in self.found - required}
        text = pluralize(len(required or others), "kernel")
        if required and others:
            text += f", plus {len(others)} that the host code does not require"
        return text

    def _check_target(self, code: Target) -> Check | None:
        """Load the code for one target. Return a failed or `not-run` result, or None on success."""
        gpu = self._reliable_gpu(code)
        if isinstance(gpu, Check):
            return gpu
        batches = list(self._batches_for(gpu))
        while batches:
            bundles = batches.pop(0)
            result = self.loader.load(gpu, bundles)
            if result.culprit and result.culprit != bundles[0].file:
                # An earlier file may have corrupted the process, so retry this one in a new one.
                position = [bundle.file for bundle in bundles].index(result.culprit)
                batches.append(bundles[position:])
                bundles = bundles[:position]
            elif not result.hip:
                return self._classify_failure(result, gpu)
            self.found |= {(bundle.file, name) for bundle in bundles for name in bundle.kernels}
        self.loaded.append(f"{code} (on {gpu})" if code.is_generic else str(code))
        return None

    def _reliable_gpu(self, code: Target) -> Target | Check:
        """Return a virtual GPU on which to test the target `code`, or else a `not-run` result.

        To be trusted, the runtime must load a valid sample on that GPU, and reject a broken sample.
        """
        runtime = self.loader.runtime
        if not is_listed(code.processor):
            return Check(_NAME, "not-run", f"hipbuild has no hardware description for {code}")
        for gpu in _gpus_for(code, self.loading.artifact.targets):
            valid = self.loader.load_sample(gpu, code)
            if valid.hip:
                break
        else:
            reason = f"{runtime} does not work with a virtual GPU for {code}: {valid.reason}"
            return valid.process.not_run_if_interrupted(_NAME) or Check(_NAME, "not-run", reason)
        if not self.hip and not self.loader.load_sample(gpu, code, is_valid=False).culprit:
            return Check(_NAME, "not-run", f"{runtime} does not reject a broken sample")
        self.hip = valid.hip
        return gpu

    def _batches_for(self, gpu: Target) -> Iterator[list[BundleToLoad]]:
        """Yield the artifact's offload bundles for `gpu`, in groups to load in one process each.

        Each binary is a group. Standalone code files, of which there may be thousands, share one.
        """
        artifact = self.loading.artifact
        loose: list[BundleToLoad] = []
        for binary in artifact.in_use:
            if binary.is_loose:
                loose += _bundles_for(gpu, binary, artifact)
            elif bundles := list(_bundles_for(gpu, binary, artifact)):
                yield bundles
        if loose:
            yield loose

    def _classify_failure(self, result: LoadResult, gpu: Target) -> Check:
        artifact, runtime = self.loading.artifact, self.loader.runtime
        if not result.culprit:
            return Check(
                _NAME, "not-run", f"{runtime} failed to start: {result.reason}", transient=True
            )
        name = Path(result.culprit).relative_to(artifact.root)
        rejection = f"{runtime} rejected {name} on {gpu}: {result.reason}"
        built_with = artifact.build.hip if artifact.build else None
        is_older = bool(built_with and self.hip and self.hip < built_with)
        if is_older and not runtime.is_users:  # A fallback says nothing about the user's runtime.
            return Check(
                _NAME, "not-run", f"{rejection}; the runtime is older than the build's ROCm"
            )
        return result.process.not_run_if_interrupted(_NAME) or Check(_NAME, "failed", rejection)


def _gpus_for(code: Target, available: Collection[Target]) -> list[Target]:
    """Return the GPUs that can run the target `code`.

    The GPUs on which HIP would prefer `code` to the other `available` targets come first.
    """
    gpus = [Target(processor, code.features) for processor in members_of(code)]
    return sorted(gpus, key=lambda gpu: code_for(gpu, available)[:1] != [code])


def _bundles_for(gpu: Target, binary: Binary, artifact: OpenArtifact) -> Iterator[BundleToLoad]:
    # Features that the target leaves unspecified have their default state on the virtual GPU.
    features = {"sramecc": True, "xnack": False} | dict(gpu.features)
    gpu = Target(gpu.processor, tuple(features.items()))
    optional = artifact.verify_table.optional_kernels if artifact.verify_table else ()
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
