"""Pinned build requirements, and their redacted form without passwords or paths."""

import re
from collections.abc import Callable, Iterable

import msgspec
from packaging.utils import canonicalize_name

from hipbuild.base.redaction import URL, fingerprint, redact, shorten_to_host, without_credentials

_NAME_AND_VERSION = re.compile(r"\s*([\w.-]*)(==[^\s;]+)?")
_GIT_REVISION = re.compile(r"(git\+[^/]*//[^/]*/[^@#]*)(@[^#]*)?(#.*)?")
_SHORTENED_URL = re.compile(r"\.\.\.[0-9a-f]{16}")


class Pinned(msgspec.Struct, frozen=True):
    """The requirements that a build requested, and the versions and hashes they resolved to."""

    asked: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()
    """The resolved requirements, with markers so that the build key is the same for any Python."""
    hashes: dict[str, tuple[str, ...]] = {}
    """Each pin's file hashes, keyed by `package_of(pin)`. Empty in records from hipbuild 0.1.0."""

    @property
    def identity(self) -> list[str]:
        """The strings that these pins contribute to a build key."""
        return [self.identity_of(pin) for pin in self.pins]

    def identity_of(self, pin: str) -> str:
        """Return one pin's representation in a build key: the redacted pin and its file hashes."""
        (recorded,) = Pinned((pin,)).redacted().asked
        return " ".join([recorded, *self.hashes.get(package_of(recorded), ())])

    def redacted(self) -> "Pinned":
        """Return a copy for storing, with each URL shortened to its host and a fingerprint."""
        return self._with_urls(_shorten)

    def restored(self, requirements: Iterable[str]) -> "Pinned":
        """Undo `redacted` for the URLs that appear in full in `requirements`."""
        urls = [url for text in requirements if is_installable(text) for url in URL.findall(text)]
        full_urls = {_split_revision(_shorten(url))[0]: _split_revision(url)[0] for url in urls}
        if not self.hashes:  # A lock of 0.1.0 has each URL without its credentials and query.
            full_urls |= {_split_revision(redact(url))[0]: _split_revision(url)[0] for url in urls}

        def restore(url: str) -> str:
            location, revision = _split_revision(url)
            location, mark, fragment = full_urls.get(location, location).partition("#")
            return location + revision + mark + fragment

        return self._with_urls(restore)

    def _with_urls(self, change: Callable[[str], str]) -> "Pinned":
        def changed(texts: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(URL.sub(lambda url: change(url[0]), text) for text in texts)

        return Pinned(changed(self.asked), changed(self.pins), self.hashes)


def package_of(pin: str) -> str:
    """Return a pin's `name==version` without markers, or just the name for a direct URL."""
    found = _NAME_AND_VERSION.match(pin)
    assert found
    return canonicalize_name(found[1]) + (found[2] or "")


def name_of(pin: str) -> str:
    """Return the normalized package name of a pin."""
    return package_of(pin).partition("==")[0]


def is_installable(requirement: str) -> bool:
    """Return whether a requirement is installable, meaning that its URL was not redacted."""
    return not _SHORTENED_URL.search(requirement)


def _shorten(url: str) -> str:
    location, revision = _split_revision(url)
    if not is_installable(url) or shorten_to_host(url) == url:
        return url
    # Credentials are left out of the fingerprint: the file hash or commit identifies the content.
    host = shorten_to_host(location.partition("#")[0]).removesuffix("...")
    return f"{host}...{fingerprint(without_credentials(location))}{revision}"


def _split_revision(url: str) -> tuple[str, str]:
    """Return a git URL without its `@revision`, and the `@revision` part (or "")."""
    if parts := _GIT_REVISION.fullmatch(url):
        return parts[1] + (parts[3] or ""), parts[2] or ""
    return url, ""
