"""A local wheelhouse directory. Artifacts and manifests are immutable once written."""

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
    INDEX_DIRECTORY,
    UNLISTED,
    Listing,
    StoredBuild,
    target_of,
    unpruned,
)

_T = TypeVar("_T")
_R = TypeVar("_R", Manifest, Verification)

OTHER_WHEELHOUSE = "or specify a different directory with --wheelhouse"
METADATA_FORM = re.compile(rb"metadata-version", re.IGNORECASE)
_MARKER_FILE = "wheelhouse.json"
_JOURNAL_PREFIX = ".unfinished-"
_RESERVED_NAME = re.compile(rf"files|catalog|catalog\.json|index\.html|{INDEX_DIRECTORY}")
_ARTIFACT_OR_RECORD = re.compile(r"(.+\.(?:whl|tar\.zst))(|\.json|\.listing|\.checks|\.metadata)")
_RESULT_NAME = re.compile(r"\d{6,}-[0-9a-f]{8}\.json")


class _Marker(msgspec.Struct):
    schema: Literal[1] = 1


class Recalls(msgspec.Struct, kw_only=True):
    """The yanks and rollbacks of one project."""

    schema: Literal[1] = 1
    recalls: tuple[Recall, ...]


class Journal(msgspec.Struct, kw_only=True):
    """A pending change to one project's records, saved so that it survives a crash.

    Readers see the change as soon as the journal file is written.
    """

    schema: Literal[1, 2] = 2
    listings: dict[FileName, Listing]
    recalls: tuple[Recall, ...] = ()


@dataclass(frozen=True)
class LocalWheelhouse:
    """A local wheelhouse: its artifacts and their records."""

    root: Path

    def __str__(self) -> str:
        return str(self.root)

    @classmethod
    def open(cls, root: Path | str) -> "LocalWheelhouse":
        """Open the wheelhouse at `root`. The directory is created when the first file is added."""
        if isinstance(root, str):
            raise InputError(
                "bad-wheelhouse",
                f"the wheelhouse {root} is a URL, but this command requires a local directory",
                hint="specify a directory with --wheelhouse",
            )
        if root.exists() and not root.is_dir():
            message = f"the wheelhouse {root} is a file"
            raise InputError(
                "bad-wheelhouse", message, hint="specify a directory with --wheelhouse"
            )
        with suppress(FileNotFoundError):
            read_record(root / _MARKER_FILE, _Marker)
        return cls(root)

    @classmethod
    def containing(cls, file: Path) -> "LocalWheelhouse | None":
        """Return the wheelhouse that contains `file`, or None."""
        root = file.resolve().parent.parent.parent
        return cls.open(root) if os.access(root / _MARKER_FILE, os.F_OK) else None

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Lock the wheelhouse for changes to .listing files and index pages.

        Yield whether the lock excludes all other writers, which some cluster file systems cannot
        ensure.
        """
        with files.locked(self.root / ".lock", f"the wheelhouse {self.root}") as has_lock:
            self._share(self.root / ".lock", writable=True)
            yield has_lock

    @property
    def exists(self) -> bool:
        """Whether the directory has a wheelhouse.json, or any artifact with a manifest."""
        return (self.root / _MARKER_FILE).exists() or any(map(self.files_of, self.projects()))

    def check_exists(self) -> None:
        """Raise an error if the directory is not a wheelhouse."""
        if not self.exists:
            raise InputError(
                "bad-wheelhouse",
                f"no wheelhouse found in {self.root}",
                hint="specify a wheelhouse with --wheelhouse, or create one with `hipbuild wheel`",
            )

    def check_writable(self) -> None:
        """Raise an error if the directory is read-only or contains another tool's index."""
        if self.root.is_dir() and not (self.root / _MARKER_FILE).exists():
            names = filter(_RESERVED_NAME.fullmatch, sorted(_names_in(self.root)))
            conflicts = [name for name in names if is_occupied(self.root / name)]
            if conflicts and not self.exists:
                raise foreign_error(self.root / conflicts[0], OTHER_WHEELHOUSE)
        nearest = files.nearest_existing(self.root / "files")
        if not files.is_writable(nearest):
            raise MissingError(
                "read-only-wheelhouse",
                f"cannot publish to {self.root}: {nearest} is not a writable directory",
                hint="specify a different directory with --wheelhouse",
            )

    def check_index(self, index: str, project: str) -> None:
        """Check that installers can read a project's index page. This is a no-op for a directory.

        Only a wheelhouse at a URL can fail: pip and uv find a local index.html by themselves.
        """

    def path_of(self, record: Manifest | StoredBuild) -> Path:
        """Return the path of the artifact that `record` describes."""
        return self.path(record.file)

    def path(self, file: str, suffix: str = "") -> Path:
        """Return an artifact's path from its file name, plus a record `suffix` such as ".json"."""
        return self.root / "files" / project_of(file) / f"{file}{suffix}"

    def journal_path(self, project: str) -> Path:
        """Return the path of the file that stores a project's unfinished transaction."""
        return self.root / f"{_JOURNAL_PREFIX}{project}"

    def journal(self, project: str) -> Journal | None:
        """Return a project's unfinished transaction, or None if it has none."""
        return _read_if_valid(self.journal_path(project), Journal)

    def unfinished_projects(self) -> list[str]:
        """Return the names of the projects that have an unfinished transaction."""
        names = (
            path.name.removeprefix(_JOURNAL_PREFIX)
            for path in self.root.glob(f"{_JOURNAL_PREFIX}*")
        )
        return [name for name in filter(is_project_name, names) if self.journal(name)]

    def recalls_path(self, project: str) -> Path:
        """Return the path of the file that records a project's yanks and rollbacks."""
        return self.root / "files" / project / "recalls.json"

    def recalls(self, project: str) -> tuple[Recall, ...]:
        """Return a project's yanks and rollbacks."""
        journal = self.journal(project)
        path = self.recalls_path(project)
        if journal and journal.recalls:
            return journal.recalls
        return read_record(path, Recalls).recalls if path.exists() else ()

    def projects(self) -> list[str]:
        """Return the names of the wheelhouse's projects, which are the directories in files/."""
        return sorted(filter(is_project_name, _names_in(self.root / "files", os.DirEntry.is_dir)))

    def names_of(self, project: str) -> dict[str, set[str]]:
        """Map each artifact's file name to the suffixes that exist on disk.

        For example, `{"", ".json"}` means that the artifact and its manifest are both present.
        """
        found: dict[str, set[str]] = {}
        for name in sorted(_names_in(self.root / "files" / project)):
            if parts := _ARTIFACT_OR_RECORD.fullmatch(name):
                found.setdefault(parts[1], set()).add(parts[2])
        return {file: found[file] for file in found if project_of(file) == project}

    def files_of(self, project: str) -> list[str]:
        """Return the names of a project's artifacts that exist and have a manifest."""
        return [
            file for file, suffixes in self.names_of(project).items() if {"", ".json"} <= suffixes
        ]

    def manifest(self, file: str) -> Manifest:
        """Read a file's manifest. Raise an error if it describes a different file."""
        path = self.path(file, ".json")
        manifest = read_record(path, Manifest)
        if manifest.file != file:
            raise damaged_error(path, f"it describes {manifest.file}")
        return manifest

    def manifest_of(self, file: str) -> Manifest | None:
        """Return the manifest of the file with this name, or None if there is none."""
        return self.manifest(file) if os.access(self.path(file, ".json"), os.F_OK) else None

    def published(self, file: str) -> Manifest:
        """Return a file's manifest. Raise an error if the file is missing or was pruned."""
        manifest = self.manifest_of(file)
        if manifest and self.path_of(manifest).exists():
            return manifest
        if manifest and self.listing_of(file).pruned:
            hint = "build it again, or choose another build from `hipbuild index list`"
            raise InputError("unknown-artifact", f"{file} has been pruned", hint=hint)
        candidates = self.files_of(project_of(file)) or self.files_of(canonicalize_name(file))
        raise InputError(
            "unknown-artifact",
            f"{file} was not found in the wheelhouse {self.root}",
            hint=suggest(file, candidates[-8:]) if candidates else "see `hipbuild index list`",
        )

    def runs_of(self, manifest: Manifest) -> list[Run]:
        """Return every recorded run of a file's checks: the manifest, then later verifications."""
        later = (read_record(path, Verification) for path in self.result_files(manifest.file))
        return [manifest, *(run for run in later if run.sha256 == manifest.sha256)]

    def checks_of(self, manifest: Manifest) -> list[Check]:
        """Return a file's check results, merged across all runs."""
        return results_of(self.runs_of(manifest))

    def add_verification(self, manifest: Manifest, verification: Verification) -> None:
        """Store the results of a run of checks on an already published file.

        Runs are ordered by number instead of time, since two machines' clocks may disagree.
        """
        numbers = (int(path.name.partition("-")[0]) for path in self.result_files(manifest.file))
        name = f"{max(numbers, default=0) + 1:06}-{secrets.token_hex(4)}.json"
        path = self.path(manifest.file, ".checks") / name
        self.write(path, encode_record(_redacted(verification)))

    def result_files(self, file: str) -> list[Path]:
        """Return the paths of a file's verification records, oldest first."""
        directory = self.path(file, ".checks")
        return [
            directory / name
            for name in sorted(filter(_RESULT_NAME.fullmatch, _names_in(directory)))
        ]

    def check_intact(self, manifest: Manifest, copy: Path | None = None) -> None:
        """Raise an error if an artifact, or its `copy` if given, differs from the recorded hash."""
        check_hash(manifest, copy or self.path_of(manifest))

    def create(self) -> None:
        """Initialize the directory as a wheelhouse, if it is not one already."""
        if not (self.root / _MARKER_FILE).exists():
            self.check_writable()
            self.write(self.root / _MARKER_FILE, encode_record(_Marker()))

    def add_file(self, file: Path) -> Path:
        """Copy a file into the wheelhouse and return its path. An existing file is not replaced."""
        self.create()
        path = self.path(file.name)
        with self._temporary_file(path) as temporary:
            shutil.copyfile(file, temporary)
            earlier = self.manifest_of(file.name)
            if earlier and not path.exists() and files.sha256_of(temporary) != earlier.sha256:
                raise CheckError(
                    "name-taken",
                    f"{path.name} was previously published with different contents, then deleted",
                    hint="restore the file, or change a build input to get a new file "
                    f"name; or, if no project has locked it, delete {path}.json",
                )
            files.move_unless_present(temporary, path)
        return path

    def add_manifest(self, manifest: Manifest) -> Manifest:
        """Store a file's manifest unless it already has one, and return the stored manifest."""
        path = self.path(manifest.file, ".json")
        metadata_path = self.path(manifest.file, ".metadata")
        if not path.exists() and (metadata := core_metadata(self.path_of(manifest))):
            if not is_replaceable(metadata_path, METADATA_FORM.search):
                raise foreign_error(metadata_path, OTHER_WHEELHOUSE)
            self.write(metadata_path, metadata)
        with self._temporary_file(path) as temporary:
            temporary.write_bytes(encode_record(_redacted(manifest)))
            files.move_unless_present(temporary, path)
        return self.manifest(manifest.file)

    def write(self, path: Path, content: bytes) -> None:
        """Write a record or a page atomically. The caller must check that hipbuild owns `path`."""
        with self._temporary_file(path) as temporary:
            temporary.write_bytes(content)
            files.move_into_place(temporary, path)

    @contextmanager
    def _temporary_file(self, path: Path) -> Iterator[Path]:
        """Yield an empty temporary file next to `path`, creating missing parent directories.

        The file and the new directories inherit the permissions of the wheelhouse's root.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        for name in reversed(path.relative_to(self.root).parents):
            with suppress(FileExistsError):
                (self.root / name).mkdir()
                self._share(self.root / name, writable=True)
        with files.temporary_path_for(path) as temporary:
            temporary.touch()
            self._share(temporary, writable=False)
            yield temporary

    def _share(self, path: Path, *, writable: bool) -> None:
        """Give other users the access to `path` that they have to the wheelhouse's root.

        This overrides the umask. Write access is granted only if `writable` is set.
        """
        root, current = self.root.stat(), path.stat()
        wanted = root.st_mode & (0o077 if path.is_dir() else 0o066)
        if not writable:
            wanted &= 0o055
        if current.st_gid != root.st_gid:  # A different group gets only the root's "other" bits.
            wanted = (wanted & 0o007) * 0o011
        if wanted & ~current.st_mode:
            with suppress(OSError):  # Another user's lock, or a file system without modes.
                path.chmod(stat.S_IMODE(current.st_mode) | wanted)

    def listing_of(self, file: str) -> Listing:
        """Return the record of which indexes list a file. It is empty for an unpublished file."""
        path = self.path(file, ".listing")
        return read_record(path, Listing) if path.exists() else UNLISTED

    def targets_of(self, manifest: Manifest) -> list[Target]:
        """Return the GPU targets that a file was published for, even if it was later withdrawn."""
        return sorted(map(target_of, self.listing_of(manifest.file).places))

    def build(self, file: str) -> StoredBuild:
        """Read an artifact's manifest and .listing record, given its file name."""
        return StoredBuild.of(self.manifest(file), self.listing_of(file))

    def builds(self, project: str, known: Iterable[StoredBuild] = ()) -> list[StoredBuild]:
        """Read a project's builds, including pruned ones. Reuse `known` builds without reading."""
        journal = self.journal(project)
        listings = journal.listings if journal else {}
        by_file = {build.file: build for build in known}
        builds = []
        for file, suffixes in self.names_of(project).items():
            if ".json" not in suffixes:
                continue
            build = by_file.get(file)
            listing = build.listing if build else listings.get(file) or self.listing_of(file)
            if "" in suffixes or listing.pruned:
                builds.append(build or StoredBuild.of(self.manifest(file), listing))
        return builds

    def catalogued(self, project: str) -> list[StoredBuild]:
        """Return the builds in catalog/PROJECT.json, or [] if it is missing, damaged or stale."""
        stored = _read_if_valid(self.root / catalog.catalog_name(project), catalog.Catalog)
        return [*stored.builds, *stored.pruned] if stored and not self.journal(project) else []

    def builds_of(self, project: str) -> list[StoredBuild]:
        """Return a project's unpruned builds, using catalog/PROJECT.json where possible."""
        return unpruned(self.builds(project, self.catalogued(project)))

    def stored_summaries(self) -> dict[str, Summary]:
        """Return the summaries in catalog.json, or {} if it is missing or damaged."""
        contents = _read_if_valid(self.root / catalog.CONTENTS, catalog.Contents)
        return contents.projects if contents else {}

    def summaries(self, known: dict[str, Summary] | None = None) -> dict[str, Summary]:
        """Return a summary of each project that has files, skipping damaged projects.

        Summaries are reused from `known`, or from catalog.json if `known` is None.
        """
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
    """Raise an error if `file` does not have the SHA-256 hash in `record`.

    The error message refers to the file as `shown`, if that is given.
    """
    if files.sha256_of(file) != record.sha256:
        raise CheckError(
            "damaged-artifact",
            f"{shown or file} does not match the hash in its manifest",
            hint="restore it from a backup, or delete it and build it again; "
            "run `hipbuild index check` to find other damaged files",
        )


def _redacted(record: _R) -> _R:
    # A check's detail may quote output from a program that saw the user's environment variables.
    redact = redactor_for(os.environ)
    checks = (msgspec.structs.replace(c, detail=redact(c.detail)) for c in record.checks)
    return msgspec.structs.replace(record, checks=tuple(checks))


def _names_in(directory: Path, wanted: Callable[[os.DirEntry[str]], bool] = bool) -> set[str]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory) as entries:
        return {entry.name for entry in entries if entry.name[0] != "." and wanted(entry)}
    return set()
