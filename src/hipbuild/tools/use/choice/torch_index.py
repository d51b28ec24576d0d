"""Query an index of ROCm builds of torch: its versions, and the packages that come with them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.specifiers import SpecifierSet

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import Indexes
from hipbuild.base.network.uv import Uv
from hipbuild.base.process import ProcessResult
from hipbuild.base.redaction import redact
from hipbuild.gpu.targets.compatibility import members_of
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.torch.hip import TorchHip, torch_hip_of
from hipbuild.rocm.torch.packages import among, device_extra, family_pattern, needs_device_packages
from hipbuild.tools.use.formats.requirements import parse_compiled

_NOT_ROCM = re.compile(r"\+(cu\d|cpu|xpu)")


@dataclass(frozen=True)
class TorchSet:
    """The versions of torch and of the packages that must come from the same index."""

    version: str
    extras: Collection[str]
    """The `device-*` extras that make torch and torchvision install code for the chosen GPUs."""
    own: Mapping[str, str]
    """The versions of torch's ROCm-specific dependencies, such as triton-rocm and rocm-sdk-*."""
    companions: Mapping[str, str]
    """The versions of packages that are built against this torch, such as torchvision."""
    obsolete_extras: Collection[str]
    """The `device-*` extras that the project requests, but that this torch does not define."""


@dataclass(frozen=True)
class TorchIndex:
    """An index or `--find-links` page with ROCm builds of torch, queried for one interpreter."""

    url: str
    python: Interpreter
    uv: Uv

    @cached_property
    def is_flat(self) -> bool:
        """Whether this is a single page of links, rather than a page for each package."""
        return not self._query("torch", flat=False).ok and self._query("torch", flat=True).ok

    def is_at(self, url: str | None) -> bool:
        """Return whether `url` is this index, ignoring credentials."""
        return redact(url or "").rstrip("/") == redact(self.url).rstrip("/")

    def has(self, requirement: str) -> bool:
        """Return whether the index can satisfy a requirement."""
        return self._query(requirement, flat=self.is_flat).ok

    def newest(self, bounds: Sequence[SpecifierSet]) -> str:
        """Return the newest version of torch on this index that satisfies all of `bounds`."""
        requirement = "torch" + ",".join(map(str, filter(None, bounds)))
        with events.task("looking for torch"):
            result = self._query(requirement, flat=self.is_flat)
        version = self._versions(result, requirement)["torch"]
        if _NOT_ROCM.search(version):
            raise InputError(
                "bad-torch-index",
                f"{self.url} has torch {version}, which is not a ROCm build",
                hint="specify an index of ROCm builds, such as PyTorch's .../whl/rocm7.2",
            )
        return version

    def hip_of(self, version: str) -> TorchHip | None:
        """Infer a torch's HIP version from its version string or the index URL, or return None."""
        return torch_hip_of(version, self.url, f"torch {version} of {redact(self.url)}")

    def resolve(
        self, version: str, gpus: Sequence[Target], extras: Collection[str], others: Sequence[str]
    ) -> TorchSet:
        """Return the versions of torch and its related packages to install for `gpus`.

        `extras` are the extras of torch that the project requests. `others` are packages built
        against torch, such as torchvision.

        AMD's multi-architecture index has a separate package for each GPU, which a `device-*` extra
        selects. If torch needs such packages, it is resolved again with the extras for `gpus`.
        """
        processors = [Target(name) for gpu in gpus for name in members_of(gpu)]
        devices: set[str] = set()
        with events.task("resolving torch's dependencies"):
            plain_extras = [extra for extra in extras if not extra.startswith("device-")]
            versions = self._with_dependencies(version, plain_extras, others)
            # PyTorch's own torch requires the device packages of all GPUs, and has no such extras.
            if needs_device_packages(versions) and not any("-device-" in name for name in versions):
                devices = {*extras, *map(device_extra, processors)}
                versions = self._with_dependencies(version, devices, others)
        self._check_code(versions, processors)
        own = {name: versions[name] for name in among(versions, "own")}
        companions = {name: versions[name] for name in others}
        obsolete = set(extras) - set(plain_extras) - devices
        return TorchSet(versions["torch"], devices, own, companions, obsolete)

    def _check_code(self, names: Collection[str], gpus: Sequence[Target]) -> None:
        patterns = list(filter(None, map(family_pattern, names)))
        missing = [
            gpu
            for gpu in gpus
            if not all(re.fullmatch(pattern, gpu.processor) for pattern in patterns)
        ]
        if needs_device_packages(names):
            if not (gpus or any("-device-" in name for name in names)):
                message = f"torch from {self.url} has a separate package for each GPU"
                raise InputError("no-target", message, hint="specify the GPUs with --arch")
            missing += [
                gpu for gpu in gpus if not any(name.endswith(device_extra(gpu)) for name in names)
            ]
        if missing:
            raise MissingError(
                "torch-unavailable",
                f"torch from {self.url} has no code for {format_targets(missing)}",
                hint="specify AMD's multi-architecture index, or the index for that GPU family",
            )

    def _query(self, requirement: str, *, flat: bool) -> ProcessResult:
        """Resolve one requirement with uv, from this index only and without its dependencies."""
        only = Indexes(no_index=True, find_links=(self.url,)) if flat else Indexes(default=self.url)
        indexes = replace(only, certificates=self.uv.indexes.certificates)
        return self._compile([requirement], indexes, "--no-deps")

    def _with_dependencies(
        self, version: str, extras: Collection[str], others: Sequence[str]
    ) -> dict[str, str]:
        configured = self.uv.indexes
        if self.is_flat:
            indexes = replace(configured, find_links=(self.url, *configured.find_links))
        else:
            indexes = replace(
                configured, extra=(self.url, *configured.extra), merged=False, no_index=False
            )
        brackets = f"[{','.join(sorted(extras))}]" if extras else ""
        lines = [f"torch{brackets}=={version}", *(name + brackets for name in others)]
        # A nightly torch pins other nightly packages.
        return self._versions(self._compile(lines, indexes, "--prerelease=allow"), lines[0])

    def _compile(self, lines: Sequence[str], indexes: Indexes, option: str) -> ProcessResult:
        arguments = ["pip", "compile", "-", option, "--python", str(self.python.executable)]
        if not self.uv.offline:
            arguments.append("--refresh-package=torch")
        return replace(self.uv, indexes=indexes).run(*arguments, stdin="\n".join(lines))

    def _versions(self, result: ProcessResult, requirement: str) -> dict[str, str]:
        if not result.ok:
            python = "{}.{}".format(*self.python.version)
            raise MissingError(
                "torch-unavailable",
                f"failed to resolve {requirement} for Python {python} from {self.url}",
                detail=result.stderr,
                hint="check the URL, and the project's own bounds on torch and Python",
            )
        return {package.name: package.version for package in parse_compiled(result.stdout)}
