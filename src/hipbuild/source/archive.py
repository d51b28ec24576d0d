"""Tar and zip archives as sources."""

import gzip
import lzma
import sys
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from hipbuild import events, files
from hipbuild.binaries import MalformedError, Tally, refuse_links_out_of, top_folder
from hipbuild.errors import InputError

if sys.version_info >= (3, 12):
    import tarfile
else:  # Distributions still ship Pythons without the extraction filter.
    from backports import tarfile

# zipfile raises the last for a password, or for a method that it lacks.
_DAMAGED = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(MalformedError, EOFError, KeyError, RuntimeError),
    *(FileExistsError, IsADirectoryError, NotADirectoryError),
)


@dataclass(frozen=True)
class ArchiveSource:
    path: Path
    is_on_disk: ClassVar[bool] = True

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def _sha256(self) -> str:
        return files.sha256_of(self.path)

    def identity(self) -> str:
        return f"sha256:{self._sha256}"

    known_identity = identity

    def hold_at(self, identity: str) -> bool:
        return identity == self.identity()

    def copy_to(self, folder: Path) -> None:
        extract(self.path, folder, shown_as=str(self.path))


def extract(archive: Path, folder: Path, *, shown_as: str) -> None:
    """Nothing is written outside `folder`. A single top folder is stripped."""
    tally = Tally(archive.stat().st_size)
    with files.draft_of(folder) as draft, events.task(f"unpacking {shown_as}"):
        draft.mkdir()
        try:
            if tarfile.is_tarfile(archive):
                with tarfile.open(archive) as tar:
                    tar.extractall(draft, filter=partial(_checked, tally))
            else:
                _unzip(archive, draft, tally)
            top = top_folder(draft)
            refuse_links_out_of(top)
        except _DAMAGED as error:
            raise InputError(
                "bad-archive",
                f"cannot unpack {shown_as}: {error}",
                hint="give a folder, or a whole .tar.gz, .tar.xz, .tar.bz2 or .zip "
                "whose members stay inside it",
            ) from error
        top.rename(folder)


def _checked(tally: Tally, member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    tally.add(member.name, member.size)
    return tarfile.data_filter(member, folder)


def _unzip(archive: Path, folder: Path, tally: Tally) -> None:
    if not zipfile.is_zipfile(archive):
        raise zipfile.BadZipFile("it is neither a tar nor a zip archive")
    with zipfile.ZipFile(archive) as content:
        for member in content.infolist():
            tally.add(member.filename, member.file_size)
            path = Path(content.extract(member, folder))
            if member.external_attr >> 16 & 0o100:
                path.chmod(path.stat().st_mode | 0o111)
