"""An index of ROCm builds of torch: which torch it has, and which packages must come with it."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.redaction import redact
from hipbuild.gfx.compatibility import members_of
from hipbuild.gfx.target import Target, names_of
from hipbuild.interpreter import Interpreter
from hipbuild.network.indexes import Indexes, find_indexes
from hipbuild.network.uv import Uv
from hipbuild.projects.uv.runner import is_offline
from hipbuild.pytorch.hip import TorchHip, hip_in_label
from hipbuild.pytorch.packages import among, device_extra, family_pattern, needs_device_packages
from hipbuild.settings.model import Settings

_NOT_ROCM = re.compile(r"\+(cu\d|cpu|xpu)")


@dataclass(frozen=True)
class TorchSet:
    """A torch, and all that only its index has."""

    versions: Mapping[str, str]
    """Of torch, and of what it pins: its Triton, and AMD's packages."""
    extras: Collection[str]
    """Those of torch that bring the code for the GPUs."""
    companions: Mapping[str, str]
    """The versions of the companions that go with it."""


@dataclass(frozen=True, kw_only=True)
class TorchIndex:
    """An index or a flat list, as one Python sees it."""

    url: str
    python: Interpreter
    settings: Settings

    @cached_property
    def is_flat(self) -> bool:
        """Whether it is one page of links, with no page for each package."""
        return not self._offers("torch", flat=False) and self._offers("torch", flat=True)

    def newest(self, bounds: Sequence[Requirement]) -> str:
        """Return its newest torch within all of `bounds`."""
        specifier = SpecifierSet(",".join(str(each.specifier) for each in bounds if each.specifier))
        with events.task("looking for torch"):
            version = self._resolve([f"torch{specifier}"], alone=True, flat=self.is_flat)["torch"]
        if _NOT_ROCM.search(version):
            raise InputError(
                "bad-torch-index",
                f"{self.url} has torch {version}, which is not a ROCm build",
                hint="name an index of ROCm builds; PyTorch's end in /whl/rocm7.2 or the like",
            )
        return version

    def hip_of(self, version: str) -> TorchHip | None:
        """Return the HIP of this torch, if its version or the index's URL tells that."""
        hip = hip_in_label(f"{version} {self.url}", f"torch {version} of {redact(self.url)}")
        return replace(hip, release=version) if hip else None

    def has(self, name: str) -> bool:
        """Tell whether it has a package of this name."""
        return self._offers(name, flat=self.is_flat)

    def set_for(
        self,
        version: str,
        gpus: Sequence[Target],
        extras: Collection[str],
        companions: Sequence[str],
    ) -> TorchSet:
        """Resolve a torch with its `extras` and `companions`, and with code for each GPU."""

        def resolved(wanted: Collection[str]) -> dict[str, str]:
            brackets = f"[{','.join(sorted(wanted))}]" if wanted else ""
            lines = [f"torch{brackets}=={version}", *(f"{name}{brackets}" for name in companions)]
            return self._resolve(lines, alone=False, flat=self.is_flat)

        processors = [Target(name) for gpu in gpus for name in members_of(gpu)]
        with events.task("looking for what torch needs"):
            found, devices = resolved(extras), set()
            if needs_device_packages(found):
                devices = {*extras, *map(device_extra, processors)}
                found = resolved(devices)
                self._check_devices(found, processors)
        self._check_family(found, processors)
        versions = {name: found[name] for name in ("torch", *among(found, "own"))}
        return TorchSet(versions, devices, {name: found[name] for name in companions})

    def _check_family(self, names: Collection[str], gpus: Sequence[Target]) -> None:
        for pattern in filter(None, map(family_pattern, names)):
            if others := [gpu for gpu in gpus if not re.fullmatch(pattern, gpu.processor)]:
                raise self._no_code_error(others)

    def _check_devices(self, names: Collection[str], gpus: Sequence[Target]) -> None:
        if not any("-device-" in name for name in names) and not gpus:
            message = f"the torch of {self.url} has its code in a package for each GPU"
            raise InputError("no-target", message, hint="name the project's GPUs with --arch")
        if lacking := [g for g in gpus if not any(n.endswith(device_extra(g)) for n in names)]:
            raise self._no_code_error(lacking)

    def _no_code_error(self, gpus: Sequence[Target]) -> MissingError:
        return MissingError(
            "torch-unavailable",
            f"the torch of {self.url} has no code for {names_of(gpus)}",
            hint="name AMD's index for all GPUs, or the one for that GPU's family",
        )

    def _offers(self, name: str, *, flat: bool) -> bool:
        with suppress(MissingError):
            return bool(self._resolve([name], alone=True, flat=flat))
        return False

    def _resolve(self, requirements: Sequence[str], *, alone: bool, flat: bool) -> dict[str, str]:
        """Return versions by name. With `alone`, of those packages only and from here only."""
        usual = find_indexes(self.settings)
        indexes = Indexes(certificates=usual.certificates, no_index=flat) if alone else usual
        if flat:
            indexes = replace(indexes, find_links=(self.url,))
        elif alone:
            indexes = replace(indexes, default=self.url)
        else:
            indexes = replace(usual, extra=(self.url, *usual.extra), merged=False, no_index=False)
        # A nightly torch pins packages that are nightlies too.
        flags = ["--no-deps"] if alone else ["--prerelease=allow"]
        if not is_offline(self.settings):
            flags.append("--refresh-package=torch")
        words = ["pip", "compile", "-", "--no-header", "--no-annotate", *flags]
        uv = Uv(
            replace(self.settings, offline=is_offline(self.settings)), indexes, has_own_cache=False
        )
        result = uv.run(*words, "--python", self.python.executable, stdin="\n".join(requirements))
        if not result.ok:
            python = "{}.{}".format(*self.python.version)
            raise MissingError(
                "torch-unavailable",
                f"cannot get {requirements[0]} for Python {python} from {self.url}",
                detail=result.stderr,
                hint="check the URL, and the project's own bounds on torch and Python",
            )
        return dict(re.findall(r"^([\w.-]+)==(\S+)", result.stdout, re.MULTILINE))
