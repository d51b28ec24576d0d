"""After any edits, a warm build equals a cold one, and its code is that of the plain compilers.

EDIT_SEED chooses other edits for the long test.
"""

import os
import random
import shlex
import shutil
from pathlib import Path

import pytest
from support.command import call
from support.compiled import PRELUDE, heavy_header
from support.device_code import code_objects, section
from support.wheels import unpacked

from hipbuild.rocm.toolchain.host import find_host

# In the order in which they are searched. The build copies `generated` to a separate directory.
DIRECTORIES = (".", "generated", "early", "late")
HEADERS = ("shared.h", "own.ipp", "deep/nested.h", "maybe", "rdna.h")
TARGETS = ("gfx90a", "gfx1100", "gfx90a gfx1100", "gfx942 gfx1100")

VALUES = """
#include "own.ipp"
#include <deep/nested.h>
#if __has_include("maybe")
#include "maybe"
#else
constexpr int maybe = 0;
#endif
#ifdef __GFX11__
#include "rdna.h"
#else
constexpr int rdna = 0;
#endif
#ifndef LIBRARY
#define LIBRARY 0
#endif
#define FILL(x) x[0] = shared, x[1] = own, x[2] = nested, x[3] = maybe, x[4] = rdna, \\
                x[5] = FLAG, x[6] = RESPONSE, x[7] = LIBRARY
"""
IN_OWN_SECTION = """
struct Values { int x[8] = {}; constexpr Values() { FILL(x); } };
__attribute__((section("values"))) extern constexpr Values filled{};
"""
# A precompiled header outside the project. It may depend on a flag or a project header.
LIBRARY = """
#ifndef MODE
#define MODE 0
#endif
template <int N> constexpr int library() {{ return N * {value} + {flag}; }}
#if __has_include(<tuning.h>)
#define LIBRARY library<MODE + 7>()
#else
#define LIBRARY library<MODE + 1>()
#endif
"""
FILES = {
    "common.h": f'#pragma once\n{PRELUDE}#include "shared.h"\n',
    "a.hip": f'#include "common.h"\n{VALUES}__global__ void a(int* x) {{ FILL(x); }}\n',
    "b.hip": f'#include "api.h"\n{PRELUDE}#include <shared.h>\n{VALUES}'
    "__global__ void b(int* x) { FILL(x); }\n",
    "c.cpp": f'#include "api.h"\n#include "shared.h"\n{VALUES}{IN_OWN_SECTION}',
    "api.h": "#include <library.h>\n",
    # These are not compiled, but they make the library's header common enough to precompile.
    "unused/one.cpp": "#include <library.h>\n",
    "unused/two.cpp": "#include <library.h>\n",
    "response": "-DRESPONSE=0",
    "Makefile": """\
FLAGS = -fPIC $(OWN) -I../made -Iearly -Ilate -Ifallback -I$(LIBRARY)
HIP = $(CLANG) $(HIPFLAGS) $(ARCH:%=--offload-arch=%) -nogpuinc
libedits.so: a.o b.o c.o
\t$(CXX) -shared $^ -o $@
a.o: ../made
\t$(HIP) $(FLAGS) -DRESPONSE=0 -c a.hip
b.o: ../made
\t$(HIP) $(FLAGS) @response -c b.hip
c.o: ../made
\t$(CXX) $(FLAGS) @response -c c.cpp
../made:
\tmkdir -p generated && cp -pR generated $@
""",
}
RECIPE = """
schema = 1
name = "edits"
kind = "binary"
source.path = "edits"
precompile = ["common.h"]
options.own.default = ""
make.variables = { CLANG = "{clang}", ARCH = "{targets:space}", OWN = "{option.own}" }
make.env.LIBRARY = "LIBRARY_DIRECTORY"
binary.files.lib = ["libedits.so"]
verify = { device-code = ["lib/*"], skip-load = ["*"] }
"""


class EditedProject:
    def __init__(self, seed):
        self.random, self.directory = random.Random(seed), Path("edits")
        self.flags, self.arch, self.history = "-O2 -DFLAG=0", TARGETS[0], []
        for name, text in FILES.items():
            self.write(self.directory / name, text)
        for name in HEADERS:
            if name != "maybe":
                self.write_header(self.directory / "fallback" / name)
        self.library = Path("library").resolve()
        self.change_library()
        Path("edits.toml").write_text(RECIPE.replace("LIBRARY_DIRECTORY", str(self.library)))

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def write_header(self, path):
        """Use a few values of equal length, so that sizes match and earlier states recur."""
        self.write(path, f"constexpr int {path.stem} = {self.random.randrange(101, 105)};\n")

    def headers(self, *directories):
        paths = (self.directory / directory / name for directory in directories for name in HEADERS)
        return [path for path in paths if path.exists()]

    def edit(self):
        edits = [self.add_or_hide] * 3 + [self.replace, self.remove] * 2
        edits += [self.touch, self.change_flag, self.change_response_file, self.change_target]
        edits += [self.add_declaration] * 2
        edits += [self.change_library, self.change_mode, self.toggle_tuning, self.evict_headers]
        edit = self.random.choice(edits)
        self.history.append(f"{edit.__name__} {edit()}")

    def add_or_hide(self):
        path = self.directory / self.random.choice(DIRECTORIES) / self.random.choice(HEADERS)
        self.write_header(path)
        return path

    def replace(self):
        path = self.random.choice(self.headers(*DIRECTORIES, "fallback"))
        before = path.stat()
        self.write_header(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return path

    def remove(self):
        if not self.headers(*DIRECTORIES):
            return self.add_or_hide()
        path = self.random.choice(self.headers(*DIRECTORIES))
        path.unlink()
        return path

    def add_declaration(self):
        """This edit does not change the IR, so only front halves run."""
        path = self.random.choice(self.headers(*DIRECTORIES, "fallback"))
        self.write(path, f"int unused_{len(self.history)}(); // Moves a line.\n{path.read_text()}")
        return path

    def change_library(self):
        value, flag = self.random.choice("23"), self.random.choice(["FLAG", "0   "])
        self.write(self.library / "library.h", heavy_header(LIBRARY.format(value=value, flag=flag)))
        return value, flag

    def change_mode(self):
        """The project sets a macro that changes only the library's macros, and not its text."""
        mode = self.random.choice(["", "#define MODE 2\n", "#define UNRELATED\n"])
        self.write(self.directory / "api.h", f"{mode}#include <library.h>\n")
        return mode

    def toggle_tuning(self):
        path = self.directory / "early/tuning.h"
        if path.exists():
            path.unlink()
        else:
            self.write(path, "")
        return path.exists()

    def evict_headers(self):
        for path in sorted(Path("..").glob("warm/compiled/precompiled/*.gch"))[::2]:
            path.unlink()

    def touch(self):
        path = self.random.choice(self.headers(*DIRECTORIES, "fallback"))
        path.touch()
        return path

    def change_flag(self):
        self.flags = f"-O{self.random.choice('12')} -DFLAG={self.random.randrange(3)}"
        return self.flags

    def change_response_file(self):
        text = f"-DRESPONSE={self.random.randrange(3)} {self.random.choice(['', '-Ilate', '-I.'])}"
        self.write(self.directory / "response", text)
        return text

    def change_target(self):
        self.arch = self.random.choice(TARGETS)
        return self.arch


def machine_code(rocm, library):
    bundles = code_objects(rocm, library.read_bytes())
    return [{target: section(code, ".text") for target, code in each.items()} for each in bundles]


def build_with_plain_clang(project, rocm, directory):
    source = shutil.copytree(project.directory, directory / "source")
    flags = shlex.join(rocm.hip_flags(find_host(None)))
    variables = [f"CLANG={rocm.clang}", f"HIPFLAGS={flags}", f"ARCH={project.arch}"]
    variables.append(f"LIBRARY={project.library}")
    call("make", *variables, f"OWN={project.flags}", cwd=source)
    return source / "libedits.so"


@pytest.mark.parametrize(
    ("seed", "count"),
    [(1, 12), pytest.param(os.environ.get("EDIT_SEED", "2"), 500, marks=pytest.mark.slow)],
)
def test_warm_equals_cold(hipbuild, rocm, tmp_path, monkeypatch, seed, count):
    project, temporary = EditedProject(seed), tmp_path / "round"

    def build(directory):
        monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(directory / "compiled"))
        flags = ["--fat", f"-oown={project.flags}", f"--wheelhouse={temporary / directory.name}"]
        return hipbuild.binary("edits.toml", *flags, arch=project.arch)

    build(tmp_path / "warm")
    assert len(list(tmp_path.glob("warm/compiled/precompiled/*.gch"))) == 3  # One for each pass.
    used_a_back_half = False
    while len(project.history) < count:
        shutil.rmtree(temporary)
        for _ in range(project.random.randint(1, 4)):
            project.edit()
        warm = build(tmp_path / "warm")
        used_a_back_half |= "only parsed" in hipbuild.last.err
        cold = build(temporary / "caches/cold")
        history = "\n".join([f"seed {seed}", *project.history])
        assert warm["sha256"] == cold["sha256"], history
        library = unpacked(warm, temporary / "unpacked") / "lib/libedits.so"
        plain = build_with_plain_clang(project, rocm, temporary / "plain")
        assert machine_code(rocm, library) == machine_code(rocm, plain), history
        values = [section(each.read_bytes(), "values") for each in (library, plain)]
        assert values[0] == values[1] != b"", history
    expected = library.read_bytes()
    shutil.rmtree(temporary)
    # The order of the files' times is in the build key, so only the code stays the same.
    project.touch()
    touched = build(tmp_path / "warm")
    assert "info: 0 passes compiled" in hipbuild.last.err, "the warm cache was not used"
    assert (unpacked(touched, temporary / "unpacked") / "lib/libedits.so").read_bytes() == expected
    assert used_a_back_half
