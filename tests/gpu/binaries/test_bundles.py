"""Test the binary readers and the static checks on files from the real compiler."""

import re
import struct
import zlib

import pytest
import zstandard
from support.compiled import FAT, bundle_of
from support.wheels import objdump_targets

from hipbuild.checks.reading.device_code import check_binary_targets, check_declared_code
from hipbuild.checks.reading.runpath import check_search_paths
from hipbuild.gpu.binaries.binary import read_binary
from hipbuild.gpu.binaries.needs import needs_of
from hipbuild.gpu.targets.parse import parse_targets

pytestmark = pytest.mark.quick


def read(folder, name):
    return read_binary(folder / name, name)


def read_bytes(tmp_path, content):
    (tmp_path / "made").write_bytes(content)
    return read(tmp_path, "made")


def names(binary):
    return [sorted(map(str, bundle.targets)) for bundle in binary.bundles]


def test_plain_and_compressed_bundles_read_as_llvm_reads_them(built, rocm):
    assert names(read(built, "fat.so")) == [sorted(FAT.split())] * 2
    for name in ("fat.o", "packed.o"):  # llvm-objdump cannot read a mix of both kinds.
        assert names(read(built, name)) == [
            sorted(objdump_targets(rocm, (built / name).read_bytes()))
        ]


def test_static_libraries_and_loose_files_are_read(built):
    assert names(read(built, "static.a")) == [sorted(FAT.split()), ["gfx1100"]]
    assert names(read(built, "bundle.co")) == [["gfx942"]]
    assert names(read(built, "loose.hsaco")) == [["gfx942:xnack-"]]


def test_kernels_read_as_llvm_reads_them(built):
    notes = built.tool("llvm-readelf", "--notes", "loose.hsaco")
    (code,) = read(built, "loose.hsaco").code_objects
    assert [kernel.lds_bytes for kernel in code.kernels] == [96 * 4, 0, 0]
    assert code.kernels[1].vgpr_spills > 0
    for field, key in {
        "name": "name",
        "vgprs": "vgpr_count",
        "agprs": "agpr_count",
        "sgprs": "sgpr_count",
        "vgpr_spills": "vgpr_spill_count",
        "sgpr_spills": "sgpr_spill_count",
        "scratch_bytes": "private_segment_fixed_size",
        "wavefront_size": "wavefront_size",
    }.items():
        theirs = re.findall(rf"^  [- ] \.{key}: +(\S+)", notes, re.MULTILINE)
        assert [str(getattr(kernel, field)) for kernel in code.kernels] == theirs


@pytest.mark.parametrize("version", [4, 5, 6])
def test_the_code_object_version_is_read(compiler, version):
    compiler.hip("k.co", "gfx90a", f"-mcode-object-version={version}")
    assert [code.version for code in read(compiler, "k.co").code_objects] == [version]


def test_an_unlisted_processor_is_identified_from_the_metadata(compiler):
    compiler.hip("k.hsaco", "gfx1013")
    assert names(read(compiler, "k.hsaco")) == [["gfx1013"]]


@pytest.mark.parametrize(
    ("entry_id", "target"),
    [
        ("hipv4-amdgcn-amd-amdhsa--gfx942:xnack-", "gfx942:xnack-"),
        ("hip-amdgcn-amd-amdhsa-gfx942:xnack-", "gfx942:xnack-"),
        ("hipv4-amdgcn-amd-amdhsa-unknown-gfx942:xnack-", "gfx942:xnack-"),
        ("hipv4-amdgcn-amd-amdhsa--gfx942:xnack--", "gfx942:xnack-"),
        ("hipv4-spirv64-amd-amdhsa--amdgcnspirv", "amdgcnspirv"),
    ],
)
def test_every_spelling_of_an_entry_id_is_parsed(built, tmp_path, entry_id, target):
    payload = (built / "loose.hsaco").read_bytes() + b"__CLANG_OFFLOAD_BUNDLE__"
    assert names(read_bytes(tmp_path, bundle_of(entry_id, payload))) == [[target]]


@pytest.mark.parametrize("method", [0, 1])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_version_of_the_compressed_header_is_read(built, tmp_path, version, method):
    plain = (built / "bundle.co").read_bytes()
    data = (zlib, zstandard)[method].compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", len(data) + 24, len(plain)),
        3: struct.pack("<QQ", len(data) + 32, len(plain)),
    }[version]
    one = b"CCOB" + struct.pack("<HH", version, method) + sizes + b"hashhash" + data
    assert names(read_bytes(tmp_path, one + bytes(100) + one)) == [["gfx942"]] * 2


def test_an_entry_must_contain_code_for_its_declared_target(built, tmp_path):
    entry_id, code = "hipv4-amdgcn-amd-amdhsa--gfx90a", (built / "loose.hsaco").read_bytes()
    assert "contains code for gfx942" in read_bytes(tmp_path, bundle_of(entry_id, code)).read_error
    other_state = bundle_of("hipv4-amdgcn-amd-amdhsa--gfx942:xnack+", code)
    assert "contains code for gfx942:xnack-" in read_bytes(tmp_path, other_state).read_error
    empty = read_bytes(tmp_path, bundle_of(entry_id, b""))
    check = check_binary_targets([empty], parse_targets(["gfx90a"]))
    assert (check.status, "contains no code object" in check.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("files", "asked", "extra", "status", "detail"),
    [
        ("fat.so cpu.so", FAT, "", "passed", "in 2 bundles"),
        ("mixed.so", FAT, "", "failed", "in 1 of 2 bundles"),
        ("fat.so", "gfx1100", "", "failed", "not gfx1100, in 2 of 2"),
        ("fat.so", f"{FAT} gfx942", "", "failed", "in 2 of 2"),
        ("mixed.so", "gfx1100", FAT, "passed", "in 2 bundles"),
        ("loose.hsaco", "gfx942:xnack-", "", "passed", "1 standalone file"),
        ("cpu.so", "gfx90a", "", "not-run", "no device code"),
    ],
)
def test_every_bundle_must_contain_exactly_the_requested_targets(
    built, files, asked, extra, status, detail
):
    binaries = [read(built, name) for name in files.split()]
    check = check_binary_targets(binaries, parse_targets([asked]), parse_targets([extra]))
    assert check.status == status
    assert detail in check.detail


@pytest.mark.parametrize(
    ("patterns", "status", "detail"),
    [
        (["*.so"], "passed", "found in fat.so"),
        (["fat.so", "cpu.so"], "failed", "no device code in cpu.so"),
        (["other.so"], "failed", "no binary matches other.so"),
        ([], "failed", "the recipe declares none"),
    ],
)
def test_device_code_that_the_recipe_declares_must_exist(built, patterns, status, detail):
    check = check_declared_code([read(built, "fat.so"), read(built, "cpu.so")], patterns)
    assert check.status == status
    assert detail in check.detail


def test_a_build_directory_or_an_empty_entry_fails_the_runpath_check(built):
    check = check_search_paths([read(built, "mixed.so")], ["/opt/rocm/lib"])
    assert check.status == "failed"
    assert "searches for libraries in /build" in check.detail
    assert "an empty entry" in check.detail


def test_required_versions_are_compared_numerically(built):
    needs = needs_of([read(built, "fat.so")])
    assert "libc.so.6" in needs.libraries
    assert needs.glibc == "2.2.5"
