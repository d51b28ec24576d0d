"""`hipbuild binary`, with CMake and with make."""

import os
import shutil
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.gpus import check_named, statuses
from support.habits import with_cmake
from support.stand_ins import python_with_torch
from support.wheels import llvm_runpath, llvm_targets, manifest, unpacked

from hipbuild.base.files import CHUNK

pytestmark = pytest.mark.heavy

MAKE = '[make]\nvariables = { HIPCC = "{rocm}/bin/hipcc", GPU_ARCH = "{targets:space}" }\n'
FILES = '[binary]\nfiles = { bin = ["tool"] }\n'


def test_an_archive_is_relocatable_and_has_no_index_page(
    hipbuild, tool_recipe, rocm, tmp_path, wheelhouse
):
    old_torch = python_with_torch(tmp_path / "venv", "6.4")
    artifact = hipbuild.binary(tool_recipe(), "--python", old_torch, arch="gfx1100")
    stem = f"my_tool-2.5+rocm.7.2.gfx1100.h{manifest(artifact)['key'][:8]}-linux_x86_64"
    assert artifact["path"] == str(wheelhouse / f"files/my-tool/{stem}.tar.zst")
    assert (artifact["indexes"], list(wheelhouse.glob("rocm*"))) == ([], [])
    assert statuses(artifact)["load"] == "passed"
    assert "torch" not in statuses(artifact)

    top = unpacked(artifact, tmp_path / "some where")
    assert (top.name, (top / "lib/libwork.so.2").readlink()) == (stem, Path("libwork.so.2.5"))
    assert llvm_targets(rocm, (top / "lib/libwork.so").read_bytes()) == ["gfx1100"]
    assert llvm_runpath(rocm, (top / "bin/tool").read_bytes()) == [
        ("RUNPATH", "$ORIGIN/../lib:/opt/rocm/lib")
    ]
    assert call(*rocm.run_prefix(), top / "bin/tool", env={}).startswith("gpus: 0\n")

    assert hipbuild.binary(tool_recipe(), arch="gfx1100")["cached"]
    assert statuses(hipbuild.ok("verify", artifact["path"])["artifacts"][0])["kernels"] == "passed"
    (row,) = hipbuild.ok("index", "list")["artifacts"]
    assert (row["name"], row["state"]) == ("my-tool", "current")


def test_make_builds_several_targets_and_packages_the_listed_files(
    hipbuild, tool, tool_recipe, rocm, tmp_path
):
    commit_all(tool, tag="b4321")
    more = (
        '[binary]\nfiles = { bin = ["tool"], "share/x" = ["{source}/*.cpp"] }\nexclude = ["*/m*"]'
    )
    artifact = hipbuild.binary(
        tool_recipe(MAKE, more), "--fat", "--source", tool, "--ref=b4321", arch="gfx90a gfx1100"
    )
    assert artifact["version"].startswith("4321+rocm.7.2.multi.h")
    top = unpacked(artifact, tmp_path / "out")
    files = [str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()]
    assert sorted(f for f in files if "/hipbuild/" not in f) == ["bin/tool", "share/x/work.cpp"]
    assert llvm_targets(rocm, (top / "bin/tool").read_bytes()) == ["gfx1100", "gfx90a"]
    assert not (tool / "tool").exists()


def test_a_makefile_that_ignores_the_targets_is_refused(hipbuild, tool_recipe):
    recipe = tool_recipe(MAKE.replace("GPU_ARCH", "OTHER"), FILES)
    assert (
        "has code for gfx906, not gfx90a"
        in hipbuild.fails(5, "binary", recipe, "--arch=gfx90a")["message"]
    )


def test_make_does_not_expand_an_option_value(hipbuild, scripted, tmp_path):
    text = "$(shell touch ran) $HOME `x`"
    artifact = hipbuild.binary(
        scripted("mkdir $(P); printenv TEXT > $(P)/seen"), "-o", f"text={text}"
    )
    assert (unpacked(artifact, tmp_path / "out") / "seen").read_text() == f"{text}\n"
    assert artifact["version"].startswith("0+rocm.h")


def test_the_same_files_give_the_same_archive(hipbuild, scripted, wheelhouse):
    recipe = scripted("mkdir $(P); echo a > $(P)/a; ln -s $(P)/a $(P)/b; touch -d @$$$$ $(P)/a")
    first = hipbuild.binary(recipe)
    shutil.rmtree(wheelhouse)
    assert hipbuild.binary(recipe)["sha256"] == first["sha256"]


@pytest.mark.parametrize(
    ("commands", "tables", "message"),
    [
        ("mkdir $(P)", "", "did not install any files"),
        ("mkdir $(P)", '[binary]\nfiles.bin = ["nothing*"]', "no file that matches nothing*"),
        ("mkdir $(P) a b; touch a/x b/x", '[binary]\nfiles.bin = ["*/x"]', "two files named x"),
        ("mkdir $(P); ln -s /etc/passwd $(P)/x", "", "outside the archive"),
        ("exit 3", "", "make all failed"),
    ],
)
def test_output_that_cannot_be_packaged_is_an_error(hipbuild, scripted, commands, tables, message):
    assert (
        message
        in hipbuild.fails(4, "binary", scripted(commands, tables), "--arch=gfx90a")["message"]
    )


def packed(artifact, directory):
    """Return the paths in an archive, except share/, which contains the provenance."""
    top = unpacked(artifact, directory)
    names = (str(path.relative_to(top)) for path in top.rglob("*"))
    return sorted(name for name in names if not name.startswith("share"))


LINKS_A_PREBUILT_OBJECT = """\
all last: program
\tinstall -D program $(P)/program
program: made.o prebuilt.o
\t$(CC) -o $@ $^
made.c: main.in
\tcp $< $@
"""


@pytest.mark.parametrize("form", ["checkout", "folder", "archive", "repository"])
def test_stale_outputs_of_an_earlier_build_are_rebuilt(hipbuild, scripted, tmp_path, form):
    recipe, project = scripted(""), Path("project").absolute()
    main = 'int puts(const char *); extern char word[]; int main() { puts("old"); puts(word); }'
    (project / "Makefile").write_text(LINKS_A_PREBUILT_OBJECT)
    (project / "main.in").write_text(main)
    if form == "checkout":
        commit_all(project)
    call("cc", "-xc", "-c", "-oprebuilt.o", "-", input='char word[] = "shipped";', cwd=project)
    call("make", "program", cwd=project)
    edited = project / ("main.in" if form == "checkout" else "made.c")
    edited.write_text(edited.read_text().replace("old", "new"))
    for name in ("main.in", "made.c"):
        os.utime(project / name, (0, 0))
    flags = ["--source", shutil.make_archive("a", "tar", project) if form == "archive" else project]
    if form == "repository":
        (project / "main.in").write_text(edited.read_text())
        flags += ["--ref", commit_all(project)]
    top = unpacked(hipbuild.binary(recipe, *flags), tmp_path / "out")
    assert call(top / "program") == "new\nshipped\n"


def test_the_temporary_prefix_in_a_packed_file_is_refused(hipbuild, scripted):
    # The path spans the boundary between the first two chunks that are read.
    data = f"mkdir -p $(P)/bin; (head -c {CHUNK - 9} /dev/zero; echo $(P)) > $(P)/bin/data"
    recipe = scripted(f"{data}; touch $(P)/sound; printf '\\043!/bin/sh\\n$(P)/x' > $(P)/bin/run")
    error = hipbuild.fails(4, "binary", recipe, "--arch=gfx90a")
    assert (error["code"], "bin/data, bin/run, " in error["message"]) == ("not-relocatable", True)
    with Path(recipe).open("a") as file:
        file.write('[binary]\nexclude = ["bin/run"]')
    assert "in bin/data, but" in hipbuild.fails(4, "binary", recipe, "--arch=gfx90a")["message"]
    text = Path(recipe).read_text()
    Path(recipe).write_text(f'verify.unused-prefix = ["*/data"]\n{text}')
    hipbuild.binary(recipe)


def test_a_program_that_looks_for_its_files_in_cmakes_prefix_is_refused(hipbuild):
    files = {
        "main.c": '#include <stdio.h>\nint main() { return !fopen(DATA "/table", "r"); }\n',
        "tiny.pc.in": "libdir=@CMAKE_INSTALL_PREFIX@/lib\n",
    }
    text = (
        "add_executable(tiny main.c)\n"
        'target_compile_definitions(tiny PRIVATE DATA="${CMAKE_INSTALL_PREFIX}/share")\n'
        "configure_file(tiny.pc.in tiny.pc)\n"
        "install(FILES ${CMAKE_BINARY_DIR}/tiny.pc DESTINATION lib)"
    )
    recipe = Path(with_cmake(text, languages="C", files=files))
    recipe.write_text(recipe.read_text().replace('["bin/*"]', '"none"'))
    error = hipbuild.fails(4, "binary", recipe, "--arch=gfx90a")
    assert "the prefix /opt/tiny is hard-coded in bin/tiny, but" in error["message"]


@pytest.mark.parametrize("runtime_paths", ['["/opt/rocm/lib"]', "[]"])
def test_a_prefix_in_a_runpath_is_rewritten_without_an_error(hipbuild, runtime_paths):
    Path("hipbuild.toml").write_text(f"runtime-paths = {runtime_paths}")
    text = "set(CMAKE_INSTALL_RPATH ${CMAKE_INSTALL_PREFIX}/lib)\nadd_executable(tiny main.c)"
    recipe = Path(with_cmake(text, languages="C", files={"main.c": "int main() {}\n"}))
    recipe.write_text(recipe.read_text().replace('["bin/*"]', '"none"'))
    assert hipbuild.binary(recipe)["name"] == "tiny"


def test_exclude_removes_directories_and_warns_about_an_unused_pattern(
    hipbuild, scripted, tmp_path
):
    commands = "mkdir -p $(P)/include/x $(P)/doc; cd $(P); touch a doc/b include/x/c.h"
    recipe = scripted(commands, '[binary]\nexclude = ["include", "*.h", "doc/", "lib"]')
    assert packed(hipbuild.binary(recipe), tmp_path / "out") == ["a"]
    assert hipbuild.last.err.count("matches nothing") == 1
    assert "binary.exclude: lib matches nothing" in hipbuild.last.err


def test_a_recursive_pattern_matches_directories_only_with_a_slash(hipbuild, scripted, tmp_path):
    commands = "mkdir -p $(P) out/tool; touch out/tool/tool"
    recipe = scripted(commands, '[binary]\nfiles = { bin = ["**/tool"], all = ["**/tool/"] }')
    names = packed(hipbuild.binary(recipe), tmp_path / "out")
    assert names == ["all", "all/tool", "all/tool/tool", "bin", "bin/tool"]


def test_a_system_library_is_in_the_build_key(hipbuild, scripted, compiler, monkeypatch):
    recipe = scripted("mkdir $(P); touch $(P)/x", '[requires]\nlibraries = ["special"]')
    assert hipbuild.fails(3, "binary", recipe, "--arch=gfx90a")["code"] == "missing-library"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(compiler.folder))
    versions = set()
    for source in ("int a;", "int b;"):
        compiler.cpp("libspecial.so", source)
        versions.add(hipbuild.binary(recipe)["version"])
    assert len(versions) == 2


def test_a_command_check_is_judged_by_its_output(hipbuild, tool_recipe, gpus):
    gpus("gfx90a")
    check = '[[check]]\nname = "{}"\ncommand = ["{}"]\nfind = \'{}\'\n'
    checks = [
        ("found", "bin/tool", r"gpus: [1-9]"),
        ("silent", "bin/tool", "xyz"),
        ("absent", "bin/no", "x"),
        ("wrong", "bin/tool", r"gpus: (\d+)"),
    ]
    ran = hipbuild(
        "binary",
        tool_recipe(more="".join(check.format(*c) for c in checks) + 'expect = "7"\n'),
        "--arch=gfx90a",
        "--json",
    )
    (artifact,) = ran.json["artifacts"]
    assert check_named(artifact, "found")["detail"] == "GPU 0: gpus: 1"
    assert "the output does not match `xyz`" in check_named(artifact, "silent")["detail"]
    assert "failed to run bin/no" in check_named(artifact, "absent")["detail"]
    # Only a wrong answer is evidence against the build.
    failed = [each for each in artifact["checks"] if each["status"] == "failed"]
    assert [each["name"] for each in failed if each.get("decisive")] == ["wrong"]
    assert hipbuild.fails(5, "install", artifact["path"], "--prefix=p")["code"] == "withdrawn"


def test_the_wrong_build_command_suggests_the_right_one(hipbuild):
    assert "hipbuild binary llama.cpp" in hipbuild.wheel_fails(2, "llama.cpp")["hint"]
    assert (
        "hipbuild wheel hip-probe"
        in hipbuild.fails(2, "binary", "hip-probe", "--arch=gfx90a")["hint"]
    )
