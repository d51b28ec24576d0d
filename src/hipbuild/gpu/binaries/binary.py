"""One file that is known by its first bytes, whatever its name, and what it holds."""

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
from hipbuild.gpu.binaries.code_object import (
    ELF_MAGIC,
    CodeObject,
    read_code_object,
    size_of_code_object,
)
from hipbuild.gpu.binaries.elf import HostFile, Linkage, read_host_file
from hipbuild.gpu.binaries.embedded import find_embedded
from hipbuild.gpu.binaries.window import MalformedError, Window, open_window
from hipbuild.gpu.targets.target import Target

_BUNDLE_MAGICS = (MAGIC, COMPRESSED_MAGIC)
# A DLL or a program, and an object file for x86-64.
_WINDOWS_MAGICS = (b"MZ", b"\x64\x86")
_TAR_BLOCK = 512
# Kinds of file that may hold device code, and that are not read, by their first bytes.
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
    """The device code and the linkage of one file."""

    name: str
    bundles: tuple[Bundle, ...] = ()
    """Those that it registers with HIP, or all of a loose file. A bare code object is one."""
    embedded: tuple[Bundle, ...] = ()
    """Those that a library or a program holds as data, to load them by itself."""
    is_loose: bool = False
    """It has no host code. A program loads it by name, often one of a set with a target each."""
    linkage: Linkage | None = None
    fault: str | None = None
    """Why it could not be read."""
    has_unlinked_code: bool = False
    """It is an object file whose device code is still bitcode."""
    is_for_windows: bool = False
    """It is a Windows binary with device code. Linux cannot load that code, so none is listed."""

    @property
    def code_objects(self) -> Iterator[CodeObject]:
        """All its code objects."""
        return (code for bundle in (*self.bundles, *self.embedded) for code in bundle.code_objects)

    @property
    def targets(self) -> set[Target]:
        """The targets that it is built for. Embedded code tells only if there is no other."""
        return {t for bundle in self.bundles for t in bundle.targets} or self.embedded_targets

    @property
    def embedded_targets(self) -> set[Target]:
        """The targets of the code that it holds as data."""
        return {target for bundle in self.embedded for target in bundle.targets}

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

        def slim(bundle: Bundle) -> Bundle:
            code_objects = (replace(code, kernels=()) for code in bundle.code_objects)
            return replace(bundle, code_objects=tuple(code_objects))

        bundles, embedded = map(slim, self.bundles), map(slim, self.embedded)
        return replace(self, bundles=tuple(bundles), embedded=tuple(embedded))


@dataclass(frozen=True)
class UnreadFile:
    """A file that may hold device code, and is of a kind that hipbuild does not read."""

    path: str
    kind: str


def is_binary(head: bytes) -> bool:
    """Tell whether these bytes begin an ELF file, a static library or a bundle."""
    # A text may begin with the four letters of a compressed bundle, but not with its version.
    is_text = head.startswith(COMPRESSED_MAGIC) and b"\0" not in head[:8]
    return head.startswith((ELF_MAGIC, ar.MAGIC, *_BUNDLE_MAGICS)) and not is_text


def read_binary(path: Path, name: str) -> Binary | None:
    """Read a file, or return None if it is no binary."""
    with open_window(path) as window:
        found = read_window(window, name)
    return found if isinstance(found, Binary) else None


def targets_of_library(path: Path) -> set[Target]:
    """Return the targets of a library's first bundle, or none if that cannot be read.

    This unpacks only the table of contents, so it is quick even for gigabytes of code.
    """
    with suppress(MalformedError), open_window(path) as window:
        for section in read_host_file(window).registered:
            return {entry.target for entry in entries_of(open_bundle(section))[0]}
    return set()


def read_window(window: Window, name: str) -> Binary | UnreadFile | None:
    """Read any file. Damage is not raised, but kept as its `fault`. Most files give None."""
    head = window.peek(0, _TAR_BLOCK)
    if is_binary(head):
        try:
            return _read_binary(window, name)
        except MalformedError as error:
            return Binary(name=name, fault=str(error))
    for kind, magics in _UNREAD_KINDS.items():
        if head.startswith(magics):
            return UnreadFile(name, kind)
    if head[257:262] == b"ustar":
        return UnreadFile(name, "a tar archive")
    bundles = tuple(find_embedded(window))
    if bundles and head.startswith(_WINDOWS_MAGICS):
        return Binary(name=name, is_for_windows=True)
    return Binary(name=name, bundles=bundles, is_loose=True) if bundles else None


def _read_binary(window: Window, name: str) -> Binary:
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


def _members_of(archive: Window) -> Iterator[HostFile]:
    for name, member in ar.members(archive):
        if name == "debian-binary":
            raise MalformedError("it is a Debian package; unpack it with `dpkg -x` first")
        if member.starts_with(ELF_MAGIC):
            yield read_host_file(member)
