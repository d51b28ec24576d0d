"""What the wheelhouse knows of a plan, when it is first asked."""

from dataclasses import dataclass
from functools import cached_property

from packaging.utils import canonicalize_name

from hipbuild.builder import Pinned, Plan
from hipbuild.errors import HipbuildError
from hipbuild.wheelhouse import Manifest, Wheelhouse


@dataclass(frozen=True)
class History:
    plan: Plan
    house: Wheelhouse

    def requirements(self) -> Pinned | None:
        """Those of the newest build of this request, for whichever Python."""
        return next((manifest.build_requirements for manifest in self._same_request), None)

    def published(self, requirements: Pinned | None) -> Manifest | None:
        for manifest in self._same_request:
            same = manifest.build_requirements == requirements
            if same and (
                manifest.kind == "binary" or self.plan.interpreter.can_install(manifest.tag)
            ):
                return manifest
        return None

    def what_changed(self) -> str | None:
        """How the plan differs from the nearest published build of its recipe, if there is one."""
        inputs = self.plan.inputs
        changes = [
            [name for name in inputs if manifest.inputs.get(name) != inputs[name]]
            for manifest in self.house.manifests(self._likely_project)
        ]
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
    def _same_request(self) -> list[Manifest]:
        """The newest first. A wheel need not be named as its recipe is."""
        for project in sorted(self.house.projects(), key=lambda name: name != self._likely_project):
            try:
                manifests = self.house.manifests(project)
            except HipbuildError:
                if project == self._likely_project:
                    raise
                continue  # Another project's unreadable record must not stop this one.
            if found := [m for m in manifests if m.request_key == self.plan.request_key]:
                return found
        return []
