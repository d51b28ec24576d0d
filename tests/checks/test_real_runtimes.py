"""Wheels are built for, and checked against, real HIP runtimes older than the managed one."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import call
from support.compiled import KERNELS, PRELUDE, Compiler, wheel_of
from support.gpus import check_named, statuses
from support.other_rocms import entering
from support.stand_ins import link, python_with_torch, stand_in_rocm, wrapped_rocm
from support.wheels import manifest, member

from hipbuild.checks.loading.code_loader import BundleToLoad, CodeLoader
from hipbuild.checks.machine import connect
from hipbuild.gpu.binaries import formats
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.find import toolchain_runtime
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.virtual_gpu.driver import provide_driver

V5, V6 = "-mcode-object-version=5", "-mcode-object-version=6"
COMPRESSED = "--offload-compress"
PLAIN_V5 = ["code-object-v5"]
COMPRESSED_V6 = ["code-object-v6", "compressed-v2"]
OLD_RUNTIMES = [pytest.param("6.0.2", marks=pytest.mark.slow), "6.1.0"]


def as_format_1(bundle):
    """Rewrite a compressed bundle of format 2 as LLVM 18 writes it: without its total size."""
    return bundle[:4] + struct.pack("<H", 1) + bundle[6:8] + bundle[12:]


def formats_of(artifact):
    return manifest(artifact)["needs"]["code_formats"]


@pytest.fixture(autouse=True)
def _format_2(monkeypatch):
    monkeypatch.setenv("COMPRESSED_BUNDLE_FORMAT_VERSION", "2")


@pytest.fixture
def torch_on(other_rocm, libraries, tmp_path):
    """Return a Python whose torch bundles a real runtime, under PyTorch's unversioned name."""

    def make(version):
        hip = version.rpartition(".")[0]
        python = python_with_torch(tmp_path / f"venv-{hip}", hip, f"2.4.0+rocm{hip}")
        (torch,) = python.parents[1].glob("lib/*/site-packages/torch")
        (torch / "__init__.py").write_text(
            "import ctypes\nctypes.CDLL(f'{__path__[0]}/lib/libamdhip64.so')\n"
        )
        runtime = other_rocm(f"runtime-{version}") / "lib"
        link(torch / "lib/libtorch_hip.so", libraries("gfx90a"))
        for library in runtime.glob("lib*.so*"):
            if not library.name.startswith("libamdhip64"):
                link(torch / "lib" / library.name, library)
        shutil.copy(runtime / "libamdhip64.so", torch / "lib")
        return python

    return make


@pytest.fixture(scope="session")
def rocm_6(rocm, other_rocm, tmp_path_factory):
    """A HIP 6.4 toolchain whose clang, like that of AMD's, writes code object version 6."""
    root = stand_in_rocm(rocm, tmp_path_factory.mktemp("rocm-6"), hip="6.4")
    for library in root.glob("lib/libamdhip64.so*"):
        library.unlink()
    for library in other_rocm("clang-19").glob("lib/lib*.so*"):
        if library.name.startswith(("libamd", "libhsa")):
            link(root / "lib" / library.name, library)
    return root


@pytest.fixture
def foreign(rocm, other_rocm, tmp_path):
    """Return a wheel for HIP 6 from another builder, which was compiled with these flags."""
    compiler, hip = Compiler(rocm, tmp_path), other_rocm("runtime-6.1.0") / "lib/libamdhip64.so"

    def make(*flags, arch="gfx90a", version="1.0", source=KERNELS):
        code = compiler.hip("k.o", arch, *flags, source=source)
        library = compiler.cpp("libk.so", "", code, hip, "-Wl,-rpath,/opt/rocm-6.4.1/lib")
        contents = {"tiny/__init__.py": "import torch\n", "tiny/libk.so": library}
        return wheel_of(tmp_path / f"tiny-{version}-py3-none-linux_x86_64.whl", contents)

    return make


@pytest.mark.parametrize(
    "version",
    [
        *OLD_RUNTIMES,
        *(pytest.param(v, marks=pytest.mark.slow) for v in ("6.3.3", "6.4.3")),
        "7.2.4",
    ],
)
def test_the_table_agrees_with_the_runtime(
    version, compiler, managed, other_rocm, shared_cache, monkeypatch
):
    samples = {
        "code-object-v4": compiler.hip("v4.co", "gfx1100", "-mcode-object-version=4"),
        "code-object-v5": compiler.hip("v5.co", "gfx1100", V5),
        "code-object-v6": compiler.hip("v6.co", "gfx1100", V6),
        "generic": compiler.hip("generic.co", "gfx11-generic"),
        "compressed-v1": compiler / "c1.co",
        "compressed-v2": compiler.hip("c2.co", "gfx1100", V5, COMPRESSED),
    }
    samples["compressed-v1"].write_bytes(as_format_1(samples["compressed-v2"].read_bytes()))
    monkeypatch.setenv("COMPRESSED_BUNDLE_FORMAT_VERSION", "3")
    samples["compressed-v3"] = compiler.hip("c3.co", "gfx1100", V5, COMPRESSED)
    runner = []
    if version == "7.2.4":
        runtime = toolchain_runtime(managed)
    elif version == "6.4.3":
        root = other_rocm("debian-unstable")
        runner = entering(root)
        runtime = Runtime(
            title=version, directories=(root / "usr/lib/x86_64-linux-gnu",), is_users=True
        )
    else:
        libraries = other_rocm(f"runtime-{version}") / "lib"
        runtime = Runtime(title=version, directories=(libraries,), is_users=True)
    hip = tuple(map(int, version.split(".")[:2]))

    driver = provide_driver(shared_cache, None, compiler.folder)
    with connect(Path(sys.executable), compiler.folder, seconds=60, runner=runner) as machine:
        loader = CodeLoader(machine, runtime, driver)
        for name, file in samples.items():
            bundle = BundleToLoad(str(file), 0, file.stat().st_size, [])
            loads = loader.load(Target("gfx1100"), [bundle]).hip == hip
            assert loads == (not formats.unloadable([name], hip)), name
    with connect(Path(sys.executable), compiler.folder, seconds=60, runner=runner) as machine:
        assert CodeLoader(machine, runtime, driver).confuses_bundles() == (version == "6.4.3")


@pytest.mark.parametrize(
    ("name", "hip", "rejected", "built"),
    [
        ("code-object-v6", (6, 2), False, False),
        ("compressed-v2", (6, 2), False, False),
        ("compressed-v3", (6, 2), True, False),
        ("generic", (6, 4), False, True),
        ("compressed-v1", (8, 0), True, False),
    ],
)
def test_an_untested_runtime_is_neither_rejected_nor_relied_on(name, hip, rejected, built):
    assert bool(formats.unloadable([name], hip)) == rejected
    assert formats.is_known_to_load(name, hip) == built


class TestBuilding:
    @pytest.mark.parametrize("version", OLD_RUNTIMES)
    def test_a_wheel_for_an_old_torch_loads_on_its_runtime(
        self, hipbuild, hip_project, rocm_6, torch_on, version
    ):
        python = torch_on(version)
        (hip_project.folder / "tiny/__init__.py").write_text("import torch\n")
        newer = hipbuild.wheel(hip_project.recipe(), "--rocm", rocm_6)
        built = hipbuild.wheel(hip_project.recipe(), "--rocm", rocm_6, "--python", python)
        assert (formats_of(newer), formats_of(built)) == (COMPRESSED_V6, PLAIN_V5)
        loaded = check_named(built, "virtual-gpu")
        assert loaded["status"] == "passed"
        assert "the ROCm of torch" in loaded["detail"]

        hipbuild.ok("verify", built["path"], "--python", python)
        error = hipbuild.fails(5, "verify", newer["path"], "--python", python)
        assert "code object version 6 or compressed bundle format 2" in error["message"]

    @pytest.mark.parametrize("launcher", ["--launcher", "--no-launcher"])
    def test_a_wheel_is_built_for_the_machines_older_runtime(
        self, hipbuild, hip_project, rocm_6, other_rocm, monkeypatch, launcher
    ):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(other_rocm("runtime-6.1.0") / "lib"))
        built = hipbuild.wheel(hip_project.recipe(), "--rocm", rocm_6, launcher)
        assert formats_of(built) == PLAIN_V5
        assert "this machine's ROCm loads the code" in check_named(built, "virtual-gpu")["detail"]

    def test_a_project_that_calls_clang_itself_gets_the_format_too(
        self, hipbuild, hip_project, rocm_6, torch_on
    ):
        (hip_project.folder / "kernel.hip").write_text(PRELUDE + KERNELS)
        script = (
            "$HIP_CLANG_PATH/clang++ -nogpuinc -nogpulib -O2 -fPIC --offload-arch=gfx90a -c "
            "kernel.hip && $CXX -shared kernel.o $LDFLAGS -lamdhip64 -o tiny/libkernel.so"
        )
        recipe = hip_project.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
        built = hipbuild.wheel(recipe, "--rocm", rocm_6, "--python", torch_on("6.1.0"))
        assert formats_of(built) == PLAIN_V5

    def test_a_runtime_of_another_major_version_changes_nothing(
        self, hipbuild, hip_project, other_rocm, monkeypatch
    ):
        built = hipbuild.wheel(hip_project.recipe())
        monkeypatch.setenv("LD_LIBRARY_PATH", str(other_rocm("runtime-6.1.0") / "lib"))
        assert hipbuild.wheel(hip_project.recipe())["path"] == built["path"]
        assert formats_of(built) == COMPRESSED_V6

    def test_a_project_that_overrides_the_format_is_refused(
        self, hipbuild, hip_project, rocm_6, torch_on, wheelhouse
    ):
        recipe = hip_project.recipe(f'[wheel]\nenv.TINY_FLAGS = "{COMPRESSED}"')
        error = hipbuild.wheel_fails(5, recipe, "--rocm", rocm_6, "--python", torch_on("6.1.0"))
        assert "(HIP 6.1) cannot load compressed bundle format" in error["message"]
        assert not wheelhouse.exists()

    def test_a_generic_target_for_an_old_torch_fails_before_compiling(
        self, hipbuild, hip_project, rocm_6, tmp_path
    ):
        flags = ("--rocm", rocm_6, "--python", python_with_torch(tmp_path / "venv", "6.3"))
        error = hipbuild.wheel_fails(2, hip_project.recipe(), *flags, arch="gfx11-generic")
        assert (error["code"], "generic" in error["message"]) == ("bad-target", True)

    def test_a_compiler_that_writes_another_format_does_not_compress(
        self, hipbuild, hip_project, rocm, tmp_path
    ):
        """LLVM 18 ignores the variable that selects the format. So does this clang."""
        flag = wrapped_rocm(rocm, tmp_path / "rocm", "unset COMPRESSED_BUNDLE_FORMAT_VERSION")
        built = hipbuild.wheel(hip_project.recipe(), flag)
        assert "device code is not compressed" in hipbuild.last.err
        assert b"__CLANG_OFFLOAD_BUNDLE__" in member(built, "libkernel.so")


class TestRejecting:
    @pytest.mark.parametrize("has_torch", [True, False])
    @pytest.mark.parametrize(
        ("flags", "reason"),
        [
            ([V5], None),
            ([V6], "cannot load code object version 6"),
            ([V5, COMPRESSED], "cannot load compressed bundle format 2"),
        ],
    )
    def test_every_command_rejects_what_hip_6_1_cannot_load(
        self,
        hipbuild,
        foreign,
        torch_on,
        other_rocm,
        project,
        monkeypatch,
        has_torch,
        flags,
        reason,
    ):
        wheel, python = foreign(*flags), torch_on("6.1.0")
        (packages,) = python.parents[1].glob("lib/*/site-packages")
        if not has_torch:
            shutil.rmtree(packages / "torch")
            monkeypatch.setenv("LD_LIBRARY_PATH", str(other_rocm("runtime-6.1.0") / "lib"))
        shutil.unpack_archive(wheel, packages, "zip")
        hipbuild.ok("index", "add", wheel)
        for status, *command in (
            (5, "verify", wheel),
            (5, "inspect", wheel),
            (5, "inspect", wheel, "--arch=gfx90a"),
            (5, "doctor", "--arch=gfx90a"),
            (3, "use", "tiny", "--arch=gfx90a", "--dry-run"),
        ):
            ran = hipbuild(*command, "--python", python)
            assert ran.status == (status if reason else 0), ran.err + ran.out
            assert not reason or reason in ran.err + ran.out

    @pytest.mark.parametrize(("flag", "is_rejected"), [(V5, False), (V6, True)])
    def test_only_the_library_for_the_users_hip_version_is_checked(
        self, hipbuild, compiler, other_rocm, torch_on, project, flag, is_rejected
    ):
        hip = other_rocm("runtime-6.1.0") / "lib/libamdhip64.so"
        contents = {"tiny/__init__.py": "import torch\n"}
        for minor, own_flag in ((0, V5), (1, flag), (4, V6)):
            name, runpath = f"libk_rocm6{minor}.so", f"-Wl,-rpath,/opt/rocm-6.{minor}.0/lib"
            code = compiler.hip(f"{minor}.o", "gfx90a", own_flag)
            contents[f"tiny/{name}"] = compiler.cpp(name, "", code, hip, runpath)
        wheel = wheel_of(compiler / "tiny-1.0-py3-none-linux_x86_64.whl", contents)
        python = torch_on("6.1.0")
        shutil.unpack_archive(wheel, next(python.parents[1].glob("lib/*/site-packages")), "zip")
        hipbuild.ok("index", "add", wheel)
        for status, *command in (
            (5, "inspect", wheel),
            (5, "verify", wheel),
            (5, "doctor"),
            (3, "use", "tiny", "--dry-run"),
        ):
            ran = hipbuild(*command, "--arch=gfx90a", "--python", python)
            assert ran.status == (status if is_rejected else 0), ran.err + ran.out
            assert ("cannot load code object version 6" in ran.err + ran.out) == is_rejected

    def test_use_reads_the_wheel_if_its_manifest_has_no_formats(
        self, hipbuild, foreign, project, tmp_path
    ):
        for version, flag in (("1.0", V5), ("2.0", V6)):
            (added,) = hipbuild.ok("index", "add", foreign(flag, version=version))["artifacts"]
            record = manifest(added)
            del record["needs"]["code_formats"]
            path = Path(added["path"] + ".json")
            path.unlink()
            path.write_text(json.dumps(record))
        for hip, expected in (("6.1", "1.0"), ("6.4", "2.0")):
            python = python_with_torch(tmp_path / hip, hip, f"2.4.0+rocm{hip}")
            used = hipbuild.ok("use", "tiny", "--arch=gfx90a", "--dry-run", "--python", python)
            assert [wheel["version"] for wheel in used["used"]["packages"]] == [expected]

    def test_generic_code_counts_only_for_the_gpus_that_would_use_it(
        self, hipbuild, foreign, tmp_path
    ):
        wheel = foreign(arch="gfx90a gfx11-generic")
        python = python_with_torch(tmp_path / "venv", "6.3")
        hipbuild.ok("inspect", wheel, "--python", python, "--arch=gfx90a")
        error = hipbuild.fails(5, "inspect", wheel, "--python", python, "--arch=gfx1100")
        assert error["code"] == "incompatible-runtime"
        assert hipbuild.last.json["fits"][0]["runs"] == "no"

    def test_format_1_is_rejected_whatever_the_runtime(self, hipbuild, compiler):
        bundle = compiler.hip("k.co", "gfx90a", COMPRESSED)
        bundle.write_bytes(as_format_1(bundle.read_bytes()))
        assert "compressed bundle format 1" in hipbuild.fails(5, "verify", bundle)["message"]

    def test_a_rejection_by_the_users_older_runtime_fails(
        self, hipbuild, hip_project, rocm_6, other_rocm, monkeypatch
    ):
        """Loading catches an incompatibility that the table of formats does not list."""
        built = hipbuild.wheel(hip_project.recipe(), "--rocm", rocm_6)
        monkeypatch.setattr(formats, "unloadable", lambda *_: [])
        monkeypatch.setenv("LD_LIBRARY_PATH", str(other_rocm("runtime-6.1.0") / "lib"))
        ran = hipbuild("verify", built["path"], "--json")
        assert (ran.status, statuses(ran.json["artifacts"][0])["virtual-gpu"]) == (5, "failed")


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME", "AMD_COMGR_CACHE_DIR"])
def test_the_checks_do_not_use_the_users_comgr_cache(
    hipbuild, compiler, tmp_path, monkeypatch, variable
):
    library = compiler.hip("k.so", "gfx90a", COMPRESSED)
    (tmp_path / "user").mkdir()
    monkeypatch.setenv(variable, str(tmp_path / "user"))
    assert statuses(hipbuild.ok("verify", library)["artifacts"][0])["virtual-gpu"] == "passed"
    assert list((tmp_path / "user").iterdir()) == []


@pytest.mark.slow
def test_compression_is_avoided_for_a_runtime_that_confuses_bundles(
    hip_project, foreign, other_rocm, tmp_path
):
    """Debian's HIP 6.4.3 caches every compressed bundle of a target under one key."""
    debian = entering(other_rocm("debian-unstable"))
    command = [*debian, sys.executable, "-m", "hipbuild"]
    output = call(*command, "wheel", hip_project.recipe(), "--arch=gfx90a", "--rocm=/usr", "--json")
    (built,) = json.loads(output)["artifacts"]
    assert formats_of(built) == ["code-object-v6"]
    assert statuses(built)["virtual-gpu"] == "passed"

    wheel = foreign(COMPRESSED)
    for name in ("verify", "inspect"):
        ran = subprocess.run([*command, name, wheel], capture_output=True, text=True, check=False)
        assert (ran.returncode, "confuses compressed bundles" in ran.stderr) == (5, True)
    call(*command, "inspect", wheel, env=os.environ | {"AMD_COMGR_CACHE": "0"})
    assert not (Path.home() / ".cache/comgr").exists()
