"""Pinned build requirements, and their form for records, which holds no password or path."""

import re
from collections.abc import Callable, Iterable

import msgspec
from packaging.utils import canonicalize_name

from hipbuild.base.redaction import URL, fingerprint, redact, site_of, without_credentials

_NAME_AND_VERSION = re.compile(r"\s*([\w.-]*)(==[^\s;]+)?")
_GIT_REVISION = re.compile(r"(git\+[^/]*//[^/]*/[^@#]*)(@[^#]*)?(#.*)?")
_CUT_SHORT = re.compile(r"\.\.\.[0-9a-f]{16}")


class Pinned(msgspec.Struct, frozen=True):
    """What a build asked for, and the versions and files that this came to."""

    asked: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()
    """With environment markers, so that the build key does not depend on the Python."""
    hashes: dict[str, tuple[str, ...]] = {}
    """Of each pin's files, by `package_of`. Records of 0.1.0 have none."""

    @property
    def identity(self) -> list[str]:
        """Return what stands for these in a build key."""
        return [self.identity_of(pin) for pin in self.pins]

    def identity_of(self, pin: str) -> str:
        """Return what stands for one of the pins, and for the files that it may come from."""
        (recorded,) = Pinned((pin,)).redacted().asked
        return " ".join([recorded, *self.hashes.get(package_of(recorded), ())])

    def redacted(self) -> "Pinned":
        """Return these for a record, with each URL cut short to its site and a fingerprint."""
        return self._with_urls(_cut_short)

    def restored(self, requirements: Iterable[str]) -> "Pinned":
        """Undo `redacted` for those URLs that `requirements` state in full."""
        urls = [url for text in requirements if is_whole(text) for url in URL.findall(text)]
        whole = {_split_revision(_cut_short(url))[0]: _split_revision(url)[0] for url in urls}
        if not self.hashes:  # A lock of 0.1.0 has each URL without its credentials and query.
            whole |= {_split_revision(redact(url))[0]: _split_revision(url)[0] for url in urls}

        def restore(url: str) -> str:
            place, revision = _split_revision(url)
            place, mark, fragment = whole.get(place, place).partition("#")
            return place + revision + mark + fragment

        return self._with_urls(restore)

    def _with_urls(self, change: Callable[[str], str]) -> "Pinned":
        def changed(texts: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(URL.sub(lambda url: change(url[0]), text) for text in texts)

        return Pinned(changed(self.asked), changed(self.pins), self.hashes)


def package_of(pin: str) -> str:
    """Return `name==version`, or only the name of a requirement that is a URL."""
    found = _NAME_AND_VERSION.match(pin)
    assert found
    return canonicalize_name(found[1]) + (found[2] or "")


def name_of(pin: str) -> str:
    """Return the name of the package."""
    return package_of(pin).partition("==")[0]


def is_whole(requirement: str) -> bool:
    """Tell whether a requirement can be installed, which one from a record cannot always be."""
    return not _CUT_SHORT.search(requirement)


def _cut_short(url: str) -> str:
    place, revision = _split_revision(url)
    if not is_whole(url) or site_of(url) == url:
        return url
    # Credentials only open the door. The file's hash or the commit says what came through it.
    site = site_of(place.partition("#")[0]).removesuffix("...")
    return f"{site}...{fingerprint(without_credentials(place))}{revision}"


def _split_revision(url: str) -> tuple[str, str]:
    """Take out a git URL's `@revision`, which is a branch when asked and a commit when pinned."""
    if parts := _GIT_REVISION.fullmatch(url):
        return parts[1] + (parts[3] or ""), parts[2] or ""
    return url, ""
