"""Take from a wheelhouse, be it a folder here or a URL."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import requests

from hipbuild.base import events, files
from hipbuild.base.errors import MissingError
from hipbuild.base.network.download import TIMEOUT_SECONDS, download_to, reason_for
from hipbuild.base.network.urls import UnreachableError
from hipbuild.base.records import decode_record
from hipbuild.base.redaction import redact
from hipbuild.checks.result import Check
from hipbuild.wheelhouse import catalog
from hipbuild.wheelhouse.manifest import Manifest, project_of
from hipbuild.wheelhouse.status import UNLISTED, Listing, StoredBuild
from hipbuild.wheelhouse.store import WheelhouseFolder, check_hash

_T = TypeVar("_T")


@dataclass(frozen=True)
class _Folder:
    house: WheelhouseFolder

    def __str__(self) -> str:
        return str(self.house.root)

    @property
    def location(self) -> Path:
        return self.house.root

    def names(self) -> list[str]:
        return self.house.projects()

    def projects(self) -> dict[str, catalog.Summary]:
        return catalog.summaries_of(self.house, catalog.stored_summaries(self.house))

    def builds(self, project: str) -> list[StoredBuild]:
        return catalog.builds_of(self.house, project)

    def manifest(self, build: StoredBuild) -> Manifest:
        return self.house.manifest(build.name, build.file)

    def checks(self, build: StoredBuild) -> list[Check]:
        return self.house.checks_of(self.manifest(build))

    def listing(self, file: str) -> Listing:
        return self.house.listing_of(file)

    def copy(self, build: StoredBuild, path: Path) -> None:
        shutil.copyfile(self.location / _name_of(build), path)

    def check_index(self, index: str, project: str) -> None:
        """Do nothing, since pip and uv find a local directory's index.html by themselves."""


@dataclass(frozen=True)
class _Remote:
    """A wheelhouse at a URL. No folder is listed, since object storage would not do that."""

    location: str
    open_session: Callable[[], requests.Session] | None

    def __str__(self) -> str:
        return redact(self.location)

    def names(self) -> list[str]:
        return sorted(self._projects)

    def projects(self) -> dict[str, catalog.Summary]:
        return self._projects

    def builds(self, project: str) -> list[StoredBuild]:
        if project not in self._projects:
            return []
        return self._record(catalog.catalog_name(project), catalog.Catalog).builds

    def manifest(self, build: StoredBuild) -> Manifest:
        return self._record(f"{_name_of(build)}.json", Manifest)

    def checks(self, build: StoredBuild) -> list[Check]:
        # The results of later runs lie in a folder.
        return list(self.manifest(build).checks)

    def listing(self, file: str) -> Listing:
        with suppress(MissingError):
            return self._record(f"files/{project_of(file)}/{file}.listing", Listing)
        return UNLISTED

    def copy(self, build: StoredBuild, path: Path) -> None:
        try:
            with events.task(f"downloading {build.file}", "bytes") as advance:
                download_to(self._url(_name_of(build)), path, self._session, advance)
        except UnreachableError as error:
            raise self._unreachable(_name_of(build), error) from error

    def check_index(self, index: str, project: str) -> None:
        """Raise an error if installers would not get a project's page, as from an S3 endpoint."""
        directory = f"{index}/simple/{project}/"
        try:
            html = {"Accept": "text/html"}
            response = self._session.get(
                self._url(directory), headers=html, timeout=TIMEOUT_SECONDS
            )
        except requests.RequestException as error:
            raise self._unreachable(directory, reason_for(error)) from error
        is_page = response.ok and "html" in response.headers.get("Content-Type", "")
        if not is_page:
            raise MissingError(
                "wheelhouse-unreachable",
                f"pip and uv cannot use {self} as an index: the server does not answer "
                f"{directory} with its index.html (HTTP {response.status_code})",
                hint="for a bucket, use its website endpoint, with index.html as the index "
                "document; or copy the wheel into the project with --via path",
            )

    @cached_property
    def _projects(self) -> dict[str, catalog.Summary]:
        return self._record(catalog.CONTENTS, catalog.Contents).projects

    @cached_property
    def _session(self) -> requests.Session:
        if not self.open_session:
            raise MissingError(
                "wheelhouse-unreachable",
                f"the wheelhouse {self} is a URL, and this is --offline",
                hint="name a copy of it with --wheelhouse",
            )
        return self.open_session()

    def _url(self, name: str) -> str:
        return f"{self.location}/{quote(name)}"

    def _record(self, name: str, model: type[_T]) -> _T:
        try:
            fresh = {"Cache-Control": "no-cache"}
            response = self._session.get(self._url(name), headers=fresh, timeout=TIMEOUT_SECONDS)
            response.raise_for_status()
        except requests.RequestException as error:
            raise self._unreachable(name, reason_for(error)) from error
        try:
            return decode_record(response.content, model, f"{self}/{name}")
        except MissingError as error:
            raise self._unreachable(name, "the answer is not that record") from error

    def _unreachable(self, name: str, reason: object) -> MissingError:
        return MissingError(
            "wheelhouse-unreachable",
            f"cannot read {name} of the wheelhouse {self}: {reason}",
            hint="give the URL of its top folder, which has wheelhouse.json; "
            "a password goes in that URL, or in ~/.netrc",
        )


Reader = _Folder | _Remote
"""A wheelhouse to take from. Its `str` says where it is, without credentials."""


def reader_of(house: WheelhouseFolder) -> Reader:
    """Return a reader for a wheelhouse on this machine."""
    return _Folder(house)


def open_reader(
    location: Path | str, open_session: Callable[[], requests.Session] | None
) -> Reader:
    """Return a reader for a directory or a URL. `open_session` is None when offline."""
    if isinstance(location, Path):
        return _Folder(WheelhouseFolder.open(location))
    return _Remote(location.rstrip("/").removesuffix("/index.html"), open_session)


def place_of(reader: Reader, build: StoredBuild) -> Path | str:
    """Return where a build's file is: a path, or a URL without credentials."""
    if isinstance(reader.location, Path):
        return reader.location / _name_of(build)
    return f"{reader}/{quote(_name_of(build))}"


def fetch(reader: Reader, build: StoredBuild, path: Path) -> None:
    """Copy or download a build's file to `path`, and refuse one with another hash."""
    with files.draft_of(path) as draft:
        reader.copy(build, draft)
        check_hash(build, draft, place_of(reader, build))
        draft.replace(path)


@contextmanager
def local_copy(reader: Reader, build: StoredBuild, scratch_parent: Path) -> Iterator[Path]:
    """Yield the path of a build's file on this machine, with its hash checked."""
    place = place_of(reader, build)
    if isinstance(place, Path):
        check_hash(build, place, place)
        yield place
        return
    with files.scratch_in(scratch_parent) as scratch:
        fetch(reader, build, scratch / build.file)
        yield scratch / build.file


def _name_of(build: StoredBuild) -> str:
    return f"files/{build.name}/{build.file}"
