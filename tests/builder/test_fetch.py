"""After `fetch`, the cache is all that a build needs, wherever it is moved."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rocm.toolchain import test_installer
from support.command import call, commit_all
from support.gpus import statuses
from support.needs import need_network_namespace
from support.project import Project
from support.wheels import build_environment, llvm_targets, make_wheel, member

from hipbuild.base.settings.load import load_settings
from hipbuild.rocm.toolchain.cached_copy import copy_into_cache

pytestmark = pytest.mark.heavy

pins, opened = test_installer.pins, test_installer.opened

LATE = '[wheel]\nenv.TINY_REQUIRES = "late"\n'
ONE = '[[build]]\nrecipe = "tiny.toml"\narch = "gfx90a"\n'


@pytest.fixture
def elsewhere(cache, tmp_path):
    """Return a function that runs hipbuild offline, with an empty home and a moved cache."""
    need_network_namespace()
    moved, home = tmp_path / "moved cache", tmp_path / "empty home"
    home.mkdir()

    def run(*arguments, status=0):
        if cache.exists():
            call("cp", "-r", cache, moved)
            shutil.rmtree(cache)
        variables = {"HOME": home, "PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull}
        variables |= {"HIPBUILD_CACHE_DIR": moved, "HIPBUILD_PYTHON": sys.executable}
        variables["UV_HTTP_RETRIES"] = "0"
        command = ["unshare", "-rn", sys.executable, "-m", "hipbuild", *arguments, "--json"]
        ran = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert ran.returncode == status, ran.stderr
        run.err = ran.stderr
        return json.loads(ran.stdout)

    return run


@pytest.mark.parametrize(
    "command",
    [
        "build --locked --offline",
        "wheel tiny.toml --arch=gfx90a --offline",
        "wheel tiny.toml --arch=gfx90a",
    ],
)
def test_the_index_is_not_needed_again(hipbuild, plain, index, matrix, elsewhere, command):
    make_wheel(index, "helper", "1.0", {}, "Requires-Dist: indirect\n")
    make_wheel(index, "late", "1.0", {}, "Requires-Dist: indirect<2\n")
    for name, version in (("indirect", "1.0"), ("indirect", "2.0"), ("backport", "1.0")):
        make_wheel(index, name, version, {})
    plain.require("helper", 'backport; python_version < "3.10"')
    plain.recipe(LATE)
    matrix(ONE)
    hipbuild.ok("fetch")
    (artifact,) = elsewhere(*command.split())["artifacts"]
    assert build_environment(artifact)["installed"] == ["helper==1.0", "indirect==1.0", "late==1.0"]


def test_a_lock_without_hashes_builds_offline(hipbuild, plain, index, matrix, elsewhere):
    """0.1.0 wrote such."""
    make_wheel(index, "late", "1.0", {})
    plain.recipe(LATE)
    matrix(ONE)
    hipbuild.ok("fetch")
    lock = Path("hipbuild.lock")
    lock.write_text(lock.read_text().partition("[requirements.hashes]")[0])
    assert "sha256" not in lock.read_text()
    assert elsewhere("build", "--locked", "--offline")["artifacts"]


def test_requirements_of_every_kind_install_offline(
    hipbuild, plain, index, server, elsewhere, tmp_path, monkeypatch
):
    """Covers a directory, an sdist, git and a URL, with a program, a script and data files."""
    contents = {
        "tool.py": "def main():\n    print('from the program')\n",
        "INFO/entry_points.txt": "[console_scripts]\nprogram = tool:main\n",
        "tool-1.0.data/scripts/script": "#!python\nprint('from the script')\n",
        "tool-1.0.data/data/share/a, b.txt": "from the data\n",
    }
    make_wheel(tmp_path / "links", "tool", "1.0", contents)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links/tool"))
    make_wheel(server.folder / "direct", "linked", "1.0", {})
    url = f"{server.url}/direct/linked/linked-1.0-py3-none-any.whl"
    for name in ("packed", "cloned"):
        project = Project.make(tmp_path / name, with_kernel=False)
        for file in (project.folder / "backend.py", project.folder / "pyproject.toml"):
            file.write_text(file.read_text().replace('"tiny")\n', f'"{name}")\n'))
            file.write_text(file.read_text().replace('name = "tiny"', f'name = "{name}"'))
        commit_all(project.folder)
    sdist, _ = Project(tmp_path / "packed/tiny", with_kernel=False).sdist(tmp_path / "links/tool")
    sdist.rename(sdist.with_name("packed-1.0.tar.gz"))
    (tmp_path / "links/tool/index.html").unlink()
    plain.require("tool", "packed", f"linked @ {url}", f"cloned @ git+file://{project.folder}")
    script = "(program; script; cat ../venv/share/a*) > tiny/said.txt"
    hipbuild.ok("fetch", plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"'), "--arch=gfx90a")

    for name in ("links", "packed", "cloned"):
        shutil.rmtree(tmp_path / name)
    (artifact,) = elsewhere("wheel", "tiny.toml", "--arch=gfx90a", "--offline")["artifacts"]
    assert member(artifact, "said.txt") == b"from the program\nfrom the script\nfrom the data\n"
    names = [text.partition("==")[0] for text in build_environment(artifact)["installed"]]
    assert names == ["cloned", "linked", "packed", "tool"]


def test_fetch_compiles_if_the_backend_needs_the_output_of_make(hipbuild, plain, index, elsewhere):
    make_wheel(index, "late", "1.0", {})
    (plain.folder / "Makefile").write_text("all:\n\techo late > needs.txt\n")
    backend = plain.folder / "backend.py"
    asking = 'os.environ.get("TINY_REQUIRES", "")'
    backend.write_text(backend.read_text().replace(asking, 'Path("needs.txt").read_text()'))
    hipbuild.ok("fetch", plain.recipe('[make]\ngoals = ["all"]'), "--arch=gfx90a")
    (artifact,) = elsewhere("wheel", "tiny.toml", "--arch=gfx90a", "--offline")["artifacts"]
    assert build_environment(artifact)["installed"] == ["late==1.0"]


def test_a_fetched_wheel_is_used_only_for_the_same_files(
    hipbuild, plain, index, server, monkeypatch
):
    make_wheel(index, "late", "1.0", {"late.py": "print('first')"})
    make_wheel(server.folder / "other", "late", "1.0", {"late.py": "print('second')"})
    recipe = plain.recipe(f'{LATE}env.TINY_SCRIPT = "python -m late > tiny/said.txt"')
    hipbuild.ok("fetch", recipe, "--arch=gfx90a")
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/other")
    assert member(hipbuild.wheel(recipe), "said.txt") == b"second\n"


def test_a_truncated_wheel_is_fetched_again_and_can_be_pruned(hipbuild, plain, index, cache):
    make_wheel(index, "late", "1.0", {})
    hipbuild.ok("fetch", plain.recipe(LATE), "--arch=gfx90a")
    (wheel,) = cache.glob("private/requirements/*/*.whl")
    size = wheel.stat().st_size
    os.truncate(wheel, 100)
    hipbuild.ok("fetch", "tiny.toml", "--arch=gfx90a")
    assert wheel.stat().st_size == size
    hipbuild.ok("cache", "prune", "--older-than=0")
    assert not wheel.exists()


def test_the_toolchain_in_the_home_directory_is_copied_into_the_cache(
    hipbuild, hip_project, managed, rocm, cache, elsewhere, tmp_path, monkeypatch
):
    managed.provide((), runtime=True)
    toolchains = tmp_path / "data/hipbuild/toolchains"
    toolchains.mkdir(parents=True)
    call("cp", "-a", managed.home, toolchains)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("HIPBUILD_TOOLCHAIN_DIR")
    hipbuild.ok("fetch", hip_project.recipe(), "--arch=gfx90a")
    shutil.rmtree(toolchains)
    (artifact,) = elsewhere("wheel", "tiny.toml", "--arch=gfx90a", "--offline")["artifacts"]
    assert f"repairing {tmp_path}/moved cache/toolchains" in elsewhere.err
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx90a"]
    assert statuses(artifact)["virtual-gpu"] == "passed"
    shutil.rmtree(tmp_path / "moved cache")  # It is large.


def test_the_cached_toolchain_is_updated_and_pruned(hipbuild, pins, cache, tmp_path, monkeypatch):
    """The toolchain is a tiny one, from a loopback archive."""
    copy = cache / "toolchains/rocm-7.2.4"

    def fetch(*components):
        with load_settings().cache_in_use():
            (toolchain := opened(pins)).provide(components)
            copy_into_cache(toolchain, load_settings())
        return toolchain.home

    fetch()
    assert not copy.exists()  # A toolchain in a configured location is not copied.
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("HIPBUILD_TOOLCHAIN_DIR")
    fetch()
    (copy / "notes.txt").write_text("the user's own")
    home, library = fetch("hipblas"), f"{test_installer.LIB}/libblas.so"
    hipbuild.ok("cache", "prune", "--all")
    assert not (copy / library).exists()
    (copy / "notes.txt").unlink()
    fetch("hipblas")
    assert (copy / library).samefile(home / library)

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "nothing"))
    hipbuild.ok("cache", "prune", "--all")
    assert (load_settings().toolchain_dir, copy.exists()) == (copy.parent, True)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    hipbuild.ok("cache", "prune", "--all")
    assert (copy.exists(), (home / library).exists()) == (False, True)


def test_a_dry_run_includes_downloads_needed_only_on_a_gpu(hipbuild, plain):
    recipe = plain.recipe('[requires]\ncomponents = ["hipblas"]', device_code='["tiny/*.so"]')
    build, on_slurm, fetch = (
        hipbuild.ok(*words, recipe, "--arch=gfx90a", "--dry-run")["planned"][0]["download_size"]
        for words in (["wheel"], ["wheel", "--slurm"], ["fetch"])
    )
    assert on_slurm == fetch > build + 600 * 10**6
