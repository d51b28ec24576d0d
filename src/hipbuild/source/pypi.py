"""Find a project's sdist in the user's package indexes, without running any of its code."""

from collections.abc import Iterator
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

from hipbuild.base.redaction import redact
from hipbuild.network.download import TIMEOUT_SECONDS, reason_for
from hipbuild.network.indexes import find_indexes
from hipbuild.network.urls import UnreachableError, local_path
from hipbuild.settings.model import Settings


def find_sdist(
    requirement: Requirement, sha256: str | None, settings: Settings, session: requests.Session
) -> str:
    """Return the URL of the pinned sdist or, with no pin, of the newest that fits."""
    name = canonicalize_name(requirement.name)
    indexes = find_indexes(settings)
    urls = () if indexes.no_index else (*indexes.extra, indexes.default or PYPI_SIMPLE_ENDPOINT)
    failures = []
    for page in (*indexes.find_links, *(f"{url.rstrip('/')}/{name}/" for url in urls)):
        try:
            if settings.offline and not local_path(page):
                raise UnreachableError("not tried, because of --offline")
            fitting = dict(_fitting(_files_on(page, name, session), requirement, sha256))
            if not fitting:
                raise UnreachableError("it has no such sdist")
        except UnreachableError as error:
            failures.append(f"{redact(page)}: {error}")
        else:
            return _with_credentials_of(page, max(fitting, key=fitting.__getitem__))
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


def _fitting(
    files: list[DistributionPackage], requirement: Requirement, sha256: str | None
) -> Iterator[tuple[str, tuple[bool, bool, bool, Version]]]:
    """Yield the URL of each sdist that fits, with its rank."""
    for file in files:
        try:
            name, version = parse_sdist_filename(file.filename)
        except InvalidSdistFilename:
            continue
        fits = requirement.specifier.contains(version, prereleases=True)
        if fits and name == canonicalize_name(requirement.name):
            pinned = bool(sha256) and file.digests.get("sha256") == (sha256 or "").lower()
            yield file.url, (pinned, not file.is_yanked, not version.is_prerelease, version)


def _with_credentials_of(page: str, url: str) -> str:
    index, file = urlsplit(page), urlsplit(url)
    if (index.scheme, index.netloc.rpartition("@")[2]) == (file.scheme, file.netloc):
        return urlunsplit(file._replace(netloc=index.netloc))
    return url
