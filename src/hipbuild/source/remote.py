"""Archives that are downloaded, from a URL or a Python package index, and kept by their hash."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from hipbuild import network
from hipbuild.base import events, files
from hipbuild.base.errors import MissingError
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import for_display
from hipbuild.network.indexes import find_indexes
from hipbuild.network.private import private_cache
from hipbuild.network.urls import UnreachableError, local_path
from hipbuild.source.archive import extract
from hipbuild.source.provider import Fetching

if TYPE_CHECKING:
    import requests


@dataclass
class RemoteArchive:
    name: str
    """A URL or a requirement, whole: two archives may differ only in the URL's query."""
    sha256: str | None
    fetching: Fetching
    locate: Callable[["requests.Session"], str]
    """Gives the archive's URL."""
    mirror_hint: str
    is_on_disk: ClassVar[bool] = False

    def __str__(self) -> str:
        return for_display(self.name)

    def known_identity(self) -> str | None:
        digest = self._known_sha256()
        return digest and f"sha256:{digest}"

    def identity(self) -> str:
        return self.known_identity() or f"sha256:{self._archive().name}"

    def hold_at(self, identity: str) -> bool:
        self.sha256 = self.sha256 or identity.removeprefix("sha256:")
        return self.known_identity() == identity

    def copy_to(self, folder: Path) -> None:
        extract(self._archive(), folder, shown_as=str(self))

    def _known_sha256(self) -> str | None:
        if self.sha256:
            return self.sha256.lower()
        memo = self.fetching.settings.memo
        return None if self.fetching.update else memo.get("archive", self.name)

    def _archive(self) -> Path:
        settings, is_public = (
            self.fetching.settings,
            str(self) == self.name and not local_path(self.name),
        )
        store = (settings.cache_dir if is_public else private_cache(settings)) / "downloads"
        expected = self._known_sha256()
        name = expected or digest_of(self.name)
        with files.locked(store / f"{name}.lock", str(self)):
            if expected and (store / name).exists() and files.sha256_of(store / name) == expected:
                return store / name
            partial = store / f"{name}.partial"
            if not expected:  # With no hash to check, two halves could come from two files.
                partial.unlink(missing_ok=True)
            resumed = partial.exists()
            actual = self._download(partial)
            if resumed and actual != expected:
                partial.unlink()
                actual = self._download(partial)
            if expected and actual != expected:
                partial.unlink()
                raise self._mismatch(expected, actual)
            partial.replace(store / actual)
        if not expected:
            events.warn(f'{self} is not pinned; add sha256 = "{actual}" to its recipe')
            self.fetching.settings.memo.put("archive", self.name, answer=actual)
            self.sha256 = actual
        return store / actual

    def _download(self, partial: Path) -> str:
        settings = self.fetching.settings
        try:
            with network.open_session(find_indexes(settings).certificates) as session:
                url = self.locate(session)
                if settings.offline and not local_path(url):
                    raise UnreachableError
                with events.task(
                    f"downloading {for_display(url).rpartition('/')[2]}", "bytes"
                ) as advance:
                    network.download_to(url, partial, session, advance)
        except UnreachableError as error:
            raise self.fetching.out_of_reach(
                str(self), str(error), mirror=self.mirror_hint
            ) from error
        return files.sha256_of(partial)

    def _mismatch(self, expected: str, actual: str) -> MissingError:
        return MissingError(
            "source-mismatch",
            f"{self} has the sha256 {actual}, not {expected}",
            hint="if you trust the new file, "
            + ("change the recipe's sha256" if self.sha256 else "take it with --update"),
        )
