"""Read a project's pages in the user's package indexes."""

from urllib.parse import urlsplit, urlunsplit

import requests
from packaging.requirements import Requirement
from pypi_simple import (
    ACCEPT_ANY,
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    Link,
    ProjectPage,
    UnsupportedContentTypeError,
    UnsupportedRepoVersionError,
)

from hipbuild.network.download import TIMEOUT_SECONDS, reason_for
from hipbuild.network.indexes import Indexes
from hipbuild.network.urls import UnreachableError, local_path
from hipbuild.source.provider import Download


class NoSuchPageError(UnreachableError):
    """The index answers, and does not have the project."""


def pages_of(name: str, indexes: Indexes) -> list[str]:
    """Return the pages that may list a project's files, in the order in which they count."""
    urls = () if indexes.no_index else (*indexes.extra, indexes.default or PYPI_SIMPLE_ENDPOINT)
    return [*indexes.find_links, *(f"{url.rstrip('/')}/{name}/" for url in urls)]


def files_on(
    page: str, name: str, session: requests.Session, *, offline: bool
) -> list[DistributionPackage]:
    """Return the files that a page or a folder lists. Some may be of other projects."""
    path = local_path(page)
    if offline and not path:
        raise UnreachableError("not tried, because of --offline")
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
        is_absent = error.response is not None and error.response.status_code == 404
        raise (NoSuchPageError if is_absent else UnreachableError)(reason_for(error)) from error
    except (OSError, ValueError, UnsupportedContentTypeError, UnsupportedRepoVersionError) as error:
        raise UnreachableError("it is not a readable package index") from error


def download_of(file: DistributionPackage, page: str) -> Download:
    """Return where a file is. On the page's own site, it gets the page's credentials."""
    index, url = urlsplit(page), urlsplit(file.url)
    if (index.scheme, index.netloc.rpartition("@")[2]) == (url.scheme, url.netloc):
        return Download(urlunsplit(url._replace(netloc=index.netloc)), file.digests)
    return Download(file.url, file.digests)


def is_exact(requirement: Requirement) -> bool:
    """Tell whether a requirement names one version. Only such a one takes a yanked file."""
    clauses = requirement.specifier
    return any(each.operator in ("==", "===") and "*" not in each.version for each in clauses)
