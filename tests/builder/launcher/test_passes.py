"""The launcher compiles each pass once, and produces the same code as an unsplit compile."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support.command import REPOSITORY
from support.device_code import code_objects, section
from support.stand_ins import python_with_torch, stand_in_rocm, wrapped_rocm
from support.wheels import member

FILES = ("first.hip", "second.hip")


def passes(*titles):
    return sorted(f"{title} {file}" for title in titles for file in FILES)


@pytest.mark.parametrize("step", ["cmake", "make"])
def test_each_pass_is_compiled_once_and_gives_the_same_code(build, step):
    thin = build("gfx90a", step=step)
    assert thin.passes("compiled") == sorted([*passes("gfx90a", "host"), "plain plain.cpp"])
    assert thin.passes("precompiled") == ["gfx90a common.h", "host common.h"]
    assert build("gfx1100", step=step).passes("compiled") == passes("gfx1100")
    fat = build("gfx90a gfx1100", step=step)
    assert (fat.passes("compiled"), fat.passes("precompiled")) == ([], [])
    assert [bundle["gfx90a"] for bundle in fat.code] == [bundle["gfx90a"] for bundle in thin.code]

    whole = build("gfx90a gfx1100", "--no-launcher", step=step)
    assert whole.journal == []
    assert whole.artifact["version"] != fat.artifact["version"]
    for target in ("gfx90a", "gfx1100"):
        assert fat.machine_code(target) == whole.machine_code(target)


@pytest.mark.parametrize("flags", ["", pytest.param("-g", marks=pytest.mark.slow)])
def test_the_bundle_is_identical_to_clangs(build, rocm, flags, monkeypatch):
    def built(*more):
        return build("gfx90a:xnack+ gfx90a:xnack- gfx11-generic", f"-oextra={flags}", *more)

    split = built()
    # Act as if the self-test had failed. clang then runs every step, with the same unit IDs.
    monkeypatch.setattr("hipbuild.builder.steps.preparation.reason_not_to_split", lambda *_: "no")
    Path(os.environ["HIPBUILD_CACHE_DIR"], "memo").unlink()
    whole = built("--wheelhouse=whole")
    assert (len(split.passes("whole")), len(whole.passes("whole"))) == (0, 2)
    assert section(split.library, ".hip_fatbin") == section(whole.library, ".hip_fatbin")


def test_clangs_implicit_header_is_precompiled_without_the_listed_one(build):
    makefile = Path("passes/Makefile")
    makefile.write_text(makefile.read_text().replace("-nogpuinc", "").replace(" second.o", ""))
    Path("passes/first.hip").write_text(
        "#define N 3\n#include <hip/hip_runtime.h>\n__global__ void k(float* x) { *x = sinf(N); }"
    )
    built = build("gfx90a")
    assert [each.split()[0] for each in built.passes("precompiled")] == ["gfx90a", "host"]
    assert built.machine_code("gfx90a") == build("gfx90a", "--no-launcher").machine_code("gfx90a")


def test_files_with_the_same_includes_share_one_precompiled_header(build):
    Path("passes/second.hip").write_text('#include "common.h"\n')
    assert build("gfx90a").passes("precompiled") == ["gfx90a common.h", "host common.h"]


def test_inline_assembly_that_has_only_moved_keeps_its_back_half(build):
    kernel = '#include "common.h"\n{}__global__ void k() {{ asm volatile("s_nop {}"); }}\n'
    outcomes = []
    for before, operand in (("", 1), ("int declared();\n", 1), ("int declared();\n", 2)):
        Path("passes/second.hip").write_text(kernel.format(before, operand))
        outcomes.append("gfx90a second.hip" in build("gfx90a").passes("compiled"))
    assert outcomes == [True, False, True]


def test_a_command_that_is_not_understood_is_not_split(build):
    built = build("gfx90a", "-oextra=-fgpu-inline-threshold=9")
    assert built.passes("whole") == [f"{file}: -fgpu-inline-threshold=9" for file in FILES]


def test_only_passes_with_changed_inputs_are_recompiled(build):
    first = build("gfx90a gfx1100")
    Path("passes/include/rdna.h").write_text("#define BONUS 2\n")
    header = build("gfx90a gfx1100")
    assert header.passes("compiled") == ["gfx1100 first.hip"]
    assert header.machine_code("gfx1100") != first.machine_code("gfx1100")

    common = Path("passes/include/common.h")
    common.write_text(common.read_text().replace("+ OFFSET", "* 9 + OFFSET"))
    precompiled = build("gfx90a")
    assert precompiled.passes("compiled") == passes("gfx90a")
    assert precompiled.passes("parsed") == passes("host")
    assert precompiled.machine_code("gfx90a")[0] != first.machine_code("gfx90a")[0]

    flag = build("gfx90a", "-ofactor=3")
    assert flag.machine_code("gfx90a")[0] != precompiled.machine_code("gfx90a")[0]

    Path("passes/rdna.h").write_text("#define BONUS 1\n")
    common.write_text(common.read_text().replace("* 9 + OFFSET", "+ OFFSET"))
    assert build("gfx1100").machine_code("gfx1100") == first.machine_code("gfx1100")


def test_an_edit_that_leaves_the_ir_alone_costs_only_front_halves(build):
    first, common = build("gfx90a"), Path("passes/include/common.h")
    common.write_text(f"{common.read_text()}\n// A comment.\nint declared(float);\n")
    edited = build("gfx90a")
    assert edited.passes("parsed") == passes("gfx90a", "host")
    assert [each for each in edited.passes("compiled") if "plain" not in each] == []
    assert edited.library == first.library

    Path("passes/include/unused.h").write_text("#error\n")
    unused = build("gfx90a")
    assert unused.passes("compiled") == unused.passes("parsed") == []


def test_a_program_that_contains_its_own_path_shares_no_back_half(build):
    makefile = Path("passes/Makefile")
    makefile.write_text(
        f"{makefile.read_text()}libpasses.so: at.o\nat.o:\n"
        "\t$(HIP_CLANG_PATH)/clang++ -fPIC -DAT='\"$(CURDIR)/at.cpp\"' -c $(CURDIR)/at.cpp\n"
    )
    directories = set()
    for comment in ("// one", "// two"):
        Path("passes/at.cpp").write_text(f"const char* at() {{ return AT; }} {comment}\n")
        directories |= set(re.findall(rb"passes-gfx90a-\w+", build("gfx90a").library))
    assert len(directories) == 2


def test_cmakes_compiler_checks_are_cached(build, hipbuild):
    build("gfx90a", step="cmake")
    Path("passes/note.txt").write_text("Another source, and so another directory.")
    build("gfx90a", step="cmake")
    log = Path(re.search("log: (.*)", hipbuild.last.err)[1]).read_text()
    assert re.search(r"launcher: cached host .*CMakeHIPCompilerABI", log)
    assert "info: 0 passes compiled" in hipbuild.last.err


def test_cmake_identifies_the_same_compiler_without_hips_headers(hipbuild, hip_project):
    (hip_project.folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(tiny VERSION 1 LANGUAGES HIP)\n"
        "add_library(kernel SHARED kernel.hip)\ninstall(TARGETS kernel)\n"
        f'file(COPY ${{CMAKE_PLATFORM_INFO_DIR}}/CMakeHIPCompiler.cmake DESTINATION "{Path.cwd()}")'
    )
    detected = []
    for defines in ("", 'CMAKE_HIP_COMPILER_ID_FLAGS_ALWAYS = ""'):
        Path("tiny.toml").write_text(
            'schema = 1\nname = "tiny"\nkind = "binary"\nsource.path = "tiny"\n'
            f'verify.device-code = ["lib/*.so"]\n[cmake.define]\n{defines}'
        )
        hipbuild.ok("binary", "tiny.toml", "--arch=gfx90a")
        detected.append(re.sub(r"tiny-gfx90a-\w+", "", Path("CMakeHIPCompiler.cmake").read_text()))
        Path("CMakeHIPCompiler.cmake").unlink()
    assert 'CMAKE_HIP_COMPILER_ID "Clang"' in detected[0]
    assert detected[0] == detected[1]


def test_a_directory_with_a_compilers_name_in_it_shares_passes(build, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(tmp_path / "compiled"))
    build("gfx90a", step="cmake")
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(tmp_path / "5cc11bf0"))
    again = build("gfx90a", "--wheelhouse=other", step="cmake")
    assert again.passes("cached") == [*passes("gfx90a", "host"), "plain plain.cpp"]


def test_another_toolchain_gives_new_code(build, rocm, tmp_path):
    first = build("gfx90a", wrapped_rocm(rocm, tmp_path / "rocm", ""))
    second = build("gfx90a", wrapped_rocm(rocm, tmp_path / "rocm", 'set -- "$@" -O0'))
    assert first.passes("whole") == second.passes("cached") == []
    assert first.machine_code("gfx90a") != second.machine_code("gfx90a")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (
            'case "$*" in *host-only*gfx1030*|*gfx1030*host-only*) set -- "$@" -DW=32; esac',
            "depends on the GPU target",
        ),
        ('case "$*" in *device-only*) set -- "$@" -O0; esac', "different code"),
        ('case "$*" in *" -c "*) set -- "$@" --offload-new-driver; esac', "unexpected subcommands"),
        ('case "$*" in *"-###"*) set -- "$@" -O0; esac', "different code"),
        ('case "$*" in *llvm-uselists*) exit 1; esac', "saved IR"),
        # Each host pass loses its unit ID, which only a link of several files shows.
        ('case "$*" in *host-only*) set -- "$@" -cuid=same; esac', "__hip_cuid_"),
        # Only the host's code differs, in a file that has no device code.
        ('case "$*" in *host-only*host.hip*) set -- "$@" -O0; esac', "different code"),
    ],
)
def test_a_toolchain_that_fails_the_self_test_is_not_split(
    build, hipbuild, rocm, tmp_path, script, reason
):
    flag = wrapped_rocm(rocm, tmp_path / "rocm", f"[ ! -e trial.hip ] || {script}")
    built = build("gfx90a", flag)
    assert reason in re.search("not split into passes: .*", hipbuild.last.err)[0]
    assert (len(built.passes("whole")), built.passes("compiled")) == (2, ["plain plain.cpp"])
    hipbuild.ok("binary", "passes.toml", "--arch=gfx942,gfx1100", flag)
    assert hipbuild.last.err.count("are not split into passes") == 1


def test_commands_that_only_look_alike_share_nothing(hipbuild, build):
    """They differ in the driver's name, a path in a macro, and a newly created header."""
    Path("passes/f.c").write_text(
        "#if __has_include(<made.h>)\nint with_header;\n#endif\nconst char* f() { return AT; }\n"
    )
    Path("passes/Makefile").write_text(
        Path("passes/Makefile").read_text()
        + "libpasses.so: a.o b.o c.o\n"
        + "C = -fPIC -I../tmp -D AT='\"$(CURDIR)\"' -w -c f.c -o $@\n"
        + "a.o:\n\t$(HIP_CLANG_PATH)/clang++ $(C)\n"
        + "b.o: a.o\n\t$(HIP_CLANG_PATH)/clang $(C) && objcopy --redefine-sym f=in_c $@\n"
        + "c.o: b.o\n\ttouch ../tmp/made.h && $(HIP_CLANG_PATH)/clang $(C)\n"
    )
    for target in ("gfx90a", "gfx1100"):
        library = build(target).library
        assert all(name in library for name in (b"_Z1fv", b"in_c", b"with_header"))
        assert set(re.findall(rb"passes-(gfx\w+)", library)) == {target.encode()}


def test_another_directory_and_cache_give_the_same_bytes(build, rocm, tmp_path, monkeypatch):
    def elsewhere(name):
        monkeypatch.chdir(
            shutil.copytree(tmp_path / "work", tmp_path / name, ignore=lambda *_: ["wheels"])
        )
        monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(tmp_path / name / "deep/er cache"))
        return build("gfx90a gfx1100", "-oextra=-g")

    monkeypatch.setenv("HIPBUILD_REMOTE_CACHE", str(tmp_path / "remote"))
    cold = build("gfx90a gfx1100", "-oextra=-g")
    # Another user has the same toolchain at a different path.
    (tmp_path / "home").symlink_to(os.environ["HIPBUILD_TOOLCHAIN_DIR"])
    monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(tmp_path / "home"))
    warm = elsewhere("it's warm")
    assert (warm.passes("compiled"), len(warm.passes("cached"))) == ([], 7)
    monkeypatch.delenv("HIPBUILD_REMOTE_CACHE")
    monkeypatch.setattr("hipbuild.builder.steps.preparation.find_ccache", lambda _: None)
    without = elsewhere("none")
    assert without.passes("cached") == []
    assert cold.artifact["sha256"] == warm.artifact["sha256"] == without.artifact["sha256"]


def test_a_command_that_compiles_and_links_is_split_and_cached(
    hipbuild, hip_project, rocm, tmp_path, monkeypatch
):
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(tmp_path / "compiled"))

    def build(hip, arch):
        recipe = hip_project.recipe('[wheel]\nexclude = ["tiny/environment.json"]')
        python = python_with_torch(tmp_path / f"venv-{arch}", hip)
        return member(hipbuild.wheel(recipe, "--python", python, arch=arch), ".so")

    library = build("7.0", "gfx90a")
    assert section(library, ".hip_fatbin")[:6] == b"CCOB\2\0"
    assert [*code_objects(rocm, build("7.0", "gfx1100"))[0]] == ["gfx1100"]
    assert "1 pass compiled, 1 from the cache" in hipbuild.last.err


@pytest.mark.usefixtures("rocm")
def test_scikit_build_core_with_cxx_shares_its_host_pass(hipbuild, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(tmp_path / "compiled"))
    shutil.copytree(REPOSITORY / "examples", "examples")
    lists = Path("examples/saxpy/CMakeLists.txt")
    lists.write_text(lists.read_text().replace("LANGUAGES HIP", "LANGUAGES CXX HIP"))
    hipbuild.wheel("examples/saxpy.toml")
    hipbuild.wheel("examples/saxpy.toml", arch="gfx1100")
    (log,) = (cache / "logs").glob("saxpy-gfx1100-*")
    assert re.search(r"launcher: cached host .*saxpy\.hip", log.read_text())


def test_a_pass_that_reads_the_projects_own_precompiled_header_is_not_cached(hipbuild, build):
    Path("passes/plain.cpp").write_text('#include "own.h"\n')
    rule = "\nplain.o: | own.h.gch\nown.h.gch:\n\t$(CXX) $(FLAGS) made.h -o $@\n"
    makefile = Path("passes/Makefile")
    makefile.write_text(makefile.read_text() + rule)
    for name in ("first_name", "second_name"):
        Path("passes/made.h").write_text(f"int {name};\n")
        assert name.encode() in build("gfx90a").library
    assert "1 cannot be cached" in hipbuild.last.err


def test_code_is_not_compressed_for_an_old_rocm(build, rocm, tmp_path):
    built = build("gfx90a", "--rocm", stand_in_rocm(rocm, tmp_path / "old", hip="6.2"))
    assert section(built.library, ".hip_fatbin").startswith(b"__CLANG_OFFLOAD_BUNDLE__")


def test_the_projects_depfile_has_the_headers_of_every_pass(build, tmp_path):
    rule = f"\nlibpasses.so: copy\ncopy: first.o\n\tcp first.d {tmp_path}\n"
    makefile = Path("passes/Makefile")
    makefile.write_text(makefile.read_text().replace("$^", "*.o") + rule)
    build("gfx90a gfx1100")
    tokens = (tmp_path / "first.d").read_text().split()
    assert tokens[:3] == ["first.o:", "\\", "first.hip"]
    assert {"include/common.h", "include/rdna.h", "include/rdna.h:"} <= set(tokens)


def test_an_error_of_one_pass_is_shown(hipbuild, build):
    build("gfx90a")
    Path("passes/include/rdna.h").write_text("#error not for this GPU\n")
    error = hipbuild.fails(4, "binary", "passes.toml", "--arch=gfx90a,gfx1100", "--fat")
    assert error["detail"].count("rdna.h:1: error: not for this GPU") == 1
