"""A source that is fetched and patched outside, for a container that has no git."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import msgspec
from packaging.version import Version

from hipbuild.recipe import Recipe, Resolved, Source
from hipbuild.source.chosen import ChosenSource
from hipbuild.source.patch import LoadedPatch
from hipbuild.source.provider import Fetching

_SHARED = ("origin", "subdirectory", "subdirectory_is_optional", "stated_version", "release_tag")


class Staged(msgspec.Struct, frozen=True, kw_only=True):
    title: str
    identity: str | None
    version: str | None
    origin: str
    subdirectory: str | None
    subdirectory_is_optional: bool
    stated_version: str | None
    release_tag: str | None
    tree: Path | None = None
    """None at first: its patches may depend on the container's HIP, and it may not be needed."""

    @classmethod
    def of(cls, source: ChosenSource) -> "Staged":
        provider, version = source.provider, None
        if any(condition.version for condition in source.recipe.conditions):
            version = str(source.version())
        return cls(
            title=str(provider),
            identity=provider.known_identity() if source.fetching.dry_run else provider.identity(),
            version=version,
            **{name: getattr(source, name) for name in _SHARED},
        )


class NotStagedError(Exception):
    """The build needs the tree now. `hip` is filled in by whoever knows it."""

    hip: str | None = None


@dataclass(frozen=True)
class _Provider:
    staged: Staged
    is_on_disk: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.staged.title

    def known_identity(self) -> str | None:
        return self.staged.identity

    def identity(self) -> str:
        assert self.staged.identity
        return self.staged.identity

    def hold_at(self, identity: str) -> bool:
        return identity == self.staged.identity

    def copy_to(self, folder: Path) -> None:
        if not self.staged.tree:
            raise NotStagedError
        shutil.copytree(self.staged.tree, folder, symlinks=True)


@dataclass(frozen=True, kw_only=True)
class _StagedSource(ChosenSource):
    known_version: str | None

    def prepare(self, folder: Path, recipe: Resolved, patches: Sequence[LoadedPatch]) -> Path:  # noqa: ARG002
        self.provider.copy_to(folder)
        return self.project_in(folder)

    def version(self) -> Version:
        return Version(self.known_version or "0")


def staged_source(recipe: Recipe, staged: Staged, fetching: Fetching) -> ChosenSource:
    return _StagedSource(
        recipe=recipe,
        provider=_Provider(staged),
        location=Source(),
        fetching=fetching,
        known_version=staged.version,
        **{name: getattr(staged, name) for name in _SHARED},
    )
