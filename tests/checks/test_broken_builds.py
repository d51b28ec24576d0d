"""For each check that needs no GPU, test a real build that fails it."""

import shutil
from pathlib import Path

import pytest
from support.compiled import KERNELS, wheel_of
from support.gpus import check_named, statuses
from support.stand_ins import python_with_torch
from support.wheels import manifest, member

from hipbuild import InputError, verify
from hipbuild.base.bundled_programs import patchelf

WHEEL = "p-1.0-py3-none-linux_x86_64.whl"
ONLY_FOR_HOST_AND_GFX90A = """
#if defined(__gfx90a__) || !defined(__HIP_DEVICE_COMPILE__)
static __global__ void matrix_core(float* x) { *x = 1; }
__attribute__((used)) static void multiply(float* x) { matrix_core<<<1, 1>>>(x); }
#endif
"""


@pytest.fixture
def failing(hipbuild):
    """Return a function that runs `verify`, and maps each failed check to its detail."""

    def run(*arguments):
        ran = hipbuild("verify", *arguments, "--json")
        (artifact,) = ran.json["artifacts"]
        failed = {c["name"]: c["detail"] for c in artifact["checks"] if c["status"] == "failed"}
        assert ran.status == (5 if failed else 0)
        return failed

    return run


@pytest.fixture
def valid(compiler):
    return compiler.hip("libvalid.so", "gfx90a")


def test_a_valid_third_party_wheel_passes(valid, failing):
    verified = verify(wheel_of(Path(WHEEL), {"p/k.so": valid}), arch="MI250X")
    passed = {check.name for check in verified.checks if check.status == "passed"}
    assert {"device-code", "targets", "kernels", "wheel", "runs-on", "libraries", "load"} <= passed
    assert (verified.failed, verified.recorded_in) == (False, None)
    assert failing(WHEEL, "--arch=gfx942") == {"runs-on": "gfx942: its code is for gfx90a"}


def test_a_cpu_only_build_fails(compiler, failing):
    assert "no device code in cpu.so" in failing(compiler.cpp("cpu.so", "int x;"))["device-code"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("k.so", "-O0"),
        ("k.so", "-O3 -fvisibility=hidden -s"),
        ("k.so", "-Os -fno-plt -s"),
        ("k.so", "-fuse-ld=lld -Wl,-z,force-ibt,-z,now"),
        ("k.so", "-fgpu-rdc --offload-compress"),
        ("program", "-fno-PIC -no-pie -s"),
        ("program", "-O0 -fno-PIC -no-pie"),
    ],
)
def test_a_kernel_missing_for_one_target_fails(compiler, failing, name, flags):
    source = KERNELS + ONLY_FOR_HOST_AND_GFX90A + "int main() {}"
    built = compiler.hip(name, "gfx90a gfx1100", *flags.split(), source=source)
    (detail,) = failing(built).values()
    assert detail.startswith(f"{name} has no gfx1100 code for _ZL11matrix_corePf")
    assert "," not in detail


def test_a_kernel_missing_for_the_only_target_fails_the_build(hipbuild, hip_project, wheelhouse):
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write(ONLY_FOR_HOST_AND_GFX90A)
    error = hipbuild.wheel_fails(5, hip_project.recipe(), arch="gfx1100")
    assert "has no gfx1100 code for _ZL11matrix_corePf" in error["message"]
    assert not wheelhouse.exists()
    allowed = hipbuild.wheel(hip_project.recipe('optional-kernels = ["*matrix*"]'), arch="gfx1100")
    assert statuses(allowed)["kernels"] == "passed"


def test_an_uninstantiated_template_kernel_fails(compiler, failing):
    source = "template <class T> __global__ void k(T*);\nvoid go(int* x) { k<<<1, 1>>>(x); }"
    failed = failing(compiler.hip("k.so", "gfx90a", source=KERNELS + source))
    assert "undefined kernels: _Z16__device_stub__kIiEvPT_" in failed["kernels"]


def test_a_missing_direct_or_indirect_dependency_fails(compiler, failing):
    compiler.cpp("libdeep.so", "int deep;")
    middle = compiler.cpp("libmiddle.so", "int middle;", "-L.", "-ldeep")
    top = compiler.hip("top.so", "gfx90a", "-L.", "-lmiddle", "-Wl,-rpath,$ORIGIN")
    assert failing(wheel_of(Path(WHEEL), {"p/top.so": top})) == {
        "libraries": "p/top.so requires libmiddle.so, which was not found"
    }
    both = wheel_of(Path(WHEEL), {"p/top.so": top, "p/libmiddle.so": middle})
    assert "p/libmiddle.so requires libdeep.so" in failing(both)["libraries"]


def test_an_undefined_symbol_in_a_system_library_fails(
    compiler, failing, gpus, monkeypatch, stand_in_runtime
):
    gpus()
    compiler.cpp("libsystem.so", "extern int gone; int get() { return gone; }")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{stand_in_runtime}:{compiler.folder}")
    wheel = wheel_of(Path(WHEEL), {"p/k.so": compiler.hip("k.so", "gfx90a", "-L.", "-lsystem")})
    assert failing(wheel) == {"libraries": "libsystem.so has an undefined symbol: gone"}


def test_a_missing_dependency_of_the_users_rocm_fails(
    compiler, failing, gpus, monkeypatch, stand_in_runtime
):
    gpus()
    solver = compiler.cpp("librocsolver.so.0", "")
    blas = compiler.cpp("libhipblas.so.3", "", solver)
    built = compiler.hip("k.so", "gfx90a", f"-Wl,{blas}")
    solver.unlink()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{stand_in_runtime}:{compiler.folder}")
    assert "requires librocsolver.so.0" in failing(built)["libraries"]


def test_an_older_rocm_on_the_builder_does_not_fail_the_build(hipbuild, hip_project, gpus):
    gpus()
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write("int only_in_the_real_runtime() { return hipDeviceSynchronize(); }")
    artifact = hipbuild.wheel(hip_project.recipe())
    assert "under hipbuild's own ROCm" in check_named(artifact, "load")["detail"]
    assert "hipDeviceSynchronize" in hipbuild.fails(5, "verify", "wheels")["message"]


@pytest.mark.parametrize("version", ["2.9.1+rocm7.2", "2.10.0.dev20261001+rocm7.2"])
def test_an_exact_pin_accepts_that_torch(valid, failing, tmp_path, version):
    wheel_of(Path(WHEEL), {"p/k.so": valid}, metadata=f"Requires-Dist: torch=={version}\n")
    assert failing(WHEEL, "--python", python_with_torch(tmp_path / "venv", "7.2", version)) == {}


def test_an_undefined_symbol_fails_unless_loading_is_skipped(hipbuild, hip_project):
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write('extern "C" int from_the_host(); int ask() { return from_the_host(); }')
    error = hipbuild.wheel_fails(5, hip_project.recipe())
    assert "tiny/libkernel.so has an undefined symbol: from_the_host" in error["message"]
    artifact = hipbuild.wheel(hip_project.recipe('skip-load = ["tiny/*"]'))
    (load,) = (check for check in artifact["checks"] if check["name"] == "load")
    assert load["status"] == "not-run"
    assert "verify.skip-load" in load["detail"]


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("__builtin_trap()", "crashed (Illegal instruction)"),
        ("_exit(0)", "the process exited early"),
    ],
)
def test_a_library_whose_initializer_ends_the_process_fails(compiler, failing, act, cause):
    source = f"#include <unistd.h>\n__attribute__((constructor)) void start() {{ {act}; }}"
    (detail,) = failing(compiler.hip("k.so", "gfx90a", source=KERNELS + source)).values()
    assert detail.startswith("failed to load k.so")
    assert cause in detail


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (
            "pause()",
            "after 3 s: k.so; if the machine is slow or busy, increase the check-timeout setting",
        ),
        ("int n; if (hipGetDeviceCount(&n)) _exit(1)", "k.so requires a GPU to load"),
    ],
)
def test_load_is_not_run_after_a_timeout_or_without_a_gpu(
    hipbuild, compiler, monkeypatch, act, reason
):
    monkeypatch.setenv("HIPBUILD_CHECK_TIMEOUT", "3" if "pause" in act else "")
    source = '#include <unistd.h>\nextern "C" int hipGetDeviceCount(int*);\n'
    source += f"__attribute__((constructor)) void start() {{ {act}; }}"
    library = compiler.hip("k.so", "gfx90a", source=KERNELS + source)
    check = check_named(hipbuild.ok("verify", library)["artifacts"][0], "load")
    assert check["status"] == "not-run"
    assert reason in check["detail"]


def test_every_artifact_in_a_directory_is_verified(valid):
    (directory := Path("given")).mkdir()
    first = wheel_of(directory / WHEEL, {"p/k.so": valid})
    assert (verify(directory).path, verify(directory).failed) == (first, False)

    second = directory / WHEEL.replace("1.0", "2.0")
    wheel_of(second, {"p/k.so": valid}, after_record={"p/new.py": ""})
    shutil.copy(valid, directory)
    verified = verify(directory)
    assert (verified.path, verified.failed) == (directory, True)
    parts = {part.path: part.failed for part in verified.parts}
    assert parts == {directory: False, first: False, second: True}
    failed = [check.detail for check in verified.checks if check.status == "failed"]
    assert failed == [f"{second.name}: p/new.py is missing from RECORD"]

    second.write_text("no wheel")
    with pytest.raises(InputError, match=r"p-2\.0.* cannot be read"):
        verify(directory)


def test_a_build_directory_in_the_runpath_fails(compiler, failing):
    built = compiler.hip("k.so", "gfx90a", "-Wl,-rpath,/opt/rocm-7.2.4/lib:/home/ci/build")
    assert failing(built) == {"runpath": "k.so searches for libraries in /home/ci/build"}


def test_requiring_a_newer_glibc_or_libstdcxx_fails(compiler, rocm, failing):
    """The managed ROCm's private glibc and libstdc++ are newer than this machine's."""
    source = """extern "C" void __isoc23_strtol(), _ZSt21ios_base_library_initv();
    extern "C" void __cxa_call_terminate(void*);
    void use() { __cxa_call_terminate(0); __isoc23_strtol(); _ZSt21ios_base_library_initv(); }"""
    newer = [rocm.private_dir / name for name in ("libc.so.6", "libstdc++.so.6")]
    built = compiler.hip("k.so", "gfx90a", "-nostdlib++", *newer, source=KERNELS + source)
    (detail,) = failing(built).values()
    assert "requires glibc 2.38, but found" in detail
    assert "requires GLIBCXX 3.4.32, but found" in detail
    assert "requires CXXABI 1.3.15, but found" in detail


def test_max_glibc_applies_to_new_and_cached_builds(hipbuild, hip_project, wheelhouse, monkeypatch):
    monkeypatch.setenv("HIPBUILD_MAX_GLIBC", "2.1")
    assert "max-glibc is 2.1" in hipbuild.wheel_fails(5, hip_project.recipe())["message"]
    assert not wheelhouse.exists()
    monkeypatch.setenv("HIPBUILD_MAX_GLIBC", "2.36")
    assert statuses(hipbuild.wheel(hip_project.recipe()))["max-glibc"] == "passed"
    monkeypatch.setenv("HIPBUILD_MAX_GLIBC", "2.1")
    assert "max-glibc is 2.1" in hipbuild.wheel_fails(5, hip_project.recipe())["message"]
    assert hipbuild.last.json["artifacts"] == []


def test_a_build_for_another_rocm_major_version_fails(valid, failing, gpus, tmp_path):
    patchelf(valid, "--replace-needed", "libamdhip64.so.7", "libamdhip64.so.6")
    assert failing(valid) == {}, "without a ROCm there is nothing to compare with"
    gpus()
    assert failing(valid)["rocm"].endswith("is missing libamdhip64.so.6")
    python = python_with_torch(tmp_path / "venv", "7.1")
    assert "built for HIP 6, but found torch" in failing(valid, "--python", python)["torch"]


@pytest.mark.parametrize(
    ("name", "contents", "after_record", "problem"),
    [
        (
            WHEEL,
            {"p/a.py": "1"},
            {"p/a.py": "2"},
            "p/a.py does not match its hash or size in RECORD",
        ),
        (WHEEL, {}, {"p/new.py": ""}, "p/new.py is missing from RECORD"),
        (WHEEL, {"p/a.py": ""}, {"p/a.py": None}, "RECORD lists p/a.py, which is not in the wheel"),
        (
            WHEEL,
            {"INFO/WHEEL": "Tag: py3-none-any\n"},
            {},
            "(py3-none-any) do not match the file name",
        ),
        (WHEEL, {}, {"p-1.0.dist-info/WHEEL": None}, "exactly one .dist-info directory"),
        (
            "p-1.0+rocm-py3-none-linux_x86_64.whl",
            {"INFO/METADATA": "Name: p\nVersion: 1.0\n"},
            {},
            "METADATA says p 1.0, but the file name says p 1.0+rocm",
        ),
        ("p-1.0-py3-none-linux_aarch64.whl", {}, {}, "is for a different CPU"),
        ("p-1.0-py3-none-any.whl", {}, {}, "the platform tag is `any`"),
        ("p-1.0-py3-none-manylinux_2_1_x86_64.whl", {}, {}, "allows glibc 2.1"),
    ],
)
def test_an_inconsistent_wheel_fails(valid, failing, name, contents, after_record, problem):
    wheel = wheel_of(Path(name), {"p/k.so": valid, **contents}, after_record=after_record)
    assert problem in failing(wheel)["wheel"]


@pytest.mark.parametrize(
    ("version", "hip", "outcome"),
    [
        ("0.50.1", "7.2", "which loads bitsandbytes/libbitsandbytes_rocm72.so"),
        ("0.50.1", "7.14", "which loads bitsandbytes/libbitsandbytes_rocm72.so"),
        ("0.50.1", "7.0", "which loads bitsandbytes/libbitsandbytes_rocm71.so"),
        ("0.50.1", "6.4", "looks for bitsandbytes/libbitsandbytes_rocm64.so, which is missing"),
        ("0.49.2", "7.1", "which loads bitsandbytes/libbitsandbytes_rocm71.so"),
        ("0.49.2", "7.14", "looks for bitsandbytes/libbitsandbytes_rocm84.so, which is missing"),
        ("0.50.1", None, "is not a ROCm build"),
    ],
)
def test_the_wheel_must_contain_the_library_for_torchs_hip_version(
    hipbuild, valid, tmp_path, version, hip, outcome
):
    libraries = {f"bitsandbytes/libbitsandbytes_rocm{n}.so": valid for n in (71, 72)}
    path = Path(f"bitsandbytes-{version}-py3-none-linux_x86_64.whl")
    wheel_of(path, libraries, metadata="Requires-Dist: torch>=2.4\n")
    ran = hipbuild("verify", path, "--python", python_with_torch(tmp_path / "venv", hip), "--json")
    assert outcome in check_named(ran.json["artifacts"][0], "torch")["detail"]
    assert ran.status == (0 if "which loads" in outcome else 5)


def test_a_wheel_that_links_torch_requires_its_minor(
    hipbuild, hip_project, compiler, tmp_path, failing
):
    library = compiler.cpp("libc10.so", "int c10;")

    def python_for(version):
        python = python_with_torch(tmp_path / version, "7.2", f"{version}+rocm7.2")
        (directory := next(python.parents[1].glob("lib/*/*/torch")) / "lib").mkdir()
        shutil.copy(library, directory)
        return python

    hip_project.require("torch")
    flags = f'env.TINY_FLAGS = "-L{tmp_path} -Wl,--no-as-needed -lc10"'
    recipe = hip_project.recipe(f"[requires]\ntorch = true\n[wheel]\n{flags}")
    assert hipbuild.wheel_fails(3, recipe)["code"] == "missing-torch"
    artifact = hipbuild.wheel(recipe, "--python", python_for("2.7.1"))
    assert b"Requires-Dist: torch==2.7.*\n" in member(artifact, "METADATA")
    assert manifest(artifact)["build_requirements"]["pins"] == []
    assert statuses(artifact)["load"] == statuses(artifact)["torch"] == "passed"

    newer = python_for("2.8.0")
    assert "requires torch==2.7.*" in failing(artifact["path"], "--python", newer)["torch"]
    plan = hipbuild.ok("wheel", recipe, "--arch=gfx90a", "--python", newer, "--dry-run")
    assert plan["planned"][0]["published"] is None


def test_the_rocm_bundled_with_torch_is_used(hipbuild, valid, stand_in_runtime, tmp_path):
    python = python_with_torch(tmp_path / "my venv", "7.2")
    (directory := next(python.parents[1].glob("lib/*/*/torch")) / "lib").mkdir()
    shutil.copy(stand_in_runtime / "libamdhip64.so.7", directory / "libamdhip64.so")
    (directory.parent / "__init__.py").write_text(
        f"import ctypes; ctypes.CDLL({str(directory / 'libamdhip64.so')!r})"
    )
    (artifact,) = hipbuild("verify", valid, "--python", python, "--json").json["artifacts"]
    assert statuses(artifact)["rocm"] == "passed"
    assert "loads only after `import torch`" in check_named(artifact, "load")["detail"]


def test_rocblas_without_kernels_for_the_target_is_reported(hipbuild, hip_project, managed, gpus):
    managed.provide(["rocblas"])
    tables = '[requires]\ncomponents = ["rocblas"]\n[wheel]\nenv.TINY_FLAGS = "-lrocblas"'
    artifact = hipbuild.wheel(hip_project.recipe(tables), arch="RX 6700 XT")
    hint = "build with --arch gfx1030, and run with HSA_OVERRIDE_GFX_VERSION=10.3.0"
    assert hipbuild.last.err.index(hint) < hipbuild.last.err.index("building with")
    assert statuses(artifact)["rocblas"] == "not-run", "the managed ROCm may not be the user's"

    gpus()
    assert hint in hipbuild.fails(5, "verify", artifact["path"])["message"]
    (row,) = hipbuild.ok("index", "list")["artifacts"]
    assert (row["state"], statuses(row)["rocblas"]) == ("current", "not-run")


def test_a_check_that_raises_counts_as_failed(valid, failing, monkeypatch):
    monkeypatch.setattr("hipbuild.checks.artifact.read_host_kernels", lambda _: 1 / 0)
    assert "internal error in the check: ZeroDivisionError" in failing(valid)["kernels"]


def test_an_unreadable_file_does_not_stop_the_others(hipbuild, valid):
    assert hipbuild.fails(2, "verify", valid, "missing.whl")["code"] == "bad-path"
    Path("notes.txt").write_text("no binary")
    ran = hipbuild("verify", "notes.txt", valid, "--json")
    assert (ran.status, len(ran.json["artifacts"])) == (2, 1)


def test_gpu_checks_are_not_run_without_a_gpu(hipbuild, valid):
    for command in (("probe",), ("verify", valid)):
        document = hipbuild.ok(*command)
        checks = (document.get("artifacts") or [document])[0]["checks"]
        assert {(c["status"], c["detail"]) for c in checks if c["name"].startswith("gpu-")} == {
            ("not-run", "no GPU: no ROCm-capable device is detected")
        }
        assert hipbuild.fails(5, *command, "--require-gpu")["code"] == "gpu-required"


@pytest.mark.usefixtures("no_toolchains")
def test_static_checks_run_without_rocm(hipbuild, valid):
    (artifact,) = hipbuild.ok("verify", valid)["artifacts"]
    found = statuses(artifact)
    assert found["kernels"] == found["targets"] == "passed"
    assert found["libraries"] == found["load"] == found["gpu-code"] == "not-run"
