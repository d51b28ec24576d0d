"""The toolchain is chosen to match torch. The torches and the other ROCm releases are fakes."""

from pathlib import Path

import pytest
from support.stand_ins import python_with_torch, stand_in_rocm

LOCK = 'version = 1\n[[package]]\nname = "torch"\nversion = "2.9.1+rocm{}"\n'
PYPROJECT = """
[tool.uv.sources]
torch = [{{ index = "pytorch", marker = "sys_platform == 'linux'" }}]
[[tool.uv.index]]
name = "pytorch"
url = "https://torch.invalid/whl/rocm{}"
explicit = true
"""


@pytest.fixture
def chosen(hipbuild):
    def plan(*arguments):
        result = hipbuild.ok("wheel", "hip-probe", "--arch=gfx90a", "--dry-run", *arguments)
        return result["planned"][0]["toolchain"]

    return plan


@pytest.mark.parametrize("hip", ["5.7", "6.4"])
def test_no_compatible_toolchain_is_an_error_before_any_download(
    hipbuild, tmp_path, cache, no_toolchains, hip
):
    python = python_with_torch(tmp_path / "venv", hip)
    error = hipbuild.wheel_fails(3, "bitsandbytes", "--python", python)
    assert f"uses HIP {hip}, but the available toolchains have HIP 7.2" in error["message"]
    assert f"--rocm /opt/rocm-{hip}" in error["hint"]
    assert [path.name for path in cache.glob("**/*") if path.is_dir() and any(path.iterdir())] == [
        "memo"
    ]
    assert not no_toolchains.exists()


@pytest.mark.parametrize("hip", ["5.7", "6.4", "7.0"])
def test_each_torch_gets_a_toolchain_of_its_major(
    hipbuild, hip_project, rocm, tmp_path, monkeypatch, hip
):
    for variable, version in (("ROCM_PATH", "5.7"), ("ROCM_HOME", "6.4")):
        monkeypatch.setenv(variable, str(stand_in_rocm(rocm, tmp_path / version, hip=version)))
    python = python_with_torch(tmp_path / "venv", hip)
    artifact = hipbuild.wheel(hip_project.recipe(), "--python", python)
    assert f"+rocm.{'7.2' if hip == '7.0' else hip}.gfx90a" in artifact["version"]
    assert f"of {python} uses HIP {hip}" in hipbuild.last.err


@pytest.mark.parametrize(("hip", "expected"), [("6.4", "6.4"), ("6.3", "6.1"), ("6.0", "6.1")])
def test_torchs_rocm_version_is_preferred_then_an_older_one(
    chosen, rocm, tmp_path, monkeypatch, hip, expected
):
    for variable, version in (("ROCM_PATH", "6.4"), ("ROCM_HOME", "6.1")):
        monkeypatch.setenv(variable, str(stand_in_rocm(rocm, tmp_path / version, hip=version)))
    python = python_with_torch(tmp_path / "venv", hip)
    assert chosen("--python", python).startswith(f"ROCm {expected} ")


def test_an_explicit_rocm_must_be_compatible_with_torch(hipbuild, tmp_path):
    python = python_with_torch(tmp_path / "venv", "6.4")
    error = hipbuild.wheel_fails(3, "hip-probe", "--python", python, "--rocm", "7.2")
    assert "--rocm 7.2 has HIP 7.2" in error["message"]


def test_an_unavailable_version_is_an_error(hipbuild):
    error = hipbuild.wheel_fails(3, "hip-probe", "--rocm", "7.1")
    assert "ROCm 7.2.4" in error["detail"]


def test_a_recipe_may_refuse_torchs_toolchain(hipbuild, rocm, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(stand_in_rocm(rocm, tmp_path / "old", hip="5.7")))
    python = python_with_torch(tmp_path / "venv", "5.7")
    error = hipbuild.wheel_fails(3, "llama-cpp-python", "--python", python)
    assert "needs HIP >=6.1" in error["message"]


@pytest.mark.usefixtures("no_toolchains")
class TestWithNoTorchInstalled:
    @pytest.mark.parametrize(("file", "text"), [("uv.lock", LOCK), ("pyproject.toml", PYPROJECT)])
    def test_the_project_decides(self, hipbuild, chosen, file, text):
        Path(file).write_text(text.format("6.4"))
        assert file in hipbuild.wheel_fails(3, "hip-probe")["message"]
        Path(file).write_text(text.format("10.1"))
        assert chosen().endswith("uses HIP 7.x")

    def test_the_lock_comes_before_the_index(self, chosen):
        Path("pyproject.toml").write_text(PYPROJECT.format("6.4"))
        Path("uv.lock").write_text(LOCK.format("7.0"))
        assert chosen().endswith("uv.lock uses HIP 7.0")

    def test_a_cuda_torch_is_named_and_decides_nothing(self, hipbuild, chosen, tmp_path):
        python = python_with_torch(tmp_path / "venv", None, "2.9.0+cu128")
        assert chosen("--python", python).startswith("ROCm 7.2.4")
        assert "warning: torch 2.9.0+cu128" in hipbuild.last.err
