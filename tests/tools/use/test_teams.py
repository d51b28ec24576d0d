"""A team with several kinds of GPU, and a project that starts from nothing."""

import os
import shlex
import sys
from pathlib import Path

from support.command import call, commit_all

FLEET = "--arch=gfx90a,gfx1100"


def test_a_later_dev_dependency_is_installed(hipbuild, add, project):
    add("tiny-1+mi", "gfx90a")
    add("tiny-1+rx", "gfx1100")
    hipbuild.ok("use", "tiny", FLEET)
    project.uv("add", "--dev", "numpy")
    assert "Uninstalled" not in project.said("sync")
    assert project.value("numpy.VERSION") == "numpy 2"


def test_one_lock_has_one_release(hipbuild, add, project):
    def versions(*flags):
        packages = hipbuild.ok("use", "tiny", FLEET, *flags)["used"]["packages"]
        return [package["version"] for package in packages]

    add("tiny-2+mi", "gfx90a")
    add("tiny-1+rx", "gfx1100")
    assert "--mixed-releases" in hipbuild.fails(3, "use", "tiny", FLEET)["hint"]
    add("tiny-1+mi", "gfx90a")
    assert versions() == versions("--upgrade") == ["1+mi", "1+rx"]
    assert "held at 1, which every target has (gfx90a has 2, gfx1100 has 1)" in hipbuild.last.err
    assert versions("--upgrade", "--mixed-releases") == versions() == ["2+mi", "1+rx"]


def test_a_clone_takes_the_python_that_the_wheel_is_for(
    hipbuild, add, project, other_python, tmp_path
):
    own = "cp{}{}".format(*sys.version_info)
    add("tiny-1+a", "gfx90a", tag=f"{own}-{own}-linux_x86_64")
    hipbuild.ok("use", "tiny")
    commit_all(project.folder)
    call("git", "clone", project.folder, tmp_path / "clone")
    project.folder, path = tmp_path / "clone", f"{other_python.parent}:{os.environ['PATH']}"
    assert project.value("tiny.VERSION", "--locked", PATH=path) == "1+a"
    hipbuild.ok("use", "tiny", "--remove")
    assert not Path(".python-version").exists()


def test_doctor_gives_the_sync_line_and_never_pypi(hipbuild, add, project):
    add("tiny-1+mi", "gfx90a")
    add("tiny-1+rx", "gfx1100")
    hipbuild.ok("use", "tiny", FLEET)
    project.uv("sync")

    def cure(arch):
        findings = hipbuild("doctor", "--project", "--arch", arch, "--json").json["findings"]
        return next((f["cure"] for f in findings if f["name"] == "extension"), None)

    assert "pip" not in cure("gfx942")
    assert cure("gfx1100") == "uv sync --no-group gfx90a --group gfx1100"
    project.uv(*shlex.split(cure("gfx1100"))[1:])
    # The right wheel is installed now. doctor may still report that this machine has no ROCm.
    assert not str(cure("gfx1100")).startswith("uv ")


def test_from_nothing_to_a_working_project(
    hipbuild, hip_project, project, torch_index, monkeypatch
):
    hip_project.recipe()
    Path("recipes").mkdir()
    Path("recipes/tiny.toml").write_text(Path("tiny.toml").read_text().replace('h = "', 'h = "../'))
    monkeypatch.setenv("HIPBUILD_RECIPE_DIRS", str(Path("recipes").absolute()))
    command = ("use", "tiny", FLEET, "--torch-index", torch_index)
    assert "add --build" in hipbuild.fails(3, *command)["hint"]
    (wheel,) = hipbuild.ok(*command, "--build")["used"]["packages"]
    assert "the project's torch uses HIP 7.2" in hipbuild.last.err
    assert (".multi." in wheel["version"], project.value("tiny.GREETING")) == (True, "hello")
