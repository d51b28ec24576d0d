"""Find the credentials to download a file from a package index, where uv and pip look for them."""

import shutil
from collections.abc import Iterable
from os.path import commonpath
from urllib.parse import SplitResult, quote, unquote, urlsplit

from hipbuild.base import process


def in_netrc(url: str) -> bool:
    """Return whether ~/.netrc has an entry for the URL's host."""
    from requests.utils import get_netrc_auth

    return bool(get_netrc_auth(url))


def with_credentials(url: str, indexes: Iterable[str], *, uses_keyring: bool) -> str | None:
    """Return `url` with the user's credentials added, or None if no credentials are found.

    Credentials come from the URL in `indexes` that has the same host and the longest common path,
    since a host may serve several indexes with different tokens. If they are in ~/.netrc, `url` is
    returned unchanged.
    """
    file = urlsplit(url)
    same_host = [
        index
        for index in map(urlsplit, indexes)
        if index.username is not None and _origin(index) == _origin(file)
    ]
    index = max(same_host, key=lambda each: commonpath([each.path or "/", file.path]), default=file)
    password = index.password
    if password is None and in_netrc(url):
        return url  # The download reads ~/.netrc itself.
    if index.username is None:
        return None
    if password is None and uses_keyring:
        password = _from_keyring(index)
    # A user name with no password is a token.
    return file._replace(netloc=f"{index.username}:{password or ''}@{_host(file)}").geturl()


def _from_keyring(index: SplitResult) -> str | None:
    """Return the URL-quoted password that `keyring` stores for an index or its host, or None."""
    if shutil.which("keyring"):
        for service in (index._replace(netloc=_host(index)).geturl(), _host(index)):
            result = process.run(["keyring", "get", service, unquote(index.username or "")])
            if result.ok and result.stdout.strip():
                return quote(result.stdout.strip(), safe="")
    return None


def _host(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _origin(url: SplitResult) -> tuple[str, str]:
    return url.scheme, _host(url).lower().removesuffix(":443" if url.scheme == "https" else ":80")
