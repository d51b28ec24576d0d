"""The wheelhouse's folder. A file or a manifest is written once, and never again."""

import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from packaging.utils import canonicalize_name

from hipbuild import files
from hipbuild.checks import Check
from hipbuild.documents import encode_record, read_record, write_record
from hipbuild.errors import CheckError, InputError, MissingError, suggest
from hipbuild.gfx import Target
from hipbuild.redaction import redactor_for
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.results import Run, Verification, standing_results
from hipbuild.wheelhouse.standing import Build, Listing, target_of

R = TypeVar("R", Manifest, Verification)


class _Marker(msgspec.Struct):
    schema: int = 1


@dataclass(frozen=True)
class Wheelhouse:
    root: Path

    @classmethod
    def open(cls, root: Path | str) -> "Wheelhouse":
        """Makes nothing: the folder appears with the first file."""
        if isinstance(root, str):
            raise InputError(
                "bad-wheelhouse",
                f"the wheelhouse {root} is a URL, from which only `use` and `install` can take",
                hint="name its folder, or another, with --wheelhouse",
            )
        if root.exists() and not root.is_dir():
            raise InputError(
                "bad-wheelhouse", f"the wheelhouse {root} is a file", hint="name a folder"
            )
        with suppress(FileNotFoundError):
            read_record(root / "wheelhouse.json", _Marker)
        return cls(root)

    @classmethod
    def holding(cls, file: Path) -> "Wheelhouse | None":
        """The one that a file lies in, if it does."""
        root = file.resolve().parent.parent.parent
        return cls.open(root) if os.access(root / "wheelhouse.json", os.F_OK) else None

    @property
    def is_writable(self) -> bool:
        return os.access(self.root, os.W_OK)

    def locked(self) -> AbstractContextManager[bool]:
        """For changes to listings and pages. Files and other records need no lock."""
        return files.locked(self.root / ".lock", f"the wheelhouse {self.root}")

    def check_exists(self) -> None:
        if not any((self.root / name).exists() for name in ("wheelhouse.json", "files")):
            raise InputError(
                "bad-wheelhouse",
                f"there is no wheelhouse in {self.root}",
                hint="name one with --wheelhouse, or fill it with `hipbuild wheel`",
            )

    def check_writable(self) -> None:
        """Before a build, so that this does not come out only after it."""
        if not files.is_writable(nearest := files.nearest_existing(self.root / "files")):
            raise MissingError(
                "read-only-wheelhouse",
                f"cannot publish to {self.root}: {nearest} is not a folder that you may write to",
                hint="name another with --wheelhouse",
            )

    def path_of(self, manifest: Manifest) -> Path:
        return self.root / "files" / manifest.name / manifest.file

    def listing_path(self, manifest: Manifest) -> Path:
        return self.path_of(manifest).with_name(f"{manifest.file}.listing")

    def projects(self) -> list[str]:
        return sorted(_names_in(self.root / "files", os.DirEntry.is_dir))

    def files_of(self, project: str) -> list[str]:
        """Those that are there, and have their manifest."""
        names = _names_in(self.root / "files" / project)
        return sorted(name for name in names if f"{name}.json" in names)

    def manifest(self, project: str, file: str) -> Manifest:
        return read_record(_manifest_path(self.root / "files" / project / file), Manifest)

    def manifest_of(self, file: str) -> Manifest | None:
        project = _project_of(file)
        is_there = os.access(self.root / "files" / project / f"{file}.json", os.F_OK)
        return self.manifest(project, file) if is_there else None

    def files_named(self, text: str) -> list[str]:
        """By a file's name or path, or as NAME==VERSION, which has a file for each Python."""
        name, is_pin, version = Path(text).name.partition("==")
        builds = self.builds(canonicalize_name(name)) if is_pin else []
        return [build.file for build in builds if build.version == version] or [Path(text).name]

    def published(self, file: str) -> Manifest:
        if (manifest := self.manifest_of(file)) and self.path_of(manifest).exists():
            return manifest
        alike = self.files_of(_project_of(file)) or self.files_of(canonicalize_name(file))
        raise InputError(
            "unknown-artifact",
            f"the wheelhouse {self.root} has no file {file}",
            hint=suggest(file, alike[-8:]) if alike else "see `hipbuild index list`",
        )

    def runs_of(self, manifest: Manifest) -> list[Run]:
        """Each time that its checks ran, the build first."""
        paths = sorted(self._results_folder(manifest).glob("[!.]*.json"))
        later = (read_record(path, Verification) for path in paths)
        return [manifest, *(run for run in later if run.sha256 == manifest.sha256)]

    def checks_of(self, manifest: Manifest) -> list[Check]:
        runs = self.runs_of(manifest)
        return standing_results(runs, runs[-1].check_scripts)

    def add_verification(self, manifest: Manifest, verification: Verification) -> None:
        """Numbered, since the clocks of two nodes may disagree on which came later."""
        folder = self._results_folder(manifest)
        numbers = (path.name[:6] for path in folder.glob("*.json"))
        number = max(map(int, filter(str.isdecimal, numbers)), default=0) + 1
        write_record(folder / f"{number:06}-{secrets.token_hex(4)}.json", _redacted(verification))

    def _results_folder(self, manifest: Manifest) -> Path:
        return self.path_of(manifest).with_name(f"{manifest.file}.checks")

    def check_intact(self, manifest: Manifest, copy: Path | None = None) -> None:
        check_hash(manifest, path := copy or self.path_of(manifest), path)

    def add_file(self, file: Path, project: str) -> Path:
        """A name never gets new bytes: if it is taken, that file stays, and is returned."""
        if not (marker := self.root / "wheelhouse.json").exists():
            write_record(marker, _Marker())
        path = self.root / "files" / project / file.name
        with files.draft_of(path) as draft:
            shutil.copyfile(file, draft)
            with suppress(FileNotFoundError):
                _refuse_new_bytes(path, draft, read_record(_manifest_path(path), Manifest))
            files.move_unless_present(draft, path)
        return path

    def add_manifest(self, manifest: Manifest) -> Manifest:
        """Return the manifest that the file has from now on, which is the first one written."""
        from hipbuild.wheelhouse.describe import core_metadata

        file = self.path_of(manifest)
        path = _manifest_path(file)
        if not path.exists() and (metadata := core_metadata(file)):
            files.write_atomically(file.with_name(f"{file.name}.metadata"), metadata)
        with files.draft_of(path) as draft:
            draft.write_bytes(encode_record(_redacted(manifest)))
            files.move_unless_present(draft, path)
        return read_record(path, Manifest)

    def listing_of(self, manifest: Manifest) -> Listing:
        path = self.listing_path(manifest)
        return read_record(path, Listing) if path.exists() else Listing()

    def targets_of(self, manifest: Manifest) -> list[Target]:
        """Those that it was published for, withdrawn or not."""
        listing = self.listing_of(manifest)
        return sorted(map(target_of, {*listing.indexes, *listing.withdrawn}))

    def build(self, project: str, file: str) -> Build:
        manifest = self.manifest(project, file)
        return Build.of(manifest, self.listing_of(manifest))

    def builds(self, project: str) -> list[Build]:
        return [self.build(project, file) for file in self.files_of(project)]


def check_hash(record: Manifest | Build, file: Path, shown: object) -> None:
    if files.sha256_of(file) != record.sha256:
        raise CheckError(
            "damaged-artifact",
            f"{shown} is not the file that its manifest describes",
            hint="restore it from a backup, or delete it and build it again; "
            "`hipbuild index check` finds others",
        )


def _redacted(record: R) -> R:
    """A check's detail may quote a program that could see the user's variables."""
    redact = redactor_for(os.environ)
    checks = (msgspec.structs.replace(c, detail=redact(c.detail)) for c in record.checks)
    return msgspec.structs.replace(record, checks=tuple(checks))


def _names_in(folder: Path, wanted: Callable[[os.DirEntry[str]], bool] = bool) -> set[str]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        return {entry.name for entry in entries if entry.name[0] != "." and wanted(entry)}
    return set()


def _refuse_new_bytes(path: Path, draft: Path, earlier: Manifest) -> None:
    if not path.exists() and files.sha256_of(draft) != earlier.sha256:
        raise CheckError(
            "name-taken",
            f"{path.name} was published before, with other bytes, and has been deleted",
            hint=f"restore it; or, if no project has locked it, delete {_manifest_path(path)}",
        )


def _project_of(file: str) -> str:
    return canonicalize_name(file.partition("-")[0])


def _manifest_path(file: Path) -> Path:
    return file.with_name(f"{file.name}.json")
