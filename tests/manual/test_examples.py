"""Run the examples of each page in order, after setting up what the page assumes."""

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
from support.wheels import make_wheel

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
FAKE_SAXPY = """schema = 1
name = "saxpy"
kind = "wheel"
source.path = "{source}"
options.block-size.default = 256
verify.device-code = "none"
wheel.env = {{ TINY_NAME = "saxpy", TINY_VERSION = "1.0" }}
"""
FAKE_RECIPES = {
    "bitsandbytes": WHEEL.format("bitsandbytes"),
    "flash-attention": WHEEL.format("flash_attn"),
    "hip-probe": WHEEL.format("hip_probe"),
    "llama.cpp": PROGRAM.format("llama-cli"),
    "rccl-tests": PROGRAM.format("all_reduce_perf"),
}


@pytest.fixture
def fake_recipes(tmp_path, monkeypatch):
    """Replace the built-in recipes and `saxpy.toml` with recipes that compile nothing."""
    directory = tmp_path / "fakes"
    shutil.copytree(PROJECTS / "tiny", directory / "tiny", ignore=shutil.ignore_patterns("*.hip"))
    (directory / "programs").mkdir()
    for name in ("llama-cli", "all_reduce_perf"):
        (directory / "programs" / name).write_text(f'#!/bin/sh\necho "{name} ran with $*"\n')
        (directory / "programs" / name).chmod(0o755)
    for name, rest in FAKE_RECIPES.items():
        top = f'schema = 1\nname = "{name}"\nverify.device-code = "none"\n'
        (directory / f"{name}.toml").write_text(top + rest)
    Path("saxpy.toml").write_text(FAKE_SAXPY.format(source=directory / "tiny"))
    monkeypatch.setenv("HIPBUILD_RECIPE_DIRS", str(directory))


@pytest.fixture
def follow(tmp_path):
    """Run a page's examples. `changes` maps text in them to its replacement."""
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


def test_readme(follow, fake_recipes, project, torch_index):
    # `make demo` builds what test_fresh_machine and test_flash_attention do.
    changes = {"make ": f"make -n -C {REPOSITORY} "}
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
    assert re.search(r"\n<function saxpy at 0x\w+>\n$", output)

    # The source directory is also called saxpy, and must not be imported in place of the wheel.
    (last_step,) = (step for step in examples("getting-started") if "hipbuild run" in step)
    script = f"hipbuild use --remove saxpy && uv sync && {last_step}"
    env = os.environ | {"PATH": f"{os.environ['PATH']}:{tmp_path}/tools"}
    ran = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path / "demo", env=env, capture_output=True, check=False
    )
    assert ran.returncode == 1
    assert ran.stderr.endswith(b"ModuleNotFoundError: No module named 'saxpy'\n")


def test_index(follow, publish_to_pypi):
    # The published wheel is a 43 MB download.
    publish_to_pypi("bitsandbytes", "0.50.2")
    output = follow("index", {"MI210": "MI210 || test $? = 5"})
    assert re.search(r"bitsandbytes-0\.50\.2\S+ on gfx90a: no", output)


def test_use(follow, fake_recipes, project, torch_index, tmp_path):
    Path("requirements.txt").write_text("numpy\nsaxpy<2\n")
    production = tmp_path / "production"
    # The fake wheel works on both GPUs, so `use` does not create the groups.
    groups = "uv add --group gfx90a peft; uv add --group gfx1100 peft"
    index, extra = (
        "hipbuild use saxpy --arch MI210 --via",
        "hipbuild use saxpy --arch gfx90a --extra",
    )
    changes = {
        TORCH_INDEX: torch_index,
        # This machine has no GPU, and the fake torch has no device code.
        " --require-gpu": "",
        "--project --arch MI210": "--project",
        index: f"hipbuild index push {production}; {index}",
        "/srv/wheels": production,
        "UV_PROJECT": f"{groups}; UV_PROJECT",
        extra: "uv init --bare --no-workspace ../second; "
        "hipbuild use saxpy --arch gfx90a --project ../second --wheelhouse wheels --extra",
    }
    output = follow("guides/use", changes)
    assert {"saxpy", "torch", "triton-rocm"} < project.locked.keys()
    assert re.search(r"passed +torch: ", output)
    assert "rocm" in UvProject(Path("../second")).table["project"]["optional-dependencies"]
    assert "# hipbuild, in place of: saxpy<2" in Path("requirements.txt").read_text()


def test_slurm_cluster(follow, fake_recipes, site_module, slurm, tmp_path):
    site_module()
    partition = call("sinfo", "--noheader", "--format=%R").split()[0]
    matrix = examples("guides/slurm-cluster", "toml")[0]
    matrix = re.sub(r"(?m)^slurm-(account|memory).*\n", "", matrix)
    Path("hipbuild.toml").write_text(matrix.replace('"cpu"', f'"{partition}"').replace("16", "1"))
    changes = {"hipbuild build": "cp ../hipbuild.toml ../train.py .; hipbuild build"}
    changes |= {"/shared": tmp_path, "my-lab": os.getgid()}
    output = follow("guides/slurm-cluster", changes)
    assert [state for _, state, _ in slurm()] == ["COMPLETED"] * 2
    assert ROCBLAS in output
    assert (tmp_path / "hipbuild").stat().st_mode & 0o7777 == 0o2775


def test_rccl_tests(follow, fake_recipes, image):
    program("zstd")
    changes = {
        "docker.io/rocm/dev-ubuntu-24.04:7.2.3-complete": image,
        # This machine has no GPU.
        "--device /dev/kfd --device /dev/dri --group-add keep-groups": "--network=none",
    }
    output = follow("guides/rccl-tests", changes)
    assert output.startswith("rccl-tests for gfx950: built")
    assert output.endswith("all_reduce_perf ran with -b 8 -e 1G -f 2 -g 8\n")


def test_containers(follow, fake_recipes, image):
    changes = {"docker.io/rocm/dev-ubuntu-24.04:6.4.4-complete": image}
    assert follow("guides/containers", changes).startswith("hip-probe for gfx90a: built")


def test_llama_cpp(follow, fake_recipes, tmp_path):
    output = follow("guides/llama-cpp", {"/apps": tmp_path})
    assert "llama-cli ran with --list-devices\n" in output
    assert (tmp_path / "modules/llama.cpp/0.5").exists()


def test_run(follow, rocm):
    output = follow("guides/run", {"uv venv": f"uv venv --python {sys.executable}"})
    assert output.endswith("\nhip_probe\n")
    assert "  run      hipbuild run -- python ...\n" in output


def test_other_projects_and_troubleshooting(follow, hip_project, tmp_path, monkeypatch):
    source = hip_project.folder.rename("my-kernels")
    follow("guides/other-projects")

    (source / "kernel.hip").write_text("!\n")
    (tmp_path / "edit").write_text("#!/bin/sh\necho > kernel.hip\n")
    (tmp_path / "edit").chmod(0o755)
    monkeypatch.setenv("SHELL", str(tmp_path / "edit"))
    _, log, explanation, *_ = examples("guides/troubleshooting", "text")
    Path("job.log").write_text(log)
    changes = {"hipbuild wheel": "! hipbuild wheel", "inspect .venv": "inspect wheels"}
    changes["shell saxpy"] = "shell tiny"
    changes["wheels --arch gfx1100"] = "wheels --arch gfx1100 || test $? = 5"
    before = f"uv init --bare --no-workspace --name app; uv venv --python {sys.executable}"
    output = follow("guides/troubleshooting", changes, before)
    assert "\n-!\n" in Path("fix.patch").read_text()
    assert explanation.removesuffix("…\n") in output
    assert "no (its code is for gfx90a)" in output
    assert Path("hipbuild-report.txt").exists()


def test_matrix(follow, fake_recipes, tmp_path):
    Path("hipbuild.toml").write_text(examples("guides/matrix", "toml")[0])
    (tmp_path / "srv").mkdir()
    follow("guides/matrix", {"/srv": tmp_path / "srv", "pip install ./hipbuild": "rm -r wheels"})
    indexes = {path.name for path in tmp_path.glob("srv/wheels/any/*")}
    assert indexes == {"gfx90a", "gfx942", "gfx1100", "gfx1201"}


def test_team_wheelhouse(follow, fake_recipes, project, tmp_path):
    program("jq")
    for directory in (tmp_path / "uploaded", Path("examples")):
        directory.mkdir()
    Path("saxpy.toml").rename("examples/saxpy.toml")
    project.file.unlink()
    own, other, python = free_port(), free_port(), f"{sys.executable} -m"
    before = f"""trap 'kill $(jobs -p)' EXIT
        wait_for() {{ until (: < /dev/tcp/127.0.0.1/$1) 2> /dev/null; do sleep 0.1; done; }}
        {python} pypiserver run -i 127.0.0.1 -p {other} -a . -P . --disable-fallback \\
            {tmp_path}/uploaded > /dev/null 2>&1 &
        export TWINE_USERNAME=lab TWINE_PASSWORD=lab"""
    changes = {
        "/srv/wheels": tmp_path / "production",
        "uv init --bare": f"uv init --bare --python {sys.executable}",
        "0.0.0.0 --port 8000": f"127.0.0.1 --port {own} & wait_for {own}; wait_for {other}",
        "wheels.example.org:8000": f"127.0.0.1:{own}",
        "hipbuild wheel saxpy.toml --require-gpu": "sed -i '/TINY_VERSION/s/1.0/1.1/' saxpy.toml; "
        "hipbuild wheel saxpy.toml --require-gpu || test $? = 5",
        "https://pypi.example.org": f"http://127.0.0.1:{other}",
        "twine": f"{python} twine",
        "pip install": f"{python} pip install --target site",
        "+rocm.7.2.gfx90a.h98e36756": f"+$(ls {tmp_path}/uploaded | cut -d+ -f2 | cut -d- -f1)",
    }
    output = follow("guides/team-wheelhouse", changes, before)
    assert "held -> current" in output
    assert re.search(r"saxpy-1\.1\S+ .*\ndeleted 1 file", output)
    assert list(tmp_path.glob("lab/site/saxpy-1.0+rocm.*"))


def test_builds(follow, fake_recipes):
    output = follow("concepts/builds")
    assert output.startswith("saxpy for gfx90a: would build")
    assert "saxpy for gfx90a: already built" in output


def test_targets(follow, fake_recipes, no_toolchains):
    output = follow("concepts/targets")
    assert re.findall(r"(?m)^saxpy +(gfx\w+) ", output) == ["gfx90a", "gfx1100"]
    assert re.search(r"(?m)^saxpy for gfx\w+, gfx\w+: ", output)


def test_wheelhouse(follow, fake_recipes, tmp_path):
    make_wheel(tmp_path, "Downloads", "1.0", {"other.py": ""})
    changes = {"*.whl": "*.whl --arch gfx90a", "FILE": "$(ls -t wheels/files/*/*.whl | head -1)"}
    output = follow("concepts/wheelhouse", changes, "hipbuild wheel saxpy.toml --arch gfx90a")
    assert "superseded -> current" in output
    assert "yanked -> current" in output
    assert list(Path("wheels").glob("files/downloads/*.whl"))


def test_toolchains(follow, rocm, tmp_path):
    changes = {"/apps": tmp_path, "--component all": "--component all --dry-run"}
    changes["--index URL"] = "--index https://example.org --dry-run"
    changes["$PWD/.venv/bin/python"] = sys.executable
    Path("script.py").write_text(
        "import ctypes\nctypes.CDLL('libamdhip64.so.7')\nprint('loaded')\n"
    )
    assert follow("concepts/toolchains", changes).endswith(f"{rocm.root.parent}\nloaded\n")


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
    before = "export HIPBUILD_ARCH=gfx90a; hipbuild wheel hip-probe"
    output = follow("concepts/verification", changes, before)
    assert re.search(r"passed: [^;]*real GPU", output)
    assert "\n0\n" in output
    (example,) = examples("reference/built-in-recipes", "python")
    shutil.unpack_archive(next(Path("wheels").rglob("*.whl")), "site", "zip")
    assert call(sys.executable, "-c", example, cwd="site").endswith(" [12.0, 24.0]\n")


def test_python(rocm):
    shutil.copytree(REPOSITORY / "examples", "examples")
    (example,) = examples("reference/api", "python")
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
