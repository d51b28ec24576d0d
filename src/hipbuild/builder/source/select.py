"""Which source a build uses: the recipe's, one of its known versions, `--ref` or `--source`."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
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
from hipbuild.builder.source.folder import FolderSource, mentions_times
from hipbuild.builder.source.git import GitSource, is_remote, is_repository
from hipbuild.builder.source.provider import FetchOptions, Provider
from hipbuild.recipe.lookup import RecipeFile, known_version
from hipbuild.recipe.model import Source
from hipbuild.recipe.options import check_text
from hipbuild.wheelhouse.status import INDEX_FOLDER

# As in v1.2 or b6789, and not a commit.
_RELEASE_TAG = re.compile(r"\d\.\d|^[a-z]\d{1,5}$")
_WHEELHOUSE_INDEX = re.compile(rf"/{INDEX_FOLDER}/gfx[\w-]+/simple/?$")


def choose_source(
    file: RecipeFile, fetching: FetchOptions, *, ref: str | None, local: Path | None
) -> ChosenSource:
    """Choose the source of a build, without touching the network."""
    recipe = file.recipe
    check_text("--ref", ref or "", code="bad-ref")
    known = known_version(recipe, ref) if ref else recipe.source
    provider: Provider
    if local and ref:
        if known:
            ref = known.ref or known.commit or ref
        if not is_repository(local):
            message = f"{local} is not the top of a git repository, so it has no {ref}"
            raise InputError("bad-ref", message, hint="leave out --ref, to build it as it is")
        provider = GitSource(str(local), ref, None, replace(fetching, update=True))
        origin, location = "--source", Source(git=str(local), ref=ref)
    elif local:
        provider, origin, known = _local(local, "--source", fetching), "--source", None
        location = Source(path=str(local))
    elif known:
        versioned = msgspec.structs.replace(known, version=known.version or recipe.version)
        provider = provider_for(versioned, file.path.parent, fetching)
        origin, ref, location = _origin(known), known.ref, known
    elif repository := recipe.source.git or recipe.repository:
        url = _git_url(repository, file.path.parent)
        location = Source(git=url, ref=ref)
        provider, origin = GitSource(url, ref, None, fetching), f"--ref {ref}"
        events.warn(f"the recipe {recipe.name} does not know {ref}, so this build is untested")
    else:
        versions = ", ".join(filter(None, (recipe.source.version, *recipe.versions))) or "none"
        raise InputError(
            "bad-ref",
            f"{recipe.name} knows no version {ref}, and names no git repository to look in",
            hint=f"known versions: {versions}; or build from a copy with --source PATH",
        )
    if isinstance(provider, GitSource):
        provider.with_submodules = recipe.submodules
    if isinstance(provider, FolderSource):
        provider = replace(provider, recipe_compares_times=_compares_times(file))
    version = known.version if known else None
    return ChosenSource(
        recipe=recipe,
        provider=provider,
        location=location,
        fetching=fetching,
        origin=origin,
        subdirectory=(known or recipe.source).subdirectory,
        stated_version=version or (None if ref and not known else recipe.version),
        release_tag=ref if ref and _RELEASE_TAG.search(ref) else None,
        further={
            name: provider_for(each, file.path.parent, fetching)
            for name, each in recipe.fetch.items()
        },
    )


def _compares_times(file: RecipeFile) -> bool:
    """Return whether the recipe runs make, or has a patch that may compare the times of files."""
    runs_make = any(part.make for part in file.recipe.parts)
    return runs_make or any(mentions_times(file.locate(each.file)) for each in file.recipe.patch)


def requirement_in(asked: str) -> Requirement:
    """Read `pypi:NAME`, which may have a version or a range. Extras are dropped."""
    hint = "write pypi:NAME, or pypi:NAME==VERSION"
    try:
        requirement = Requirement(asked.removeprefix("pypi:"))
    except InvalidRequirement as error:
        raise InputError("bad-usage", f"{asked} names no package", hint=hint) from error
    if requirement.url or requirement.marker:
        raise InputError("bad-usage", f"{asked} has a URL or a marker", hint=hint)
    return Requirement(f"{requirement.name}{requirement.specifier}")


def _origin(source: Source) -> str:
    # The place alone: a new commit or file from there is an update, not a variant.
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
    """Return what fetches a source. A relative path starts at `base`."""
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
    # A wheelhouse has the name of each package that was built, and never an sdist.
    indexes = fetching.indexes()
    others = tuple(url for url in indexes.extra if not _WHEELHOUSE_INDEX.search(url))
    finder = PackageFinder(replace(indexes, extra=others), fetching.offline)
    return finder.sdist(requirement, sha256, min(fetching.pythons, default=None))


def identity_of_local(path: Path, fetching: FetchOptions) -> str:
    """Return the hash of a file, or of the files that a directory would give to a build."""
    source = _local(path, "a build requirement", fetching)
    return source.content_identity() if isinstance(source, FolderSource) else source.identity()


def _local(path: Path, named_by: str, fetching: FetchOptions) -> Provider:
    if path.is_dir():
        return FolderSource(path, fetching.own_dirs)
    if path.is_file():
        return ArchiveSource(path, fetching.memo.sha256_of(path))
    raise InputError(
        "missing-source",
        f"{named_by} is {path}, which is not a file or a directory",
        hint="specify a directory or an archive; a path in a recipe is relative to the recipe",
    )
