"""Look up one package in the user's indexes. uv does the search, and runs no build backend."""

import json
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from hipbuild.base import events, files, process
from hipbuild.base.network.credentials import with_credentials
from hipbuild.base.network.indexes import Indexes
from hipbuild.base.network.urls import Download, UnreachableError, local_path
from hipbuild.base.network.uv import ACCESS_DENIED_HINT, Uv, has_no_solution, was_denied
from hipbuild.base.toml import parse_toml

Cause = Literal["unreachable", "no package", "incompatible", "no version"]

# uv gives the reason for a failed resolution only as text. The first matching pattern wins.
_CAUSES: dict[str, Cause] = {
    r"not found in the cache|network was disabled": "unreachable",
    r"was not found in the|there are no versions of": "no package",
    r"has no wheels with|(depends on|requires) Python": "incompatible",
}
# uv checks only the lower bound of `requires-python`, so this excludes no release.
_ANY_PYTHON = (3, 99)
_FIRST_INDEX = "--index-strategy=first-index"


class LookupFailedError(UnreachableError):
    """uv failed to find a matching release of a package. The message is uv's explanation."""

    def __init__(self, result: process.ProcessResult) -> None:
        text = " ".join(result.stderr.split())
        # uv's other hints recommend flags that hipbuild does not have.
        explanation = result.stderr.partition("hint:")[0].strip()
        if first := re.search(r"was found on (\S+), but", text):
            explanation += f"\nonly {first[1]} was searched: it is the first index with this name"
        if was_denied(result):
            explanation = f"{result.stderr}\n{ACCESS_DENIED_HINT}"
        causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, text))
        self.cause: Cause = next(causes, "no version") if has_no_solution(result) else "unreachable"
        super().__init__(explanation)


@dataclass(frozen=True)
class Release:
    """One version of a package, with its files."""

    version: Version
    sdist: Download | None
    wheels: Mapping[str, Download]
    """The release's wheels, keyed by file name."""

    def best_wheel(self, tags: Sequence[Tag]) -> str | None:
        """Return the file name of the wheel that best matches `tags` (best first), or None."""
        parsed = {name: parse_wheel_filename(name) for name in self.wheels}
        for tag in tags:
            if builds := [(build, name) for name, (*_, build, own) in parsed.items() if tag in own]:
                return max(builds)[1]
        return None


@dataclass(frozen=True)
class PackageFinder:
    """Finds sdists and wheels in package indexes. Raises `LookupFailedError` if none matches."""

    indexes: Indexes
    offline: bool

    def sdist(
        self, requirement: Requirement, sha256: str | None, python: tuple[int, int] | None
    ) -> Download:
        """Find the sdist with hash `sha256`, or if that is None, the newest for `python`.

        The caller must verify the hash: if no index lists it, the newest sdist is returned.
        """
        if sha256:
            release = self._release_with_hash(requirement, sha256)
        else:
            release = self._newest_sdist(requirement, python or _ANY_PYTHON)
            self._warn_if_outdated(requirement, release.version, python or sys.version_info[:2])
        assert release.sdist
        return self.authenticated(release.sdist)

    def release(
        self,
        requirement: Requirement,
        executable: Path,
        python: tuple[int, int],
        *,
        only_binary: bool = False,
    ) -> Release:
        """Return the release that the user's installer would select for this interpreter."""
        flags = ["--only-binary=:all:"] if only_binary else []
        return self._resolve(requirement, python, self._strategy, *flags, executable=executable)

    def newest(self, requirement: Requirement, python: tuple[int, int]) -> Release:
        """Return the newest release that satisfies `requirement`, regardless of platform."""
        return self._resolve(requirement, python, "--universal", self._strategy)

    def authenticated(self, file: Download) -> Download:
        """Return a download with the user's credentials added, as uv omits them from its output."""
        if local_path(file.url):
            return file
        places = (*self.indexes.urls, *self.indexes.find_links)
        uses_keyring = self.indexes.keyring_provider == "subprocess"
        if url := with_credentials(file.url, places, uses_keyring=uses_keyring):
            return replace(file, url=url)
        # Ask for credentials that were stored with `uv auth login`.
        request = json.dumps({"uri": file.url})
        result = self._run(["auth", "helper", "--protocol=bazel", "get"], request)
        headers = json.loads(result.stdout).get("headers", {}) if result.ok else {}
        return replace(file, headers={name: values[0] for name, values in headers.items()})

    @property
    def _strategy(self) -> str:
        """The `--index-strategy` flag that makes uv choose versions like the user's installer."""
        is_merged = self.indexes.merged and self.indexes.extra
        return "--index-strategy=unsafe-best-match" if is_merged else _FIRST_INDEX

    def _newest_sdist(self, requirement: Requirement, python: tuple[int, int]) -> Release:
        """Return the newest release that has an sdist, preferring `find-links` locations.

        Only the first index that has the package is searched, to prevent dependency confusion.
        """
        flags = ("--no-binary=:all:", _FIRST_INDEX)
        if self.indexes.find_links:  # uv would prefer a higher version in an index to these.
            links = replace(self, indexes=replace(self.indexes, no_index=True))
            with suppress(LookupFailedError):
                return links._resolve(requirement, python, *flags)
        return self._resolve(requirement, python, *flags)

    def _release_with_hash(self, requirement: Requirement, sha256: str) -> Release:
        """Search all indexes for the release whose sdist has the hash `sha256`.

        If there is none, return the newest release that has an sdist.
        """
        anywhere = replace(self, indexes=replace(self.indexes, merged=True))
        flags = ("--no-binary=:all:", anywhere._strategy)
        newest = release = anywhere._resolve(requirement, _ANY_PYTHON, *flags)
        remaining = Requirement(str(requirement))
        while release.sdist and release.sdist.digests.get("sha256", sha256) != sha256:
            remaining.specifier &= f"!={release.version}"
            try:
                release = anywhere._resolve(remaining, _ANY_PYTHON, *flags)
            except LookupFailedError as error:
                if error.cause == "unreachable":
                    raise
                return newest
        return release

    def _warn_if_outdated(
        self, requirement: Requirement, version: Version, python: tuple[int, int]
    ) -> None:
        with suppress(LookupFailedError):
            newest = self._resolve(requirement, python, "--universal", _FIRST_INDEX)
            if Version(newest.version.public) > version and not newest.sdist:
                events.warn(
                    f"the newest sdist of {requirement.name} is {version}, but its newest release "
                    f"is {newest.version}, which has only wheels; build that one from git+URL@REF"
                )

    def _resolve(
        self,
        requirement: Requirement,
        python: tuple[int, int],
        *flags: str,
        executable: Path = Path(sys.executable),
    ) -> Release:
        command = ["pip", "compile", "-", "--no-deps", "--format=pylock.toml", *flags]
        if requirement.specifier.prereleases:
            command.append("--prerelease=allow")
        # The highest micro version, since any patch release of that Python is acceptable.
        command += [f"--python={executable}", "--python-version={}.{}.99".format(*python)]
        result = self._run(command, f"{requirement.name}{requirement.specifier}")
        if not result.ok:
            raise LookupFailedError(result)
        lock: Any = parse_toml(result.stdout)
        # A universal resolution may have a version for each range of Pythons.
        return max(map(_release_of, lock["packages"]), key=lambda release: release.version)

    def _run(self, arguments: Sequence[str], stdin: str) -> process.ProcessResult:
        # An empty cache, so that uv sees the indexes as they are now.
        with tempfile.TemporaryDirectory() as cache:
            return Uv(self.indexes, Path(cache), self.offline).run(*arguments, stdin=stdin)


def _release_of(package: dict[str, Any]) -> Release:
    """Convert a package table from a pylock.toml to a `Release`."""
    wheels = map(_download_of, package.get("wheels", ()))
    return Release(
        version=Version(package["version"]),
        sdist=_download_of(package["sdist"]) if "sdist" in package else None,
        wheels={unquote(urlsplit(wheel.url).path).rpartition("/")[2]: wheel for wheel in wheels},
    )


def _download_of(file: dict[str, Any]) -> Download:
    url = file.get("url") or files.url_of(Path("/", file["path"]))
    return Download(url, file.get("hashes", {}))
