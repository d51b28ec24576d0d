"""A library's heavy headers are parsed once, and that never changes what is built."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.command import call
from support.compiled import PRELUDE, heavy_header
from support.device_code import code_objects, section
from support.wheels import unpacked

from hipbuild.base.files import write_script
from hipbuild.builder.launcher import header_store
from hipbuild.builder.launcher.passes import Pass, run_pass
from hipbuild.builder.launcher.prefix import leaves_pragma_open
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.steps.shared_includes import survey_includes

LIBRARY = """
#include <stddef.h>
template <class T> constexpr T scaled(T x) { return x * LEVEL; }
inline const char* where(const char* file = __builtin_FILE()) { return file; }
template <class T> const char* inside() { return where(); }
#define TWICE(x) ((x) + (x))
"""
KERNEL = "__global__ void {0}(int* x) {{ *x = scaled(*x) + MODULE; }}\n"
FUNCTION = "const char* {0}(int* x) {{ *x = scaled(*x) + MODULE; return inside<int>(); }}\n"
# They include the library in different ways, and each is compiled with its own MODULE.
FILES = {
    "own/api.h": "#pragma once\n#define OWN_API\n#include <heavy/all.h>\nint declared();\n",
    "a.hip": '#include "api.h"\n' + KERNEL.format("a"),
    "b.hip": "#include <float.h>\n#include <heavy/all.h>\n#include <limits.h>\n"
    + KERNEL.format("b"),
    "c.cpp": '#include "api.h"\n' + FUNCTION.format("c"),
    "d.cpp": '#ifdef MODULE\n#include "heavy/all.h"\n#endif\n' + FUNCTION.format("d"),
    "e.cpp": '#include <float.h>\n#include "own/api.h"\n' + FUNCTION.format("e"),
}
RECIPE = """
schema = 1
name = "{name}"
kind = "binary"
source.path = "{name}"
make.variables = {{ CLANG = "{{clang}}", ARCH = "{{targets}}" }}
binary.files.lib = ["libk.so"]
verify = {{ device-code = ["lib/*"], skip-load = ["*"] }}
"""
ALL_PASSES = ["gfx90a a.hip", "gfx90a b.hip", "host a.hip", "host b.hip"]
ALL_PASSES += ["plain c.cpp", "plain d.cpp", "plain e.cpp"]
ALL_HEADERS = ["gfx90a all.h", "host all.h", "plain all.h"]


@dataclass
class Packages:
    hipbuild: object
    root: Path
    builds: int = 0

    @property
    def store(self):
        return self.root / "compiled/precompiled"

    def write(self, name="one", files=FILES, flags=""):
        sources = [file for file in files if file.endswith((".hip", ".cpp"))]
        common = f"-O2 -fPIC -DLEVEL=3 -I$(CURDIR)/own -I{self.root}/library {flags}"
        hip = "$(CLANG) $(HIPFLAGS) --offload-arch=$(ARCH) -nogpuinc"
        hip += f" -include {self.root}/library/forced.h"
        rules = [f"libk.so: {'.o '.join(sources)}.o\n\t$(CXX) -shared -s $^ -o $@"]
        for number, source in enumerate(sources):
            compiler = hip if source.endswith(".hip") else "$(CXX)"
            rules.append(f"{source}.o:\n\t{compiler} {common} -DMODULE={number} -c {source} -o $@")
        for file, text in {**files, "Makefile": "\n".join(rules)}.items():
            Path(name, file).parent.mkdir(parents=True, exist_ok=True)
            Path(name, file).write_text(text)
        Path(f"{name}.toml").write_text(RECIPE.format(name=name))
        return f"{name}.toml"

    def build(self, recipe, *flags, arch="gfx90a"):
        self.builds += 1
        wheelhouse = self.root / f"wheels-{self.builds}"
        artifact = self.hipbuild.binary(recipe, f"--wheelhouse={wheelhouse}", *flags, arch=arch)
        return (unpacked(artifact, wheelhouse / "unpacked") / "lib/libk.so").read_bytes()

    def journal(self, outcome):
        log = Path(re.search(r"log: (\S*)", self.hipbuild.last.err)[1]).read_text()
        lines = re.findall(rf"(?m)^launcher: {outcome} (\w+) (?:.*/)?(.*)", log)
        return sorted(map(" ".join, lines))

    def forget_compiled_code(self):
        for directory in self.store.parent.glob("[0-9a-f]"):
            shutil.rmtree(directory)


@pytest.fixture
def packages(hipbuild, rocm, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(tmp_path / "compiled"))
    (tmp_path / "library/heavy").mkdir(parents=True)
    (tmp_path / "library/heavy/all.h").write_text(heavy_header(LIBRARY))
    (tmp_path / "library/forced.h").write_text(f"#pragma once\n{PRELUDE}")
    return Packages(hipbuild, tmp_path)


def test_files_targets_and_packages_share_one_header(packages, hipbuild, rocm):
    recipe = packages.write()
    ours = packages.build(recipe)
    assert packages.journal("precompiled") == ALL_HEADERS
    assert packages.journal("header") == ALL_PASSES

    plain = packages.build(recipe, "--no-launcher")
    device_code = [
        [section(bundle["gfx90a"], ".text") for bundle in code_objects(rocm, library)]
        for library in (ours, plain)
    ]
    assert device_code[0] == device_code[1]
    assert re.findall(rb"[^\0]*all\.h", ours) == re.findall(rb"[^\0]*all\.h", plain) != []

    packages.build(packages.write("two", flags="-DOTHER -Iother"), arch="gfx1100")
    assert packages.journal("precompiled") == ["gfx1100 all.h"]
    assert len(packages.journal("header")) == len(ALL_PASSES)

    packages.build(recipe)
    assert packages.journal("cached") == ALL_PASSES

    size = sum(path.stat().st_size for path in packages.store.iterdir())
    sizes = {part["name"]: part["size"] for part in hipbuild.ok("cache", "info")["parts"]}
    assert sizes["precompiled"] == size > sizes["compiled"]


def test_the_bytes_are_the_same_with_a_cached_a_damaged_and_an_evicted_header(
    packages, monkeypatch
):
    packages.build(packages.write("other"))
    recipe = packages.write()
    packages.forget_compiled_code()
    cached = packages.build(recipe)
    assert (packages.journal("precompiled"), packages.journal("header")) == ([], ALL_PASSES)

    packages.forget_compiled_code()
    for entry in packages.store.glob("*.gch"):
        entry.write_bytes(entry.read_bytes()[:5000])
    assert packages.build(recipe) == cached
    assert (packages.journal("precompiled"), packages.journal("header")) == (
        ALL_HEADERS,
        ALL_PASSES,
    )

    shutil.rmtree(packages.store.parent)
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE_SIZE", "1k")
    assert packages.build(recipe, "-j1") == cached
    assert (packages.journal("precompiled"), packages.journal("header")) == (
        ALL_HEADERS,
        ALL_PASSES,
    )
    assert list(packages.store.glob("*.gch*")) == []


def test_a_file_that_changes_the_headers_meaning_is_compiled_without(packages):
    files = dict(FILES)
    for name in ("a.hip", "c.cpp"):
        files[name] = (
            f'#undef LEVEL\n#define LEVEL 5\n{files[name]}static_assert(scaled(1) == 5, "");'
        )
    # Only a macro differs here, and the header's own text does not.
    files["d.cpp"] = f'#define TWICE(x) 0\n{files["d.cpp"]}static_assert(TWICE(1) == 2, "");'
    packages.build(packages.write(files=files))
    assert packages.journal("header") == ["gfx90a b.hip", "host b.hip", "plain e.cpp"]


def test_a_header_of_macros_still_configures_the_next_one(packages, tmp_path):
    (tmp_path / "library/level.h").write_text("#undef LEVEL\n#define LEVEL 5\n")
    files = dict(FILES)
    for name in ("a.hip", "c.cpp"):
        files[name] = f'#include <level.h>\n{files[name]}static_assert(scaled(1) == 5, "");'
    packages.build(packages.write(files=files))
    assert "host b.hip" in packages.journal("header")


def test_a_project_with_one_file_of_each_kind_precompiles_nothing(packages):
    packages.build(packages.write(files={k: FILES[k] for k in ("own/api.h", "a.hip", "c.cpp")}))
    assert packages.journal("precompiled") == []


def test_errors_are_reported_without_parsing_the_header_again(packages, hipbuild, cache):
    broken = dict.fromkeys(("a.hip", "b.hip"), '#include "api.h"\nint x =  TWICE(missing);\n')
    recipe = packages.write(files=FILES | broken)
    error = hipbuild.fails(4, "binary", recipe, "--arch=gfx90a", "-j1")
    # The second one is found by the check that follows a failure.
    assert all(f"{name}:2" in str(error) for name in broken)
    (journal,) = cache.rglob("launcher/journal")
    outcomes = re.findall(r"(?m)^(\w+) gfx90a", journal.read_text())
    assert outcomes == ["precompiled", "header"]
    assert list(journal.parent.rglob("*.gch")) == []


@pytest.fixture
def compile_pass(tmp_path, monkeypatch):
    """Run one pass over a source that includes <lib.h>. Return its object and the journal."""
    monkeypatch.setattr("hipbuild.builder.launcher.prefix.HEAVY", 0)

    def run(compiler, header, source, *flags):
        (tmp_path / "library").mkdir(exist_ok=True)
        (tmp_path / "library/lib.h").write_text(f"#pragma once\nint declared();\n{header}\n")
        Path("a.cpp").write_text(f"{source}\n")
        clangs = [compiler] if "clang" in compiler else []
        setup = Setup(str(Path.cwd()), [], {}, clangs, [], True, False, [], None, {}, "no pool")
        setup = setup._replace(shared_includes=([], ["lib.h"]))
        setup.directory.mkdir()
        setup.empty_header.touch()
        command = [compiler, "-O1", f"-I{tmp_path}/library", *flags]
        job = Pass("plain", command, ["a.cpp"], setup.directory, is_verbose=False)
        result = run_pass(job, setup, compiler)
        assert result.status == 0, result.messages
        call(*command, "-c", "a.cpp", "-o", "plain.o")
        return job.output.read_bytes(), setup.journal.read_text()

    return run


PUSH_MACRO = '#define X 1\n#pragma push_macro("X")\n#undef X\n#define X 2\n'
POP_MACRO = '#pragma pop_macro("X")\n'


@pytest.mark.parametrize(
    ("header", "code", "is_precompiled"),
    [
        (PUSH_MACRO, f"{POP_MACRO}int x = X;", False),
        (PUSH_MACRO + POP_MACRO, f"{PUSH_MACRO}{POP_MACRO}int x = X;", True),
        ('#pragma clang section data="own"', "int x = 1;", False),
        ("#pragma redefine_extname a b", 'extern "C" void a() {}', False),
    ],
)
def test_pragmas_that_clang_does_not_save_keep_their_effect(
    compile_pass, rocm, header, code, is_precompiled
):
    compiled, journal = compile_pass(str(rocm.clang), header, f"#include <lib.h>\n{code}")
    assert compiled == Path("plain.o").read_bytes()
    assert ("header plain" in journal) == is_precompiled


@pytest.mark.parametrize("flag", ["-Werror", "-pedantic-errors"])
@pytest.mark.parametrize("is_clang", [True, False])
def test_a_project_may_override_a_headers_default_macro(compile_pass, rocm, is_clang, flag):
    """After a precompiled header, the project's #define would be a redefinition."""
    compiler = str(rocm.clang) if is_clang else "g++"
    header = "#ifndef MODE\n#define MODE 1\n#endif"
    source = "#define MODE 2\n#include <lib.h>\nint x = MODE;"
    compiled, _ = compile_pass(compiler, header, source, flag)
    assert compiled == Path("plain.o").read_bytes()


@pytest.mark.parametrize("victim", [1, 2, 3])
def test_a_killed_preprocessor_fails_the_compile(compile_pass, tmp_path, victim):
    """Continuing without the header would make the object depend on the free memory."""
    runs = tmp_path / "runs"
    script = f"""#!/bin/sh
    case " $* " in *" -E "*) echo >> {runs}; [ $(wc -l < {runs}) = {victim} ] && kill -9 $$; esac
    exec g++ "$@"
    """
    write_script(tmp_path / "compiler", script)
    with pytest.raises(OSError, match="Killed"):
        compile_pass(str(tmp_path / "compiler"), "", "#include <lib.h>")


def test_a_hard_link_made_during_the_compile_does_not_disable_the_header(packages, tmp_path):
    """uv links one torch into many venvs, and each link changes the files' status times."""
    header, compiler = tmp_path / "library/heavy/all.h", tmp_path / "g++"
    link = f"[ -e link ] || ln {header} link"
    write_script(compiler, f'#!/bin/sh\ncase "$*" in *c++-header*) {link}; esac\nexec g++ "$@"\n')
    setup = Setup(str(Path.cwd()), [], {}, [], [], False, False, [], None, {}, "no pool")
    setup = setup._replace(shared_includes=([], ["heavy/all.h"]))
    setup.directory.mkdir()
    setup.empty_header.touch()
    Path("a.cpp").write_text("#include <heavy/all.h>\n")
    command = [str(compiler), "-DLEVEL=1", f"-I{tmp_path}/library"]
    job = Pass("plain", command, ["a.cpp"], setup.directory, is_verbose=False)
    assert run_pass(job, setup, "g++").status == 0
    assert Path("link").exists()
    assert "header plain a.cpp" in setup.journal.read_text()


def test_prune_removes_old_headers(packages, hipbuild):
    old, recent, foreign = (packages.store / f"{n}.gch" for n in ("a" * 32, "b" * 32, "mine"))
    packages.store.mkdir(parents=True)
    (packages.store.parent / ".hipbuild").touch()
    for path in (old, recent, foreign):
        path.write_text("header")
    for path in (old, foreign):
        os.utime(path, (1, 1))
    hipbuild.ok("cache", "prune")
    assert set(packages.store.iterdir()) == {recent, foreign}


@pytest.mark.quick
def test_torchs_headers_have_the_same_path_in_every_workspace(tmp_path):
    torch, workspace = tmp_path / "site/torch", tmp_path / "workspace"
    (torch / "include").mkdir(parents=True)
    workspace.mkdir()
    (workspace / "link").symlink_to(torch)
    setup = Setup("", [(str(workspace), ".")], {}, [], [], True, False, [], None, {}, "")
    arguments = [
        f"-I{workspace}/link/include/api",
        f"{workspace}/link/include",
        f"-I{workspace}/own",
    ]
    renamed = map(setup._replace(torch=str(torch)).with_real_torch, arguments)
    assert list(renamed) == [f"-I{torch}/include/api", f"{torch}/include", arguments[2]]


@pytest.mark.quick
def test_the_least_recently_used_header_is_evicted(tmp_path):
    store = tmp_path / "store"
    store.mkdir()
    for age, name in enumerate(("newer.gch", "older.gch")):
        (store / name).write_text("1234")
        os.utime(store / name, (100 - age, 100 - age))
    assert header_store.fetch(str(store), tmp_path / "older.gch")
    (tmp_path / "added.gch").write_text("1234")
    header_store.put(str(store), tmp_path / "added.gch", limit=8)
    assert sorted(path.name for path in store.iterdir()) == ["added.gch", "older.gch"]

    (tmp_path / "huge.gch").write_text("123456789")
    header_store.put(str(store), tmp_path / "huge.gch", limit=8)
    assert sorted(path.name for path in store.iterdir()) == ["added.gch", "older.gch"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("pragmas", "is_open"),
    [
        ("GCC visibility push(default);pack(push);pack(1);pack(pop);GCC visibility pop", False),
        ('GCC push_options;GCC target("popcnt");GCC pop_options;GCC diagnostic push', False),
        ("GCC visibility push(hidden)", True),
        ("GCC visibility push(default);pack(1);GCC visibility pop", True),
        ('GCC optimize("O0")', True),
    ],
)
def test_a_pragma_that_outlasts_the_header_is_noticed(pragmas, is_open):
    text = "".join(f"\n#pragma {pragma}" for pragma in pragmas.split(";"))
    assert leaves_pragma_open(text.encode()) == is_open


@pytest.mark.quick
def test_includes_are_counted_through_the_projects_headers():
    files = {
        "inc/a.h": '"b.h"\n#include <map>',
        "inc/b.h": '"a.h"\n#include <lib.h>',
        "bind.cpp": "<python.h>",
    }
    files |= {
        "1.cu": '"inc/a.h"',
        "2.hip": "<lib.h>\n#include <map>",
        "1.cpp": '"b.h"',
        "2.cpp": '"b.h"',
    }
    Path("inc").mkdir()
    for name, included in files.items():
        Path(name).write_text(f"# include {included}\n")
    assert survey_includes(Path()) == (["lib.h"], [], [])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("includes", "is_shared"),
    [
        (["<torch/torch.h>", "<vector>"], True),
        (['"api.h"', "<torch/script.h>"], True),
        (["<Python.h>", '"api.h"'], False),
        (["<torch/script.h>", '"api.h"'], False),
        (["<vector>"], True),
    ],
)
def test_a_source_that_reaches_torch_differently_is_noticed(includes, is_shared):
    Path("api.h").write_text('#include "api.h"\n#include <torch/torch.h>\n')
    for name in "abc":
        Path(f"{name}.cpp").write_text('#include "api.h"\n')
    Path("other.cpp").write_text("".join(f"#include {name}\n" for name in includes))
    assert survey_includes(Path()).unshared_sources == ([] if is_shared else ["other"])


def test_no_header_is_precompiled_for_a_single_file(packages, tmp_path):
    (tmp_path / "library/torch").mkdir()
    (tmp_path / "library/torch/all.h").write_text(heavy_header(LIBRARY))
    (tmp_path / "library/python.h").write_text("#pragma once\nint python();\n")
    files = {f"{name}.cpp": f"#include <torch/all.h>\n{FUNCTION.format(name)}" for name in "cdef"}
    files["f.cpp"] = f"#include <python.h>\n{files['f.cpp']}"
    packages.build(packages.write(files=files | {"b.hip": FILES["b.hip"]}))
    assert packages.journal("precompiled") == ["plain all.h"]
    assert packages.journal("header") == ["plain c.cpp", "plain d.cpp", "plain e.cpp"]
