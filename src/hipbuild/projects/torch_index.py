"""`--torch-index`: a ROCm torch and all that must match it, from one index."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.redaction import redact
from hipbuild.interpreter import Interpreter
from hipbuild.network.indexes import Indexes, find_indexes
from hipbuild.network.uv import Uv
from hipbuild.projects.pyproject import Pyproject
from hipbuild.pytorch.hip import TorchHip, hip_in_label
from hipbuild.pytorch.packages import among, overwriting_tritons, patterns_of
from hipbuild.settings.model import Settings

_INDEX_NAME = "pytorch-rocm"
_NOT_ROCM = re.compile(r"\+(cu\d|cpu|xpu)")


@dataclass(frozen=True, kw_only=True)
class TorchIndex:
    """An index of ROCm builds of torch, as one project and its Python see it."""

    url: str
    project: Pyproject
    python: Interpreter
    settings: Settings
    upgrade: bool

    def version_for(self, wanted: Sequence[Requirement]) -> str:
        """Return the project's torch if it is from this index, else the newest in all bounds."""
        pins = self.project.pins("torch")
        if self._is_routed and pins and not (self.upgrade or wanted):
            return pins[0]
        is_ours = pins and ("+" in pins[0] or self._is_routed)
        own = [] if is_ours else self.project.requirements("torch")
        bounds = [str(each.specifier) for each in (*wanted, *own) if each.specifier]
        asked = f"torch{SpecifierSet(','.join(bounds))}"
        with events.task("looking for torch"):
            version = self._resolve(asked, alone=True)["torch"]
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

    def apply(self, version: str) -> str:
        """Make the project take this torch from here. Return the index's name in the project."""
        project = self.project
        is_settled = self._is_routed and project.pins("torch") == [version]
        routed, of_torch = project.setting("sources", {}), project.sources("torch")
        former = among((name for name in routed if project.sources(name) == of_torch), "own")
        index = project.index_with(redact(self.url), _INDEX_NAME)
        if is_settled and former:
            project.exclude(overwriting_tritons(former))
            return index
        with events.task("looking for torch's Triton"):
            resolved = self._resolve(f"torch=={version}", alone=False)
            offered = [name for name in patterns_of("companions") if self._has(name)]
        own = among(resolved, "own")
        hidden = overwriting_tritons(own)
        for name in {*former, *hidden} - set(own):
            project.drop(name)
            project.route(name, [])
        for name in ("torch", *own):
            project.require(name, resolved[name])
        for name in ("torch", *own, *offered):
            project.route(name, [{"index": index}])
        project.exclude(hidden, admit=["torch", *own])
        return index

    @property
    def _is_routed(self) -> bool:
        urls = [self.project.index_url(s.get("index")) for s in self.project.sources("torch")]
        return [str(url).rstrip("/") for url in urls] == [redact(self.url).rstrip("/")]

    def _has(self, name: str) -> bool:
        try:
            return bool(self._resolve(name, alone=True))
        except MissingError:
            return False

    def _resolve(self, requirement: str, *, alone: bool) -> dict[str, str]:
        """Return versions by name. With `alone`, of that package only and from here only."""
        usual = find_indexes(self.settings)
        indexes = Indexes(default=self.url, certificates=usual.certificates)
        if not alone:
            indexes = replace(usual, extra=(self.url, *usual.extra), merged=False, no_index=False)
        words = ["pip", "compile", "-", "--no-header", "--no-annotate"]
        flags = ["--no-deps"] if alone else []
        if not self.settings.offline:
            flags.append("--refresh-package=torch")
        uv = Uv(self.settings, indexes)
        result = uv.run(*words, "--python", self.python.executable, *flags, stdin=requirement)
        if not result.ok:
            python = "{}.{}".format(*self.python.version)
            raise MissingError(
                "torch-unavailable",
                f"cannot get {requirement} for Python {python} from {self.url}",
                detail=result.stderr,
                hint="check the URL, and the project's own bounds on torch and Python",
            )
        return dict(re.findall(r"^([\w.-]+)==(\S+)", result.stdout, re.MULTILINE))
