"""Tar and zip archives as sources."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from hipbuild import binaries
from hipbuild.base import events, files
from hipbuild.base.errors import InputError
from hipbuild.binaries.window import MalformedError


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
    """Unpack a source as `folder`, without its single top folder if it has one."""
    with files.draft_of(folder) as draft, events.task(f"unpacking {shown_as}"):
        try:
            # make tells from the times that a shipped `configure` is up to date.
            binaries.unpack_archive(archive, draft, keep_times=True)
            top = binaries.top_folder(draft)
            binaries.refuse_links_out_of(top)
        except MalformedError as error:
            raise InputError(
                "bad-archive",
                f"cannot unpack {shown_as}: {error}",
                hint="give a folder, or a whole .tar.gz, .tar.xz, .tar.bz2, .tar.zst or .zip "
                "whose members stay inside it",
            ) from error
        top.rename(folder)
