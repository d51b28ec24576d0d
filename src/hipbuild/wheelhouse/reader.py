"""Read a wheelhouse, in a directory or at a URL: find a project, list it, and fetch its files."""

import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import requests
from packaging.utils import canonicalize_name

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError, suggest
from hipbuild.base.network.download import TIMEOUT_SECONDS, download_to, reason_for
from hipbuild.base.network.urls import UnreachableError
from hipbuild.base.records import decode_record
from hipbuild.base.redaction import redact
from hipbuild.checks.result import Check
from hipbuild.gpu.targets.compatibility import may_run
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.lookup import is_recipe_path, load_recipe
from hipbuild.recipe.model import Kind
from hipbuild.wheelhouse import catalog
from hipbuild.wheelhouse.manifest import Manifest, project_of
from hipbuild.wheelhouse.results import for_target
from hipbuild.wheelhouse.status import UNLISTED, Listing, State, StoredBuild, states_of, target_of
from hipbuild.wheelhouse.store import LocalWheelhouse, check_hash

_T = TypeVar("_T")
_INSTALL_COMMANDS = {"wheel": "hipbuild use", "binary": "hipbuild install"}


@dataclass(frozen=True)
class _Remote:
    """A read-only wheelhouse at a URL. It uses catalogs, as object storage lists no directories."""

    root: str
    open_session: Callable[[], requests.Session] | None

    def __str__(self) -> str:
        return redact(self.root)

    def projects(self) -> list[str]:
        return sorted(self._projects)

    def summaries(self) -> dict[str, catalog.Summary]:
        return self._projects

    def builds_of(self, project: str) -> list[StoredBuild]:
        if project not in self._projects:
            return []
        return self._record(catalog.catalog_name(project), catalog.Catalog).builds

    def manifest(self, file: str) -> Manifest:
        return self._record(f"{_relative_path(file)}.json", Manifest)

    def checks_of(self, manifest: Manifest) -> list[Check]:
        # The results of later runs are in a directory, which cannot be listed.
        return list(manifest.checks)

    def listing_of(self, file: str) -> Listing:
        with suppress(MissingError):
            return self._record(f"{_relative_path(file)}.listing", Listing)
        return UNLISTED

    def download(self, file: str, path: Path) -> None:
        name = _relative_path(file)
        with self._reading(name) as url, events.task(f"downloading {file}", "bytes") as advance:
            download_to(url, path, self._session, advance)

    def check_index(self, index: str, project: str) -> None:
        """Raise an error unless the server returns HTML for a project's page in `index`.

        A plain S3 endpoint, for example, does not serve index.html for a directory URL.
        """
        directory = f"{index}/simple/{project}/"
        with self._reading(directory) as url:
            html = {"Accept": "text/html"}
            response = self._session.get(url, headers=html, timeout=TIMEOUT_SECONDS)
        if not (response.ok and "html" in response.headers.get("Content-Type", "")):
            raise MissingError(
                "wheelhouse-unreachable",
                f"pip and uv cannot use {self} as an index: the server does not serve "
                f"index.html for {directory} (HTTP {response.status_code})",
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
                f"the wheelhouse {self} is a URL, but --offline was given",
                hint="specify a local copy with --wheelhouse",
            )
        return self.open_session()

    def _record(self, name: str, model: type[_T]) -> _T:
        with self._reading(name) as url:
            headers = {"Cache-Control": "no-cache"}
            response = self._session.get(url, headers=headers, timeout=TIMEOUT_SECONDS)
            response.raise_for_status()
            with suppress(MissingError):
                return decode_record(response.content, model, f"{self}/{name}")
            raise UnreachableError("the response is not a valid wheelhouse record")

    @contextmanager
    def _reading(self, name: str) -> Iterator[str]:
        """Yield a file's URL, and convert network errors in the block to a hipbuild error."""
        try:
            yield f"{self.root}/{quote(name)}"
        except (requests.RequestException, UnreachableError) as error:
            reason = error if isinstance(error, UnreachableError) else reason_for(error)
            raise MissingError(
                "wheelhouse-unreachable",
                f"failed to read {name} from the wheelhouse {self}: {reason}",
                hint="specify the URL of the directory that contains wheelhouse.json; "
                "put any credentials in the URL or in ~/.netrc",
            ) from error


Reader = LocalWheelhouse | _Remote
"""A wheelhouse to install from. `str()` gives its location, without credentials."""


def open_reader(
    location: Path | str, open_session: Callable[[], requests.Session] | None
) -> Reader:
    """Return a reader for a directory or a URL. `open_session` is None when offline."""
    if isinstance(location, Path):
        return LocalWheelhouse.open(location)
    return _Remote(location.rstrip("/").removesuffix("/index.html"), open_session)


def location_of(reader: Reader, build: StoredBuild) -> Path | str:
    """Return the location of a build's file: a path, or a URL without credentials."""
    if isinstance(reader, LocalWheelhouse):
        return reader.path_of(build)
    return f"{reader}/{quote(_relative_path(build.file))}"


def fetch(reader: Reader, build: StoredBuild, path: Path) -> None:
    """Copy or download a build's file to `path`, verifying its hash."""
    with files.temporary_path_for(path) as temporary:
        if isinstance(reader, LocalWheelhouse):
            shutil.copyfile(reader.path_of(build), temporary)
        else:
            reader.download(build.file, temporary)
        check_hash(build, temporary, location_of(reader, build))
        temporary.replace(path)


@contextmanager
def local_copy(reader: Reader, build: StoredBuild, temp_parent: Path) -> Iterator[Path]:
    """Yield the path of a build's file on this machine, with its hash checked."""
    if isinstance(reader, LocalWheelhouse):
        check_hash(build, reader.path_of(build))
        yield reader.path_of(build)
        return
    with files.temporary_directory_in(temp_parent) as temp_dir:
        fetch(reader, build, temp_dir / build.file)
        yield temp_dir / build.file


def _relative_path(file: str) -> str:
    return f"files/{project_of(file)}/{file}"


@dataclass(frozen=True, kw_only=True)
class Listed:
    """A row of `hipbuild index list`: one file in one index."""

    name: str
    version: str
    tag: str
    path: Path | str
    """The file's path, or its URL if the wheelhouse is remote."""
    index: str
    target: str
    state: State
    reason: str | None
    """Why installers skip the file, if it is held, rolled back, withdrawn or yanked."""
    checks: tuple[Check, ...]


def projects_named(reader: Reader, names: Sequence[str]) -> list[str]:
    """Return `names` normalized, or all projects if it is empty. An unknown name is an error."""
    projects = reader.projects()
    for name in names:
        if canonicalize_name(name) not in projects:
            message = f"{name} was not found in the wheelhouse {reader}"
            raise InputError("unknown-artifact", message, hint=suggest(name, projects))
    return [*dict.fromkeys(map(canonicalize_name, names))] or projects


def overview(reader: Reader, names: Sequence[str], gpus: Sequence[Target]) -> Iterator[Listed]:
    """Yield a row for each file in each of its indexes, optionally filtered by name and GPU."""
    for project in projects_named(reader, names):
        builds = sorted(reader.builds_of(project), key=lambda build: build.created, reverse=True)
        states = states_of(builds)
        for build in builds:
            checks = reader.checks_of(reader.manifest(build.file))
            for index in build.listing.places:
                target = target_of(index)
                obstacle = build.listing.obstacle(index)
                if not gpus or any(may_run(target, gpu) for gpu in gpus):
                    yield Listed(
                        name=build.name,
                        version=build.version,
                        tag=build.tag,
                        path=location_of(reader, build),
                        index=index,
                        target=str(target),
                        state=states[build.file, index],
                        reason=obstacle[1] if obstacle else None,
                        checks=tuple(for_target(checks, target)),
                    )


def project_named(
    asked: str, kind: Kind, reader: Reader, recipe_dirs: Sequence[Path], arch: Sequence[str]
) -> str:
    """Return the name of the wheelhouse project that the user's argument `asked` refers to.

    `asked` is a project name, or the name, alias or path of a recipe. Raise an error if the project
    is missing or is not of this `kind`. `arch` is only used in the error's hint.
    """
    projects = reader.summaries()
    name: str = canonicalize_name(asked)
    if name not in projects:
        try:
            recipe = load_recipe(asked, recipe_dirs).recipe
        except InputError:
            if is_recipe_path(asked):
                raise
            names = [name]
            built_by = asked
            hint = suggest(asked, projects)
            if not projects:
                hint = "specify a different --wheelhouse, or add a build with `hipbuild wheel`"
        else:
            names = [canonicalize_name(alias) for alias in (recipe.name, *recipe.aliases)]
            built_by = recipe.name
            targets = ",".join(arch) or "TARGET"
            command = shlex.join(["hipbuild", recipe.kind, asked, "--arch", targets])
            hint = f"build it first: {command}"
            if recipe.kind == kind == "wheel":
                hint = f"add --build, or {hint}"
        found: list[str] = [n for n in names if n in projects]
        found += [n for n, summary in projects.items() if built_by in summary.recipes]
        if not found:
            message = f"{asked} was not found in the wheelhouse {reader}"
            raise MissingError("unknown-artifact", message, hint=hint)
        name = found[0]
    check_kind(name, projects[name].kind, kind)
    return name


def check_kind(name: str, actual: Kind, wanted: Kind) -> None:
    """Raise an error if the project is a wheel where a binary is expected, or the reverse."""
    if actual != wanted:
        raise InputError(
            "wrong-kind",
            f"{name} is a {actual}, which `{_INSTALL_COMMANDS[wanted]}` cannot install",
            hint=f"install it with: {_INSTALL_COMMANDS[actual]} {name}",
        )
