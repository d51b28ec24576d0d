"""Find a project's sdist in the user's package indexes, without running any of its code."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit, urlunsplit

import requests
from packaging.requirements import Requirement
from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename
from packaging.version import Version
from pypi_simple import (
    ACCEPT_ANY,
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    Link,
    ProjectPage,
    UnsupportedContentTypeError,
    UnsupportedRepoVersionError,
)

from hipbuild.base.python_range import allows_python
from hipbuild.base.redaction import redact
from hipbuild.base.wording import listed
from hipbuild.network.download import TIMEOUT_SECONDS, reason_for
from hipbuild.network.indexes import find_indexes
from hipbuild.network.urls import UnreachableError, local_path
from hipbuild.source.provider import Download, FetchOptions


def find_sdist(
    requirement: Requirement, sha256: str | None, fetching: FetchOptions, session: requests.Session
) -> Download:
    """Return the pinned sdist or, with no pin, the one that pip would take."""
    name, settings = canonicalize_name(requirement.name), fetching.settings
    indexes = find_indexes(settings)
    urls = () if indexes.no_index else (*indexes.extra, indexes.default or PYPI_SIMPLE_ENDPOINT)
    failures = []
    for page in (*indexes.find_links, *(f"{url.rstrip('/')}/{name}/" for url in urls)):
        try:
            if settings.offline and not local_path(page):
                raise UnreachableError("not tried, because of --offline")
            best = _best(_files_on(page, name, session), requirement, sha256, fetching.pythons)
        except UnreachableError as error:
            failures.append(f"{redact(page)}: {error}")
        else:
            return Download(_with_credentials_of(page, best.url), best.digests)
    raise UnreachableError("\n".join(failures))


def _files_on(page: str, name: str, session: requests.Session) -> list[DistributionPackage]:
    path = local_path(page)
    try:
        if not path:
            response = session.get(page, headers={"Accept": ACCEPT_ANY}, timeout=TIMEOUT_SECONDS)
            response.raise_for_status()
            return ProjectPage.from_response(response, name).packages
        html = path / "index.html" if path.is_dir() else path
        if html.is_file():
            return ProjectPage.from_html(name, html.read_bytes(), html.as_uri()).packages
        links = (Link(text=file.name, url=file.as_uri(), attrs={}) for file in path.glob("*"))
        return [DistributionPackage.from_link(link, name) for link in links]
    except requests.RequestException as error:
        raise UnreachableError(reason_for(error)) from error
    except (OSError, ValueError, UnsupportedContentTypeError, UnsupportedRepoVersionError) as error:
        raise UnreachableError("it is not a readable package index") from error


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
    clauses = requirement.specifier
    is_exact = any(each.operator in ("==", "===") and "*" not in each.version for each in clauses)
    if file.is_yanked and not is_exact:
        return f"is yanked ({file.yanked_reason or 'no reason'}), so only an exact pin takes it"
    if not all(allows_python(file.requires_python, python) for python in pythons):
        return f"needs Python {file.requires_python}; name such a one with --python"
    return None


def _with_credentials_of(page: str, url: str) -> str:
    index, file = urlsplit(page), urlsplit(url)
    if (index.scheme, index.netloc.rpartition("@")[2]) == (file.scheme, file.netloc):
        return urlunsplit(file._replace(netloc=index.netloc))
    return url
