"""A source that is fetched and patched outside, for a container that has no git."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.version import Version

from hipbuild.base.errors import MissingError
from hipbuild.builder.source.chosen import ChosenSource, SourceFacts
from hipbuild.builder.source.patch import LoadedPatch
from hipbuild.builder.source.provider import FetchOptions, Provider
from hipbuild.recipe.model import Recipe, Source
from hipbuild.recipe.resolve import Resolved


class Staged(msgspec.Struct, frozen=True, kw_only=True):
    """What a container is told of its source."""

    title: str
    facts: SourceFacts
    version: str | None
    subdirectory_is_optional: bool
    stated_version: str | None
    tree: Path | None = None
    """The patched source. There is none where the container has nothing to build."""

    @classmethod
    def of(cls, source: ChosenSource) -> "Staged":
        """Describe `source`, as yet without its tree."""
        is_asked = any(condition.version for condition in source.recipe.conditions)
        return cls(
            title=str(source.provider),
            facts=source.facts(),
            version=str(source.version()) if is_asked else None,
            subdirectory_is_optional=source.subdirectory_is_optional,
            stated_version=source.stated_version,
        )


@dataclass(frozen=True)
class _StagedProvider(Provider):
    staged: Staged

    def __str__(self) -> str:
        return self.staged.title

    def identity(self) -> str:
        assert self.staged.facts.identity
        return self.staged.facts.identity

    def copy_to(self, folder: Path) -> None:
        if not self.staged.tree:
            message = "the published build has just vanished, and its source is not at hand"
            raise MissingError("source-unreachable", message, hint="run this again")
        shutil.copytree(self.staged.tree, folder, symlinks=True)


@dataclass(frozen=True, kw_only=True)
class _StagedSource(ChosenSource):
    staged: Staged

    def facts(self) -> SourceFacts:
        return self.staged.facts

    def prepare(self, folder: Path, recipe: Resolved, patches: Sequence[LoadedPatch]) -> Path:  # noqa: ARG002
        return self._check_out(folder)

    def version(self) -> Version:
        return Version(self.staged.version or "0")


def staged_source(recipe: Recipe, staged: Staged, fetching: FetchOptions) -> ChosenSource:
    """Return the source that a container builds from."""
    return _StagedSource(
        recipe=recipe,
        provider=_StagedProvider(staged),
        location=Source(),
        fetching=fetching,
        staged=staged,
        origin=staged.facts.origin,
        subdirectory=staged.facts.subdirectory,
        subdirectory_is_optional=staged.subdirectory_is_optional,
        stated_version=staged.stated_version,
        release_tag=staged.facts.release_tag,
    )
