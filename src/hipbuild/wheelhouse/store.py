"""A wheelhouse directory. A file or a manifest is written once, and never again."""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from packaging.utils import canonicalize_name

from hipbuild.base import files
from hipbuild.base.errors import CheckError, HipbuildError, InputError, MissingError, suggest
from hipbuild.base.ownership import foreign_error, is_occupied, is_replaceable
from hipbuild.base.records import damaged_error, encode_record, read_record
from hipbuild.base.redaction import redactor_for
from hipbuild.checks.result import Check
from hipbuild.gpu.targets.target import Target
from hipbuild.wheelhouse import catalog
from hipbuild.wheelhouse.catalog import Summary
from hipbuild.wheelhouse.manifest import (
    FileName,
    Manifest,
    core_metadata,
    is_project_name,
    project_of,
)
from hipbuild.wheelhouse.project import Recall
from hipbuild.wheelhouse.results import Run, Verification, results_of
from hipbuild.wheelhouse.status import (
    INDEX_FOLDER,
    UNLISTED,
    Listing,
    StoredBuild,
    target_of,
    unpruned,
)

_T = TypeVar("_T")
_R = TypeVar("_R", Manifest, Verification)

OTHER_WHEELHOUSE = "or name another folder with --wheelhouse"
METADATA_FORM = re.compile(rb"metadata-version", re.IGNORECASE)
_MARK = "wheelhouse.json"
_UNFINISHED = ".unfinished-"
_OWN_NAME = re.compile(rf"files|catalog|catalog\.json|index\.html|{INDEX_FOLDER}")
_ARTIFACT_OR_RECORD = re.compile(r"(.+\.(?:whl|tar\.zst))(|\.json|\.listing|\.checks|\.metadata)")
_RESULT_NAME = re.compile(r"\d{6,}-[0-9a-f]{8}\.json")


class _Marker(msgspec.Struct):
    schema: Literal[1] = 1


class Recalls(msgspec.Struct, kw_only=True):
    """The yanks and rollbacks of one project."""

    schema: Literal[1] = 1
    recalls: tuple[Recall, ...]


class Journal(msgspec.Struct, kw_only=True):
    """A change to one project's records. It is in force from the moment that this is written."""

    schema: Literal[1, 2] = 2
    listings: dict[FileName, Listing]
    recalls: tuple[Recall, ...] = ()


@dataclass(frozen=True)
class WheelhouseFolder:
    """A wheelhouse on this machine: its files, and the records beside them."""

    root: Path

    def __str__(self) -> str:
        return str(self.root)

    @classmethod
    def open(cls, root: Path | str) -> "WheelhouseFolder":
        """Open the wheelhouse at `root`. Its folder is made only with the first file."""
        if isinstance(root, str):
            raise InputError(
                "bad-wheelhouse",
                f"the wheelhouse {root} is a URL, from which only `use` and `install` can take",
                hint="name its folder, or another, with --wheelhouse",
            )
        if root.exists() and not root.is_dir():
            message = f"the wheelhouse {root} is a file"
            raise InputError("bad-wheelhouse", message, hint="name a folder")
        with suppress(FileNotFoundError):
            read_record(root / _MARK, _Marker)
        return cls(root)

    @classmethod
    def holding(cls, file: Path) -> "WheelhouseFolder | None":
        """Return the wheelhouse that a file lies in, if there is one."""
        root = file.resolve().parent.parent.parent
        return cls.open(root) if os.access(root / _MARK, os.F_OK) else None

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Lock listings and pages, and yield whether that worked. Other files need no lock."""
        with files.locked(self.root / ".lock", f"the wheelhouse {self.root}") as is_alone:
            self._share(self.root / ".lock", writable=True)
            yield is_alone

    @property
    def exists(self) -> bool:
        """Whether it has its mark, or has lost that and still has a file with its manifest."""
        return (self.root / _MARK).exists() or any(map(self.files_of, self.projects()))

    def check_exists(self) -> None:
        """Refuse a folder that is no wheelhouse."""
        if not self.exists:
            raise InputError(
                "bad-wheelhouse",
                f"there is no wheelhouse in {self.root}",
                hint="name one with --wheelhouse, or fill it with `hipbuild wheel`",
            )

    def check_writable(self) -> None:
        """Refuse a folder that is read-only or someone else's index, before a build begins."""
        if self.root.is_dir() and not (self.root / _MARK).exists():
            names = filter(_OWN_NAME.fullmatch, sorted(_names_in(self.root)))
            taken = [name for name in names if is_occupied(self.root / name)]
            if taken and not self.exists:
                raise foreign_error(self.root / taken[0], OTHER_WHEELHOUSE)
        nearest = files.nearest_existing(self.root / "files")
        if not files.is_writable(nearest):
            raise MissingError(
                "read-only-wheelhouse",
                f"cannot publish to {self.root}: {nearest} is not a folder that you may write to",
                hint="name another with --wheelhouse",
            )

    def check_index(self, index: str, project: str) -> None:
        """Do nothing, since pip and uv find a local directory's index.html by themselves."""

    def path_of(self, record: Manifest | StoredBuild) -> Path:
        """Return the path of the file that a record describes."""
        return self.path(record.file)

    def path(self, file: str, suffix: str = "") -> Path:
        """Return the path of the file with this name or, with a suffix, of one of its records."""
        return self.root / "files" / project_of(file) / f"{file}{suffix}"

    def journal_path(self, project: str) -> Path:
        """Return the file that exists while a change to a project's listings and pages is made."""
        return self.root / f"{_UNFINISHED}{project}"

    def journal(self, project: str) -> Journal | None:
        """Return a project's journal, or None if no change to it is unfinished."""
        return _read_if_valid(self.journal_path(project), Journal)

    def unfinished_projects(self) -> list[str]:
        """Return the projects that have a journal."""
        names = (path.name.removeprefix(_UNFINISHED) for path in self.root.glob(f"{_UNFINISHED}*"))
        return [name for name in filter(is_project_name, names) if self.journal(name)]

    def recalls_path(self, project: str) -> Path:
        """Return the file with a project's yanks and rollbacks."""
        return self.root / "files" / project / "recalls.json"

    def recalls(self, project: str) -> tuple[Recall, ...]:
        """Return a project's yanks and rollbacks."""
        journal, path = self.journal(project), self.recalls_path(project)
        if journal and journal.recalls:
            return journal.recalls
        return read_record(path, Recalls).recalls if path.exists() else ()

    def projects(self) -> list[str]:
        """Return the folders in files/ that are named as projects are."""
        return sorted(filter(is_project_name, _names_in(self.root / "files", os.DirEntry.is_dir)))

    def names_of(self, project: str) -> dict[str, set[str]]:
        """Return each artifact's name with the suffixes that exist for it. Its own is empty."""
        found: dict[str, set[str]] = {}
        for name in sorted(_names_in(self.root / "files" / project)):
            if parts := _ARTIFACT_OR_RECORD.fullmatch(name):
                found.setdefault(parts[1], set()).add(parts[2])
        return {file: found[file] for file in found if project_of(file) == project}

    def files_of(self, project: str) -> list[str]:
        """Return the project's artifacts that are there, and have their manifest."""
        return [file for file, found in self.names_of(project).items() if {"", ".json"} <= found]

    def manifest(self, file: str) -> Manifest:
        """Read a file's manifest, and refuse one that describes another file."""
        path = self.path(file, ".json")
        manifest = read_record(path, Manifest)
        if manifest.file != file:
            raise damaged_error(path, f"it describes {manifest.file}")
        return manifest

    def manifest_of(self, file: str) -> Manifest | None:
        """Return the manifest of the file with this name, or None if there is none."""
        return self.manifest(file) if os.access(self.path(file, ".json"), os.F_OK) else None

    def published(self, file: str) -> Manifest:
        """Return the manifest of the file with this name. Refuse one that is not there."""
        manifest = self.manifest_of(file)
        if manifest and self.path_of(manifest).exists():
            return manifest
        if manifest and self.listing_of(file).pruned:
            hint = "run its build again, or take another that `hipbuild index list` shows"
            raise InputError("unknown-artifact", f"{file} has been pruned", hint=hint)
        alike = self.files_of(project_of(file)) or self.files_of(canonicalize_name(file))
        raise InputError(
            "unknown-artifact",
            f"the wheelhouse {self.root} has no file {file}",
            hint=suggest(file, alike[-8:]) if alike else "see `hipbuild index list`",
        )

    def runs_of(self, manifest: Manifest) -> list[Run]:
        """Return the record of each run of a file's checks, the build's first."""
        later = (read_record(path, Verification) for path in self.result_files(manifest.file))
        return [manifest, *(run for run in later if run.sha256 == manifest.sha256)]

    def checks_of(self, manifest: Manifest) -> list[Check]:
        """Return one result for each of a file's checks, from all their runs."""
        return results_of(self.runs_of(manifest))

    def add_verification(self, manifest: Manifest, verification: Verification) -> None:
        """Record a run of checks. Runs are numbered, since two nodes' clocks may disagree."""
        numbers = (int(path.name.partition("-")[0]) for path in self.result_files(manifest.file))
        name = f"{max(numbers, default=0) + 1:06}-{secrets.token_hex(4)}.json"
        path = self.path(manifest.file, ".checks") / name
        self.write(path, encode_record(_redacted(verification)))

    def result_files(self, file: str) -> list[Path]:
        """Return the records of the later runs of a file's checks, in their order."""
        folder = self.path(file, ".checks")
        return [folder / name for name in sorted(filter(_RESULT_NAME.fullmatch, _names_in(folder)))]

    def check_intact(self, manifest: Manifest, copy: Path | None = None) -> None:
        """Refuse a file, or a `copy` of it, whose hash is not its manifest's."""
        check_hash(manifest, copy or self.path_of(manifest))

    def create(self) -> None:
        """Make the directory a wheelhouse, unless it is one already."""
        if not (self.root / _MARK).exists():
            self.check_writable()
            self.write(self.root / _MARK, encode_record(_Marker()))

    def add_file(self, file: Path) -> Path:
        """Copy a file in, and return its path. If the name is taken, the older file stays."""
        self.create()
        path = self.path(file.name)
        with self._draft_of(path) as draft:
            shutil.copyfile(file, draft)
            earlier = self.manifest_of(file.name)
            if earlier and not path.exists() and files.sha256_of(draft) != earlier.sha256:
                raise CheckError(
                    "name-taken",
                    f"{path.name} was published before, with other bytes, and has been deleted",
                    hint="restore it, or change an input of its build, which gives it another "
                    f"name; or, if no project has locked it, delete {path}.json",
                )
            files.move_unless_present(draft, path)
        return path

    def add_manifest(self, manifest: Manifest) -> Manifest:
        """Store a file's manifest, and return the one that holds, which is the first written."""
        path, beside = self.path(manifest.file, ".json"), self.path(manifest.file, ".metadata")
        if not path.exists() and (metadata := core_metadata(self.path_of(manifest))):
            if not is_replaceable(beside, METADATA_FORM.search):
                raise foreign_error(beside, OTHER_WHEELHOUSE)
            self.write(beside, metadata)
        with self._draft_of(path) as draft:
            draft.write_bytes(encode_record(_redacted(manifest)))
            files.move_unless_present(draft, path)
        return self.manifest(manifest.file)

    def write(self, path: Path, content: bytes) -> None:
        """Write a record or a page, whole or not at all. The caller knows that it may."""
        with self._draft_of(path) as draft:
            draft.write_bytes(content)
            files.move_into_place(draft, path)

    @contextmanager
    def _draft_of(self, path: Path) -> Iterator[Path]:
        """Yield an empty draft that, like any new folder above it, is shared as the root is."""
        self.root.mkdir(parents=True, exist_ok=True)
        for name in reversed(path.relative_to(self.root).parents):
            with suppress(FileExistsError):
                (self.root / name).mkdir()
                self._share(self.root / name, writable=True)
        with files.draft_of(path) as draft:
            draft.touch()
            self._share(draft, writable=False)
            yield draft

    def _share(self, path: Path, *, writable: bool) -> None:
        """Give others the access that they have to the root folder, whatever the umask."""
        root, own = self.root.stat(), path.stat()
        wanted = root.st_mode & (0o077 if path.is_dir() else 0o066)
        if not writable:
            wanted &= 0o055
        if own.st_gid != root.st_gid:  # Its group is not the one that the root trusts.
            wanted = (wanted & 0o007) * 0o011
        if wanted & ~own.st_mode:
            with suppress(OSError):  # Another user's lock, or a file system without modes.
                path.chmod(stat.S_IMODE(own.st_mode) | wanted)

    def listing_of(self, file: str) -> Listing:
        """Return the listing of the file with this name. It is empty until an index lists that."""
        path = self.path(file, ".listing")
        return read_record(path, Listing) if path.exists() else UNLISTED

    def targets_of(self, manifest: Manifest) -> list[Target]:
        """Return the targets that a file was published for, withdrawn or not."""
        return sorted(map(target_of, self.listing_of(manifest.file).places))

    def build(self, file: str) -> StoredBuild:
        """Read the records of one file."""
        return StoredBuild.of(self.manifest(file), self.listing_of(file))

    def builds(self, project: str, known: Iterable[StoredBuild] = ()) -> list[StoredBuild]:
        """Return a project's builds, pruned ones too. The records of `known` ones are not read."""
        journal = self.journal(project)
        listings = journal.listings if journal else {}
        by_file, builds = {build.file: build for build in known}, []
        for file, found in self.names_of(project).items():
            if ".json" not in found:
                continue
            build = by_file.get(file)
            listing = build.listing if build else listings.get(file) or self.listing_of(file)
            if "" in found or listing.pruned:
                builds.append(build or StoredBuild.of(self.manifest(file), listing))
        return builds

    def catalogued(self, project: str) -> list[StoredBuild]:
        """Return the builds in a project's catalog, unless it is damaged or out of date."""
        stored = _read_if_valid(self.root / catalog.catalog_name(project), catalog.Catalog)
        return [*stored.builds, *stored.pruned] if stored and not self.journal(project) else []

    def builds_of(self, project: str) -> list[StoredBuild]:
        """Return a project's builds, reading only the records that are not in its catalog."""
        return unpruned(self.builds(project, self.catalogued(project)))

    def stored_summaries(self) -> dict[str, Summary]:
        """Return the summaries in catalog.json, or none if that is lost or damaged."""
        contents = _read_if_valid(self.root / catalog.CONTENTS, catalog.Contents)
        return contents.projects if contents else {}

    def summaries(self, known: dict[str, Summary] | None = None) -> dict[str, Summary]:
        """Summarize each undamaged project that has files. `known` replaces catalog.json."""
        known = self.stored_summaries() if known is None else known
        summaries = {}
        for project in self.projects():
            with suppress(HipbuildError, OSError):
                summary = known.get(project)
                if not (summary and summary.has_files):
                    summary = catalog.summarize(self.builds(project))
                if summary.has_files:
                    summaries[project] = summary
        return summaries


def _read_if_valid(path: Path, model: type[_T]) -> _T | None:
    with suppress(OSError, MissingError):
        return read_record(path, model)
    return None


def check_hash(record: Manifest | StoredBuild, file: Path, shown: object = None) -> None:
    """Refuse a file whose hash is not the recorded one. The error may call it `shown`."""
    if files.sha256_of(file) != record.sha256:
        raise CheckError(
            "damaged-artifact",
            f"{shown or file} is not the file that its manifest describes",
            hint="restore it from a backup, or delete it and build it again; "
            "`hipbuild index check` finds others",
        )


def _redacted(record: _R) -> _R:
    # A check's detail may quote a program that could see the user's variables.
    redact = redactor_for(os.environ)
    checks = (msgspec.structs.replace(c, detail=redact(c.detail)) for c in record.checks)
    return msgspec.structs.replace(record, checks=tuple(checks))


def _names_in(folder: Path, wanted: Callable[[os.DirEntry[str]], bool] = bool) -> set[str]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        return {entry.name for entry in entries if entry.name[0] != "." and wanted(entry)}
    return set()
