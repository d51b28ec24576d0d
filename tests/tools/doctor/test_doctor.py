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
    """Run a cure in a shell, and take over the variables that it leaves."""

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
        examined = doctor()
        assert (examined.complaints, examined.document["gpus"]) == ({}, [])
        assert examined["gpu"]["status"] == examined["toolchain"]["status"] == "not-run"
        assert not cache.exists()
        assert not no_toolchains.exists()

    def test_a_sound_one(self, doctor, hipbuild, machine, monkeypatch):
        machine.with_gpus(100301)
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
        examined = doctor()
        (card,) = examined.document["gpus"]
        assert (card["physical"], card["effective"]) == ("gfx1031", "gfx1030")
        assert (examined.complaints, examined.document["targets"]) == ({}, ["gfx1030"])
        assert "passed   driver: amdgpu 6.16.13\n" in hipbuild("doctor").out

    @pytest.mark.parametrize(
        ("mark", "cure"),
        [
            ("etc/motd", "sudo modprobe amdgpu"),
            ("sys/module/amdgpu/refcnt", "dmesg"),
            (".singularity.d", "apptainer shell --rocm"),
            (".dockerenv", "--device=/dev/kfd --device=/dev/dri"),
        ],
    )
    def test_a_card_with_no_driver(self, doctor, machine, mark, cure):
        machine.on_the_bus("0000:03:00.0", 0x1002, 0x744C)
        machine.write(mark)
        examined = doctor()
        assert examined.complaints == {"driver": "failed"}
        assert cure in examined["driver"]["cure"]

    def test_a_card_that_the_driver_has_not_taken(self, doctor, machine):
        machine.with_gpus(100306)
        machine.on_the_bus("0000:01:00.0", 0x1002, 0x164E)
        assert doctor().complaints == {}
        machine.on_the_bus("0000:03:00.0", 0x1002, 0x7550)
        assert "has not taken the gfx1201" in doctor().named("driver")[1]["detail"]

    def test_wsl_has_no_kfd(self, doctor, machine):
        machine.write("dev/dxg")
        machine.with_program("rocm_agent_enumerator", "gfx1100")
        assert doctor()["driver"]["status"] == "passed"

    @pytest.mark.parametrize(
        ("rocminfo", "status", "detail"),
        [
            (None, "warning", "no ROCm here"),
            ("exit 0", "warning", "lists no AMD GPU"),
            ("echo Cannot load librocdxg.so; echo failed >&2; exit 1", "failed", "load librocdxg"),
        ],
    )
    def test_a_broken_wsl_is_no_login_node(self, doctor, machine, rocminfo, status, detail):
        machine.write("dev/dxg")
        if rocminfo:
            machine.with_program("rocminfo", "", before=rocminfo)
        driver = doctor()["driver"]
        assert (driver["status"], detail in driver["detail"]) == (status, True)
        assert "librocdxg" in driver["cure"]

    def test_a_job_that_asked_for_no_gpu(self, doctor, machine):
        machine.with_gpus(90010, 90010)
        machine.withhold(1)
        assert doctor().complaints == {}
        machine.withhold(2)
        assert "--gres=gpu:1" in doctor()["access"]["cure"]

    def test_a_container_without_the_render_node(self, doctor, machine):
        machine.with_gpus(90010)
        (machine.root / "dev/dri/renderD128").unlink()
        assert doctor()["access"]["detail"] == "there is no /dev/dri/renderD128"

    def test_a_user_outside_the_devices_group(self, doctor, monkeypatch, request):
        machine = Machine(Path(tempfile.mkdtemp()))  # pytest's own folders are closed to others.
        request.addfinalizer(lambda: shutil.rmtree(machine.root))
        machine.root.chmod(0o755)
        machine.with_gpus(90010)
        monkeypatch.setattr("hipbuild.gpu.targets.detection.sysfs._ROOT", machine.root)
        (machine.root / "dev/dri/renderD128").chmod(0o666)
        (kfd := machine.root / "dev/kfd").chmod(0o060)
        if os.geteuid() == 0:
            os.chown(kfd, 0, 44)
            os.setresuid(65534, 0, 0)  # access(2) goes by the real user, and all else by root.
            request.addfinalizer(lambda: os.setresuid(0, 0, 0))
        from hipbuild.gpu.targets.detection.choice import find_devices
        from hipbuild.tools.doctor.gpus import gpu_findings

        access = list(gpu_findings(find_devices()))[-1]
        assert (access.status, access.detail) == ("failed", "you may not open /dev/kfd")
        assert access.cure.startswith(f'sudo usermod -aG {kfd.group()} "$USER"')

    @pytest.mark.parametrize(
        ("gpus", "variables", "complaints"),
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
    def test_each_cure_for_a_variable_cures(
        self, doctor, machine, monkeypatch, paste, gpus, variables, complaints
    ):
        machine.with_gpus(*gpus)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        examined = doctor()
        assert examined.complaints == complaints
        paste(examined[next(iter(complaints))])
        assert doctor().complaints == {}

    def test_the_cure_keeps_an_override_for_the_gpu_that_needs_it(
        self, doctor, machine, monkeypatch
    ):
        machine.with_gpus(110000, 100301)
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
        assert doctor()["override"]["cure"].endswith("export HSA_OVERRIDE_GFX_VERSION_2=10.3.0")

    def test_the_two_variables_that_slurm_sets_are_no_fault(self, doctor, machine, monkeypatch):
        machine.with_gpus(90010, 90010)
        monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0,1")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
        assert doctor().complaints == {}

    def test_on_a_login_node_an_override_is_judged_for_arch(self, doctor, monkeypatch):
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
        assert doctor()["override"]["status"] == "not-run"
        assert doctor("--arch", "MI300X").complaints == {"override": "failed"}
        assert doctor("--arch", "780M").complaints == {}

    def test_no_compiler_no_git_and_no_room(self, doctor, monkeypatch):
        monkeypatch.setenv("HIPBUILD_HOST_COMPILER", "no-such-c++")
        monkeypatch.setenv("HIPBUILD_CACHE_DIR", "hipbuild.toml/cache")
        monkeypatch.setattr("hipbuild.tools.doctor.host._LITTLE_ROOM", 10**18)
        monkeypatch.setattr(
            "shutil.which",
            lambda name, real=shutil.which, **o: None if name == "git" else real(name, **o),
        )
        assert doctor().complaints == {
            "host-compiler": "failed",
            **dict.fromkeys(("git", "cache-dir", "toolchain-dir"), "warning"),
        }


def test_a_toolchain_is_asked_for_its_targets_and_tried(doctor, rocm):
    examined = doctor("--arch", "MI355X")
    (toolchain,) = examined.document["toolchains"]
    assert {"gfx90a", "gfx950", "gfx11-generic"} < set(toolchain["targets"])
    assert "builds for gfx950" in examined["toolchain"]["detail"]


def test_a_broken_toolchain(doctor, rocm, tmp_path, monkeypatch):
    flag = wrapped_rocm(rocm, tmp_path / "rocm", 'set -- "$@" -nostdinc++')
    monkeypatch.setenv("HIPBUILD_ROCM", flag.partition("=")[2])
    examined = doctor()
    assert examined.complaints == {"toolchain": "failed"}
    assert "libstdc++" in examined["toolchain"]["detail"]
