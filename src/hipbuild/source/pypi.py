"""Find a project's sdist in the user's package indexes, without running any of its code."""

from collections.abc import Iterator, Sequence

import requests
from packaging.requirements import Requirement
from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename
from packaging.version import Version
from pypi_simple import DistributionPackage

from hipbuild.base.python_range import allows_python
from hipbuild.base.redaction import redact
from hipbuild.base.wording import listed
from hipbuild.network.indexes import find_indexes
from hipbuild.network.urls import UnreachableError
from hipbuild.source.provider import Download, FetchOptions
from hipbuild.source.pypi_pages import download_of, files_on, is_exact, pages_of


def find_sdist(
    requirement: Requirement, sha256: str | None, fetching: FetchOptions, session: requests.Session
) -> Download:
    """Return the pinned sdist or, with no pin, the one that pip would take."""
    name, settings = canonicalize_name(requirement.name), fetching.settings
    failures = []
    for page in pages_of(name, find_indexes(settings)):
        try:
            files = files_on(page, name, session, offline=settings.offline)
            return download_of(_best(files, requirement, sha256, fetching.pythons), page)
        except UnreachableError as error:
            failures.append(f"{redact(page)}: {error}")
    raise UnreachableError("\n".join(failures))


def _best(
    files: list[DistributionPackage],
    requirement: Requirement,
    sha256: str | None,
    pythons: Sequence[tuple[int, int]],
) -> DistributionPackage:
    """Return the sdist to take, or raise with the reason why none will do."""
    sdists = sorted(_sdists_of(requirement, files), key=lambda each: each[0], reverse=True)
    if not sdists:
        only_wheels = any(file.package_type == "wheel" for file in files)
        raise UnreachableError("it has no such sdist" + (", only wheels" if only_wheels else ""))
    for _, file in sdists:
        if sha256 and file.digests.get("sha256") == sha256:
            return file
    reasons: dict[str, str] = {}
    for _, file in sdists:
        if not (reason := _why_unfit(file, requirement, pythons)):
            return file
        reasons.setdefault(reason, f"{file.filename} {reason}")
    raise UnreachableError(listed(reasons.values(), "; "))


def _sdists_of(
    requirement: Requirement, files: list[DistributionPackage]
) -> Iterator[tuple[tuple[bool, bool, Version], DistributionPackage]]:
    """Yield each sdist in the range, after its rank."""
    wants_prereleases = bool(requirement.specifier.prereleases)
    for file in files:
        try:
            name, version = parse_sdist_filename(file.filename)
        except InvalidSdistFilename:
            continue
        fits = requirement.specifier.contains(version, prereleases=True)
        if fits and name == canonicalize_name(requirement.name):
            is_welcome = wants_prereleases or not version.is_prerelease
            yield (not file.is_yanked, is_welcome, version), file


def _why_unfit(
    file: DistributionPackage, requirement: Requirement, pythons: Sequence[tuple[int, int]]
) -> str | None:
    if file.is_yanked and not is_exact(requirement):
        return f"is yanked ({file.yanked_reason or 'no reason'}), so only an exact pin takes it"
    if not all(allows_python(file.requires_python, python) for python in pythons):
        return f"needs Python {file.requires_python}; name such a one with --python"
    return None
