"""The reader and the checks, on files from the real compiler."""

import random
import struct
import zlib

import pytest
from support.command import call
from support.project import PROJECTS
from support.wheels import llvm_targets

from hipbuild.binaries.scan import read_binary
from hipbuild.checks import check_promised_code, check_runpath, check_targets, needs_of
from hipbuild.gfx import parse_targets
from hipbuild.toolchain import find_host

FAT = "gfx1100 gfx11-generic gfx90a:xnack+ gfx90a:xnack-"


@pytest.fixture(scope="module")
def built(rocm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("binaries")
    # Without HIP's headers, which take most of a small file's compile time.
    (folder / "k.hip").write_text(
        'extern "C" int hipLaunchKernel(...), hipConfigureCall(...);\n'
        "__attribute__((device, used)) int VALUE;\n"
    )
    clang = [rocm.clang, *rocm.hip_flags(find_host(None)), "-fPIC"]

    def compile_to(name, arch, *flags):
        targets = [f"--offload-arch={target}" for target in arch.split()]
        define = f"-DVALUE=value_{name.partition('.')[0]}"
        call(*clang, "-nogpuinc", *targets, *flags, define, "-c", "k.hip", "-o", name, cwd=folder)

    compile_to("fat.o", FAT)
    compile_to("packed.o", FAT, "--offload-compress")
    compile_to("thin.o", "gfx1100")
    compile_to("bundle.co", "gfx942", "--offload-device-only")
    compile_to("loose.hsaco", "gfx942:xnack-", "--offload-device-only", "--no-gpu-bundle-output")
    call(*clang, "-shared", "fat.o", "packed.o", "-o", "fat.so", cwd=folder)
    call(*clang, "-shared", "fat.o", "thin.o", "-Wl,-rpath,/build::", "-o", "mixed.so", cwd=folder)
    call(*clang, "-shared", PROJECTS / "tiny/cpu.cpp", "-o", "cpu.so", cwd=folder)
    call(rocm.clang.with_name("llvm-ar"), "rc", "static.a", "fat.o", "thin.o", cwd=folder)
    return folder


def read(folder, name):
    return read_binary(folder / name, name)


def read_bytes(tmp_path, content):
    (tmp_path / "made").write_bytes(content)
    return read(tmp_path, "made")


def names(binary):
    return [sorted(map(str, bundle)) for bundle in binary.bundles]


def test_plain_and_compressed_bundles_read_as_llvm_reads_them(built, rocm):
    assert names(read(built, "fat.so")) == [sorted(FAT.split())] * 2
    for name in ("fat.o", "packed.o"):  # llvm-objdump stops at the first change of kind.
        assert names(read(built, name)) == [sorted(llvm_targets(rocm, (built / name).read_bytes()))]


def test_static_libraries_and_loose_files(built):
    assert names(read(built, "static.a")) == [sorted(FAT.split()), ["gfx1100"]]
    assert names(read(built, "bundle.co")) == [["gfx942"]]
    assert str(read(built, "loose.hsaco").loose_target) == "gfx942:xnack-"


def bundle_of(entry_id, payload):
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 4096, len(payload), len(entry_id))
    return (header + entry_id.encode()).ljust(4096, b"\0") + payload


@pytest.mark.parametrize(
    ("entry_id", "target"),
    [
        ("hipv4-amdgcn-amd-amdhsa--gfx942:xnack-", "gfx942:xnack-"),
        ("hip-amdgcn-amd-amdhsa-gfx942", "gfx942"),
        ("hipv4-amdgcn-amd-amdhsa-unknown-gfx942", "gfx942"),
        ("hipv4-amdgcn-amd-amdhsa--gfx942-", "gfx942"),
        ("hipv4-spirv64-amd-amdhsa--amdgcnspirv", "amdgcnspirv"),
    ],
)
def test_every_spelling_of_an_id(built, tmp_path, entry_id, target):
    payload = (built / "loose.hsaco").read_bytes() + b"__CLANG_OFFLOAD_BUNDLE__"
    assert names(read_bytes(tmp_path, bundle_of(entry_id, payload))) == [[target]]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_version_of_the_compressed_header(built, tmp_path, version):
    plain = (built / "bundle.co").read_bytes()
    data = zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", len(data) + 24, len(plain)),
        3: struct.pack("<QQ", len(data) + 32, len(plain)),
    }[version]
    one = b"CCOB" + struct.pack("<HH", version, 0) + sizes + b"hashhash" + data
    assert names(read_bytes(tmp_path, one + bytes(100) + one)) == [["gfx942"]] * 2


def test_an_entry_must_hold_the_code_that_it_names(built, tmp_path):
    entry_id, code = "hipv4-amdgcn-amd-amdhsa--gfx90a", (built / "loose.hsaco").read_bytes()
    assert "holds code for gfx942" in read_bytes(tmp_path, bundle_of(entry_id, code)).fault
    empty = read_bytes(tmp_path, bundle_of(entry_id, b""))
    check = check_targets([empty], parse_targets(["gfx90a"]))
    assert (check.status, "holds no code object" in check.detail) == ("failed", True)


def test_a_bundle_that_claims_terabytes_is_refused(tmp_path):
    header = b"CCOB" + struct.pack("<HHQQQ", 3, 1, 40, 1 << 42, 0)
    assert "the limit is" in read_bytes(tmp_path, header + bytes(8)).fault


@pytest.mark.parametrize("name", ["fat.so", "bundle.co", "static.a"])
def test_damage_is_a_fault_and_never_a_crash(built, tmp_path, name):
    whole, dice = (built / name).read_bytes(), random.Random(name)
    assert read_bytes(tmp_path, whole[: len(whole) // 2]).fault
    faults = 0
    for _ in range(100):
        damaged = bytearray(whole)
        for _ in range(8):
            damaged[dice.choice((dice.randrange(8, 200), -dice.randrange(1, 2000)))] ^= 0xFF
        faults += bool(read_bytes(tmp_path, damaged).fault)
    assert faults


@pytest.mark.parametrize(
    ("files", "asked", "extra", "status", "detail"),
    [
        ("fat.so cpu.so", FAT, "", "passed", "in 2 bundles"),
        ("mixed.so", FAT, "", "failed", "in 1 of 2 bundles"),
        ("fat.so", "gfx1100", "", "failed", "not gfx1100, in 2 of 2"),
        ("fat.so", f"{FAT} gfx942", "", "failed", "in 2 of 2"),
        ("mixed.so", "gfx1100", FAT, "passed", "in 2 bundles"),
        ("thin.o bundle.co", "gfx1100", "", "failed", "bundle.co holds gfx942"),
        ("loose.hsaco", "gfx942:xnack-", "", "passed", "1 loose code object"),
        ("loose.hsaco", "gfx942", "", "failed", "hold gfx942:xnack-, not gfx942"),
        ("cpu.so", "gfx90a", "", "not-run", "no device code"),
    ],
)
def test_every_bundle_must_hold_exactly_the_targets(built, files, asked, extra, status, detail):
    binaries = [read(built, name) for name in files.split()]
    check = check_targets(binaries, parse_targets([asked]), parse_targets([extra]))
    assert check.status == status
    assert detail in check.detail


@pytest.mark.parametrize(
    ("patterns", "status", "detail"),
    [
        (["*.so"], "passed", "found in fat.so"),
        (["fat.so", "cpu.so"], "failed", "no device code in cpu.so"),
        (["other.so"], "failed", "no binary matches other.so"),
        ([], "failed", "the recipe promises none"),
    ],
)
def test_the_promised_code_must_be_there(built, patterns, status, detail):
    check = check_promised_code([read(built, "fat.so"), read(built, "cpu.so")], patterns)
    assert check.status == status
    assert detail in check.detail


def test_a_build_folder_or_an_empty_entry_fails_the_runpath_check(built):
    check = check_runpath([read(built, "mixed.so")], ["/opt/rocm/lib"])
    assert check.status == "failed"
    assert "looks in /build" in check.detail
    assert "an empty entry" in check.detail


def test_needs_are_the_highest_versions_by_number(built):
    needs = needs_of([read(built, "fat.so")])
    assert "libc.so.6" in needs.libraries
    assert needs.glibc == "2.2.5"
