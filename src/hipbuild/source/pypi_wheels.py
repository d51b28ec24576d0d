"""Find the wheel that an installer would take from the user's package indexes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import requests
from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import (
    BuildTag,
    canonicalize_name,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version
from pypi_simple import DistributionPackage

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.base.python_range import allows_python
from hipbuild.base.wording import listed
from hipbuild.network.indexes import find_indexes
from hipbuild.network.urls import UnreachableError
from hipbuild.settings.model import Settings
from hipbuild.source.provider import Download
from hipbuild.source.pypi_pages import NoSuchPageError, download_of, files_on, is_exact, pages_of
from hipbuild.source.select import words_to_build

_OTHER_INDEX = "name another index in the setting index-url, UV_DEFAULT_INDEX or PIP_INDEX_URL"


@dataclass(frozen=True)
class _Offer:
    """One file of the project, and the page that lists it."""

    file: DistributionPackage
    page: str
    version: Version
    tags: frozenset[Tag] = frozenset()
    """An sdist has none."""
    build: BuildTag = ()


def find_wheel(
    requirement: Requirement,
    python: tuple[int, int],
    tags: Sequence[Tag],
    settings: Settings,
    session: requests.Session,
) -> tuple[str, Download]:
    """Return the wheel's name, and where it is. `tags` are those that suit, the best first."""
    offers = _in_range(_offers(requirement, settings, session), requirement)
    places = {tag: -place for place, tag in reversed(list(enumerate(tags)))}

    def rank(offer: _Offer) -> tuple[object, ...]:
        is_welcome = bool(requirement.specifier.prereleases) or not offer.version.is_prerelease
        fit = max((places[tag] for tag in offer.tags if tag in places), default=-len(tags))
        return not offer.file.is_yanked, is_welcome, offer.version, fit, offer.build

    usable = [
        offer
        for offer in offers
        if allows_python(offer.file.requires_python, python)
        and not (offer.tags and offer.tags.isdisjoint(places))
    ]
    # If that is an sdist, an older wheel says nothing of what would be installed.
    best = max(usable or offers, key=rank)
    if usable and best.tags:
        return best.file.filename, download_of(best.file, best.page)
    older = max((offer for offer in usable if offer.tags), key=rank, default=None)
    release = [offer for offer in offers if offer.version == best.version]
    hint = _cure_for_no_wheel(requirement.name, release, older, tags, settings)
    raise _no_wheel(f"{requirement.name} {best.version}", release, python, tags[0], hint)


def _offers(
    requirement: Requirement, settings: Settings, session: requests.Session
) -> list[_Offer]:
    """Return the project's files. pip reads every index; uv stops at the first with the name."""
    name, indexes = canonicalize_name(requirement.name), find_indexes(settings)
    pages = pages_of(name, indexes)
    offers: list[_Offer] = []
    failures = []
    for page in pages:
        try:
            found = list(
                _parsed(page, name, files_on(page, name, session, offline=settings.offline))
            )
        except NoSuchPageError:
            continue
        except UnreachableError as error:
            failures.append(f"{page}: {error}")
            continue
        offers += found
        if found and not indexes.merged and page not in indexes.find_links:
            break
    if failures and not offers:
        raise out_of_reach(requirement, "\n".join(failures), offline=settings.offline)
    if not offers:
        raise MissingError(
            "unknown-package",
            f"no package index has {requirement.name}",
            detail="\n".join(f"looked in {page}" for page in pages),
            hint=f"check the name, or {_OTHER_INDEX}",
        )
    for failure in failures:
        events.warn(f"an index is left out, and may have another wheel: {failure}")
    return offers


def _parsed(page: str, name: str, files: Sequence[DistributionPackage]) -> Iterator[_Offer]:
    for file in files:
        with suppress(ValueError):  # A page may link to anything.
            if file.filename.endswith(".whl"):
                project, version, build, tags = parse_wheel_filename(file.filename)
                offer = _Offer(file, page, version, tags, build)
            else:
                project, version = parse_sdist_filename(file.filename)
                offer = _Offer(file, page, version)
            if project == name:
                yield offer


def _in_range(offers: Sequence[_Offer], requirement: Requirement) -> list[_Offer]:
    meant = [o for o in offers if requirement.specifier.contains(o.version, prereleases=True)]
    if live := [offer for offer in meant if is_exact(requirement) or not offer.file.is_yanked]:
        return live
    fault = "is yanked, so only an exact pin takes it" if meant else "is in no package index"
    versions = sorted({offer.version for offer in meant or offers}, reverse=True)
    raise MissingError(
        "unknown-version",
        f"{requirement} {fault}",
        hint=f"write pypi:{requirement.name}==VERSION, with one of {listed(versions)}",
    )


def _cure_for_no_wheel(
    name: str,
    release: Sequence[_Offer],
    older: _Offer | None,
    tags: Sequence[Tag],
    settings: Settings,
) -> str:
    cures = []
    platforms = {tag.platform for offer in release for tag in offer.tags}
    if any(tag.platform in platforms for tag in tags):
        cures.append("name another Python with --python")
    if not all(offer.tags for offer in release):
        words = words_to_build(Requirement(f"{name}=={release[0].version}"), settings)
        cures.append(f"build it: hipbuild wheel {words}")
    if older:
        cures.append(f"read the newest that has one: pypi:{name}=={older.version}")
    return "; or ".join(cures) or "build it from its repository: hipbuild wheel git+URL"


def _no_wheel(
    title: str, release: Sequence[_Offer], python: tuple[int, int], own: Tag, hint: str
) -> MissingError:
    """Return the error for a release of which no wheel can be installed here."""
    wheels = [offer.file for offer in release if offer.tags]
    if not wheels:
        return MissingError("sdist-only", f"{title} has an sdist, and no wheel", hint=hint)
    lines = (
        f"{file.filename} (for Python {file.requires_python})"
        if not allows_python(file.requires_python, python)
        else file.filename
        for file in wheels
    )
    return MissingError(
        "no-fitting-wheel",
        f"{title} has no wheel for Python {python[0]}.{python[1]} on {own.platform}",
        detail=listed(lines, "\n"),
        hint=hint,
    )


def out_of_reach(requirement: Requirement, detail: str, *, offline: bool) -> MissingError:
    """Return the error for a wheel, or a page, that cannot be fetched."""
    message, hint = f"cannot fetch the wheel of {requirement}", f"try again, or {_OTHER_INDEX}"
    if offline:
        message = f"the wheel of {requirement} is not in the cache, and this is --offline"
        hint = "run this once without --offline, or name a wheel that is on this machine"
    return MissingError("index-unreachable", message, detail=detail, hint=hint)
