"""Truncated, corrupt and oversized input. The seeds are fixed, so a failure can be repeated."""

import contextlib
import io
import random
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest
import zstandard
from support.compiled import bundle_of, wheel_of

from hipbuild import InputError, inspect
from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.host_kernels import read_host_kernels
from hipbuild.gpu.binaries.unpack import unpack_archive

BINARIES = ["fat.so", "bundle.co", "packed.co", "loose.hsaco", "static.a"]
ARCHIVES = ["p-1-py3-none-any.whl", "p.tar", "p.tar.gz", "p.tar.zst"]
EXTREMES = [b"\xff" * 8, bytes(8), struct.pack("<Q", 1 << 42), struct.pack("<Q", 1 << 31), b"\x80"]


def tar_of(members, mode="w"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def sample(built, name):
    if name in BINARIES:
        return (built / name).read_bytes()
    if name.endswith(".whl"):
        return wheel_of(Path(name), {"p/k.co": built / "bundle.co"}).read_bytes()
    members = [(each, (built / each).read_bytes()) for each in ("bundle.co", "loose.hsaco")]
    plain = tar_of(members, "w:gz" if name.endswith(".gz") else "w")
    return zstandard.compress(plain) if name.endswith(".zst") else plain


def inspected_files(content):
    """Return the inspected files, or None if rejected. Any other exception fails the test."""
    Path("made").write_bytes(content)
    try:
        files = inspect("made", arch="gfx942").files
    except InputError:
        return None
    return None if any(file.fault for file in files) else files


def error_for(content):
    Path("made").write_bytes(content)
    with pytest.raises(InputError) as raised:
        inspect("made")
    return raised.value.message


@pytest.mark.parametrize("name", [*BINARIES[:-1], *ARCHIVES])
def test_a_truncated_file_is_rejected_or_gives_the_same_result(built, name):
    original, rng = sample(built, name), random.Random(name)
    expected = inspected_files(original)
    lengths = [*rng.sample(range(len(original)), 80), *range(0, len(original), 512)[:60]]
    results = [inspected_files(original[:length]) for length in lengths]
    assert expected
    assert None in results
    assert all(result in (None, expected) for result in results)


@pytest.mark.parametrize("name", BINARIES + ARCHIVES)
def test_corruption_never_causes_a_crash(built, name):
    original, rng = sample(built, name), random.Random(name)
    # Most bytes are padding or code. Corrupt the nonzero bytes, to hit headers and tables.
    nonzero = [index for index, byte in enumerate(original) if byte]
    rejected = 0
    for _ in range(200):
        damaged = bytearray(original)
        for _ in range(rng.randint(1, 6)):
            at = rng.choice(rng.choice([nonzero, nonzero[:150], nonzero[-400:]]))
            patch = rng.choice([*EXTREMES, rng.randbytes(1), rng.randbytes(2)])
            damaged[at : at + len(patch)] = patch
        rejected += inspected_files(damaged) is None
        if name == "fat.so":
            with contextlib.suppress(MalformedError):
                read_host_kernels(Path("made"))
    assert rejected > 20


def compressed_bundle(payload, declared):
    return b"CCOB" + struct.pack("<HHQQQ", 3, 1, len(payload) + 32, declared, 0) + payload


def test_bundles_with_wrong_or_excessive_sizes_are_rejected(built):
    assert "declares 4.4 TB; the limit is 20 MB" in error_for(compressed_bundle(bytes(8), 1 << 42))
    plain = (built / "bundle.co").read_bytes()
    bomb = zstandard.compress(plain + bytes(100 << 20))
    assert "larger than its declared size" in error_for(compressed_bundle(bomb, len(plain)))
    assert "the limit is" in error_for(compressed_bundle(bomb, len(plain) + (100 << 20)))
    assert "smaller than its declared size" in error_for(
        compressed_bundle(zstandard.compress(plain), 1 << 20)
    )
    assert "the limit is 1000" in error_for(
        b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 1 << 60)
    )
    code = (built / "loose.hsaco").read_bytes()
    assert "truncated" in error_for(bundle_of("hip-amdgcn-amd-amdhsa--gfx942:xnack-", code[:-1]))


def test_oversized_archive_members_are_rejected():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("huge.so", b"\x7fELF")
        archive.infolist()[0].file_size = 5 * 10**12
    assert "the archive up to huge.so declares 5.0 TB" in error_for(data.getvalue())
    for kind in (tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE):
        entry = tarfile.TarInfo("huge.so")
        entry.type, entry.size = kind, 5 * 10**12
        assert "declares 5.0 TB" in error_for(entry.tobuf(tarfile.GNU_FORMAT) + bytes(10240))


def test_overlapping_zip_members_are_rejected():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.so", b"\x7fELF")
        archive.filelist.append(archive.filelist[0])
    assert "members overlap" in error_for(content.getvalue())


def test_archives_that_could_hide_their_size_or_content_are_rejected():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a", b"x")
    assert "other than deflate" in error_for(data.getvalue())
    directory = tarfile.TarInfo("directory")
    directory.type = tarfile.DIRTYPE
    assert "the limit is" in error_for(zstandard.compress(directory.tobuf() * 50_000))
    assert "Debian package" in error_for(
        b"!<arch>\n" + b"debian-binary".ljust(48) + b"0".ljust(10) + b"`\n"
    )


@pytest.mark.parametrize(
    "members",
    [
        [("../out", b"x")],
        [("ABSOLUTE/out", b"x")],
        [("a", ".."), ("a/out", b"x")],
        [("a/b", "../..")],
        [("a", "."), ("b", "a/a/..")],
        [("a", b"x"), ("a/b", b"x")],
        [("a" * 300, b"x")],
    ],
)
def test_nothing_is_extracted_outside_the_destination(tmp_path, members):
    Path("made").write_bytes(tar_of((n.replace("ABSOLUTE", str(tmp_path)), c) for n, c in members))
    with pytest.raises(MalformedError, match=r"outside|conflicts|too long"):
        unpack_archive(Path("made"), tmp_path / "inside")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("kind", "link", "message"),
    [
        (tarfile.LNKTYPE, "../made", "outside"),
        (tarfile.LNKTYPE, "absent", "does not point to an earlier file"),
        (tarfile.LNKTYPE, "large", "the limit is"),
        (tarfile.FIFOTYPE, "", "a device or a pipe"),
    ],
)
def test_bad_hard_links_and_pipes_are_rejected(kind, link, message):
    with tarfile.open("made", "w:gz") as archive:
        large = tarfile.TarInfo("large")
        large.size = 8 << 20
        archive.addfile(large, io.BytesIO(bytes(large.size)))
        for name in "abc":
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, link
            archive.addfile(entry)
    with pytest.raises(MalformedError, match=message):
        unpack_archive(Path("made"), Path("inside"))
