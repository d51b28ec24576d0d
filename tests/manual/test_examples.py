"""Each page's examples, run in their order by a shell, with what the page takes for granted."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support.command import REPOSITORY, call
from support.manual import PAGES, examples
from support.needs import program
from support.project import PROJECTS
from support.servers import free_port
from support.uv_projects import UvProject

pytestmark = pytest.mark.heavy

TORCH_INDEX = "https://download.pytorch.org/whl/rocm7.2"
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
TWO_RELEASES = """schema = 1
name = "bitsandbytes"
kind = "wheel"
source = { path = "tiny", version = "0.50.1" }
versions."0.50.0".path = "tiny"
verify.device-code = "none"
wheel.env = { TINY_NAME = "bitsandbytes", TINY_VERSION = "0.50.1" }
override = [{ when.version = "==0.50.0", wheel.env.TINY_VERSION = "0.50.0" }]
"""
STAND_INS = {
    "bitsandbytes": WHEEL.format("bitsandbytes"),
    "flash-attention": WHEEL.format("flash_attn"),
    "hip-probe": WHEEL.format("hip_probe"),
    "llama.cpp": PROGRAM.format("llama-cli"),
    "rccl-tests": PROGRAM.format("all_reduce_perf"),
}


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
    """Run a page's examples. `changes` replace its places and programs with this machine's."""
    (tmp_path / "tools").mkdir()
    for name in ("hipbuild", "uv"):
        (tmp_path / "tools" / name).symlink_to(Path(sys.executable).with_name(name))

    def run(page, changes=None, before=""):
        script = "".join(examples(page)).replace("~/", f"{tmp_path}/")
        for old, new in (changes or {}).items():
            assert old in script
            script = script.replace(old, str(new))
        Path("train.py").write_text(TRAIN)
        path = f"{tmp_path}/.local/bin:{os.environ['PATH']}:{tmp_path}/tools"
        command = ["bash", "-eo", "pipefail", "-xc", f"module() {{ :; }}\n{before}\n{script}"]
        return call(*command, env=os.environ | {"PATH": path}, stdin=subprocess.DEVNULL)

    return run


def test_every_page_with_examples_is_followed():
    pages = {page for page in PAGES if examples(page) or examples(page, "python")}
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    followed = re.findall(r'(?:follow|examples)\(\s*"([\w/-]+)"(?!, "toml")', tests)
    assert pages - set(followed) == set()


def test_readme(follow, stand_ins, project, torch_index):
    # `make demo` builds what test_fresh_machine and test_flash_attention do.
    changes = {"make ": f"make -n -C {REPOSITORY} ", "hipbuild doctor": "uv sync; hipbuild doctor"}
    changes |= {TORCH_INDEX: torch_index, "inspect .venv --arch MI210": "inspect .venv"}
    output = follow("README", changes)
    assert project.locked["torch"] == "2.11.0+rocm7.2"
    assert "rocblas-lacks-target" in output


def test_getting_started(follow, rocm, monkeypatch, tmp_path):
    monkeypatch.delenv("HIPBUILD_PYTHON")
    shutil.copytree(REPOSITORY / "examples", "examples")
    # test_fresh_machine installs it.
    changes = {"python3 -m venv": ":", "/hipbuild-venv/bin/pip install .": "/tools/uv -V"}
    output = follow("getting-started", changes)
    assert "passed: device code, loading" in output
    assert list(tmp_path.glob("demo/.venv/lib/*/site-packages/saxpy-*+rocm.7.2.gfx90a.*"))


def test_uv_project(follow, stand_ins, torch_index):
    # This machine has no GPU, and the stand-in torch has no device code.
    changes = {" --require-gpu": "", "--project --arch MI210": "--project"}
    output = follow("guides/uv-project", changes | {TORCH_INDEX: torch_index})
    assert {"bitsandbytes", "flash-attn", "triton-rocm"} < UvProject(Path("research")).locked.keys()
    assert re.search(r"passed +torch: ", output)


def test_slurm_cluster(follow, stand_ins, site_module, slurm, tmp_path):
    site_module()
    partition = call("sinfo", "--noheader", "--format=%R").split()[0]
    matrix = examples("guides/slurm-cluster", "toml")[0]
    matrix = re.sub(r"(?m)^slurm-(account|memory).*\n", "", matrix)
    Path("hipbuild.toml").write_text(matrix.replace('"cpu"', f'"{partition}"').replace("16", "1"))
    changes = {"hipbuild build": "cp ../hipbuild.toml ../train.py .; hipbuild build"}
    output = follow("guides/slurm-cluster", changes)
    assert [state for _, state, _ in slurm()] == ["COMPLETED"] * 2
    assert ROCBLAS in output


def test_rccl_tests(follow, stand_ins, image):
    program("zstd")
    changes = {
        "docker.io/rocm/dev-ubuntu-24.04:7.2.3-complete": image,
        # This machine has no GPU, and the stand-in has no device code.
        "--device /dev/kfd --device /dev/dri --group-add keep-groups": "--network=none",
        "all_reduce_perf --arch MI355X": "..",
    }
    output = follow("guides/rccl-tests", changes)
    assert output.startswith("rccl-tests for gfx950: built")
    assert output.endswith("all_reduce_perf ran with -b 8 -e 1G -f 2 -g 8\n")


def test_llama_cpp(follow, stand_ins):
    assert follow("guides/llama-cpp").endswith("llama-cli ran with --list-devices\n")


def test_run(follow, rocm):
    output = follow("guides/run", {"uv venv": f"uv venv --python {sys.executable}"})
    assert output.endswith("\nhip_probe\n")
    assert "  run      hipbuild run -- python ...\n" in output


def test_other_projects(follow, stand_ins, project, torch_index):
    Path("requirements.txt").write_text("numpy\n")
    # One wheel without device code serves both GPUs, so the groups are made by hand here.
    groups = "uv add --group gfx90a peft; uv add --group gfx1100 peft"
    changes = {TORCH_INDEX: torch_index, "UV_PROJECT": f"{groups}; UV_PROJECT"}
    changes["hipbuild use bitsandbytes --arch gfx90a --extra"] = (
        "uv init --bare --no-workspace ../second; "
        "hipbuild use bitsandbytes --arch gfx90a --project ../second --wheelhouse wheels --extra"
    )
    follow("guides/other-projects", changes)
    assert "bitsandbytes" in project.locked
    assert "rocm" in UvProject(Path("../second")).table["project"]["optional-dependencies"]
    assert re.search(r"bitsandbytes.*# hipbuild", Path("requirements.txt").read_text())


def test_own_project_and_failed_build(follow, hip_project, tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    source = hip_project.folder.rename(tmp_path / "src/my-kernels")
    draft = f"recipe new {source}"
    follow("guides/own-project", {draft: f"{draft} --output my-kernels.toml"})
    (source / "kernel.hip").write_text("!\n")
    (tmp_path / "edit").write_text("#!/bin/sh\necho > kernel.hip\n")
    (tmp_path / "edit").chmod(0o755)
    monkeypatch.setenv("SHELL", str(tmp_path / "edit"))
    follow("guides/failed-build", {"hipbuild wheel": "! hipbuild wheel"})
    assert "\n-!\n" in Path("fix.patch").read_text()


def test_matrix(follow, stand_ins, tmp_path):
    matrix = re.sub(r"python3\.\d+", sys.executable, examples("guides/matrix", "toml")[0])
    Path("hipbuild.toml").write_text(matrix)
    (tmp_path / "srv").mkdir()
    follow("guides/matrix", {"/srv": tmp_path / "srv", "pip install ./hipbuild": "rm -r wheels"})
    archives = "wheels/files/llama-cpp/*.tar.zst"
    assert [len(list(top.glob(archives))) for top in (Path(), tmp_path / "srv")] == [2, 1]


def test_team_wheelhouse(follow, stand_ins, project, tmp_path):
    program("jq")
    (tmp_path / "stand-ins/bitsandbytes.toml").write_text(TWO_RELEASES)
    for folder in ("app", "uploaded"):
        (tmp_path / folder).mkdir()
    project.file.rename(tmp_path / "app/pyproject.toml")
    own, other, python = free_port(), free_port(), f"{sys.executable} -m"
    before = f"""trap 'kill $(jobs -p)' EXIT
        wait_for() {{ until (: < /dev/tcp/127.0.0.1/$1) 2> /dev/null; do sleep 0.1; done; }}
        {python} pypiserver run -i 127.0.0.1 -p {other} -a . -P . --disable-fallback \\
            {tmp_path}/uploaded > /dev/null 2>&1 &
        export TWINE_USERNAME=lab TWINE_PASSWORD=lab"""
    changes = {
        "/srv/wheels": tmp_path / "production",
        "0.0.0.0 --port 8000": f"127.0.0.1 --port {own} & wait_for {own}; wait_for {other}",
        "wheels.example.org:8000": f"127.0.0.1:{own}",
        "--require-gpu": "--require-gpu || test $? = 5",
        "https://pypi.example.org": f"http://127.0.0.1:{other}",
        "twine": f"{python} twine",
        "pip install": f"{python} pip install --target site",
        "+rocm.h7c02bfda": f"+$(ls {tmp_path}/uploaded | cut -d+ -f2 | cut -d- -f1)",
    }
    output = follow("guides/team-wheelhouse", changes, before)
    assert re.search(r"0\.50\.1\S+ .* held ", output)
    assert re.search(r"0\.50\.1\S+ .*\ndeleted 1 file", output)
    assert list(tmp_path.glob("lab/site/bitsandbytes-0.50.0+rocm.*"))


def test_troubleshooting(follow, no_toolchains):
    log, explanation, *_ = examples("guides/troubleshooting", "text")
    Path("job.log").write_text(log)
    # The published wheel is a download of 43 MB.
    output = follow("guides/troubleshooting", {"pypi:bitsandbytes==0.50.2 --arch MI210": "."})
    assert output.startswith(explanation)
    assert Path("hipbuild-report.txt").exists()


def test_programs(follow, stand_ins, tmp_path):
    before = "hipbuild binary rccl-tests --arch gfx950"
    follow("concepts/programs", {"/apps": tmp_path}, before)
    assert (tmp_path / "modules/rccl-tests/2.14").exists()


def test_clusters(follow, tmp_path):
    follow("concepts/clusters", {"/shared": tmp_path, "my-lab": os.getgid()})
    assert (tmp_path / "hipbuild").stat().st_mode & 0o7777 == 0o2775


def test_toolchains(follow, rocm, tmp_path):
    changes = {"/apps": tmp_path, "--component all": "--component all --dry-run"}
    changes["--index URL"] = "--index https://example.org --dry-run"
    changes["$PWD/.venv/bin/python"] = sys.executable
    Path("script.py").write_text(
        "import ctypes\nctypes.CDLL('libamdhip64.so.7')\nprint('loaded')\n"
    )
    assert follow("concepts/toolchains", changes) == f"installed in {rocm.root.parent}\nloaded\n"


def test_the_check_script_reports_a_wrong_answer():
    (example,) = examples("reference/recipe-format", "python")
    Path("mypackage.py").write_text("def add(a, b): return a + b\n")
    assert call(sys.executable, "-c", example) == "the sum is right\n"
    Path("mypackage.py").write_text("def add(a, b): return 0\n")
    ran = subprocess.run([sys.executable, "-c", example], capture_output=True, check=False)
    assert (ran.returncode, ran.stderr) == (1, b"the sum is wrong\n")


def test_verification_and_the_probes_module(follow, gpus):
    gpus("gfx90a")
    changes = {"hipbuild virtual-gpu": "LD_LIBRARY_PATH= hipbuild virtual-gpu"}
    changes["-- python"] = f"-- {sys.executable}"
    output = follow("concepts/verification", changes, before="export HIPBUILD_ARCH=gfx90a")
    assert re.search(r"passed: [^;]*real GPU", output)
    assert output.endswith("\n0\n")
    (example,) = examples("reference/built-in-recipes", "python")
    shutil.unpack_archive(next(Path("wheels").rglob("*.whl")), "site", "zip")
    assert call(sys.executable, "-c", example, cwd="site").endswith(" [12.0, 24.0]\n")


def test_python(rocm):
    shutil.copytree(REPOSITORY / "examples", "examples")
    (example,) = examples("reference/python", "python")
    assert re.fullmatch(
        r".*\.whl \('gfx90a',\)\nFalse\n\S+ current\n", call(sys.executable, "-c", example)
    )


def test_the_example_check_rejects_an_object_file():
    from hipbuild.checks import artifact, result, table

    function, row = map(textwrap.dedent, examples("architecture", "python"))
    names = vars(artifact) | vars(result) | vars(table)
    exec(function, names)
    check = eval(row, names).run
    reading = artifact.Reading(artifact=artifact.OpenArtifact(root=Path(), binaries=()))
    assert check(reading).status == "passed"
    Path("kernel.o").touch()
    assert check(reading).status == "failed"
