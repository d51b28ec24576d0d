"""What the launcher makes of a command, and of the start of a file."""

import shlex
from pathlib import Path

import pytest

from hipbuild.builder.launcher.command import Command, expand_response_files
from hipbuild.builder.launcher.depfile import read_depfile, write_depfile
from hipbuild.builder.launcher.precompiled import header_for
from hipbuild.builder.launcher.scan import scan
from hipbuild.builder.launcher.setup import Setup

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("flags", "obstacle"),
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
        ("a.hip", "not one source"),
        ("-o /dev/null", "no object file"),
    ],
)
def test_what_is_understood(flags, obstacle):
    Path("a.hip").touch()
    command = Command(["--offload-arch=gfx90a", *shlex.split(flags), "-c", "a.hip"])
    assert command.obstacle == obstacle


@pytest.mark.parametrize(
    ("start", "spelt"),
    [
        ('\ufeff// c\r\n/* * */ # include "inc/big.h"', "./inc/big.h"),
        ('#include "big.h"', "inc/big.h"),
        ('#include "inc/own.h"', "./inc/../inc/big.h"),
        ('#define A\n#include "big.h"', None),
        ('#include <vector>\n#include "big.h"', None),
        ('int a;\n#include "big.h"', None),
        ('// continued \\\n#include "big.h"', None),
        ('/* a */ int a; /* b */\n#include "big.h"', None),
        ('#if 0\n#include "big.h"\n#endif', None),
        ('#include "inc/guarded.h"', None),
        ('#include "inc/repeatable.h"', None),
    ],
)
def test_a_header_is_used_only_where_it_comes_first(rocm, start, spelt):
    Path("inc").mkdir()
    Path("inc/big.h").write_text("#ifndef BIG\n#define BIG\nint big;\n#endif // BIG\n")
    Path("inc/own.h").write_text('#pragma once\n#include "../inc/big.h"\n')
    Path("inc/guarded.h").write_text('#ifndef G\n#define G\n#include "big.h"\n#endif\n')
    Path("inc/repeatable.h").write_text("X(1)\n")
    Path("a.hip").write_text(start, encoding="utf-8")
    headers = [str(Path("inc", name).resolve()) for name in ("big.h", "repeatable.h")]
    Path("inc/vector").touch()
    setup = Setup(".", [], {}, [], [], True, False, headers, None, {}, "")
    command = [str(rocm.clang), "--offload-host-only", "-nogpuinc", "-nogpulib", "-Iinc"]
    scanned = scan(command, ["a.hip"], Path("a.d"), setup)
    assert header_for("a.hip", command, scanned, setup) == spelt


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("-DA=1\r\n  -I'a b' -DB=\\\"c\\ d\\\"", ["-DA=1", "-Ia b", '-DB="c d"']),
        ("'open", ["@flags"]),
        ("\ufeff-DA", ["@flags"]),
    ],
)
def test_a_response_file_is_read_only_where_compilers_agree(text, words):
    Path("flags").write_text(text, encoding="utf-8")
    assert list(expand_response_files(["-c", "@flags"])) == ["-c", *words]


def test_names_in_a_depfile():
    names = ["a b.h", "c#d.h", "$e.h", "é\N{NO-BREAK SPACE}.h"]
    write_depfile(Path("d"), "out", names)
    assert read_depfile(Path("d")) == names
