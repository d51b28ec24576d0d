"""How the launcher parses commands, and which headers it chooses to precompile."""

import shlex
from pathlib import Path

import pytest
from support.compiled import heavy_header

from hipbuild.builder.launcher.command import Command, expand_response_files
from hipbuild.builder.launcher.depfile import read_depfile, write_depfile
from hipbuild.builder.launcher.prefix import choose_prefix
from hipbuild.builder.launcher.scan import scan
from hipbuild.builder.launcher.setup import Setup

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (
            "-O3 -DA='b c' -I inc -std=gnu++17 -fPIC -Wall -mllvm -amdgpu-early-inline-all=true",
            None,
        ),
        ("-MD -MT a.o -MF a.d -o a.o -Xarch_device -ffast-math -mavx2 -lm", None),
        ("--offload-arch=native", None),
        ("-v --cuda-host-only", None),
        *(
            (flag, flag.split()[0])
            for flag in ("-fgpu-rdc", "--save-temps", "@more", "-flto", "-E")
        ),
        *((flag, flag) for flag in ("-march=native", "-Wp,-MD,x", "-")),
        *((flag, flag) for flag in ("-gsplit-dwarf", "--coverage", "-cuid=x", "-fprofile-use=p")),
        ("-Xclang -include-pch", "-Xclang"),
        ("-fopenmp", "-fopenmp"),
        ("-Xarch_host -flto", "-Xarch_host"),
        ("a.hip", "expected exactly one source file"),
        ("-o /dev/null", "no object file"),
    ],
)
def test_only_commands_with_known_flags_are_split(flags, reason):
    Path("a.hip").touch()
    command = Command(["--offload-arch=gfx90a", *shlex.split(flags), "-c", "a.hip"])
    assert command.reason_not_to_split == reason


@pytest.mark.parametrize(
    ("start", "prefix"),
    [
        ('\ufeff// c\r\n/* * */ # include "listed.h"', ["listed.h"]),
        ('#define A\n#include "inc/own.h"', ["heavy.h"]),
        ("#include <light.h>\n#include <heavy.h>", ["light.h", "heavy.h"]),
        ("#include <heavy.h>\n#include <light.h>", ["heavy.h"]),
        ("#include <heavy.h>\n#include <listed.h>", ["heavy.h", "listed.h"]),
        ("int a;\n#include <heavy.h>", []),
        ("#pragma pack(1)\n#include <heavy.h>", []),
        ("#if 0\n#include <heavy.h>\n#endif", []),
    ],
)
def test_the_prefix_ends_before_the_projects_first_declaration(rocm, tmp_path, start, prefix):
    library = tmp_path / "library"
    for directory in (library, Path("inc")):
        directory.mkdir()
    (library / "heavy.h").write_text(heavy_header(""))
    (library / "light.h").write_text("int light;\n")
    Path("inc/listed.h").write_text("int listed;\n")
    Path("inc/own.h").write_text("#pragma once\n#include <heavy.h>\nint own;\n#include <light.h>\n")
    Path("a.hip").write_text(start, encoding="utf-8")
    listed = [str(Path("inc/listed.h").resolve())]
    setup = Setup(".", [], {}, [], [], True, False, listed, None, {}, "")
    command = [str(rocm.clang), "--offload-host-only", "-nogpuinc", "-nogpulib"]
    scanned = scan([*command, "-Iinc", f"-I{library}"], ["a.hip"], Path("a.d"), setup)
    assert choose_prefix("a.hip", scanned, setup) == prefix


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("-DA=1\r\n  -I'a b' -DB=\\\"c\\ d\\\"", ["-DA=1", "-Ia b", '-DB="c d"']),
        ("'open", ["@flags"]),
        ("\ufeff-DA", ["@flags"]),
    ],
)
def test_a_response_file_is_read_only_where_compilers_agree(text, arguments):
    Path("flags").write_text(text, encoding="utf-8")
    assert list(expand_response_files(["-c", "@flags"])) == ["-c", *arguments]


def test_special_characters_survive_a_depfile():
    names = ["a b.h", "c#d.h", "$e.h", "é\N{NO-BREAK SPACE}.h"]
    write_depfile(Path("d"), "out", names)
    assert read_depfile(Path("d")) == names
