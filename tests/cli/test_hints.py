"""Hints work when they are pasted, and say what the user needs to know."""

import shlex
import threading
from pathlib import Path

import pytest

from hipbuild.base import events, files
from hipbuild.gpu.binaries.elf import _UNLINKED

USE = ("use", "tiny", "--project=requirements.txt")


@pytest.fixture
def built(hipbuild, plain):
    """A recipe that is not in the current directory, and has been built for gfx90a."""
    Path("elsewhere").mkdir()
    recipe = plain.recipe(source=f'path = "{plain.folder.absolute()}"').rename("elsewhere/my.toml")
    Path("requirements.txt").touch()
    hipbuild.ok("wheel", recipe, "--arch=gfx90a")
    return recipe


def test_the_hint_to_build_a_local_recipe_works(hipbuild, built):
    hint = hipbuild.fails(3, *USE, "--arch=gfx1100", "--build", "--dry-run")["hint"]
    assert hint.startswith("--dry-run never builds")
    hipbuild.ok(*shlex.split(hint.partition(": hipbuild ")[2]))
    hipbuild.ok(*USE, "--arch=gfx1100", "--dry-run")


def test_use_builds_a_local_recipe_by_its_package_name(hipbuild, built):
    (wheel,) = hipbuild.ok(*USE, "--arch=gfx1100", "--build")["used"]["packages"]
    assert wheel["targets"] == ["gfx1100"]
    assert "undid `hipbuild use` for tiny; now reinstall" in hipbuild(*USE, "--remove").out


def test_use_infers_the_target_for_a_recipe_file(hipbuild, built):
    Path(built).rename("my.toml")
    used = hipbuild.ok("use", "my.toml", "--project=requirements.txt", "--dry-run")["used"]
    assert used["packages"][0]["targets"] == ["gfx90a"]


def test_the_hint_for_the_wrong_command_repeats_the_arguments(hipbuild, plain):
    recipe = plain.recipe()
    hint = hipbuild.fails(2, "binary", recipe, "--arch=MI210")["hint"]
    assert hint == f"build it with: hipbuild wheel {recipe} --arch MI210"


def test_a_directory_points_to_its_recipe(hipbuild, hip_project):
    recipe = hip_project.recipe()
    ran = hipbuild("wheel", hip_project.folder.absolute(), "--arch=gfx90a", "--dry-run")
    assert f"{recipe.name} --arch gfx90a\n" in ran.err
    assert "recipe new" not in ran.err


def test_a_mistyped_recipe_file_is_suggested(hipbuild):
    Path("saxpy.toml").touch()
    assert hipbuild.wheel_fails(2, "saxpy.tml")["hint"] == "did you mean saxpy.toml?"


@pytest.mark.parametrize(
    ("gpu", "expected"), [("MI21O", "MI210? You typed a letter"), ("RX 7900 XTZ", "RX 7900 XTX")]
)
def test_a_mistyped_model_is_suggested(hipbuild, gpu, expected):
    hint = hipbuild.fails(2, "wheel", "hip-probe", "--arch", gpu, "--dry-run")["hint"]
    assert hint.startswith("did you mean")
    assert expected in hint


def test_a_build_that_only_needs_a_gpu_is_not_called_failed(hipbuild, plain):
    ran = hipbuild("wheel", plain.recipe(), "--arch=gfx90a,gfx942", "--require-gpu")
    assert ran.status == 5
    assert ran.out.count("needs a GPU, held") == 2
    assert "install" not in ran.out


def test_a_command_that_only_gives_information_is_not_shown_as_the_fix(hipbuild):
    Path("log").write_text("RuntimeError: HIP error: invalid device function\n")
    assert "\n  next    to find the library" in hipbuild("explain", "log").out


def test_intel_device_code_is_not_unlinked_amd_code():
    assert _UNLINKED.match("__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--gfx942")
    assert not _UNLINKED.match("__CLANG_OFFLOAD_BUNDLE__sycl-spir64")


def test_a_thread_does_not_report_its_own_process_as_another(monkeypatch):
    is_waiting, messages = threading.Event(), []
    monkeypatch.setattr(files.interruption, "check", is_waiting.set)

    def wait():
        with events.listening(messages.append), files.locked(Path("lock"), "the queue"):
            pass

    thread = threading.Thread(target=wait)
    with files.locked(Path("lock"), "the queue"):
        thread.start()
        assert is_waiting.wait(30)
    thread.join()
    assert messages == []
