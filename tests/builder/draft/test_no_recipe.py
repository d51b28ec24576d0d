"""`hipbuild wheel pypi:NAME`, `./DIRECTORY` and `git+URL@REF`."""

import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
from support.command import commit_all
from support.habits import write
from support.wheels import current, file_name

from hipbuild.base.toml import parse_toml
from hipbuild.builder.draft.project import _parse_source
from hipbuild.builder.draft.python_build import PythonBuild
from hipbuild.gpu.binaries import unpack


def keep_draft(hipbuild):
    """Run the command that the last build offered for keeping its draft."""
    line = hipbuild.last.err.partition("or to change it: hipbuild ")[2].partition("\n")[0]
    return hipbuild.ok(*shlex.split(line))["path"]


def test_an_sdist_and_its_saved_draft_give_the_same_build(hipbuild, hip_project, index):
    write({"PKG-INFO": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"}, hip_project.folder)
    _, sha256 = hip_project.sdist(index / "tiny")
    write({"tiny/index.html": '<a href="tiny-1.0.tar.gz">tiny-1.0.tar.gz</a>'}, index)
    assert hipbuild.ok("wheel", "pypi:tiny", "--arch=gfx90a", "--dry-run")["planned"]
    assert not list(Path("../cache").rglob(sha256))
    artifact = hipbuild.wheel("pypi:tiny")
    assert "assumes: the source is tiny==1.0; the project's build backend" in hipbuild.last.err
    assert "not pinned" not in hipbuild.last.err
    path = Path(keep_draft(hipbuild))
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


def test_a_directory_and_a_repository_build_without_a_recipe(hipbuild, tool):
    (tool / "CMakeLists.txt").unlink()
    assert "write ./tool" in hipbuild.fails(2, "binary", "tool", "--arch=gfx90a")["hint"]
    assert "hipbuild binary ./tool" in hipbuild.wheel_fails(2, "./tool")["hint"]
    assert hipbuild.binary("./tool")["targets"] == ["gfx90a"]
    shutil.copytree(tool, "repo/programs/tool")
    commit_all(Path("repo"), "v2.5")
    asked = f"git+{Path('repo').absolute().as_uri()}@v2.5#subdirectory=programs/tool"
    artifact = hipbuild.binary(asked)
    assert artifact["version"].startswith("2.5+")
    assert hipbuild.binary(keep_draft(hipbuild))["path"] == artifact["path"]
    Path("hipbuild.toml").write_text(f'[[build]]\nrecipe = "{asked}"\narch = "gfx90a"\n')
    assert hipbuild.ok("build")["artifacts"][0]["cached"]


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"setup.py": "# a chip, a ship, and later ROCm", "a.py": ""}, "no-gpu-code"),
        ({"setup.py": "ext_modules", "fast.c": "#include <Python.h>"}, "no-gpu-code"),
        ({"setup.py": "nvcc", "k.cu": "#include <cuda_runtime.h>"}, "cuda-only"),
        ({"setup.py": "ext_modules", "driver.cpp": "#include <cuda.h>"}, "cuda-only"),
        ({"README": ""}, "unknown-project"),
    ],
)
def test_a_project_with_nothing_for_an_amd_gpu_is_rejected(hipbuild, files, code):
    write(files, "project")
    assert hipbuild.wheel_fails(2, "./project")["code"] == code


def backend(name, *requires):
    return f'[build-system]\nbuild-backend = "{name}"\nrequires = {[*requires]}\n'


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"setup.py": "setup(packages=find_packages())"}, "has nothing to compile"),
        ({"pyproject.toml": backend("hatchling.build", "hatchling")}, "has nothing to compile"),
        ({"pyproject.toml": backend("flit_core.buildapi", "flit_core")}, "only copies the GPU"),
        ({"meson.build": ""}, "is built with Meson"),
        ({"MODULE.bazel": ""}, "is built with Bazel"),
        ({"Cargo.toml": "", "pyproject.toml": "[tool.ruff]"}, "is built with Cargo"),
        ({"python/setup.py": ""}, "These have one: python"),
    ],
)
def test_the_error_says_why_gpu_sources_cannot_be_built(hipbuild, files, expected):
    write(files | {"kernel.hip": ""}, "project")
    error = hipbuild.wheel_fails(2, "./project")
    assert expected in error["message"] + error["hint"]


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "import helper", "helper.py": "setup(ext_modules=modules)"},
        {"setup.py": "setup(**arguments)"},
        {"setup.py": "setup()", "setup.cfg": "[options]\ncmdclass = build = own.Build"},
        {"pyproject.toml": "[project]\n[[tool.setuptools.ext-modules]]\nname = 'a'"},
        {"pyproject.toml": backend("hatchling.build") + "[tool.hatch.build.hooks.custom]"},
        {"pyproject.toml": backend("poetry.core.masonry.api") + "[tool.poetry]\nbuild = 'b.py'"},
        {"pyproject.toml": backend("setuptools.build_meta", "some-plugin")},
        {"pyproject.toml": backend("mesonpy", "meson-python")},
    ],
)
def test_a_build_that_may_run_a_compiler_is_not_taken_for_pure(files):
    write(files, "project")
    assert not PythonBuild(Path("project")).is_pure


def test_an_sdist_without_its_cuda_sources_is_reported_as_incomplete(hipbuild):
    write({"setup.py": "CUDAExtension('a', ['csrc/a.cu'])"}, "project")
    assert "is incomplete" in hipbuild.wheel_fails(2, "./project")["message"]


def test_a_build_that_turns_out_to_compile_nothing_says_so(hipbuild, hip_project):
    (hip_project.folder / "kernel.hip").rename(hip_project.folder / "unused.hip")
    error = hipbuild.wheel_fails(5, "./tiny")
    assert "nothing to compile" in error["hint"]


def test_an_sdist_is_unpacked_once_and_not_at_all_when_it_is_built(hipbuild, hip_project, index):
    write({"PKG-INFO": "Name: tiny\nVersion: 1.0\n"}, hip_project.folder)
    hip_project.sdist(index / "tiny")
    write({"tiny/index.html": '<a href="tiny-1.0.tar.gz">tiny-1.0.tar.gz</a>'}, index)
    with mock.patch.object(unpack, "unpack_archive", wraps=unpack.unpack_archive) as unpacking:
        hipbuild.wheel("pypi:tiny")
        assert hipbuild.wheel("pypi:tiny")["cached"]
    assert sum(call.args[0].parent.name == "downloads" for call in unpacking.call_args_list) == 1


@pytest.mark.parametrize("asked", ["pypi:", "pypi:a b", "pypi:a @ file:///a", "git+"])
def test_an_invalid_project_name_is_a_usage_error(hipbuild, asked):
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
def test_a_git_url_is_split_from_its_ref(asked, url, ref):
    source = _parse_source(f"git+{asked}")
    assert (source.git, source.ref) == (url, ref)
