"""`use` in projects with several GPU backends, checked by what real uv then installs."""

import re
import shlex
from pathlib import Path

import pytest
from support.command import call
from support.habits import write
from support.shapes import WHEEL
from support.uv_projects import publish

USE = ("use", "saxpy", "--arch=gfx90a")
HEAD = '[project]\nname = "app"\nversion = "0"\nrequires-python = ">=3.11"\n'
MAC = {"platform": "macos"}


def use_and_undo(hipbuild, shapes, text, *flags):
    """Yield the result of `use`. Then check that it is idempotent, and that --remove undoes it."""
    result = hipbuild(*USE, *flags)
    assert result.status == 0, result.err
    yield result
    state = shapes.project.state
    assert hipbuild.ok(*USE, *flags)["used"]["diff"] == ""
    assert shapes.project.state == state
    hipbuild.ok("use", "--remove")
    assert shapes.project.file.read_text() == text


@pytest.mark.parametrize("with_index", [False, True])
@pytest.mark.parametrize(
    ("shape", "others", "platform"),
    [
        ("extra-per-backend", ["--extra=cpu", "--extra=cuda", ""], {}),
        ("group-per-backend", ["--no-group=rocm --group=cuda"], {}),
        ("package-in-base", ["--extra=cuda", ""], {}),
        ("package-in-cuda-extra", ["--extra=cuda"], {}),
        ("rocm-on-linux-only", [""], MAC),
        ("also-locks-for-windows", ["--extra=rocm", "--extra=cuda"], {"platform": "windows"}),
        ("torch-in-base-and-extras", ["--extra=nvidia", ""], {}),
        ("extras-named-by-version", ["--extra=cpu", "--extra=cu128", ""], {}),
        ("exact-pins", [], {}),
        ("only-rocm-is-routed", ["--extra=train", ""], {}),
        ("rocm-behind-a-task", ["--extra=plots", ""], {}),
    ],
)
def test_only_the_rocm_part_changes(hipbuild, shapes, shape, others, platform, with_index):
    text = shapes.take(shape)
    before = [shapes.installs(*flags.split(), **platform) for flags in others]
    flags = ["--torch-index", f"{shapes.url}/whl/rocm7.2"] if with_index else []
    for result in use_and_undo(hipbuild, shapes, text, *flags):
        installed = shapes.installs_as_printed(result.out)
        assert (installed["saxpy"], installed["torch"]) == (WHEEL, "2.10.0+rocm7.2")
        assert "warning" not in result.err
        assert [shapes.installs(*flags.split(), **platform) for flags in others] == before


def test_the_wheel_is_not_installed_on_arm(hipbuild, shapes):
    arm = "\"sys_platform == 'linux' and platform_machine == 'aarch64'\""
    both = f"environments = [{arm}, {arm.replace('aarch64', 'x86_64')}]"
    shapes.take(re.sub("environments = .*", both, shapes.take("also-locks-for-windows")))
    assert shapes.installs_as_printed(hipbuild(*USE).out)["saxpy"] == WHEEL
    assert "saxpy" not in shapes.installs("--extra=rocm", platform="aarch64-manylinux_2_36")


@pytest.mark.parametrize(
    ("shape", "index", "expected"),
    [
        ("multi-arch-index", "whl-multi-arch/", "amd-torch-device-gfx90a rocm-sdk-device-gfx90a"),
        ("multi-arch-device-extra", "whl-multi-arch/", "amd-torch-device-gfx90a rocm-sdk-core"),
        ("multi-arch-index", "gfx90X-dcgpu", "rocm-sdk-libraries-gfx90x-dcgpu"),
        ("flat-list", "rocm-rel-7.2/", "triton"),
    ],
)
def test_torch_installs_from_each_amd_index_layout(
    hipbuild, shapes, shape, index, expected, monkeypatch
):
    text, flags = shapes.take(shape), ("--torch-index", f"{shapes.url}/{index}")
    for result in use_and_undo(hipbuild, shapes, text, *flags):
        installed = shapes.installs_as_printed(result.out)
        assert {"saxpy", *expected.split()} <= installed.keys()
        assert ("+rocm" in installed["torch"], "gfx942" in str(installed)) == (True, False)
        assert "+rocm" in installed.get("triton", "+rocm")
        with monkeypatch.context() as patch:
            patch.setenv("UV_OFFLINE", "1")
            assert hipbuild.ok(*USE, *flags)["used"]["diff"] == ""


@pytest.mark.parametrize(
    ("index", "arch"), [("whl-multi-arch/", "gfx1100"), ("gfx110X-all", "gfx90a")]
)
def test_a_torch_without_code_for_the_gpu_is_an_error(hipbuild, shapes, index, arch):
    text = shapes.take("multi-arch-index")
    error = hipbuild.fails(3, "use", "--arch", arch, "--torch-index", f"{shapes.url}/{index}")
    assert (f"no code for {arch}" in error["message"], shapes.project.file.read_text()) == (
        True,
        text,
    )


def test_a_second_gpu_gets_its_device_package(hipbuild, shapes):
    shapes.take("multi-arch-index")
    for arch in ("gfx90a", "gfx942"):
        hipbuild.ok("use", "--arch", arch, "--torch-index", f"{shapes.url}/whl-multi-arch/")
    assert {"rocm-sdk-device-gfx90a", "rocm-sdk-device-gfx942"} <= shapes.installs().keys()


def test_a_torch_that_requires_all_device_packages_gets_no_extra(hipbuild, shapes):
    shapes.take("multi-arch-index")
    hipbuild.ok("use", "--arch", "gfx90a", "--torch-index", f"{shapes.url}/whl/rocm7.14")
    assert "torch[" not in shapes.project.file.read_text()
    assert "rocm-sdk-device-gfx90a" in shapes.installs()


@pytest.mark.parametrize("file", ["pyproject.toml", "requirements.txt"])
def test_device_extras_are_removed_for_an_index_that_has_none(hipbuild, shapes, file):
    shapes.take("multi-arch-index")
    if file == "requirements.txt":
        shapes.project.file.unlink()
        Path(file).write_text("torch\n")
    before = Path(file).read_text()
    for index, has_extra in (("whl-multi-arch/", True), ("whl/rocm7.14", False)):
        hipbuild.ok("use", "--arch=gfx90a", "--torch-index", f"{shapes.url}/{index}")
        assert ("[device-gfx90a]" in Path(file).read_text()) == has_extra
    hipbuild.ok("use", "--remove")
    assert Path(file).read_text() == before


def test_extras_with_conflicting_bounds_each_get_their_own_torch(hipbuild, shapes):
    shapes.take("exclusive-bounds")
    flags = ("--torch-index", f"{shapes.url}/whl/rocm7.2")
    assert "--extra old or --extra new" in hipbuild.fails(2, *USE, *flags)["hint"]
    for extra in ("old", "new"):
        hipbuild.ok(*USE, *flags, "--extra", extra)
    torches = [shapes.installs(f"--extra={extra}")["torch"] for extra in ("old", "new")]
    assert torches == ["2.9.1+rocm7.2", "2.10.0+rocm7.2"]


@pytest.mark.parametrize("shape", ["list-of-comments", "uv-is-offline"])
def test_a_simple_project_keeps_its_comments_and_works_offline(
    hipbuild, shapes, shape, monkeypatch
):
    monkeypatch.setenv("UV_OFFLINE", "1")
    text = shapes.take(shape)
    for result in use_and_undo(hipbuild, shapes, text):
        assert shapes.installs_as_printed(result.out) == {"saxpy": WHEEL}
        assert all(line in shapes.project.file.read_text() for line in re.findall("#.*", text))


@pytest.mark.parametrize("shape", ["extra-per-backend", "group-per-backend"])
def test_the_hint_adds_a_rocm_extra_or_group(hipbuild, shapes, shape):
    text = re.sub(r"(?m)^(rocm|triton-rocm|default-groups) = .*\n", "", shapes.take(shape))
    text = re.sub(r'(, |\n  )\{ (index = "for-rocm", )?\w+ = "rocm" \},?', "", text)
    text = shapes.take(text.replace('[[{ group = "cuda" }]]', "[]"))
    hint = hipbuild.fails(2, *USE)["hint"].replace("https://download.pytorch.org", shapes.url)
    result = hipbuild(*USE, *shlex.split(hint.partition(" with ")[2]))
    assert shapes.installs_as_printed(result.out)["torch"] == "2.10.0+rocm7.2", result.err
    cuda = shapes.installs(f"--{shape.partition('-')[0]}=cuda")
    assert (cuda["torch"], "triton" in cuda, "saxpy" in cuda) == ("2.10.0+cu128", True, False)


@pytest.mark.parametrize(
    ("shape", "other", "platform"),
    [
        ("extra-per-backend", ["--extra=cpu"], {}),
        ("group-per-backend", ["--no-group=rocm", "--group=cuda"], {}),
        ("rocm-on-linux-only", [], MAC),
    ],
)
def test_pypi_triton_is_displaced_only_in_the_rocm_part(
    hipbuild, shapes, pypi, shape, other, platform
):
    publish(pypi, "kernels", "1", "triton>=3")
    text = shapes.take(shape).replace("\ndependencies = [", '\ndependencies = ["kernels", ')
    for result in use_and_undo(hipbuild, shapes, shapes.take(text.replace(", ]", "]"))):
        assert shapes.installs_as_printed(result.out)["triton"] == "3.6.0+empty"
        assert shapes.installs(*other, **platform)["triton"] == "3.7"
        assert "warning" not in result.err
        shapes.project.uv("sync", *result.out.partition("now run: uv sync")[2].split())
        version = call(".venv/bin/python", "-c", "import triton; print(triton.VERSION)")
        assert version == "triton-rocm 3.6.0\n"
        assert "both installed" not in hipbuild("doctor", "--project=.").out


def test_two_tritons_for_rocm_are_refused(hipbuild, shapes, server):
    publish(server.folder / "whl/rocm7.2", "pytorch-triton-rocm", "3.5.0")
    text = shapes.take("extra-per-backend").replace(
        '"triton-rocm"', '"triton-rocm", "pytorch-triton-rocm"'
    )
    source = 'triton-rocm = [{ index = "for-rocm", extra = "rocm" }]\n'
    text = shapes.take(text.replace(source, f"{source}pytorch-{source}"))
    assert hipbuild.fails(2, *USE)["code"] == "two-tritons"
    assert shapes.project.file.read_text() == text


def test_torch_companions_are_added_to_the_same_extra(hipbuild, shapes):
    shapes.take(
        shapes.take("extra-per-backend").replace('rocm = ["torch', 'rocm = ["vision-tools", "torch')
    )
    result = hipbuild(*USE, "--torch-index", f"{shapes.url}/whl/rocm7.2")
    assert shapes.installs_as_printed(result.out)["torchvision"] == "0.25.0+rocm7.2"
    assert "torchvision" not in shapes.installs("--extra=cuda")


def test_a_change_to_another_extra_is_reported_and_undone(hipbuild, shapes):
    """Without a declared conflict, uv locks one version of saxpy for all extras."""
    text = HEAD + '[project.optional-dependencies]\nrocm = []\nviewer = ["saxpy"]\n'
    shapes.take(text)
    shapes.project.uv("lock")
    before = shapes.project.state
    error = hipbuild.fails(2, *USE)
    assert "the extra viewer on Linux: removes saxpy 0.9, adds saxpy" in error["detail"]
    assert shapes.project.state == before


def test_a_rocm_extra_with_pypi_torch_is_an_error(hipbuild, shapes):
    shapes.take(HEAD + '[project.optional-dependencies]\nrocm = ["torch"]\n')
    assert hipbuild.fails(2, *USE)["code"] == "no-rocm-torch"


def test_a_workspace_members_cuda_extra_is_unchanged(hipbuild, shapes):
    member = shapes.take("package-in-base").replace("{ extra =", '{ package = "app", extra =')
    conflicts = re.search(r"conflicts = .*\n", member)[0]
    neighbour = HEAD.replace("app", "other") + 'dependencies = ["numpy"]\n'
    write({"app/pyproject.toml": member.replace(conflicts, ""), "other/pyproject.toml": neighbour})
    shapes.take(f'[tool.uv]\n{conflicts}workspace.members = ["app", "other"]\n')
    result = hipbuild(*USE, "--project=app", "--wheelhouse=wheels")
    assert shapes.installs_as_printed(result.out)["saxpy"] == WHEEL, result.err
    assert shapes.installs("--package=app", "--extra=cuda")["saxpy"] == "0.9"


def test_a_script_is_edited_and_restored(hipbuild, shapes):
    text = '#!/bin/x\r\n# /// script\r\n# # why\r\n# dependencies = ["torch"]\r\n# ///\r\n'
    text += "import saxpy, torch\r\nprint(saxpy.VERSION, torch.__version__)\r\n"
    write({"run.py": text})
    result = hipbuild(*USE, "--project=run.py", "--torch-index", f"{shapes.url}/whl/rocm7.2")
    assert result.out.endswith("uv sync --script run.py\n"), result.err
    assert shapes.project.uv("run", "--locked", "--script", "run.py") == f"{WHEEL} 2.10.0+rocm7.2\n"
    hipbuild.ok("use", "--remove", "--project=run.py")
    assert Path("run.py").read_bytes() == text.encode()
