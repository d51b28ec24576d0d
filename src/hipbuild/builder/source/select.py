"""Select a build's source: the recipe's default, a listed version, `--ref` or `--source`."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.base.network.packages import PackageFinder
from hipbuild.base.network.urls import Download
from hipbuild.base.paths import absolute
from hipbuild.base.redaction import for_records, hide_path_of, redact
from hipbuild.builder.source.archive import ArchiveSource, RemoteArchive
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.builder.source.directory import DirectorySource
from hipbuild.builder.source.git import GitSource, is_remote, is_repository
from hipbuild.builder.source.provider import FetchOptions, Provider
from hipbuild.builder.source.times import mentions_times
from hipbuild.recipe.lookup import RecipeFile, known_version
from hipbuild.recipe.model import Recipe, Source
from hipbuild.recipe.options import check_text
from hipbuild.wheelhouse.status import INDEX_DIRECTORY

# Matches v1.2 and b6789, but not a commit hash.
_RELEASE_TAG = re.compile(r"\d\.\d|^[a-z]\d{1,5}$")
_WHEELHOUSE_INDEX = re.compile(rf"/{INDEX_DIRECTORY}/gfx[\w-]+/simple/?$")


class _Selection(NamedTuple):
    """A source, and how the build's records describe it."""

    provider: Provider
    location: Source
    origin: str
    ref: str | None
    listed: Source | None = None
    """The recipe's entry for this source, if it has one."""


def choose_source(
    file: RecipeFile, fetching: FetchOptions, *, ref: str | None, local: Path | None
) -> ChosenSource:
    """Choose the source of a build, without using the network."""
    recipe = file.recipe
    check_text("--ref", ref or "", code="bad-ref")
    if file.requested_as and (ref or local):
        message = f"{file.requested_as} cannot be combined with --ref or --source"
        raise InputError("bad-usage", message, hint=f"write only the recipe's name: {recipe.name}")
    if local:
        selection = _select_local(local, recipe, ref, fetching)
    else:
        selection = _select_from_recipe(file, ref, fetching)
    provider, location, origin, ref, listed = selection
    if isinstance(provider, GitSource):
        provider.with_submodules = recipe.submodules
    if isinstance(provider, RemoteArchive) and file.requested_as:
        provider.warns_if_unpinned = False  # The recipe has no entry in which to pin it.
    if isinstance(provider, DirectorySource):
        provider = replace(provider, recipe_compares_times=_compares_times(file))
    version = listed.version if listed else None
    return ChosenSource(
        recipe=recipe,
        provider=provider,
        location=location,
        fetching=fetching,
        origin=origin,
        subdirectory=(listed or recipe.source).subdirectory,
        stated_version=version or (None if ref and not listed else recipe.version),
        release_tag=ref if ref and _RELEASE_TAG.search(ref) else None,
        extra_sources={
            name: provider_for(source, file.path.parent, fetching)
            for name, source in recipe.fetch.items()
        },
    )


def _select_local(
    path: Path, recipe: Recipe, ref: str | None, fetching: FetchOptions
) -> _Selection:
    """Select `--source PATH`: its working tree or, with `--ref`, one of its commits."""
    if not ref:
        provider = _local(path, "--source", fetching)
        return _Selection(provider, Source(path=str(path)), "--source", None)
    if listed := known_version(recipe, ref):
        ref = listed.ref or listed.commit or ref
    if not is_repository(path):
        message = f"cannot check out {ref}: {path} is not the root of a git repository"
        raise InputError("bad-ref", message, hint="leave out --ref to build it as it is")
    repository = GitSource(str(path), ref, None, replace(fetching, update=True))
    return _Selection(repository, Source(git=str(path), ref=ref), "--source", ref, listed)


def _select_from_recipe(file: RecipeFile, ref: str | None, fetching: FetchOptions) -> _Selection:
    """Select a source that the recipe lists, or else a ref in the project's repository."""
    recipe = file.recipe
    if listed := known_version(recipe, ref) if ref else recipe.source:
        versioned = msgspec.structs.replace(listed, version=listed.version or recipe.version)
        provider = provider_for(versioned, file.path.parent, fetching)
        return _Selection(provider, listed, _origin(listed), listed.ref, listed)
    if repository := recipe.source.git or recipe.repository:
        url = _git_url(repository, file.path.parent)
        events.warn(f"the recipe {recipe.name} does not list {ref}, so this build is untested")
        provider = GitSource(url, ref, None, fetching)
        return _Selection(provider, Source(git=url, ref=ref), f"--ref {ref}", ref)
    versions = ", ".join(filter(None, (recipe.source.version, *recipe.versions))) or "none"
    raise InputError(
        "bad-ref",
        f"the recipe {recipe.name} has no version {ref}, and no git repository to search",
        hint=f"known versions: {versions}; or build from a copy with --source PATH",
    )


def _compares_times(file: RecipeFile) -> bool:
    """Return whether the recipe may make the build depend on file modification times.

    It may if it runs make, or if one of its patches mentions make or file times.
    """
    runs_make = any(part.make for part in file.recipe.parts)
    return runs_make or any(mentions_times(file.locate(each.file)) for each in file.recipe.patch)


def _origin(source: Source) -> str:
    """Return a source's location without its version, such as "pypi flash-attn".

    Leaving the version out lets the wheelhouse treat a new version as an update of the same build.
    """
    if source.pypi:
        return f"pypi {canonicalize_name(Requirement(source.pypi).name)}"
    if source.git and is_remote(source.git):
        return for_records(f"git {redact(source.git)}")
    if source.url and is_remote(source.url):
        return for_records(f"url {redact(source.url).rpartition('/')[0]}")
    return source.kinds[0]


def _git_url(url: str, base: Path) -> str:
    return url if is_remote(url) or url.startswith("file:") else str(absolute(url, base))


def provider_for(source: Source, base: Path, fetching: FetchOptions) -> Provider:
    """Return the provider that fetches a source. A relative path is resolved against `base`."""
    if source.git:
        return GitSource(_git_url(source.git, base), source.ref, source.commit, fetching)
    if source.pypi:
        requirement = Requirement(source.pypi)
        if source.version and not requirement.specifier:
            requirement.specifier = SpecifierSet(f"=={source.version}")
        return RemoteArchive(
            f"the sdist of {requirement}",
            source.sha256,
            fetching,
            partial(_find_sdist, requirement, fetching),
            mirror_hint="the setting index-url, UV_DEFAULT_INDEX or PIP_INDEX_URL",
            chosen_for=fetching.pythons,
        )
    if url := source.url:
        hide_path_of(url)
        mirror_hint = "change url in a copy of the recipe, or set HTTPS_PROXY"
        return RemoteArchive(url, source.sha256, fetching, lambda _: Download(url), mirror_hint)
    return _local(absolute(source.path or ".", base), "the recipe's path", fetching)


def _find_sdist(requirement: Requirement, fetching: FetchOptions, sha256: str | None) -> Download:
    # Skip wheelhouses: they list the package's name but have no sdist, which would end the search.
    indexes = fetching.indexes()
    others = tuple(url for url in indexes.extra if not _WHEELHOUSE_INDEX.search(url))
    finder = PackageFinder(replace(indexes, extra=others), fetching.offline)
    return finder.sdist(requirement, sha256, min(fetching.pythons, default=None))


def identity_of_local(path: Path, fetching: FetchOptions) -> str:
    """Return the content hash of a local file, or of the source files in a local directory."""
    source = _local(path, "a build requirement", fetching)
    return source.content_identity() if isinstance(source, DirectorySource) else source.identity()


def _local(path: Path, named_by: str, fetching: FetchOptions) -> Provider:
    if path.is_dir():
        return DirectorySource(path, fetching.own_dirs)
    if path.is_file():
        return ArchiveSource(path, fetching.value_cache.sha256_of(path))
    raise InputError(
        "missing-source",
        f"{named_by} is {path}, which is not a file or a directory",
        hint="specify a directory or an archive; a path in a recipe is relative to the recipe",
    )
