"""Device code that a program holds as data counts, in a build and for `inspect`."""

import gzip
from pathlib import Path

import pytest
from support.compiled import KERNELS
from support.gpus import check_named
from support.habits import PROGRAM, with_make, write

from hipbuild.gpu.binaries import embedded


def holding(*paths):
    """A source file that has these files' bytes in .rodata."""
    parts = "".join(f'.ascii \\"padding\\"\\n.incbin \\"{path}\\"\\n' for path in paths)
    return f'asm(".pushsection .rodata\\n{parts}.popsection");\n'


@pytest.fixture
def tuned(compiler):
    return compiler.hip("tuned.co", "gfx942")


def project(tuned, more=""):
    main = f"#ifndef __HIP_DEVICE_COMPILE__\n{holding('tuned.co')}#endif\n{PROGRAM}"
    files = {"main.hip": main, "tuned.co": tuned.read_bytes()}
    return with_make("hipcc -nogpuinc main.hip -o tiny", files=files, more=more)


def test_a_build_whose_embedded_code_lacks_its_target_is_refused(hipbuild, tuned):
    check = check_named(hipbuild.binary(project(tuned), arch="gfx942"), "virtual-gpu")
    assert "finds 1 kernel, plus 2 that the host code does not require" in check["detail"]
    error = hipbuild.fails(5, "binary", project(tuned), "--arch", "gfx1100")
    assert "held as data in bin/tiny is for gfx942, not gfx1100" in error["message"]
    assert "verify.optional-code" in error["hint"]
    waived = hipbuild.binary(project(tuned, 'verify.optional-code = ["bin/*"]'), arch="gfx1100")
    hipbuild.ok("verify", waived["path"], "--arch", "gfx1100")


def test_more_targets_are_fine(hipbuild, compiler):
    fat = compiler.hip("fat.co", "gfx942 gfx11-generic", "--offload-compress")
    assert hipbuild.binary(project(fat), arch="gfx1100")["targets"] == ["gfx1100"]


@pytest.mark.parametrize("header", [b"", b"PACK\1\0\0\0"])
def test_code_beside_the_program(hipbuild, tuned, header):
    def recipe(more=""):
        files = {"tiny.dat": header + tuned.read_bytes()}
        return with_make("hipcc -nogpuinc main.hip -o tiny", files=files, more=more)

    assert "bin/tiny.dat" in hipbuild.fails(5, "binary", recipe(), "--arch=gfx90a")["message"]
    hipbuild.binary(recipe('verify.optional-code = ["*.dat"]'))


def test_a_waiver_does_not_excuse_an_artifact_with_no_code_at_all(hipbuild, tuned):
    files = {"tiny.co": tuned.read_bytes()}
    recipe = with_make("true", files=files, more='verify.optional-code = ["*"]')
    assert "the whole artifact" in hipbuild.fails(5, "binary", recipe, "--arch=gfx90a")["message"]


@pytest.mark.parametrize("chunk", [1 << 20, 7])
def test_inspect_finds_each_kind(hipbuild, compiler, monkeypatch, chunk):
    monkeypatch.setattr(embedded, "_CHUNK", chunk)
    kinds = [
        compiler.hip("bare.hsaco", "gfx942"),
        compiler.hip("plain.co", "gfx90a gfx942"),
        compiler.hip("packed.co", "gfx1100", "--offload-compress"),
    ]
    decoys = 'const char* magics[] = {"__CLANG_OFFLOAD_BUNDLE__", "CCOB\\2", "\\177ELF\\2\\1\\1@"};'
    library = compiler.cpp("libdata.so", holding(*kinds) + decoys)
    (file,) = hipbuild.ok("inspect", library, "--arch", "gfx1100")["files"]
    assert (file["embedded_objects"], file["fits"][0]["runs"]) == (4, "yes")
    assert file["kernel_counts"] == {"gfx1100": 2, "gfx90a": 2, "gfx942": 4}
    assert hipbuild("inspect", library, "--arch", "gfx1201").status == 5


def test_a_path_for_one_gpu_does_not_fault_someone_elses_library(hipbuild, compiler, tuned):
    source = f"#ifndef __HIP_DEVICE_COMPILE__\n{holding(tuned)}#endif\n{KERNELS}"
    library = compiler.hip("lib.so", "gfx1100", source=source)
    (fit,) = hipbuild.ok("inspect", library, "--arch", "gfx1100")["fits"]
    assert (fit["runs"], "only for gfx942" in fit["reason"]) == ("depends", True)


def test_what_cannot_be_read_is_not_called_none(hipbuild, compiler, tuned):
    write({"packed/kernels.gz": gzip.compress(tuned.read_bytes())})
    compiler.hip("unlinked/k.o", "gfx942", "-fgpu-rdc")
    for folder in (Path("packed"), compiler / "unlinked"):
        ran = hipbuild("inspect", folder, "--arch", "gfx942")
        assert (ran.status, "not read" in ran.out, "gfx942: unknown" in ran.out) == (0, True, True)
        assert "no AMD device code" not in ran.out
