"""Find every binary in a wheel by its first bytes, whatever its name, and read it."""

import io
import mmap
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hipbuild.binaries import ar
from hipbuild.binaries.bundle import COMPRESSED_MAGIC, PLAIN_MAGIC, Bundle, read_bundles
from hipbuild.binaries.code_object import ELF_MAGIC, is_code_object, target_in_header
from hipbuild.binaries.elf import Linkage, device_code_ranges, read_linkage
from hipbuild.binaries.malformed import Bytes, MalformedError
from hipbuild.gfx import Target

_MAGICS = (ELF_MAGIC, PLAIN_MAGIC, COMPRESSED_MAGIC, ar.MAGIC)


@dataclass(frozen=True, kw_only=True)
class Binary:
    name: str
    bundles: tuple[Bundle, ...] = ()
    loose_target: Target | None = None
    """Set where the file is one code object, as a .hsaco file is."""
    linkage: Linkage | None = None
    fault: str | None = None
    """Why it could not be read."""

    @property
    def targets(self) -> set[Target]:
        loose = {self.loose_target} if self.loose_target else set()
        return loose.union(*self.bundles)


def scan_wheel(wheel: Path, scratch: Path) -> list[Binary]:
    """Members are copied to `scratch` one at a time, so that memory does not grow with them."""
    found = []
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                if not (head := member.read(len(PLAIN_MAGIC))).startswith(_MAGICS):
                    continue
                with tempfile.NamedTemporaryFile(dir=scratch) as copy:
                    copy.write(head)
                    shutil.copyfileobj(member, copy)
                    copy.flush()
                    found.append(read_binary(Path(copy.name), name))
    return found


def read_binary(path: Path, name: str) -> Binary:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            if is_code_object(data, 0, len(data)):
                target = target_in_header(data, 0, len(data)) or Target("an unknown processor")
                return Binary(name=name, loose_target=target)
            bundles = tuple(_bundles(file, data))
            return Binary(name=name, bundles=bundles, linkage=read_linkage(path))
        except MalformedError as error:
            return Binary(name=name, fault=str(error))


def _bundles(file: BinaryIO, data: Bytes) -> Iterator[Bundle]:
    if data[: len(ar.MAGIC)] == ar.MAGIC:
        for member in ar.members(file):
            content = data[member.offset : member.offset + member.size]
            if content.startswith(ELF_MAGIC):
                yield from _bundles(io.BytesIO(content), content)
    elif data[: len(ELF_MAGIC)] == ELF_MAGIC:
        for start, end in device_code_ranges(file):
            if end > len(data):
                raise MalformedError("its device code is cut short")
            yield from read_bundles(data, start, end)
    else:
        yield from read_bundles(data, 0, len(data))
