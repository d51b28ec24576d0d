"""The ways in which real projects find ROCm and their targets."""

from support.wheels import llvm_targets, manifest, member

CMAKE = """\
cmake_minimum_required(VERSION 3.21)
project(styles LANGUAGES {languages})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${{PROJECT_SOURCE_DIR}}/tiny")
{body}
"""
AS_AMD_LAYS_IT_OUT = """'''
test "$(cat $ROCM_PATH/.info/version)" = 7.2.4
test -f $ROCM_PATH/amdgcn/bitcode/ocml.bc
test -f $ROCM_PATH/lib/cmake/hip/FindHIP.cmake
$ROCM_PATH/lib/llvm/bin/clang --version
amdclang++ --version
$ROCM_PATH/llvm/bin/clang++ --offload-arch=$GPU_TARGETS -fPIC -c kernel.hip
$CXX -shared kernel.o -L$ROCM_PATH/lib -lamdhip64 -o tiny/libkernel.so
'''"""


def write_cmake(project, languages, body):
    (project.folder / "CMakeLists.txt").write_text(CMAKE.format(languages=languages, body=body))


def test_cmake_args_can_be_split_on_spaces_and_no_path_is_embedded(hipbuild, hip_project, rocm):
    write_cmake(hip_project, "CXX HIP", "add_library(kernel SHARED kernel.hip cpu.cpp)")
    (hip_project.folder / "cpu.cpp").write_text("const char* cpu_file = __FILE__;\n")
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write("const char* hip_file = __FILE__;\n")
    script = '[wheel]\nenv.TINY_SCRIPT = "cmake -B out $CMAKE_ARGS; cmake --build out"'
    artifact = hipbuild.wheel(hip_project.recipe(script), "--fat", arch="gfx90a,gfx942")
    library = member(artifact, ".so")
    assert llvm_targets(rocm, library) == ["gfx90a", "gfx942"]
    for name in (b"cpu.cpp", b"kernel.hip"):
        assert b"source/" + name in library
    assert b"/builds/" not in library


def test_cxx_files_that_link_hip_device_are_built(hipbuild, hip_project, rocm):
    (hip_project.folder / "kernel.hip").rename(hip_project.folder / "kernel.cpp")
    body = (
        "find_package(hip REQUIRED)\nadd_library(kernel SHARED kernel.cpp)\n"
        "target_link_libraries(kernel hip::device)"
    )
    write_cmake(hip_project, "CXX", body)
    cure = 'CMAKE_CXX_COMPILER = "{clang}"'
    assert cure in hipbuild.wheel_fails(4, hip_project.recipe("[cmake]"))["hint"]
    artifact = hipbuild.wheel(hip_project.recipe(f"[cmake.define]\n{cure}"))
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx90a"]


def test_a_project_that_expects_amds_layout_builds(hipbuild, hip_project, rocm):
    artifact = hipbuild.wheel(
        hip_project.recipe(f"[wheel]\nenv.TINY_SCRIPT = {AS_AMD_LAYS_IT_OUT}")
    )
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx90a"]


def test_a_project_with_openmp_builds(hipbuild, hip_project):
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write("#include <omp.h>\nint threads() { return omp_get_max_threads(); }\n")
    tables = '[requires]\ncomponents = ["openmp"]\n[wheel]\nenv.TINY_FLAGS = "-fopenmp"'
    assert (
        "libomp.so.5" in manifest(hipbuild.wheel(hip_project.recipe(tables)))["needs"]["libraries"]
    )
    assert "warning: requires libomp.so.5, which AMD's ROCm does not" in hipbuild.last.err


def test_quotes_and_spaces_reach_cmake_unchanged(hipbuild, plain, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(tmp_path / "my cache"))
    (plain.folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(p C)\n"
        'file(WRITE tiny/told "${QUOTED}|${PADDED}|")'
    )
    artifact = hipbuild.wheel(plain.recipe("""[cmake.define]\nQUOTED = "'a'"\nPADDED = 'b '"""))
    assert member(artifact, "told") == b"'a'|b |"
