"""For each check that needs no GPU, a real build that fails it."""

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
    """The details of the checks that `verify` finds failed."""

    def run(*arguments):
        ran = hipbuild("verify", *arguments, "--json")
        (artifact,) = ran.json["artifacts"]
        failed = {c["name"]: c["detail"] for c in artifact["checks"] if c["status"] == "failed"}
        assert ran.status == (5 if failed else 0)
        return failed

    return run


@pytest.fixture
def sound(compiler):
    return compiler.hip("libsound.so", "gfx90a")


def test_a_sound_wheel_of_anyones(sound, failing):
    verified = verify(wheel_of(Path(WHEEL), {"p/k.so": sound}), arch="MI250X")
    passed = {check.name for check in verified.checks if check.status == "passed"}
    assert {"device-code", "targets", "kernels", "wheel", "runs-on", "libraries", "load"} <= passed
    assert (verified.failed, verified.recorded_in) == (False, None)
    assert failing(WHEEL, "--arch=gfx942") == {"runs-on": "gfx942: its code is for gfx90a"}


def test_a_build_for_the_cpu(compiler, failing):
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
def test_a_kernel_that_one_target_lacks(compiler, failing, name, flags):
    source = KERNELS + ONLY_FOR_HOST_AND_GFX90A + "int main() {}"
    built = compiler.hip(name, "gfx90a gfx1100", *flags.split(), source=source)
    (detail,) = failing(built).values()
    assert detail.startswith(f"{name} has no gfx1100 code for _ZL11matrix_corePf")
    assert "," not in detail


def test_a_kernel_that_the_only_target_lacks_is_refused(hipbuild, hip_project, wheelhouse):
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write(ONLY_FOR_HOST_AND_GFX90A)
    error = hipbuild.wheel_fails(5, hip_project.recipe(), arch="gfx1100")
    assert "has no gfx1100 code for _ZL11matrix_corePf" in error["message"]
    assert not wheelhouse.exists()
    allowed = hipbuild.wheel(hip_project.recipe('optional-kernels = ["*matrix*"]'), arch="gfx1100")
    assert statuses(allowed)["kernels"] == "passed"


def test_a_template_that_no_file_instantiates(compiler, failing):
    source = "template <class T> __global__ void k(T*);\nvoid go(int* x) { k<<<1, 1>>>(x); }"
    failed = failing(compiler.hip("k.so", "gfx90a", source=KERNELS + source))
    assert "no file defines: _Z16__device_stub__kIiEvPT_" in failed["kernels"]


def test_a_library_that_was_not_packed_directly_or_below(compiler, failing):
    compiler.cpp("libdeep.so", "int deep;")
    middle = compiler.cpp("libmiddle.so", "int middle;", "-L.", "-ldeep")
    top = compiler.hip("top.so", "gfx90a", "-L.", "-lmiddle", "-Wl,-rpath,$ORIGIN")
    assert failing(wheel_of(Path(WHEEL), {"p/top.so": top})) == {
        "libraries": "p/top.so needs libmiddle.so, which is not found"
    }
    both = wheel_of(Path(WHEEL), {"p/top.so": top, "p/libmiddle.so": middle})
    assert "p/libmiddle.so needs libdeep.so" in failing(both)["libraries"]


def test_a_fault_in_the_consumers_own_library(
    compiler, failing, gpus, monkeypatch, stand_in_runtime
):
    gpus()
    compiler.cpp("libsystem.so", "extern int gone; int get() { return gone; }")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{stand_in_runtime}:{compiler.folder}")
    wheel = wheel_of(Path(WHEEL), {"p/k.so": compiler.hip("k.so", "gfx90a", "-L.", "-lsystem")})
    assert failing(wheel) == {
        "libraries": "libsystem.so needs the symbol gone, which no library has"
    }


def test_a_rocm_library_that_the_consumers_own_lacks(
    compiler, failing, gpus, monkeypatch, stand_in_runtime
):
    gpus()
    solver = compiler.cpp("librocsolver.so.0", "")
    blas = compiler.cpp("libhipblas.so.3", "", solver)
    built = compiler.hip("k.so", "gfx90a", f"-Wl,{blas}")
    solver.unlink()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{stand_in_runtime}:{compiler.folder}")
    assert "needs librocsolver.so.0" in failing(built)["libraries"]


def test_an_older_rocm_on_the_builder_refuses_nothing(hipbuild, hip_project, gpus):
    gpus()
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write("int only_in_the_real_runtime() { return hipDeviceSynchronize(); }")
    artifact = hipbuild.wheel(hip_project.recipe())
    assert "under the managed ROCm" in check_named(artifact, "load")["detail"]
    assert "hipDeviceSynchronize" in hipbuild.fails(5, "verify", "wheels")["message"]


@pytest.mark.parametrize("version", ["2.9.1+rocm7.2", "2.10.0.dev20261001+rocm7.2"])
def test_an_exact_pin_accepts_that_torch(sound, failing, tmp_path, version):
    wheel_of(Path(WHEEL), {"p/k.so": sound}, metadata=f"Requires-Dist: torch=={version}\n")
    assert failing(WHEEL, "--python", python_with_torch(tmp_path / "venv", "7.2", version)) == {}


def test_an_undefined_symbol_is_refused_unless_it_is_a_plug_in(hipbuild, hip_project):
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write('extern "C" int from_the_host(); int ask() { return from_the_host(); }')
    error = hipbuild.wheel_fails(5, hip_project.recipe())
    assert "tiny/libkernel.so needs the symbol from_the_host" in error["message"]
    artifact = hipbuild.wheel(hip_project.recipe('skip-load = ["tiny/*"]'))
    assert statuses(artifact)["load"] == "not-run"


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("__builtin_trap()", "it crashed (Illegal instruction)"),
        ("_exit(0)", "it ended the process"),
    ],
)
def test_a_library_that_does_not_survive_its_start(compiler, failing, act, cause):
    source = f"#include <unistd.h>\n__attribute__((constructor)) void start() {{ {act}; }}"
    (detail,) = failing(compiler.hip("k.so", "gfx90a", source=KERNELS + source)).values()
    assert detail.startswith("k.so does not load")
    assert cause in detail


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        ("pause()", "after 3 s: k.so; if the machine is slow or busy, raise the setting"),
        ("int n; if (hipGetDeviceCount(&n)) _exit(1)", "k.so needs a GPU as it starts"),
    ],
)
def test_a_start_that_the_machine_hinders(hipbuild, compiler, monkeypatch, act, reason):
    monkeypatch.setenv("HIPBUILD_CHECK_TIMEOUT", "3" if "pause" in act else "")
    source = '#include <unistd.h>\nextern "C" int hipGetDeviceCount(int*);\n'
    source += f"__attribute__((constructor)) void start() {{ {act}; }}"
    library = compiler.hip("k.so", "gfx90a", source=KERNELS + source)
    check = check_named(hipbuild.ok("verify", library)["artifacts"][0], "load")
    assert check["status"] == "not-run"
    assert reason in check["detail"]


def test_every_artifact_of_a_folder_is_judged(sound):
    (folder := Path("given")).mkdir()
    first = wheel_of(folder / WHEEL, {"p/k.so": sound})
    assert (verify(folder).path, verify(folder).failed) == (first, False)

    second = folder / WHEEL.replace("1.0", "2.0")
    wheel_of(second, {"p/k.so": sound}, after_record={"p/new.py": ""})
    shutil.copy(sound, folder)
    verified = verify(folder)
    assert (verified.path, verified.failed) == (folder, True)
    parts = {part.path: part.failed for part in verified.parts}
    assert parts == {folder: False, first: False, second: True}
    failed = [check.detail for check in verified.checks if check.status == "failed"]
    assert failed == [f"{second.name}: RECORD lacks p/new.py"]

    second.write_text("no wheel")
    with pytest.raises(InputError, match=r"p-2\.0.* cannot be read"):
        verify(folder)


def test_a_build_folder_in_the_runpath(compiler, failing):
    built = compiler.hip("k.so", "gfx90a", "-Wl,-rpath,/opt/rocm-7.2.4/lib:/home/ci/build")
    assert failing(built) == {"runpath": "k.so looks in /home/ci/build"}


def test_a_build_on_a_newer_glibc_and_libstdcxx(compiler, rocm, failing):
    """The managed ROCm's private ones are newer than this machine's."""
    source = """extern "C" void __isoc23_strtol(), _ZSt21ios_base_library_initv();
    extern "C" void __cxa_call_terminate(void*);
    void use() { __cxa_call_terminate(0); __isoc23_strtol(); _ZSt21ios_base_library_initv(); }"""
    newer = [rocm.private_dir / name for name in ("libc.so.6", "libstdc++.so.6")]
    built = compiler.hip("k.so", "gfx90a", "-nostdlib++", *newer, source=KERNELS + source)
    (detail,) = failing(built).values()
    assert "it needs glibc 2.38, and here is" in detail
    assert "it needs GLIBCXX 3.4.32, and here is" in detail
    assert "it needs CXXABI 1.3.15, and here is" in detail


def test_max_glibc_fails_a_build_and_a_known_one(hipbuild, hip_project, wheelhouse, monkeypatch):
    monkeypatch.setenv("HIPBUILD_MAX_GLIBC", "2.1")
    assert "max-glibc is 2.1" in hipbuild.wheel_fails(5, hip_project.recipe())["message"]
    assert not wheelhouse.exists()
    monkeypatch.setenv("HIPBUILD_MAX_GLIBC", "2.36")
    assert statuses(hipbuild.wheel(hip_project.recipe()))["max-glibc"] == "passed"
    monkeypatch.setenv("HIPBUILD_MAX_GLIBC", "2.1")
    assert "max-glibc is 2.1" in hipbuild.wheel_fails(5, hip_project.recipe())["message"]
    assert hipbuild.last.json["artifacts"] == []


def test_a_build_for_another_rocm_major(sound, failing, gpus, tmp_path):
    patchelf(sound, "--replace-needed", "libamdhip64.so.7", "libamdhip64.so.6")
    assert failing(sound) == {}, "with no ROCm here, that is not known"
    gpus()
    assert failing(sound)["rocm"].endswith("lacks libamdhip64.so.6")
    python = python_with_torch(tmp_path / "venv", "7.1")
    assert "it is for HIP 6, and not for torch" in failing(sound, "--python", python)["torch"]


@pytest.mark.parametrize(
    ("name", "contents", "after_record", "fault"),
    [
        (WHEEL, {"p/a.py": "1"}, {"p/a.py": "2"}, "p/a.py is not the file that RECORD describes"),
        (WHEEL, {}, {"p/new.py": ""}, "RECORD lacks p/new.py"),
        (WHEEL, {"p/a.py": ""}, {"p/a.py": None}, "RECORD lists p/a.py, which is not there"),
        (
            WHEEL,
            {"INFO/WHEEL": "Tag: py3-none-any\n"},
            {},
            "(py3-none-any) are not the file name's",
        ),
        (WHEEL, {}, {"p-1.0.dist-info/WHEEL": None}, "it needs one .dist-info folder"),
        (
            "p-1.0+rocm-py3-none-linux_x86_64.whl",
            {"INFO/METADATA": "Name: p\nVersion: 1.0\n"},
            {},
            "METADATA says p 1.0, the file name p 1.0+rocm",
        ),
        ("p-1.0-py3-none-linux_aarch64.whl", {}, {}, "is for another CPU"),
        ("p-1.0-py3-none-any.whl", {}, {}, "its tag is for any platform"),
        ("p-1.0-py3-none-manylinux_2_1_x86_64.whl", {}, {}, "promises glibc 2.1"),
    ],
)
def test_a_wheel_that_disagrees_with_itself(sound, failing, name, contents, after_record, fault):
    wheel = wheel_of(Path(name), {"p/k.so": sound, **contents}, after_record=after_record)
    assert fault in failing(wheel)["wheel"]


@pytest.mark.parametrize(
    ("version", "hip", "outcome"),
    [
        ("0.50.1", "7.2", "which loads bitsandbytes/libbitsandbytes_rocm72.so"),
        ("0.50.1", "7.14", "which loads bitsandbytes/libbitsandbytes_rocm72.so"),
        ("0.50.1", "7.0", "which loads bitsandbytes/libbitsandbytes_rocm71.so"),
        ("0.50.1", "6.4", "asks for bitsandbytes/libbitsandbytes_rocm64.so, which is not there"),
        ("0.49.2", "7.1", "which loads bitsandbytes/libbitsandbytes_rocm71.so"),
        ("0.49.2", "7.14", "asks for bitsandbytes/libbitsandbytes_rocm84.so, which is not there"),
        ("0.50.1", None, "is not a ROCm build"),
    ],
)
def test_the_name_that_the_loader_asks_for(hipbuild, sound, tmp_path, version, hip, outcome):
    libraries = {f"bitsandbytes/libbitsandbytes_rocm{n}.so": sound for n in (71, 72)}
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
        (folder := next(python.parents[1].glob("lib/*/*/torch")) / "lib").mkdir()
        shutil.copy(library, folder)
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


def test_torchs_own_rocm_is_the_one_that_counts(hipbuild, sound, stand_in_runtime, tmp_path):
    python = python_with_torch(tmp_path / "my venv", "7.2")
    (folder := next(python.parents[1].glob("lib/*/*/torch")) / "lib").mkdir()
    shutil.copy(stand_in_runtime / "libamdhip64.so.7", folder / "libamdhip64.so")
    (folder.parent / "__init__.py").write_text(
        f"import ctypes; ctypes.CDLL({str(folder / 'libamdhip64.so')!r})"
    )
    (artifact,) = hipbuild("verify", sound, "--python", python, "--json").json["artifacts"]
    assert statuses(artifact)["rocm"] == "passed"
    assert "it loads only after `import torch`" in check_named(artifact, "load")["detail"]


def test_rocblas_without_the_target(hipbuild, hip_project, managed, gpus):
    managed.provide(["rocblas"])
    tables = '[requires]\ncomponents = ["rocblas"]\n[wheel]\nenv.TINY_FLAGS = "-lrocblas"'
    artifact = hipbuild.wheel(hip_project.recipe(tables), arch="RX 6700 XT")
    cure = "build with --arch gfx1030, and run that with HSA_OVERRIDE_GFX_VERSION=10.3.0"
    assert hipbuild.last.err.index(cure) < hipbuild.last.err.index("building with")
    assert statuses(artifact)["rocblas"] == "not-run", "the managed ROCm need not be the consumer"

    gpus()
    assert cure in hipbuild.fails(5, "verify", artifact["path"])["message"]
    (row,) = hipbuild.ok("index", "list")["artifacts"]
    assert (row["state"], statuses(row)["rocblas"]) == ("current", "not-run")


def test_a_checker_that_crashes_has_failed(sound, failing, monkeypatch):
    monkeypatch.setattr("hipbuild.checks.artifact.read_host_kernels", lambda _: 1 / 0)
    assert "the check broke off: ZeroDivisionError" in failing(sound)["kernels"]


def test_one_bad_path_stops_no_other(hipbuild, sound):
    assert hipbuild.fails(2, "verify", sound, "missing.whl")["code"] == "bad-path"
    Path("notes.txt").write_text("no binary")
    ran = hipbuild("verify", "notes.txt", sound, "--json")
    assert (ran.status, len(ran.json["artifacts"])) == (2, 1)


def test_the_real_runtime_finds_no_gpu_and_nothing_passes(hipbuild, sound):
    for command in (("probe",), ("verify", sound)):
        document = hipbuild.ok(*command)
        checks = (document.get("artifacts") or [document])[0]["checks"]
        assert {(c["status"], c["detail"]) for c in checks if c["name"].startswith("gpu-")} == {
            ("not-run", "no GPU: no ROCm-capable device is detected")
        }
        assert hipbuild.fails(5, *command, "--require-gpu")["code"] == "gpu-required"


@pytest.mark.usefixtures("no_toolchains")
def test_with_no_rocm_at_all_what_can_be_read_is_checked(hipbuild, sound):
    (artifact,) = hipbuild.ok("verify", sound)["artifacts"]
    found = statuses(artifact)
    assert found["kernels"] == found["targets"] == "passed"
    assert found["libraries"] == found["load"] == found["gpu-code"] == "not-run"
