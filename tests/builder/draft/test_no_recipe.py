"""`hipbuild wheel pypi:NAME`, `./FOLDER` and `git+URL@REF`."""

import shlex
import shutil
from pathlib import Path

import pytest
from support.command import commit_all
from support.habits import write
from support.wheels import current, file_name

from hipbuild.base.toml import parse_toml
from hipbuild.builder.draft.project import _source_named


def kept(hipbuild):
    """Run the command that the last build offered for keeping its draft."""
    line = hipbuild.last.err.partition("or to change it: hipbuild ")[2].partition("\n")[0]
    return hipbuild.ok(*shlex.split(line))["path"]


def test_an_sdist_and_the_draft_that_is_kept(hipbuild, hip_project, index):
    write({"PKG-INFO": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"}, hip_project.folder)
    _, sha256 = hip_project.sdist(index / "tiny")
    write({"tiny/index.html": '<a href="tiny-1.0.tar.gz">tiny-1.0.tar.gz</a>'}, index)
    assert hipbuild.ok("wheel", "pypi:tiny", "--arch=gfx90a", "--dry-run")["planned"]
    assert not list(Path("../cache").rglob(sha256))
    artifact = hipbuild.wheel("pypi:tiny")
    assert "assumes: the source is tiny==1.0; its own backend builds a wheel" in hipbuild.last.err
    assert "not pinned" not in hipbuild.last.err
    path = Path(kept(hipbuild))
    assert parse_toml(path.read_text())["source"] == {"pypi": "tiny==1.0", "sha256": sha256}
    assert (
        hipbuild.wheel(path)
        == hipbuild.wheel("pypi:tiny", "--offline")
        == artifact | {"cached": True}
    )


def test_a_build_without_a_recipe_does_not_replace_the_recipes(hipbuild, hip_project):
    standard = hipbuild.wheel(hip_project.recipe())
    write({"notes.txt": "an experiment"}, shutil.copytree(hip_project.folder, Path("fork")))
    fork = hipbuild.wheel("./fork")
    assert current(standard["indexes"][0]) == [file_name(standard)]
    Path("requirements.txt").touch()
    hipbuild.ok("use", "./fork", "--build", "--arch=gfx90a", "--project=requirements.txt")
    assert f"tiny=={fork['version']}" in Path("requirements.txt").read_text()


def test_a_folder_and_a_repository(hipbuild, tool):
    (tool / "CMakeLists.txt").unlink()
    assert "write ./tool" in hipbuild.fails(2, "binary", "tool", "--arch=gfx90a")["hint"]
    assert "hipbuild binary ./tool" in hipbuild.wheel_fails(2, "./tool")["hint"]
    assert hipbuild.binary("./tool")["targets"] == ["gfx90a"]
    shutil.copytree(tool, "repo/programs/tool")
    commit_all(Path("repo"), "v2.5")
    asked = f"git+{Path('repo').absolute().as_uri()}@v2.5#subdirectory=programs/tool"
    artifact = hipbuild.binary(asked)
    assert artifact["version"].startswith("2.5+")
    assert hipbuild.binary(kept(hipbuild))["path"] == artifact["path"]
    Path("hipbuild.toml").write_text(f'[[build]]\nrecipe = "{asked}"\narch = "gfx90a"\n')
    assert hipbuild.ok("build")["artifacts"][0]["cached"]


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"setup.py": "# a chip, a ship, and later ROCm", "a.py": ""}, "no-gpu-code"),
        ({"setup.py": "ext_modules", "fast.c": "#include <Python.h>"}, "no-gpu-code"),
        ({"setup.py": "nvcc", "k.cu": "#include <cuda_runtime.h>"}, "cuda-only"),
        ({"setup.py": "", "driver.cpp": "#include <cuda.h>"}, "cuda-only"),
        ({"README": ""}, "no-gpu-code"),
    ],
)
def test_what_has_nothing_for_an_amd_gpu_is_refused(hipbuild, files, code):
    write(files, "project")
    assert hipbuild.wheel_fails(2, "./project")["code"] == code


@pytest.mark.parametrize("asked", ["pypi:", "pypi:a b", "pypi:a @ file:///a", "git+"])
def test_a_name_that_is_none(hipbuild, asked):
    assert hipbuild.wheel_fails(2, asked)["code"] == "bad-usage"


@pytest.mark.parametrize(
    ("asked", "url", "ref"),
    [
        ("https://example.org/a.git@feature/x", "https://example.org/a.git", "feature/x"),
        ("ssh://git@example.org/a.git", "ssh://git@example.org/a.git", None),
        ("ssh://git@example.org/a.git@v1", "ssh://git@example.org/a.git", "v1"),
        ("git@example.org:team/a.git", "git@example.org:team/a.git", None),
        ("git@example.org:team/a.git@v1", "git@example.org:team/a.git", "v1"),
        ("/srv/a@v1", "/srv/a", "v1"),
    ],
)
def test_the_ref_of_a_url(asked, url, ref):
    source = _source_named(f"git+{asked}")
    assert (source.git, source.ref) == (url, ref)
