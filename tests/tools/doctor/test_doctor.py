import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support.command import call
from support.machine import Machine
from support.stand_ins import wrapped_rocm


@pytest.fixture
def paste(monkeypatch):
    """Run a finding's fix in a shell, and apply the resulting environment variables."""

    def run(finding):
        lines = call("sh", "-ec", f"{finding['cure']}\nenv -0").split("\0")
        after = dict(line.split("=", 1) for line in lines if line)
        for name in os.environ.keys() - after.keys():
            monkeypatch.delenv(name)
        for name, value in after.items():
            monkeypatch.setenv(name, value)

    return run


@pytest.mark.usefixtures("no_toolchains")
class TestTheMachine:
    def test_a_login_node_is_normal_and_nothing_is_written(self, doctor, cache, no_toolchains):
        result = doctor()
        assert (result.problems, result.document["gpus"]) == ({}, [])
        assert result["gpu"]["status"] == result["toolchain"]["status"] == "not-run"
        assert not cache.exists()
        assert not no_toolchains.exists()

    def test_a_working_machine_has_no_problems(self, doctor, hipbuild, machine, monkeypatch):
        machine.with_gpus(100301)
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
        result = doctor()
        (card,) = result.document["gpus"]
        assert (card["physical"], card["effective"]) == ("gfx1031", "gfx1030")
        assert (result.problems, result.document["targets"]) == ({}, ["gfx1030"])
        assert "passed   driver: amdgpu 6.16.13\n" in hipbuild("doctor").out

    @pytest.mark.parametrize(
        ("marker", "fix"),
        [
            ("etc/motd", "sudo modprobe amdgpu"),
            ("sys/module/amdgpu/refcnt", "dmesg"),
            (".singularity.d", "apptainer shell --rocm"),
            (".dockerenv", "--device=/dev/kfd --device=/dev/dri"),
        ],
    )
    def test_a_missing_driver_fails_with_a_specific_fix(self, doctor, machine, marker, fix):
        machine.on_the_bus("0000:03:00.0", 0x1002, 0x744C)
        machine.write(marker)
        result = doctor()
        assert result.problems == {"driver": "failed"}
        assert fix in result["driver"]["cure"]

    def test_a_gpu_that_the_driver_did_not_initialize_is_reported(self, doctor, machine):
        machine.with_gpus(100306)
        machine.on_the_bus("0000:01:00.0", 0x1002, 0x164E)
        assert doctor().problems == {}
        machine.on_the_bus("0000:03:00.0", 0x1002, 0x7550)
        assert "did not initialize the gfx1201" in doctor().named("driver")[1]["detail"]

    def test_wsl_passes_without_dev_kfd(self, doctor, machine):
        machine.write("dev/dxg")
        machine.with_program("rocm_agent_enumerator", "gfx1100")
        assert doctor()["driver"]["status"] == "passed"

    @pytest.mark.parametrize(
        ("rocminfo", "status", "detail"),
        [
            (None, "warning", "rocminfo is not available"),
            ("exit 0", "warning", "lists no AMD GPU"),
            ("echo Cannot load librocdxg.so; echo failed >&2; exit 1", "failed", "load librocdxg"),
        ],
    )
    def test_broken_wsl_is_not_mistaken_for_a_login_node(
        self, doctor, machine, rocminfo, status, detail
    ):
        machine.write("dev/dxg")
        if rocminfo:
            machine.with_program("rocminfo", "", before=rocminfo)
        driver = doctor()["driver"]
        assert (driver["status"], detail in driver["detail"]) == (status, True)
        assert "librocdxg" in driver["cure"]

    def test_a_job_without_gpus_is_told_to_request_one(self, doctor, machine):
        machine.with_gpus(90010, 90010)
        machine.withhold(1)
        assert doctor().problems == {}
        machine.withhold(2)
        assert "--gres=gpu:1" in doctor()["access"]["cure"]

    def test_a_missing_render_node_is_reported(self, doctor, machine):
        machine.with_gpus(90010)
        (machine.root / "dev/dri/renderD128").unlink()
        assert doctor()["access"]["detail"] == "device not found: /dev/dri/renderD128"

    def test_a_user_without_permission_is_told_to_join_the_group(
        self, doctor, monkeypatch, request
    ):
        machine = Machine(Path(tempfile.mkdtemp()))  # Other users cannot enter tmp_path.
        request.addfinalizer(lambda: shutil.rmtree(machine.root))
        machine.root.chmod(0o755)
        machine.with_gpus(90010)
        monkeypatch.setattr("hipbuild.gpu.targets.detection.sysfs._ROOT", machine.root)
        (machine.root / "dev/dri/renderD128").chmod(0o666)
        (kfd := machine.root / "dev/kfd").chmod(0o060)
        if os.geteuid() == 0:
            os.chown(kfd, 0, 44)
            os.setresuid(65534, 0, 0)  # access(2) uses the real UID; the rest runs as root.
            request.addfinalizer(lambda: os.setresuid(0, 0, 0))
        from hipbuild.gpu.targets.detection.choice import find_devices
        from hipbuild.tools.doctor.gpus import gpu_findings

        access = list(gpu_findings(find_devices()))[-1]
        assert (access.status, access.detail) == ("failed", "permission denied for /dev/kfd")
        assert access.cure.startswith(f'sudo usermod -aG {kfd.group()} "$USER"')

    @pytest.mark.parametrize(
        ("gpus", "variables", "problems"),
        [
            ([90402], {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, {"override": "failed"}),
            ([100301], {"HSA_OVERRIDE_GFX_VERSION": "10.3"}, {"override": "failed"}),
            ([100301], {"HSA_OVERRIDE_GFX_VERSION": "$(id)"}, {"override": "failed"}),
            ([100301, 110000], {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, {"override": "failed"}),
            ([100306, 110000], {}, {"integrated-gpu": "warning"}),
            ([100306, 110000], {"HIP_VISIBLE_DEVICES": "1,0"}, {"integrated-gpu": "warning"}),
            ([90010], {"HIP_VISIBLE_DEVICES": "1"}, {"visibility": "failed"}),
            (
                [90010] * 2,
                {f"{name}_VISIBLE_DEVICES": "1" for name in ("ROCR", "HIP", "CUDA")},
                {"visibility": "failed"},
            ),
            (
                [],
                {"ROCR_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": "0"},
                {"visibility": "warning"},
            ),
            (
                [],
                {"CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"},
                {"visibility": "warning"},
            ),
        ],
    )
    def test_each_suggested_variable_fix_works(
        self, doctor, machine, monkeypatch, paste, gpus, variables, problems
    ):
        machine.with_gpus(*gpus)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        result = doctor()
        assert result.problems == problems
        paste(result[next(iter(problems))])
        assert doctor().problems == {}

    def test_the_fix_keeps_an_override_for_the_gpu_that_needs_it(
        self, doctor, machine, monkeypatch
    ):
        machine.with_gpus(110000, 100301)
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
        assert doctor()["override"]["cure"].endswith("export HSA_OVERRIDE_GFX_VERSION_2=10.3.0")

    def test_the_two_variables_that_slurm_sets_are_accepted(self, doctor, machine, monkeypatch):
        machine.with_gpus(90010, 90010)
        monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0,1")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
        assert doctor().problems == {}

    def test_on_a_login_node_an_override_is_checked_against_arch(self, doctor, monkeypatch):
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
        assert doctor()["override"]["status"] == "not-run"
        assert doctor("--arch", "MI300X").problems == {"override": "failed"}
        assert doctor("--arch", "780M").problems == {}

    def test_missing_compiler_git_and_disk_space_are_reported(self, doctor, monkeypatch):
        monkeypatch.setenv("HIPBUILD_HOST_COMPILER", "no-such-c++")
        monkeypatch.setenv("HIPBUILD_CACHE_DIR", "hipbuild.toml/cache")
        monkeypatch.setattr("hipbuild.tools.doctor.host._MIN_FREE_BYTES", 10**18)
        monkeypatch.setattr(
            "shutil.which",
            lambda name, real=shutil.which, **o: None if name == "git" else real(name, **o),
        )
        assert doctor().problems == {
            "host-compiler": "failed",
            **dict.fromkeys(("git", "cache-dir", "toolchain-dir"), "warning"),
        }


def test_a_toolchain_lists_its_targets_and_compiles_a_kernel(doctor, rocm):
    result = doctor("--arch", "MI355X")
    (toolchain,) = result.document["toolchains"]
    assert {"gfx90a", "gfx950", "gfx11-generic"} < set(toolchain["targets"])
    assert "test compile for gfx950" in result["toolchain"]["detail"]


def test_a_broken_toolchain_fails_with_the_cause(doctor, rocm, tmp_path, monkeypatch):
    flag = wrapped_rocm(rocm, tmp_path / "rocm", 'set -- "$@" -nostdinc++')
    monkeypatch.setenv("HIPBUILD_ROCM", flag.partition("=")[2])
    result = doctor()
    assert result.problems == {"toolchain": "failed"}
    assert "libstdc++" in result["toolchain"]["detail"]
