"""One file that is known by its first bytes, whatever its name, and what it holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.binaries import ar
from hipbuild.binaries.bundle import COMPRESSED_MAGIC, MAGIC, Bundle, read_bundles
from hipbuild.binaries.code_object import ELF_MAGIC, HEADER_SIZE, CodeObject, read_code_object
from hipbuild.binaries.elf import Linkage, read_host_file
from hipbuild.binaries.window import MalformedError, Window, open_window
from hipbuild.gfx.target import Target

_BUNDLE_MAGICS = (MAGIC, COMPRESSED_MAGIC)


@dataclass(frozen=True, kw_only=True)
class Binary:
    """The device code and the linkage of one file."""

    name: str
    bundles: tuple[Bundle, ...] = ()
    """A file that is one code object, as a .hsaco file is, counts as a bundle of one."""
    is_loose: bool = False
    """It has no host code. A program loads it by name, often one of a set with a target each."""
    linkage: Linkage | None = None
    fault: str | None = None
    """Why it could not be read."""

    @property
    def code_objects(self) -> Iterator[CodeObject]:
        """The code objects of all its bundles."""
        return (code for bundle in self.bundles for code in bundle.code_objects)

    @property
    def targets(self) -> set[Target]:
        """The targets that it has code for."""
        return {code.target for code in self.code_objects}

    @property
    def has_external_code(self) -> bool:
        """Whether its device code is in separate kpack files."""
        return bool(self.linkage and self.linkage.has_external_code)

    @property
    def has_device_code(self) -> bool:
        """Whether it has device code, inside or in separate files."""
        return bool(self.targets) or self.has_external_code

    def without_kernels(self) -> "Binary":
        """Return a copy without the lists of kernels, which are nearly all of its memory."""
        bundles = (
            replace(b, code_objects=tuple(replace(code, kernels=()) for code in b.code_objects))
            for b in self.bundles
        )
        return replace(self, bundles=tuple(bundles))


def is_binary(head: bytes) -> bool:
    """Tell whether these bytes begin an ELF file, a static library or a bundle."""
    # A text may begin with the four letters of a compressed bundle, but not with its version.
    is_text = head.startswith(COMPRESSED_MAGIC) and b"\0" not in head[:8]
    return head.startswith((ELF_MAGIC, ar.MAGIC, *_BUNDLE_MAGICS)) and not is_text


def read_binary(path: Path, name: str) -> Binary | None:
    """Read a file, or return None if it is no binary."""
    with open_window(path) as window:
        return read_window(window, name) if is_binary(window.peek(0, HEADER_SIZE)) else None


def read_window(window: Window, name: str) -> Binary:
    """Read a binary. Damage is not raised, but kept as its `fault`."""
    head = window.peek(0, HEADER_SIZE)
    try:
        if head.startswith(_BUNDLE_MAGICS):
            return Binary(name=name, bundles=tuple(read_bundles(window)), is_loose=True)
        if head.startswith(ar.MAGIC):
            return Binary(name=name, bundles=tuple(_bundles_of_members(window)))
        if code := read_code_object(window, 0, window.size):
            return Binary(name=name, bundles=(Bundle((code,), 0, window.size),), is_loose=True)
        linkage, sections = read_host_file(window)
        bundles = tuple(bundle for section in sections for bundle in read_bundles(section))
        return Binary(name=name, bundles=bundles, linkage=linkage)
    except MalformedError as error:
        return Binary(name=name, fault=str(error))


def _bundles_of_members(archive: Window) -> Iterator[Bundle]:
    for name, member in ar.members(archive):
        if name == "debian-binary":
            raise MalformedError("it is a Debian package; unpack it with `dpkg -x` first")
        if member.starts_with(ELF_MAGIC):
            for section in read_host_file(member)[1]:
                yield from read_bundles(section)
