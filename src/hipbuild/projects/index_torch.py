"""`--torch-index`: make a project take torch, and all that must match it, from one index."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from hipbuild.base.redaction import redact
from hipbuild.gfx.target import Target
from hipbuild.projects.choice.torch_index import TorchIndex
from hipbuild.projects.formats.toml import Table
from hipbuild.projects.uv import editing
from hipbuild.projects.uv.place import Place
from hipbuild.projects.uv.pyproject import Pyproject
from hipbuild.pytorch.packages import (
    accepts_torch,
    among,
    device_extra,
    overwriting_tritons,
    patterns_of,
)


@dataclass(frozen=True, kw_only=True)
class IndexTorch:
    """The torch that a project is to take from an index."""

    index: TorchIndex
    project: Pyproject
    present: str | None
    """The version that the project has at its place, if it is to stay."""

    def version_for(self, wanted: Sequence[Requirement]) -> str:
        """Return the project's torch if it is from this index, else the newest in all bounds."""
        if self._is_routed and self.present and all(accepts_torch(w, self.present) for w in wanted):
            return self.present
        own = self.project.requirements("torch")
        bounds = [each for each in own if not self._is_our_pin(each)]
        return self.index.newest([*wanted, *bounds])

    def apply(self, version: str, gpus: Sequence[Target], companions: Sequence[str] = ()) -> str:
        """Edit the project, so that `companions` become direct too. Return the index's name."""
        project = self.project
        is_settled = self._is_routed and version == self.present
        was_here = project.torch_sources
        former = [
            n for n in among(project.setting("sources", {}), "own") if self._shares(n, was_here)
        ]
        extras = {extra for each in project.requirements("torch") for extra in each.extras}
        has_devices = not extras or set(map(device_extra, gpus)) <= extras
        is_split = "rocm-sdk-libraries" in former
        if is_settled and former and has_devices and (extras or not is_split) and not companions:
            self._keep_out_other_tritons(former)
            return str(was_here[0].get("index"))
        name = project.index_with(
            redact(self.index.url), editing.TORCH_INDEX_NAME, is_flat=self.index.is_flat
        )
        found, source = self.index.set_for(version, gpus, extras, companions), [{"index": name}]
        own = among(found.versions, "own")
        for other in set(former) - set(own):
            editing.drop(project, other)
        editing.require(project, "torch", None if is_settled else version, found.extras)
        for each in own:
            if not (is_settled and each in former):
                editing.require(project, each, found.versions[each])
        for each in companions:
            editing.require(project, each, None, found.extras)
        for each in ("torch", *own, *companions, *self._companions_to_route()):
            editing.route(project, each, source)
        self._keep_out_other_tritons(own)
        return name

    def _keep_out_other_tritons(self, own: Sequence[str]) -> None:
        project = self.project
        # An exclusion holds for every extra, group and platform.
        if project.place == Place():
            hidden = overwriting_tritons(own)
            for other in hidden:
                editing.drop(project, other)
            project.exclude(hidden, admit=["torch", *own])

    def _companions_to_route(self) -> list[str]:
        # uv refuses a source for an extra or a group that does not require the package.
        project = self.project
        names = patterns_of("companions")
        if project.place.is_optional:
            names = [name for name in names if project.own_requirements(name)]
        return list(filter(self.index.has, names))

    @property
    def _is_routed(self) -> bool:
        urls = map(self.project.address_of, self.project.torch_sources)
        return [url.rstrip("/") for url in urls] == [redact(self.index.url).rstrip("/")]

    def _is_our_pin(self, requirement: Requirement) -> bool:
        return "+" in str(requirement.specifier)

    def _shares(self, name: str, torch_sources: Sequence[Table]) -> bool:
        indexes = {source.get("index") for source in torch_sources} - {None}
        return any(source.get("index") in indexes for source in self.project.sources(name))
