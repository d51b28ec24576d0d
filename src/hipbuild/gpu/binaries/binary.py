"""Identify a binary by its magic bytes, and read its GPU code and dynamic linking information."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.gpu.binaries import ar
from hipbuild.gpu.binaries.bundle import (
    COMPRESSED_MAGIC,
    MAGIC,
    Bundle,
    entries_of,
    open_bundle,
    read_bundles,
)
from hipbuild.gpu.binaries.byte_range import ByteRange, MalformedError, open_byte_range
from hipbuild.gpu.binaries.code_object import (
    ELF_MAGIC,
    CodeObject,
    read_code_object,
    size_of_code_object,
)
from hipbuild.gpu.binaries.elf import HostFile, Linkage, read_host_file
from hipbuild.gpu.binaries.embedded import find_embedded
from hipbuild.gpu.targets.target import Target

_BUNDLE_MAGICS = (MAGIC, COMPRESSED_MAGIC)
# A DLL or a program, and an object file for x86-64.
_WINDOWS_MAGICS = (b"MZ", b"\x64\x86")
_TAR_BLOCK = 512
# The magic bytes of file types that may contain device code, but that hipbuild does not read.
_UNREAD_KINDS = {
    "an archive or a compressed file": (
        *(b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ"),
        *(b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"\x04\x22\x4d\x18"),
    ),
    "a kpack file": (b"KPAK",),
    "an AOTriton pack": (b"AKS2",),
    "LLVM bitcode": (b"BC\xc0\xde",),
    "SPIR-V": (b"\x03\x02\x23\x07",),
}


@dataclass(frozen=True, kw_only=True)
class Binary:
    """The GPU code and the dynamic linking information of one file."""

    name: str
    bundles: tuple[Bundle, ...] = ()
    """The file's main GPU code, as offload bundles.

    For a library or program, these are the bundles that it registers with HIP at startup. For a
    file without host code, they are all of its bundles. A bare code object counts as one bundle.
    """
    embedded: tuple[Bundle, ...] = ()
    """The bundles that a library or program stores as data and loads explicitly."""
    is_loose: bool = False
    """Whether this is a standalone GPU code file, such as a .hsaco, which has no host code."""
    linkage: Linkage | None = None
    read_error: str | None = None
    """Why the file could not be read, or None if it could."""
    has_unlinked_code: bool = False
    """Whether this is an object file whose device code is still bitcode."""
    is_for_windows: bool = False
    """Whether this is a Windows binary with GPU code. That code is not listed in `bundles`."""

    @property
    def code_objects(self) -> Iterator[CodeObject]:
        """All code objects in the file, from both `bundles` and `embedded`."""
        return (code for bundle in (*self.bundles, *self.embedded) for code in bundle.code_objects)

    @property
    def targets(self) -> set[Target]:
        """The GPU targets of `bundles`, or those of `embedded` if `bundles` has no code."""
        return {t for bundle in self.bundles for t in bundle.targets} or self.embedded_targets

    @property
    def embedded_targets(self) -> set[Target]:
        """The targets of the GPU code that the file stores as data and loads explicitly."""
        return {target for bundle in self.embedded for target in bundle.targets}

    @property
    def has_external_code(self) -> bool:
        """Whether the file's GPU code was moved into separate .kpack files (AMD's kernel packs)."""
        return bool(self.linkage and self.linkage.has_external_code)

    @property
    def has_device_code(self) -> bool:
        """Whether the file has GPU code, either inside it or in separate .kpack files."""
        return bool(self.targets) or self.has_external_code

    def without_kernels(self) -> "Binary":
        """Return a copy without per-kernel metadata, which takes up nearly all of the memory."""

        def slim(bundle: Bundle) -> Bundle:
            code_objects = (replace(code, kernels=()) for code in bundle.code_objects)
            return replace(bundle, code_objects=tuple(code_objects))

        bundles = tuple(map(slim, self.bundles))
        embedded = tuple(map(slim, self.embedded))
        return replace(self, bundles=bundles, embedded=embedded)


@dataclass(frozen=True)
class UnreadFile:
    """A file that may contain device code, in a format that hipbuild does not read."""

    path: str
    kind: str


def is_binary(head: bytes) -> bool:
    """Return whether these bytes are the start of an ELF file, a static library or a bundle."""
    # A text file can start with "CCOB" too, but has no zero byte where the version would be.
    is_text = head.startswith(COMPRESSED_MAGIC) and b"\0" not in head[:8]
    return head.startswith((ELF_MAGIC, ar.MAGIC, *_BUNDLE_MAGICS)) and not is_text


def read_binary(path: Path, name: str) -> Binary | None:
    """Read the binary at `path`, to be reported as `name`. Return None if it is not a binary."""
    with open_byte_range(path) as window:
        found = read_byte_range(window, name)
    return found if isinstance(found, Binary) else None


def targets_of_library(path: Path) -> set[Target]:
    """Return a library's GPU targets, or an empty set if the library is corrupt.

    Only the table of contents of its first offload bundle is read, so this is fast even for
    gigabytes of code.
    """
    with suppress(MalformedError), open_byte_range(path) as window:
        for section in read_host_file(window).registered:
            return {entry.target for entry in entries_of(open_bundle(section))[0]}
    return set()


def read_byte_range(window: ByteRange, name: str) -> Binary | UnreadFile | None:
    """Identify the file in `window` by its content, and read its GPU code.

    Return an `UnreadFile` for a format that hipbuild does not read, such as a nested archive, and
    None for an ordinary file without GPU code. A corrupt binary does not raise an error. It is
    returned with the reason in `Binary.read_error`.
    """
    head = window.peek(0, _TAR_BLOCK)
    if is_binary(head):
        try:
            return _read_binary(window, name)
        except MalformedError as error:
            return Binary(name=name, read_error=str(error))
    for kind, magics in _UNREAD_KINDS.items():
        if head.startswith(magics):
            return UnreadFile(name, kind)
    if head[257:262] == b"ustar":
        return UnreadFile(name, "a tar archive")
    bundles = tuple(find_embedded(window))
    if bundles and head.startswith(_WINDOWS_MAGICS):
        return Binary(name=name, is_for_windows=True)
    return Binary(name=name, bundles=bundles, is_loose=True) if bundles else None


def _read_binary(window: ByteRange, name: str) -> Binary:
    if any(map(window.starts_with, _BUNDLE_MAGICS)):
        return Binary(name=name, bundles=tuple(read_bundles(window)), is_loose=True)
    if code := read_code_object(window, 0, window.size):
        size = size_of_code_object(window)
        appended = tuple(find_embedded(window.part(size, window.size - size)))
        first = Bundle((code,), 0, size if appended else window.size)
        return Binary(name=name, bundles=(first, *appended), is_loose=True)
    is_static_library = window.starts_with(ar.MAGIC)
    hosts = list(_members_of(window)) if is_static_library else [read_host_file(window)]
    return Binary(
        name=name,
        bundles=tuple(b for host in hosts for part in host.registered for b in read_bundles(part)),
        embedded=tuple(b for host in hosts for part in host.data for b in find_embedded(part)),
        linkage=None if is_static_library else hosts[0].linkage,
        has_unlinked_code=any(host.has_unlinked_code for host in hosts),
    )


def _members_of(archive: ByteRange) -> Iterator[HostFile]:
    for name, member in ar.members(archive):
        if name == "debian-binary":
            raise MalformedError("it is a Debian package; unpack it with `dpkg -x` first")
        if member.starts_with(ELF_MAGIC):
            yield read_host_file(member)
