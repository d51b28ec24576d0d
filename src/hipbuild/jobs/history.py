"""What the wheelhouse knows of a plan, when it is first asked."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from packaging.utils import canonicalize_name

from hipbuild.builder import Pinned, Plan
from hipbuild.errors import HipbuildError
from hipbuild.wheelhouse import Build, Manifest, Wheelhouse, builds_of, stored_summaries

_MOST_COMPARED = 50


@dataclass(frozen=True)
class History:
    plan: Plan
    house: Wheelhouse

    def requirements(self) -> Pinned | None:
        """Those of the newest build of this request, for whichever Python."""
        return next((manifest.build_requirements for manifest in self._same_request), None)

    def published(self, requirements: Pinned | None) -> Manifest | None:
        """Return the build of this request with those requirements that suits this Python."""
        wanted = requirements and requirements.redacted()
        for manifest in self._same_request:
            used = manifest.build_requirements
            if wanted and not wanted.hashes:  # A lock of 0.1.0 pins only the versions.
                used = Pinned(used.asked, used.pins)
            same = wanted and (used.pins, used.hashes) == (wanted.pins, wanted.hashes)
            if same and (
                manifest.kind == "binary" or self.plan.interpreter.can_install(manifest.tag)
            ):
                return manifest
        return None

    def what_changed(self) -> str | None:
        """How the plan differs from the nearest published build of its recipe, if there is one."""
        inputs = self.plan.inputs
        recent = [build for build in self._own_builds if build.recipe][:_MOST_COMPARED]
        earlier = (self.house.manifest(build.name, build.file).inputs for build in recent)
        changes = [[name for name in inputs if old.get(name) != inputs[name]] for old in earlier]
        if not changes:
            return None
        nearest = min(changes, key=len)
        # Placeholders mostly repeat the targets and the options.
        named = [name for name in nearest if name != "placeholders"] or nearest
        return ", ".join(named) or "Python or build requirements"

    @property
    def _likely_project(self) -> str:
        return canonicalize_name(self.plan.recipe.name)

    @cached_property
    def _own_builds(self) -> list[Build]:
        return _newest_first(builds_of(self.house, self._likely_project))

    @cached_property
    def _same_request(self) -> list[Manifest]:
        """The newest first."""
        for builds in chain([self._own_builds], self._builds_by_other_names()):
            if found := [b for b in builds if b.request_key == self.plan.request_key]:
                return [self.house.manifest(build.name, build.file) for build in found]
        return []

    def _builds_by_other_names(self) -> Iterator[list[Build]]:
        """A wheel need not be named as its recipe is."""
        summaries = stored_summaries(self.house)
        for project in self.house.projects():
            known = summaries.get(project)
            if not known or self.plan.recipe.name in known.recipes:
                with suppress(HipbuildError):  # Another project's record must not stop this one.
                    yield _newest_first(builds_of(self.house, project))


def _newest_first(builds: list[Build]) -> list[Build]:
    return sorted(builds, key=lambda build: build.created, reverse=True)
