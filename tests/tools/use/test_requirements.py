"""`use` with requirements files. Where it matters, real pip checks what the result installs."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support.command import call
from support.habits import write
from support.releases import add_all
from support.shapes import WHEEL
from support.uv_projects import publish

USE = ("use", "saxpy", "--arch=gfx90a")
ROCM = "--extra-index-url {url}/whl/rocm7.2\n"
OLD_WHEEL = "{url}/simple/saxpy/saxpy-0.9-py3-none-any.whl"
BACKEND_IN_TREE = '[build-system]\nrequires = []\nbuild-backend = "setup"\nbackend-path = ["."]\n'
PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture
def given(shapes, monkeypatch):
    """Return a function that writes requirements.txt, and optionally other files."""
    shapes.project.file.unlink()
    monkeypatch.setenv("PIP_INDEX_URL", f"{shapes.url}/simple")
    monkeypatch.setenv("HIPBUILD_PYTHON", sys.executable)

    def run(text, others=None):
        files = {"requirements.txt": text, **(others or {})}
        write({name: each.replace("{url}", shapes.url) for name, each in files.items()})
        return {name: Path(name).read_bytes() for name in files}

    return run


def contents(files):
    return {name: Path(name).read_bytes() for name in files}


def lines(file="requirements.txt"):
    return [line.partition("  #")[0] for line in Path(file).read_text().splitlines()]


def pip_installs(cwd="."):
    flags = ["-qq", "--dry-run", "--ignore-installed", "--report=-", "-r", "requirements.txt"]
    report = json.loads(call(sys.executable, "-m", "pip", "install", *flags, cwd=cwd))
    return {each["metadata"]["name"]: each["metadata"]["version"] for each in report["install"]}


@pytest.mark.parametrize(
    ("text", "others", "expected"),
    [
        # Without pins, pip would select PyPI's newer CUDA builds of torch and torchvision.
        (
            ROCM + "torch\n-r b.txt\n",
            {"b.txt": "vision-tools\n"},
            {"torchvision": "0.25.0+rocm7.2"},
        ),
        (
            f"{OLD_WHEEL}; python_version == '{PYTHON}'\n{OLD_WHEEL}; python_version < '3.10'\n"
            "-r b.txt\n" + ROCM + "torch<2.10\n",
            {"b.txt": "-i {url}/simple\n"},
            {"torch": "2.9.1+rocm7.2"},
        ),
        (
            ROCM + "torch==2.10.0\ntimm\n-c c.txt",
            {"c.txt": "saxpy==0.9\nnumpy==2\n"},
            {"triton": "3.6.0+empty", "triton-rocm": "3.6.0"},
        ),
    ],
)
def test_pip_installs_the_wheel_and_a_rocm_torch(hipbuild, given, text, others, expected):
    before = given(text, others)
    hipbuild.ok(*USE)
    installed = pip_installs()
    assert expected.items() <= installed.items()
    assert (installed["saxpy"], "+rocm7.2" in installed["torch"]) == (WHEEL, True)
    assert hipbuild.ok(*USE)["used"]["diff"] == ""
    hipbuild.ok("use", "--remove")
    assert contents(before) == before


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("--extra-index-url {url}/whl/rocm6.4\ntorch==2.6.0\n", "no-fitting-artifact"),
        ("{url}/whl/rocm6.4/torch/torch-2.6.0%2Brocm6.4-py3-none-any.whl\n", "no-fitting-artifact"),
        ("--extra-index-url {url}/mirror\ntorch==2.6.0\n", "no-rocm-torch"),
        ("picky==2\n", "lock-failed"),
        ("picky==2\nsaxpy==0.5\n", "lock-failed"),
        ("picky\n", "would-damage-project"),
        ("numpy\nscipy=1.0\n", "bad-project"),
        ("-r missing.txt\n", "bad-project"),
        ("-e ./third_party/SaxPy/\n", "bad-project"),
        ("{url}/owner/saxpy/archive/main.zip\n", "bad-project"),
    ],
)
def test_a_failed_edit_leaves_the_project_unchanged(hipbuild, given, shapes, pypi, text, code):
    for index in ("whl/rocm6.4", "mirror"):
        publish(pypi.parent / index, "torch", "2.6.0+rocm6.4")
    publish(pypi, "picky", "1")
    publish(pypi, "picky", "2", "saxpy<1")
    given(text)
    before = shapes.project.state
    assert hipbuild(*USE, "--json").json["errors"][0]["code"] == code
    assert shapes.project.state == before


def test_other_platforms_and_pythons_keep_their_requirement(hipbuild, given, monkeypatch):
    monkeypatch.setenv("BOUND", "0.5")
    before = given("saxpy>=${BOUND}\nnumpy; sys_platform == 'darwin'\n")
    hipbuild.ok(*USE)
    assert lines()[0] == f"saxpy=={WHEEL} ; sys_platform == 'linux'"
    assert lines()[2] == "saxpy>=${BOUND} ; sys_platform != 'linux'"
    hipbuild.ok("use", "--remove", "saxpy")
    assert contents(before) == before
    given("saxpy==0.9; python_version ~= '3.9.0'\n")
    hipbuild.ok(*USE)
    assert lines()[1] == f"saxpy=={WHEEL} ; python_version < '3.9.0' or python_version != '3.9.*'"


def test_a_file_with_hashes_stays_installable(hipbuild, given, add):
    before = given("saxpy==0.9 \\\n    --hash=sha256:00\n    # via -r requirements.in\n")
    hipbuild.ok(*USE)
    assert pip_installs() == {"saxpy": WHEEL}
    add("needy-1+a", "gfx90a", metadata="Requires-Dist: numpy\n")
    assert "none for numpy" in hipbuild.fails(2, "use", "needy")["message"]
    hipbuild.ok("use", "--remove")
    assert contents(before) == before


def test_an_unrelated_failure_only_warns_and_torch_is_still_checked(hipbuild, given):
    given(ROCM + "private-thing\ntorch\ntimm\n")
    hipbuild.ok(*USE)
    assert "could not check all of requirements.txt; uv reports: error" in hipbuild.last.err
    assert {"torch==2.10.0+rocm7.2", "triton==3.6.0+empty"} <= set(lines())


def test_no_password_is_shown_or_saved(hipbuild, given, shapes, server):
    server.credentials = "me:hunter-2"
    url = shapes.url.replace("//", "//me:hunter-2@")
    given(f"-i {url}/simple\nsaxpy @ {OLD_WHEEL.format(url=url)}\n")
    for flags in (["--dry-run"], ["--json"], ["--remove"]):
        result = hipbuild(*USE, *flags)
        assert (result.status, "saxpy" in result.out, "hunter" in result.out + result.err) == (
            0,
            True,
            False,
        )


def test_an_installed_rocm_torch_is_kept_with_its_triton(hipbuild, given, site_module):
    metadata = "Metadata-Version: 2.1\nName: pytorch-triton-rocm\nVersion: 3.3\n"
    write({"pytorch_triton_rocm-3.3.dist-info/METADATA": metadata}, site_module())
    given("torch>=2\ntriton\n")
    hipbuild.ok(*USE)
    assert lines()[:2] == ["torch==2.7.1+rocm7.2", "triton==3.3+empty"]


def test_another_torch_index_replaces_the_first(hipbuild, given, shapes):
    before = given("torch<2.10\n")
    for label in ("rocm7.1", "rocm7.2"):
        hipbuild.ok("use", "--upgrade", "--torch-index", f"{shapes.url}/whl/{label}")
    assert (lines()[0], "rocm7.1" in str(lines())) == ("torch==2.9.1+rocm7.2", False)
    hipbuild.ok("use", "--remove")
    assert contents(before) == before


def test_a_clone_installs_a_wheel_without_a_local_version(hipbuild, given, tmp_path):
    add_all(hipbuild, "saxpy-0.9")
    given("numpy\n", {"app/requirements.txt": "saxpy<1\n"})
    used = hipbuild.ok(*USE, "--project=app", "--wheelhouse=wheels")["used"]
    assert used["install"] == ["cd app && pip install -r requirements.txt"]
    shutil.rmtree("wheels")
    clone = Path("app").rename(tmp_path / "clone")
    assert lines(clone / "requirements.txt") == ["./vendor/saxpy-0.9-py3-none-any.whl"]
    assert pip_installs(clone) == {"saxpy": "0.9"}


def test_use_edits_the_in_file_and_checks_the_compiled_file(hipbuild, given, shapes):
    add_all(hipbuild, "saxpy-0.8+old")
    hipbuild.ok("index", "yank", "saxpy==0.8")
    given("saxpy==0.8+old\n", {"requirements.in": "saxpy\n"})
    hint = hipbuild.fails(5, "use", "--check")["hint"]
    used = hipbuild.ok(*shlex.split(hint.partition("hipbuild ")[2]), "--arch=gfx90a")["used"]
    assert "requirements.txt is out of date" in hipbuild.last.err
    shapes.project.uv(*shlex.split(used["install"][0].partition(" && ")[0])[1:])
    assert [each["version"] for each in hipbuild.ok("use", "--check")["pinned"]] == [WHEEL]
    assert pip_installs() == {"saxpy": WHEEL}


def test_a_symlink_is_preserved_and_a_read_only_file_is_an_error(hipbuild, given, shapes):
    before = given("-r link.txt\n", {"real.txt": "saxpy<1\n"})
    Path("link.txt").symlink_to("real.txt")
    Path("real.txt").chmod(0o444)
    assert "is read-only" in hipbuild.fails(2, *USE)["message"]
    assert (contents(before), Path("vendor").exists()) == (before, False)
    Path("real.txt").chmod(0o644)
    hipbuild.ok(*USE)
    assert (Path("link.txt").is_symlink(), lines("real.txt")[0]) == (True, f"saxpy=={WHEEL}")


def test_conda_rejects_a_wheel_for_another_rocm(hipbuild, given):
    given("", {"environment.yml": "dependencies:\n  - pip:\n    - torch==2.6.0+rocm6.4\n"})
    assert "uses HIP 6.4" in hipbuild.fails(3, *USE, "--project=environment.yml")["detail"]


def test_remove_keeps_user_lines_with_a_hipbuild_comment(hipbuild, given):
    before = given("--extra-index-url {url}/simple  # hipbuild\ncmake==3.28  # hipbuild\n")
    assert hipbuild.ok("use", "--remove")["used"]["diff"] == ""
    assert contents(before) == before


def test_no_build_backend_runs(hipbuild, given):
    setup = f"open({str(Path('ran').absolute())!r}, 'w')\n"
    given("-e ./lib\n", {"lib/setup.py": setup, "lib/pyproject.toml": BACKEND_IN_TREE})
    hipbuild.ok(*USE)
    assert ("could not check" in hipbuild.last.err, Path("ran").exists()) == (True, False)


def test_torch_and_its_triton_may_be_in_separate_flat_lists(hipbuild, given, pypi):
    given("-f {url}/rocm-rel/torch/\n-f {url}/hidden/triton/\ntorch\n")
    shutil.copytree(pypi.parent / "hidden", pypi.parent / "rocm-rel")
    hipbuild.ok(*USE)
    assert "torch==2.9.1+rocm7.2.0.git0123abcd" in lines()


def test_a_project_directory_named_after_rocm_is_not_a_torch_index(hipbuild, given):
    given("", {"rocm6.4/requirements.txt": "numpy\n"})
    for _ in range(2):
        hipbuild.ok(*USE, "--project=rocm6.4", "--wheelhouse=wheels")


def test_a_file_that_other_backends_include_too_is_left_alone(hipbuild, given):
    before = given(ROCM + "-r common.txt\n", {"common.txt": "torch\nsaxpy<2\n"})
    hipbuild.ok(*USE)
    assert Path("common.txt").read_bytes() == before["common.txt"]
    assert {"saxpy": WHEEL, "torch": "2.10.0+rocm7.2"}.items() <= pip_installs().items()


def test_an_included_file_that_is_edited_can_still_be_installed_alone(hipbuild, given):
    before = given("-r base/requirements.txt\n", {"base/requirements.txt": "saxpy==0.9\n"})
    hipbuild.ok(*USE)
    assert pip_installs("base") == pip_installs() == {"saxpy": WHEEL}
    hipbuild.ok("use", "--remove", "saxpy")
    assert contents(before) == before


@pytest.mark.parametrize("value", [":all:", "numpy,SaxPy"])
def test_a_file_that_forbids_the_wheel_is_refused(hipbuild, given, value):
    before = given(f"--no-binary {value}\nsaxpy\n")
    assert "--no-binary" in hipbuild.fails(2, *USE)["message"]
    assert contents(before) == before


def test_a_new_torch_must_match_the_wheels_that_are_already_pinned(hipbuild, given, shapes, pypi):
    publish(pypi.parent / "whl/rocm6.4", "torch", "2.6.0+rocm6.4")
    given("saxpy\n")
    hipbuild.ok(*USE, "--torch-index", f"{shapes.url}/whl/rocm7.2")
    before = shapes.project.state
    error = hipbuild.fails(2, "use", "--torch-index", f"{shapes.url}/whl/rocm6.4")
    assert (error["code"], shapes.project.state) == ("no-rocm-torch", before)


def test_a_constraint_does_not_add_a_companion_of_torch(hipbuild, given, shapes):
    given("torch\n-c c.txt\n", {"c.txt": "torchvision<1\n"})
    hipbuild.ok("use", "--torch-index", f"{shapes.url}/whl/rocm7.2")
    assert "torchvision" not in pip_installs()
