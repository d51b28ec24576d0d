"""Builds and `inspect` take embedded and standalone code objects into account."""

import gzip
from pathlib import Path

import pytest
from support.compiled import KERNELS
from support.gpus import check_named
from support.habits import PROGRAM, with_make, write

from hipbuild.gpu.binaries import embedded


def embedding(*paths):
    """Return C++ source that embeds these files in .rodata."""
    parts = "".join(f'.ascii \\"padding\\"\\n.incbin \\"{path}\\"\\n' for path in paths)
    return f'asm(".pushsection .rodata\\n{parts}.popsection");\n'


@pytest.fixture
def tuned(compiler):
    return compiler.hip("tuned.co", "gfx942")


def project(tuned, more=""):
    main = f"#ifndef __HIP_DEVICE_COMPILE__\n{embedding('tuned.co')}#endif\n{PROGRAM}"
    files = {"main.hip": main, "tuned.co": tuned.read_bytes()}
    return with_make("hipcc -nogpuinc main.hip -o tiny", files=files, more=more)


def test_embedded_code_without_the_target_fails_the_build(hipbuild, tuned):
    check = check_named(hipbuild.binary(project(tuned), arch="gfx942"), "virtual-gpu")
    assert "finds 1 kernel, plus 2 that the host code does not require" in check["detail"]
    error = hipbuild.fails(5, "binary", project(tuned), "--arch", "gfx1100")
    assert "standalone code in bin/tiny is for gfx942, not gfx1100" in error["message"]
    assert "verify.optional-code" in error["hint"]
    waived = hipbuild.binary(project(tuned, 'verify.optional-code = ["bin/*"]'), arch="gfx1100")
    hipbuild.ok("verify", waived["path"], "--arch", "gfx1100")


def test_embedded_code_may_have_additional_targets(hipbuild, compiler):
    fat = compiler.hip("fat.co", "gfx942 gfx11-generic", "--offload-compress")
    assert hipbuild.binary(project(fat), arch="gfx1100")["targets"] == ["gfx1100"]


@pytest.mark.parametrize("header", [b"", b"PACK\1\0\0\0"])
def test_a_standalone_code_object_must_cover_the_target(hipbuild, tuned, header):
    def recipe(more=""):
        files = {"tiny.dat": header + tuned.read_bytes()}
        return with_make("hipcc -nogpuinc main.hip -o tiny", files=files, more=more)

    assert "bin/tiny.dat" in hipbuild.fails(5, "binary", recipe(), "--arch=gfx90a")["message"]
    hipbuild.binary(recipe('verify.optional-code = ["*.dat"]'))


def test_optional_code_cannot_exempt_all_of_an_artifacts_code(hipbuild, tuned):
    files = {"tiny.co": tuned.read_bytes()}
    recipe = with_make("true", files=files, more='verify.optional-code = ["*"]')
    assert "the whole artifact" in hipbuild.fails(5, "binary", recipe, "--arch=gfx90a")["message"]


@pytest.mark.parametrize("chunk", [1 << 20, 7])
def test_inspect_finds_each_kind_of_embedded_code(hipbuild, compiler, monkeypatch, chunk):
    monkeypatch.setattr(embedded, "_CHUNK", chunk)
    kinds = [
        compiler.hip("bare.hsaco", "gfx942"),
        compiler.hip("plain.co", "gfx90a gfx942"),
        compiler.hip("packed.co", "gfx1100", "--offload-compress"),
    ]
    decoys = 'const char* magics[] = {"__CLANG_OFFLOAD_BUNDLE__", "CCOB\\2", "\\177ELF\\2\\1\\1@"};'
    library = compiler.cpp("libdata.so", embedding(*kinds) + decoys)
    (file,) = hipbuild.ok("inspect", library, "--arch", "gfx1100")["files"]
    assert (file["embedded_objects"], file["fits"][0]["runs"]) == (4, "yes")
    assert file["kernel_counts"] == {"gfx1100": 2, "gfx90a": 2, "gfx942": 4}
    assert hipbuild("inspect", library, "--arch", "gfx1201").status == 5


def test_embedded_code_for_another_gpu_does_not_fail_inspect(hipbuild, compiler, tuned):
    source = f"#ifndef __HIP_DEVICE_COMPILE__\n{embedding(tuned)}#endif\n{KERNELS}"
    library = compiler.hip("lib.so", "gfx1100", source=source)
    (fit,) = hipbuild.ok("inspect", library, "--arch", "gfx1100")["fits"]
    assert (fit["runs"], "only for gfx942" in fit["reason"]) == ("depends", True)


def test_unreadable_code_is_reported_as_unknown(hipbuild, compiler, tuned):
    write({"packed/kernels.gz": gzip.compress(tuned.read_bytes())})
    compiler.hip("unlinked/k.o", "gfx942", "-fgpu-rdc")
    for directory in (Path("packed"), compiler / "unlinked"):
        ran = hipbuild("inspect", directory, "--arch", "gfx942")
        assert ran.status == 0
        assert "gfx942: unknown (there may be device code in k" in ran.out
        assert "no AMD device code" not in ran.out
