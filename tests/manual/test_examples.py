"""Each page's examples, run in their order by a shell, with what the page takes for granted."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import REPOSITORY, call
from support.needs import program
from support.project import PROJECTS

PAGES = {path.stem: path for path in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"))}
ROCBLAS = (
    "rocBLAS error: Cannot read /opt/rocm/lib/rocblas/library/TensileLibrary.dat: Illegal seek"
)
TRAIN = f"print({ROCBLAS!r}, 'for GPU arch : gfx1031')\n"
WHEEL = 'kind = "wheel"\nsource.path = "tiny"\nwheel.env.TINY_NAME = "{}"\n'
PROGRAM = """kind = "binary"
source.path = "programs"
binary.files.bin = ["{}"]
options.rccl.default = false
"""
STAND_INS = {
    "bitsandbytes": WHEEL.format("bitsandbytes"),
    "flash-attention": WHEEL.format("flash_attn"),
    "hip-probe": WHEEL.format("hip_probe"),
    "llama.cpp": PROGRAM.format("llama-cli"),
    "rccl-tests": PROGRAM.format("all_reduce_perf"),
}


def examples(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Recipes with the built-in ones' names, which compile nothing."""
    folder = tmp_path / "stand-ins"
    shutil.copytree(PROJECTS / "tiny", folder / "tiny", ignore=shutil.ignore_patterns("*.hip"))
    (folder / "programs").mkdir()
    for name in ("llama-cli", "all_reduce_perf"):
        (folder / "programs" / name).write_text(f'#!/bin/sh\necho "{name} ran with $*"\n')
        (folder / "programs" / name).chmod(0o755)
    for name, rest in STAND_INS.items():
        top = f'schema = 1\nname = "{name}"\nverify.device-code = "none"\n'
        (folder / f"{name}.toml").write_text(top + rest)
    monkeypatch.setenv("HIPBUILD_RECIPE_DIRS", str(folder))


@pytest.fixture
def follow(tmp_path):
    """`changes` put this machine's places and programs in the stead of the page's."""

    def run(page, changes=None, before=""):
        script = "".join(examples(page)).replace("~/", f"{tmp_path}/")
        for old, new in (changes or {}).items():
            assert old in script
            script = script.replace(old, str(new))
        Path("train.py").write_text(TRAIN)
        path = f"{tmp_path}/.local/bin:{os.environ['PATH']}:{tmp_path}/tools"
        (tmp_path / "tools").mkdir()
        for name in ("hipbuild", "uv"):
            (tmp_path / "tools" / name).symlink_to(Path(sys.executable).with_name(name))
        command = ["bash", "-eo", "pipefail", "-xc", f"module() {{ :; }}\n{before}\n{script}"]
        return call(*command, env=os.environ | {"PATH": path}, stdin=subprocess.DEVNULL)

    return run


def test_every_page_with_examples_has_its_test():
    pages = {page for page in PAGES if examples(page) or examples(page, "python")}
    assert {f"test_{page.lower().replace('-', '_')}" for page in pages} <= globals().keys()


def test_readme(follow, stand_ins, project, site_module):
    site_module()
    # `make demo` builds what test_fresh_machine and test_flash_attention do.
    changes = {"make ": f"make -n -C {REPOSITORY} ", "hipbuild doctor": "uv sync; hipbuild doctor"}
    changes["inspect .venv --arch MI210"] = "inspect .venv"
    output = follow("README", changes)
    assert "torch-origin: it is the site's" in output
    assert "rocblas-lacks-target" in output


def test_getting_started(follow, rocm, monkeypatch):
    monkeypatch.delenv("HIPBUILD_PYTHON")
    shutil.copytree(REPOSITORY / "examples", "examples")
    # test_fresh_machine installs it.
    output = follow(
        "getting-started",
        {"python3 -m venv": ":", "/hipbuild-venv/bin/pip install .": "/tools/uv -V"},
    )
    assert "wheels on gfx90a: yes" in output
    assert re.search(r"passed +extension: saxpy \S+ has code for gfx90a", output)


def test_commands(rocm):
    shutil.copytree(REPOSITORY / "examples", "examples")
    (example,) = examples("commands", "python")
    assert re.fullmatch(
        r".*\.whl \('gfx90a',\)\nFalse\n\S+ current\n", call(sys.executable, "-c", example)
    )


def test_uv(follow, stand_ins, project, torch_index, site_module):
    changes = {"https://download.pytorch.org/whl/rocm7.2": torch_index}
    # One wheel without device code serves both GPUs, so the groups are made by hand here.
    changes["UV_PROJECT"] = "uv add --group gfx90a peft; uv add --group gfx1100 peft; UV_PROJECT"
    changes["module load py-torch"] = f"export PYTHONPATH='{site_module()}'"
    follow("uv", changes, before="unset PYTHONPATH")
    assert {"bitsandbytes", "flash-attn", "hipbuild-site-torch"} < project.locked.keys()


def test_programs(follow, stand_ins, tmp_path):
    before = "hipbuild binary rccl-tests --arch gfx950"
    output = follow("programs", {"/apps": tmp_path}, before)
    assert "llama-cli ran with --list-devices" in output
    assert (tmp_path / "modules/rccl-tests/2.14").exists()


def test_own_recipes(follow, hip_project, tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    hip_project.folder.rename(tmp_path / "src/my-kernels")
    (tmp_path / "edit").write_text("#!/bin/sh\necho > kernel.hip\n")
    (tmp_path / "edit").chmod(0o755)
    monkeypatch.setenv("SHELL", str(tmp_path / "edit"))
    breaking = f"echo ! > {tmp_path}/src/my-kernels/kernel.hip"
    breaking += "; ! hipbuild wheel my-kernels.toml --arch gfx90a"
    follow(
        "own-recipes",
        {
            "# writes my-kernels.toml": "--output my-kernels.toml",
            "--arch gfx90a": f"--arch gfx90a; {breaking}",
        },
    )
    assert "\n-!\n" in Path("fix.patch").read_text()


def test_troubleshooting(follow, no_toolchains):
    shown = PAGES["troubleshooting"].read_text().partition("explain job.log\n")[2]
    output = follow("troubleshooting")
    assert output.endswith(shown.partition("```")[0].replace("line 3", "line 1"))


def test_toolchains(follow, rocm, tmp_path):
    changes = {"/apps": tmp_path, "--component all": "--component all --dry-run"}
    output = follow(
        "toolchains", changes | {"--index URL": "--index https://example.org --dry-run"}
    )
    assert output == f"ready: {rocm.root.parent}\n"


def test_checks(follow, gpus):
    gpus("gfx90a")
    changes = {"hipbuild virtual-gpu": "LD_LIBRARY_PATH= hipbuild virtual-gpu"}
    changes["-- python"] = f"-- {sys.executable}"
    output = follow("checks", changes, before="export HIPBUILD_ARCH=gfx90a")
    assert re.search(r"passed +gpu-code", output)
    assert output.endswith("\n0\n")
    (example,) = examples("built-in-recipes", "python")
    shutil.unpack_archive(next(Path("wheels").rglob("*.whl")), "site", "zip")
    assert call(sys.executable, "-c", example, cwd="site").endswith(" [12.0, 24.0]\n")


test_built_in_recipes = None  # Its example needs the wheel that test_checks builds, and runs there.


def test_matrix(follow, stand_ins, tmp_path):
    program("rsync")
    matrix = re.sub(r"python3\.\d+", sys.executable, examples("matrix", "toml")[0])
    Path("hipbuild.toml").write_text(matrix)
    (tmp_path / "srv/wheels").mkdir(parents=True)
    follow("matrix", {"index-host:": tmp_path, "pip install ./hipbuild": "rm -r wheels"})
    assert len(list(tmp_path.glob("srv/wheels/files/llama-cpp/*.tar.zst"))) == 2


def test_images(follow, stand_ins, image):
    output = follow("images", {"docker.io/rocm/dev-ubuntu-24.04:6.4.4-complete": image})
    assert output.startswith("bitsandbytes for gfx90a: built")


def test_clusters(follow, stand_ins, project, site_module, slurm, tmp_path):
    site_module()
    partition = call("sinfo", "--noheader", "--format=%R").split()[0]
    text = re.sub(r"(?m)^slurm-(account|memory|gpus).*\n", "", examples("clusters", "toml")[0])
    Path("hipbuild.toml").write_text(text.replace('"cpu"', f'"{partition}"').replace("16", "1"))
    output = follow("clusters", {"/shared": tmp_path, "my-lab": os.getgid()})
    assert [state for _, state, _ in slurm()] == ["COMPLETED"] * 2
    assert ROCBLAS in output
