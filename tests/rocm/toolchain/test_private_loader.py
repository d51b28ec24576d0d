"""The private loader makes ROCm available to a program without replacing its own libraries."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.command import call

from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.rocm.runtime.find import toolchain_runtime
from hipbuild.rocm.runtime.loader_trace import TRACE_VARIABLES, read_trace, without_preloads
from hipbuild.rocm.toolchain.model import RUN_DIR
from hipbuild.tools.install.binding import Binding

PROGRAM = """\
#include <dlfcn.h>
#include <stdio.h>
const char* owner(void);
int main(void) {
    const char* hip = dlopen("libamdhip64.so.7", RTLD_NOW) ? "HIP" : dlerror();
    printf("%s, %s", owner(), hip);
}
"""
OWN_LIBRARIES = """\
import ssl, sqlite3, lzma, bz2, ctypes, sys
print(sys.version, sys.prefix, ssl.OPENSSL_VERSION, sqlite3.sqlite_version)
"""
RPATH, RUNPATH = "--disable-new-dtags", "--enable-new-dtags"


def library(soname, source=""):
    Path("app/lib").mkdir(parents=True, exist_ok=True)
    Path("library.c").write_text(source)
    flags = ("-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{soname}")
    call("g++", "-xc", "library.c", *flags, "-o", f"app/lib/{soname}")
    return f"app/lib/{soname}"


def program_with_own(soname, tag):
    """Link a program that finds its own library of this name by its search path."""
    own = library(soname, 'const char* owner(void) { return "own"; }')
    Path("main.c").write_text(PROGRAM)
    call("gcc", "main.c", own, "-ldl", f"-Wl,{tag},-rpath,$ORIGIN/lib", "-o", "app/main")
    return Path("app/main").absolute()


def add_old_cxx_runtime():
    """Like an old conda's, these are missing what ROCm needs."""
    library("libstdc++.so.6")
    library("libgcc_s.so.1")


@pytest.mark.parametrize("tag", [RPATH, RUNPATH])
@pytest.mark.parametrize("soname", ["libpython3.11.so.1.0", "libssl.so.3", "libselinux.so.1"])
def test_a_program_keeps_a_library_that_the_system_or_the_toolchain_has_too(rocm, soname, tag):
    assert call(*rocm.run_prefix(), program_with_own(soname, tag)) == "own, HIP"


@pytest.mark.parametrize("tag", [RPATH, RUNPATH])
def test_rocm_loads_in_a_program_that_has_an_old_cxx_runtime(rocm, tag):
    program = program_with_own("libown.so", tag)
    add_old_cxx_runtime()
    Path("a b").symlink_to(rocm.private_dir)
    with_a_space = replace(rocm, private_dir=Path("a b").absolute())
    assert call(*rocm.run_prefix(), program) == "own, HIP"
    assert call(*with_a_space.run_prefix(), program) == "own, HIP"


def test_a_read_only_toolchain_with_no_run_directory_gets_the_fix_too(rocm):
    private = Path("private").absolute()
    private.mkdir()
    for path in rocm.private_dir.iterdir():
        if path.name != RUN_DIR:
            (private / path.name).symlink_to(path)
    program = program_with_own("libselinux.so.1", RUNPATH)
    assert call(*replace(rocm, private_dir=private).run_prefix(), program) == "own, HIP"
    program = program_with_own("libown.so", RPATH)
    add_old_cxx_runtime()
    assert call(*replace(rocm, private_dir=private).run_prefix(), program) == "own, HIP"


def test_a_venv_may_link_to_a_python_that_finds_its_library_by_origin(rocm):
    """uv's Pythons do so."""
    Path("python").symlink_to(program_with_own("libpython3.11.so.1.0", RPATH))
    assert call(*rocm.run_prefix(), Path("python").absolute()) == "own, HIP"


def test_this_python_is_unchanged(rocm):
    command = (sys.executable, "-c", OWN_LIBRARIES)
    assert call(*rocm.run_prefix(), *command) == call(*command)


def test_a_trace_still_finds_a_library_that_was_not_linked_with_libstdcxx(rocm):
    source = "void* _Znwm(long); void* f(void) { return _Znwm(1); }"
    file = Path(library("libbad.so", source)).absolute()
    traced = ("sh", "-c", f'{" ".join(f"{k}={v}" for k, v in TRACE_VARIABLES.items())} "$@" 2>&1')
    output = call(*traced, "sh", *without_preloads(rocm.run_prefix()), file)
    assert read_trace(output).symbols == [("_Znwm", str(file))]


@pytest.mark.parametrize("tag", [RPATH, RUNPATH])
def test_an_installed_program_keeps_its_libraries_and_loads_rocm(rocm, managed, tag):
    program = program_with_own("libssl.so.3", tag)
    hip = ("-Wl,--no-as-needed,--allow-shlib-undefined", f"-L{rocm.library_dir}", "-lamdhip64")
    search = f"-Wl,{tag},-rpath,$ORIGIN/lib"
    call("gcc", "main.c", "app/lib/libssl.so.3", *hip, "-ldl", search, "-o", program)
    add_old_cxx_runtime()
    shutil.move("app", root := Path("installed").absolute())
    Binding(root, {"main": read_linkage(root / "main")}, toolchain_runtime(managed)).apply()
    assert call(root / "main", env={}) == "own, HIP"
