"""`use` for a team with several kinds of GPU, and for a project with no wheels built yet."""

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
    assert "Uninstalled" not in project.uv_stderr("sync")
    assert project.value("numpy.VERSION") == "numpy 2"


def test_all_targets_get_the_same_release_by_default(hipbuild, add, project):
    def versions(*flags):
        packages = hipbuild.ok("use", "tiny", FLEET, *flags)["used"]["packages"]
        return [package["version"] for package in packages]

    add("tiny-2+mi", "gfx90a")
    add("tiny-1+rx", "gfx1100")
    assert "--mixed-releases" in hipbuild.fails(3, "use", "tiny", FLEET)["hint"]
    add("tiny-1+mi", "gfx90a")
    assert versions() == versions("--upgrade") == ["1+mi", "1+rx"]
    assert "held at 1, which all targets have (gfx90a has 2, gfx1100 has 1)" in hipbuild.last.err
    assert versions("--upgrade", "--mixed-releases") == versions() == ["2+mi", "1+rx"]


def test_a_clone_selects_the_python_that_the_wheel_supports(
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


def test_doctor_suggests_uv_sync_instead_of_pypi(hipbuild, add, project):
    add("tiny-1+mi", "gfx90a")
    add("tiny-1+rx", "gfx1100")
    hipbuild.ok("use", "tiny", FLEET)
    project.uv("sync")

    def suggested_fix(arch):
        findings = hipbuild("doctor", "--project", "--arch", arch, "--json").json["findings"]
        return next((f["cure"] for f in findings if f["name"] == "extension"), None)

    assert "pip" not in suggested_fix("gfx942")
    assert suggested_fix("gfx1100") == "uv sync --no-group gfx90a --group gfx1100"
    project.uv(*shlex.split(suggested_fix("gfx1100"))[1:])
    # The right wheel is installed now. doctor may still report that this machine has no ROCm.
    assert not str(suggested_fix("gfx1100")).startswith("uv ")


def test_build_flag_builds_the_missing_wheel_and_adds_it(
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
