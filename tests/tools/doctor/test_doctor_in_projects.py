import os
import shutil
import sys
from pathlib import Path

import pytest
from support.command import call
from support.compiled import wheel_of
from support.stand_ins import python_with_torch

from hipbuild.base.bundled_programs import bundled

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("no_toolchains")]


def paste(finding, **replacements):
    fix = finding["cure"]
    for old, new in replacements.items():
        assert old in fix
        fix = fix.replace(old, new)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    call("sh", "-ec", fix, env=os.environ | {"PATH": path})


@pytest.fixture
def venv(tmp_path, libraries, monkeypatch):
    """A venv that uv does not manage, with a torch that has code for gfx90a and gfx1030."""
    monkeypatch.delenv("HIPBUILD_PYTHON")
    python_with_torch(Path(".venv").absolute(), "7.2")
    site = next(Path(".venv").absolute().glob("lib/*/site-packages"))
    (site / "torch/lib").mkdir()
    shutil.copy(libraries("gfx90a gfx1030"), site / "torch/lib/libtorch_hip.so")
    return site


@pytest.fixture
def install(venv, tmp_path):
    def run(stem, contents, metadata=""):
        wheel = wheel_of(tmp_path / f"{stem}-py3-none-any.whl", contents, metadata=metadata)
        call(bundled("uv"), "--no-config", "pip", "install", "--no-deps", "--python=.venv", wheel)

    return run


@pytest.fixture
def machine_has_hip(stand_in_runtime, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_runtime))


class TestInstalledCode:
    def test_an_extension_that_cannot_find_hip_fails(
        self, doctor, venv, install, libraries, stand_in_runtime, monkeypatch
    ):
        install("fused-1.0", {"fused/_C.so": libraries("gfx90a")})
        finding = doctor("--project", "--arch", "gfx90a")["extension"]
        assert finding["detail"] == "fused 1.0 cannot be imported: libamdhip64.so.7 was not found"
        assert finding["cure"].startswith("hipbuild run -- ")

        torch_library = venv / "torch/lib/libtorch_hip.so"  # As in a torch from Spack.
        call(bundled("patchelf"), "--set-rpath", stand_in_runtime, torch_library)
        assert doctor("--project", "--arch", "gfx90a")["extension"]["status"] == "passed"

        shutil.rmtree(venv / "torch")
        assert doctor("--project", "--arch", "gfx90a")["extension"]["status"] == "failed"
        monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_runtime))
        assert doctor("--project", "--arch", "gfx90a")["extension"]["status"] == "passed"

    @pytest.mark.usefixtures("machine_has_hip")
    def test_an_extension_that_cannot_find_another_library_fails(self, doctor, install, compiler):
        compiler.cpp("libgone.so.1", "")
        library = compiler.hip("_C.so", "gfx90a", "-L.", "-Wl,--no-as-needed", "-l:libgone.so.1")
        install("fused-1.0", {"fused/_C.so": library})
        finding = doctor("--project", "--arch", "gfx90a")["extension"]
        assert (finding["status"], "requires libgone.so.1" in finding["detail"]) == ("failed", True)

    @pytest.mark.usefixtures("machine_has_hip")
    def test_compatible_packages_pass(self, doctor, install, libraries):
        install("fused-1.0", {"fused/_C.so": libraries("gfx90a")})
        install("pure-1.0", {"pure/__init__.py": ""})
        result = doctor("--project", "--arch", "MI210")
        assert result.problems == {}
        assert result["torch-code"]["status"] == "passed"
        assert (
            result["extension"]["detail"]
            == "fused 1.0 is compatible with torch and has code for gfx90a"
        )

    @pytest.mark.usefixtures("machine_has_hip")
    def test_device_code_is_not_checked_without_a_gpu(self, doctor, install, libraries):
        install("fused-1.0", {"fused/_C.so": libraries("gfx90a")})
        result = doctor("--python", ".venv")
        assert result["torch-code"]["status"] == result["extension"]["status"] == "not-run"

    def test_missing_device_code_suggests_a_rebuild(self, doctor, install, libraries, machine):
        install("fused-1.0", {"fused/_C.so": libraries("gfx90a")})
        install(
            "bitsandbytes-0.50.1", {"bitsandbytes/libbitsandbytes_rocm72.so": libraries("gfx90a")}
        )
        machine.with_gpus(110000)
        result = doctor("--project", ".")
        assert result.problems == {"torch-code": "failed", "extension": "failed"}
        known, other = (finding["cure"] for finding in result.named("extension"))
        assert known.startswith("hipbuild wheel bitsandbytes --arch gfx1100 --python /")
        assert "PYTORCH_ROCM_ARCH=gfx1100" in other
        assert "--no-binary fused" in other

    def test_code_for_a_compatible_gpu_suggests_an_override(
        self, doctor, venv, machine, monkeypatch
    ):
        machine.with_gpus(100301)
        fix = doctor("--project")["torch-code"]["cure"]
        assert fix == "export HSA_OVERRIDE_GFX_VERSION=10.3.0"
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
        assert doctor("--project").problems == {}

    def test_an_integrated_gpu_without_code_is_hidden(self, doctor, venv, machine):
        machine.with_gpus(110003, 100300)
        finding = doctor("--project")["torch-code"]
        assert (finding["status"], finding["cure"]) == ("warning", "export ROCR_VISIBLE_DEVICES=1")

    def test_an_extension_for_another_hip_major_fails(self, doctor, venv, install, libraries):
        install("fused-1.0", {"fused/_C.so": libraries("gfx90a")})
        version = venv / "torch/version.py"
        version.write_text(version.read_text().replace("7.2.", "6.4."))
        failure = doctor("--project", "--arch", "gfx90a").named("extension")[0]
        assert "built for HIP 7, but found torch 2.7.0+rocm (HIP 6.4)" in failure["detail"]

    def test_a_library_named_for_another_rocm_version_fails(self, doctor, install, libraries):
        install(
            "bitsandbytes-0.49.2", {"bitsandbytes/libbitsandbytes_rocm70.so": libraries("gfx90a")}
        )
        failure = doctor("--project", "--arch", "gfx90a").named("extension")[0]
        assert "looks for bitsandbytes/libbitsandbytes_rocm72.so" in failure["detail"]

    def test_cuda_builds_and_conflicting_tritons_are_reported(self, doctor, install, compiler):
        compiler.cpp("libcudart.so.12", "")
        install("flash_attn-2.8", {"a.so": compiler.cpp("a.so", "", "-L.", "-l:libcudart.so.12")})
        install("triton-3.7", {})
        install("triton_rocm-3.6", {})
        result = doctor("--project")
        assert result.problems == {"extension": "warning", "triton": "failed"}
        assert result["extension"]["cure"].startswith("hipbuild wheel flash-attention")

    def test_rocblas_without_kernels_for_the_gpu_fails(self, doctor, venv, stand_in_runtime):
        shutil.copytree(stand_in_runtime, venv / "torch/lib", dirs_exist_ok=True)
        (venv / "torch/lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat").unlink()
        assert doctor("--project", "--arch", "gfx1030").problems == {}
        assert doctor("--project", "--arch", "gfx90a").problems == {"rocblas": "failed"}
        assert doctor("--project", "--arch", "680M")["rocblas"]["cure"].endswith("=10.3.0")

    def test_corrupt_and_cpu_only_builds_are_reported(self, doctor, venv, install, libraries):
        install("cut-1.0", {"cut/_C.so": libraries("gfx90a")})
        install("torchvision-0.24+cpu", {})
        for library in (venv / "cut/_C.so", venv / "torch/lib/libtorch_hip.so"):
            content = library.read_bytes()
            library.unlink()
            library.write_bytes(content[:999])
        result = doctor("--project")
        assert result["torch-code"]["status"] == "failed"
        assert [finding["status"] for finding in result.named("extension")] == ["warning"] * 2

    def test_the_venv_is_found_in_a_parent_or_reported_missing(
        self, doctor, venv, monkeypatch, tmp_path
    ):
        Path("src").mkdir()
        monkeypatch.chdir("src")
        assert doctor("--project")["torch"]["status"] == "passed"
        assert doctor("--project", tmp_path / "config").problems == {"environment": "warning"}

    def test_missing_or_broken_metadata_is_tolerated(self, doctor, venv, libraries, tmp_path):
        for name, text in {
            "spacked.egg-info/PKG-INFO": "Name: spacked\nVersion: x\n",
            "spacked.egg-info/top_level.txt": "spacked\n",
            "edited-1.dist-info/METADATA": "Name: edited\nVersion: 1\n",
            "edited-1.dist-info/direct_url.json": f'{{"url": "{(tmp_path / "my src").as_uri()}", '
            '"dir_info": {"editable": true}}',
            "~orch-1.dist-info/METADATA": "\udcff",
            "odd-1.dist-info/METADATA": "Name: odd\nVersion: 1\n",
            "odd-1.dist-info/RECORD": "\n\udce9.py,,\n",
            "empty-1.dist-info/RECORD": "",
        }.items():
            (venv / name).parent.mkdir(exist_ok=True)
            (venv / name).write_bytes(os.fsencode(text))
        for directory in (venv / "spacked", tmp_path / "my src"):
            directory.mkdir()
            shutil.copy(libraries("gfx90a"), directory / "_C.so")
        edited, odd, spacked = doctor("--project", "--arch", "gfx1030").named("extension")
        assert [finding["status"] for finding in (edited, odd, spacked)] == [
            "failed",
            "not-run",
            "failed",
        ]
        assert edited["cure"].endswith(f"-e '{tmp_path}/my src'")


class TestWhereTorchComesFrom:
    def test_torch_from_pypi_fails_and_the_fix_works(
        self, doctor, project, publish_to_pypi, torch_index
    ):
        publish_to_pypi("peft", "1.1", "torch")
        project.uv("lock")
        assert doctor("--project").problems == {
            "environment": "warning",
            "torch-origin": "failed",
        }
        project.uv("sync")
        result = doctor("--project")
        assert result.problems == {"torch": "failed", "torch-origin": "failed"}
        paste(result["torch"], **{"https://download.pytorch.org/whl/rocm7.2": torch_index})
        assert doctor("--project").problems == {}

        project.uv("pip", "install", "--no-config", "torch==2.12.0")
        result = doctor("--project")
        assert result.problems == {
            "torch": "failed",
            "torch-origin": "warning",
            "triton": "failed",
        }
        paste(result["torch"])
        assert doctor("--project")["torch-origin"]["status"] == "passed"

    def test_a_manually_installed_torch_is_reported(self, doctor, project, torch_index):
        project.uv("sync")
        project.uv("pip", "install", "torch", "--default-index", torch_index)
        assert "`uv sync` removes it" in doctor("--project")["torch-origin"]["detail"]

    def test_a_modules_torch_must_be_declared_present_and_not_shadowed(
        self, doctor, project, site_module, monkeypatch, tmp_path
    ):
        project.uv("sync")
        site = site_module()
        monkeypatch.chdir(tmp_path)
        result = doctor("--project", project.folder)
        assert result.problems == {"torch-origin": "warning"}
        paste(result["torch-origin"])
        monkeypatch.delenv("PYTHONPATH")
        assert doctor("--project", project.folder).problems == {}

        own = shutil.copytree(site / "torch", next(project.folder.glob(".venv/lib/*/*")) / "torch")
        assert "shadows the torch" in doctor("--project", project.folder)["torch-origin"]["detail"]
        for directory in (own, site):
            shutil.rmtree(directory)
        assert doctor("--project", project.folder).problems == {"torch": "failed"}


def test_a_missing_project_is_an_error(hipbuild):
    assert hipbuild.fails(2, "doctor", "--project", "nowhere")["code"] == "bad-project"
