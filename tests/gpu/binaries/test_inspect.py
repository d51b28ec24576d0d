"""Test `hipbuild inspect` without a ROCm installation."""

import errno
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import zstandard
from support.command import call
from support.compiled import FAT, bundle_of, wheel_of
from support.wheels import objdump_targets

import hipbuild as api

pytestmark = pytest.mark.usefixtures("no_toolchains")


def targets_by_path(document):
    return {file["path"]: file["targets"] for file in document["files"]}


def test_a_library_is_described(hipbuild, built):
    (file,) = hipbuild.ok("inspect", built / "fat.so")["files"]
    assert (file["path"], file["targets"]) == (str(built / "fat.so"), sorted(FAT.split()))
    assert (file["bundles"], file["compressed_bundles"]) == (2, 1)
    assert file["code_object_versions"] == [6]
    assert file["kernel_counts"] == dict.fromkeys(FAT.split(), 4)
    assert (file["rocm_libraries"], file["glibc"]) == (["libamdhip64.so.7"], "2.2.5")
    assert file["kernels"] == []
    text = hipbuild("inspect", built / "fat.so").out
    assert "4 per target" in text
    assert "libamdhip64.so.7, glibc 2.2.5" in text


def test_kernels_are_listed_on_request_and_only_for_the_gpu(hipbuild, built):
    (file,) = api.inspect(built / "fat.o", arch="gfx1101", kernels=True).files
    found = [(k.target, k.name, k.lds_bytes, k.wavefront_size) for k in file.kernels]
    assert found == [
        ("gfx11-generic", "_ZL5tiledPf", 384, 32),
        ("gfx11-generic", "_Z5typedIfEvPT_", 0, 32),
    ]
    assert "VGPR spills" in hipbuild("inspect", built / "fat.o", "--kernels").out


@pytest.mark.parametrize("kind", ["whl", "tar", "tar.gz", "tar.xz", "tar.bz2", "tar.zst", "folder"])
def test_members_are_found_by_content(hipbuild, built, kind):
    contents = {"p/é no suffix": built / "thin.o", "p/cpu.so": built / "cpu.so"}
    (folder := Path("tree/p")).mkdir(parents=True)
    for name, source in contents.items():
        shutil.copy(source, folder.parent / name)
    (folder / "text.so").write_text("CCOB is only text here")
    (folder / "link.so").symlink_to("cpu.so")
    (folder / "loop").symlink_to("..")
    path = Path("tree" if kind == "folder" else f"p-1-py3-none-any.{kind}")
    if kind == "whl":
        wheel_of(path, contents)
    elif kind == "folder":
        os.mkfifo(folder / "pipe")
    else:
        with tarfile.open(path, "w:" + kind[4:].replace("zst", "")) as archive:
            archive.add(folder, "./p")
        if kind == "tar.zst":
            path.write_bytes(zstandard.compress(path.read_bytes()))
    expected = {"p/é no suffix": ["gfx1100"], "p/cpu.so": []}
    assert targets_by_path(hipbuild.ok("inspect", path)) == expected


def test_a_corrupt_file_does_not_hide_the_rest_of_a_directory(hipbuild, built):
    (site := Path("site")).mkdir()
    wheel_of(site / "p-1-py3-none-any.whl", {"p/k.co": built / "bundle.co"})
    (site / "linked.so").symlink_to(built / "thin.o")
    (site / os.fsdecode(b"\xff\x1b[31m.so")).write_bytes((built / "fat.so").read_bytes()[:5000])
    ran = hipbuild("inspect", site, "missing", "--json")
    found = targets_by_path(ran.json)
    assert (ran.status, found["p/k.co"], found["linked.so"]) == (2, ["gfx942"], ["gfx1100"])
    assert [error["code"] for error in ran.json["errors"]] == ["unreadable-file", "bad-path"]
    assert "\\udcff\\x1b[31m.so" in hipbuild("inspect", site).out


@pytest.mark.parametrize(
    ("files", "gpu", "runs", "reason"),
    [
        ("fat.so", "MI210", "yes", "gfx90a:xnack-, gfx90a:xnack+"),
        ("fat.so", "gfx90a:sramecc+:xnack-", "yes", "code for gfx90a:xnack-"),
        ("fat.so", "gfx1100", "yes", "code for gfx1100"),
        ("fat.so", "gfx1151", "yes", "code for gfx11-generic"),
        ("fat.so", "gfx1170", "no", "its code is for"),
        ("fat.so", "gfx1200", "no", "its code is for"),
        ("thin.o", "gfx1101", "no", "its code is for gfx1100"),
        ("thin.o", "gfx11-generic", "no", "its code is for gfx1100"),
        ("loose.hsaco", "gfx942", "depends", "set to gfx942:xnack-"),
        ("loose.hsaco", "gfx942:xnack+", "no", "gfx942:xnack-"),
        ("bundle.co", "gfx942:xnack+", "yes", "code for gfx942"),
        ("bundle.co", "gfx950", "no", "gfx942"),
        ("mixed.so", "gfx90a", "partly", "1 of 2 bundles"),
        ("fat.so thin.o cpu.so", "gfx90a", "partly", "no code for this GPU in thin.o"),
        ("bundle.co loose.hsaco", "gfx942:xnack+", "yes", "code for gfx942"),
        ("cpu.so", "gfx90a", "no", "no device code"),
    ],
)
def test_compatibility_with_a_gpu_is_reported(hipbuild, built, files, gpu, runs, reason):
    Path("some").mkdir()
    for name in files.split():
        shutil.copy(built / name, "some")
    ran = hipbuild("inspect", "some", "--arch", gpu, "--json")
    (fit,) = ran.json["fits"]
    assert (fit["runs"], ran.status) == (runs, 5 if runs in ("no", "partly") else 0)
    assert reason in fit["reason"]


def test_same_named_members_of_different_wheels_are_checked_separately(hipbuild, built):
    wheel_of(Path("a-1-py3-none-any.whl"), {"p/k.so": built / "thin.o"})
    wheel_of(Path("b-1-py3-none-any.whl"), {"p/k.so": built / "fat.so"})
    error = hipbuild.fails(5, "inspect", ".", "--arch=gfx90a")
    assert error["message"].endswith("no code for this GPU in a-1-py3-none-any.whl: p/k.so")


def test_an_override_is_suggested_for_a_compatible_gpu(hipbuild, compiler):
    error = hipbuild.fails(5, "inspect", compiler.hip("k.co", "gfx1030"), "--arch", "RX 6700 XT")
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in error["message"]


def test_spirv_and_external_code_are_reported(hipbuild, built):
    Path("s.co").write_bytes(
        bundle_of("hipv4-spirv64-amd-amdhsa--amdgcnspirv", b"\x03\x02\x23\x07")
    )
    Path("marker").write_text("../.kpack/x.kpack")
    marker = f"--add-section=.rocm_kpack_ref={Path('marker').absolute()}"
    built.tool("llvm-objcopy", marker, "cpu.so", Path("split.so").absolute())
    ran = hipbuild("inspect", "s.co", "split.so", "--arch", "gfx90a")
    assert ran.status == 0
    assert "s.co on gfx90a: depends (it is SPIR-V" in ran.out
    assert re.search("targets +external, in kpack files", ran.out)
    assert "split.so on gfx90a: unknown" in ran.out


def test_the_bitsandbytes_wheel_on_pypi_is_read_correctly(hipbuild, rocm, tmp_path):
    call(sys.executable, "-m", "pip", "download", "--no-deps", "bitsandbytes==0.50.2")
    (wheel,) = Path().glob("*.whl")
    files = {Path(file["path"]).name: file for file in hipbuild.ok("inspect", wheel)["files"]}
    with_code = [name for name, file in files.items() if file["targets"]]
    assert (len(files), len(with_code)) == (16, 6)
    shutil.unpack_archive(wheel, tmp_path / "wheel", "zip")
    for name in with_code:
        # llvm-objdump 22 reads a compressed bundle's entries from past the file's end, and crashes.
        padded = (tmp_path / "wheel/bitsandbytes" / name).read_bytes() + bytes(80 << 20)
        theirs = objdump_targets(rocm, padded)
        assert sorted(files[name]["targets"] * files[name]["bundles"]) == sorted(theirs)
    assert len(files["libbitsandbytes_rocm64.so"]["targets"]) == 14
    fits = api.inspect(wheel, arch="gfx90a gfx906 gfx1031").fits
    assert [fit.runs for fit in fits] == ["yes", "no", "partly"]


def test_an_unreadable_directory_is_reported(hipbuild, built, monkeypatch):
    for name in ("site/open", "site/barred", "site/lost+found"):
        Path(name).mkdir(parents=True)
    shutil.copy(built / "fat.so", "site/open")
    scandir = os.scandir

    def as_another_user(path="."):  # Root can read any directory.
        if str(path).endswith(("barred", "lost+found")):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", as_another_user)
    assert (
        "barred cannot be read" in hipbuild.fails(2, "inspect", "site", "--arch=MI210")["message"]
    )
    assert targets_by_path(hipbuild.last.json)["open/fat.so"]
    assert "barred: Permission denied" in hipbuild.fails(3, "verify", "site")["message"]
    Path("site/barred").rmdir()
    hipbuild.ok("inspect", "site", "--arch=MI210")


def test_the_users_python_is_started_only_to_check_a_gpu(hipbuild, built, monkeypatch):
    python = Path("python").absolute()
    python.write_text(f'#!/bin/sh\ntouch started\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("HIPBUILD_PYTHON", str(python))
    hipbuild.ok("inspect", built / "fat.so")
    api.inspect(built / "fat.so")
    assert not Path("started").exists()
    hipbuild.ok("inspect", built / "fat.so", "--arch=gfx90a")
    assert Path("started").exists()
    error = hipbuild.fails(2, "inspect", built / "fat.so", "--python=./missing")
    assert "Python not found" in error["message"]
