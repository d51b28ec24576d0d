"""The launcher's objects match plain clang's, whatever a build does between two compiles."""

import re
import struct
from pathlib import Path

import pytest
from support.compiled import PRELUDE
from support.wheels import unpacked

# The kernel's name shows which VALUE it was compiled with.
KERNEL = """
template <int N> __global__ void fill(int* p) { *p = N; }
__attribute__((used)) static void launch(int* p) { fill<VALUE><<<1, 1>>>(p); }
"""
MAKEFILE = """\
HIP = $(CLANG) $(HIPFLAGS) --offload-arch=gfx90a -nogpuinc -fPIC
LINK = $(CXX) -shared -o libk.so
all:
"""
RECIPE = """
schema = 1
name = "k"
kind = "binary"
source.path = "k"
precompile = ["common.h"]
make.variables.CLANG = "{clang}"
binary.files.lib = ["libk.*"]
verify = { device-code = ["lib/*"], skip-load = ["*"] }
"""


@pytest.fixture
def make(hipbuild, rocm, tmp_path, monkeypatch):
    """Build a library with the given make commands, and return its path."""
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(tmp_path / "compiled"))
    Path("k.toml").write_text(RECIPE)

    def run(files, *commands, flags=()):
        makefile = MAKEFILE + "".join(f"\t{command}\n" for command in commands)
        for name, text in {"Makefile": makefile, "common.h": "", **files}.items():
            Path("k", name).parent.mkdir(parents=True, exist_ok=True)
            Path("k", name).write_text(text)
        artifact = hipbuild.binary("k.toml", *flags)
        assert "not split" not in hipbuild.last.err
        (library,) = (unpacked(artifact, tmp_path / artifact["sha256"]) / "lib").iterdir()
        return library

    return run


@pytest.fixture
def values_in(hipbuild):
    def read(library):
        (file,) = hipbuild.ok("inspect", library, "--kernels")["files"]
        names = " ".join(kernel["name"] for kernel in file["kernels"])
        return sorted(map(int, re.findall(r"fillILi(\d+)E", names)))

    return read


@pytest.mark.parametrize("place", ["../made/sub/value.ipp", "sub/value.ipp", "early/sub/value.ipp"])
def test_a_generated_header_shadows_a_cached_one(make, values_in, place):
    files = {"k.hip": f'{PRELUDE}#include "sub/value.ipp"\n{KERNEL}', "two": "#define VALUE 2\n"}
    files["late/sub/value.ipp"] = "#define VALUE 1\n"
    commands = ("$(HIP) -I../made -Iearly -Ilate -c k.hip", "$(LINK) k.o")
    assert values_in(make(files, *commands)) == [1]
    assert values_in(make(files, f"install -D two {place}", *commands)) == [2]


@pytest.mark.parametrize("before", ["true", "cp -p 1/value.h ."])
def test_a_header_that_changes_after_precompiling_is_read_again(make, values_in, before):
    files = dict.fromkeys(("a.hip", "b.hip"), f'#include "common.h"\n{KERNEL}')
    files["common.h"] = f'#pragma once\n{PRELUDE}#include "value.h"\n'
    files |= {f"{n}/value.h": f"constexpr int VALUE = {n};\n" for n in (1, 2)}
    compiles = (before, "$(HIP) -I1 -c a.hip", "cp -p 2/value.h .", "$(HIP) -I1 -c b.hip")
    assert values_in(make(files, *compiles, "$(LINK) a.o b.o")) == [1, 2]


@pytest.mark.parametrize(
    "command",
    [
        "echo '#define VALUE {0}' > v.h && $(HIP) -include v.h -c k.hip -o {0}.o",
        "echo -DVALUE={0} > flags && $(HIP) @flags -c k.hip -o {0}.o",
    ],
)
def test_a_file_that_is_compiled_twice_links(make, values_in, command):
    commands = (command.format(1), command.format(2), "$(LINK) -fuse-ld=bfd 1.o 2.o")
    library = make({"k.hip": PRELUDE + KERNEL}, *commands)
    assert values_in(library) == [1, 2]
    # Each object's wrapper has a magic number, a version, and the address of its bundle.
    assert len(set(re.findall(rb"FPIH\x01\0\0\0(.{8})", library.read_bytes(), re.DOTALL))) == 2


@pytest.mark.parametrize("macro", ["__BASE_FILE__", "__FILE__", "__builtin_FILE()"])
def test_a_precompiled_header_names_files_as_plain_clang_does(make, macro):
    common = f"#pragma once\n{PRELUDE}const char* name() {{ return {macro}; }}\n"
    files = {"k.hip": f'#include "common.h"\n{KERNEL}', "common.h": common}
    ours, plain = (
        make(files, "$(HIP) -DVALUE=1 -c k.hip", "$(LINK) -s k.o", flags=[flag]).read_bytes()
        for flag in ("--launcher", "--no-launcher")
    )
    names = re.compile(rb"[\w./]*(?:k\.hip|common\.h|empty\.h)")
    assert names.findall(ours) == names.findall(plain) != []


def test_an_object_keeps_its_cet_note(make):
    commands = ("$(HIP) -DVALUE=1 -Xarch_host -fcf-protection=full -c k.hip", "ar rcD libk.a k.o")
    ibt_and_shstk = struct.pack("<III", 0xC0000002, 4, 3)
    assert ibt_and_shstk in make({"k.hip": PRELUDE + KERNEL}, *commands).read_bytes()
