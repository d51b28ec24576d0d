"""Which wheels `hipbuild use` selects, and the messages and errors that it reports."""

import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.command import call


def chosen(hipbuild, *flags):
    packages = hipbuild.ok("use", "tiny", "--dry-run", *flags)["used"]["packages"]
    return " ".join(package["version"] for package in packages)


def lock_torch(version):
    Path("uv.lock").write_text(f'[[package]]\nname = "torch"\nversion = "{version}"\n')


@pytest.mark.usefixtures("project")
class TestChoice:
    def test_an_empty_wheelhouse_is_reported_before_the_missing_target(self, hipbuild):
        assert "hipbuild wheel RECIPE" in hipbuild.fails(2, "use", "tiny")["hint"]

    def test_the_build_hint_keeps_the_requested_version(self, hipbuild, plain):
        for name, expected in {
            "bitsandbytes==0.50.2": "hipbuild wheel bitsandbytes --ref 0.50.2 ",
            "gsplat==1.5.2": "hipbuild wheel gsplat==1.5.2 ",
        }.items():
            assert expected in hipbuild.fails(3, "use", name, "--arch=gfx90a")["hint"]
        hipbuild.wheel(plain.recipe())
        hint = hipbuild.fails(3, "use", "tiny==9", "--arch=gfx90a")["hint"]
        assert hint.startswith("leave out ==9, or update the source of ")

    def test_selects_the_wheel_for_the_gpu(self, hipbuild, add):
        for label, arch in {
            "a": "gfx90a",
            "b": "gfx1100",
            "c": "gfx11-generic",
            "d": "gfx1030",
        }.items():
            add(f"tiny-1+{label}", arch)
        add("tiny-1+e", "gfx90a:xnack+ gfx942")
        gpus = ("MI210", "RX 7900 XTX", "gfx1101", "MI300X")
        assert [chosen(hipbuild, "--arch", gpu) for gpu in gpus] == ["1+a", "1+b", "1+c", "1+e"]
        assert hipbuild.fails(2, "use", "tiny")["code"] == "no-target"
        error = hipbuild.fails(3, "use", "tiny", "--arch=RX 6700 XT")
        assert error["hint"].startswith("hipbuild cannot find the recipe of tiny")
        assert "hipbuild wheel PATH/TO/tiny.toml --arch gfx1031 --python " in error["hint"]
        assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in error["detail"]

    def test_selects_the_wheel_for_the_projects_torch(self, hipbuild, add):
        add("tiny-1+old", "gfx90a", release="6.4")
        add("tiny-1+new", "gfx90a")
        add("tiny-2+linked", "gfx90a", metadata="Requires-Dist: torch==2.10.*\n")
        for torch, version in {
            "2.8+rocm6.4": "1+old",
            "2.11+rocm7.1": "1+new",
            "2.10.1+rocm7.2": "2+linked",
        }.items():
            lock_torch(torch)
            assert chosen(hipbuild) == version
        lock_torch("2.2+rocm5.7")
        assert "uses HIP 5.7" in hipbuild.fails(3, "use", "tiny")["detail"]

    def test_a_library_named_for_another_hip_version_is_rejected(self, hipbuild, hip_project):
        tables = '[wheel]\nrename."tiny/*.so" = "lib{runtime-hip:digits}.so"'
        version = hipbuild.wheel(hip_project.recipe(tables))["version"]
        lock_torch("2.11+rocm7.2")
        assert chosen(hipbuild) == version
        lock_torch("2.10+rocm7.0")
        assert "named for HIP 7.2" in hipbuild.fails(3, "use", "tiny")["detail"]

    def test_skips_other_pythons_prereleases_and_yanked_wheels(self, hipbuild, add, project):
        add("tiny-5", "gfx90a", tag="cp39-cp39-linux_x86_64")
        add("tiny-4", "gfx90a", metadata="Requires-Python: >=4\n")
        add("tiny-6.dev0", "gfx90a")
        hipbuild.ok("index", "yank", add("tiny-3", "gfx90a")["path"])
        add("tiny-2", "gfx90a")
        add("tiny-1", "gfx90a")
        assert chosen(hipbuild) == "2"
        assert "it is yanked" in hipbuild.fails(3, "use", "tiny==3")["detail"]
        project.file.write_text(project.file.read_text().replace('"peft"', '"Tiny[x]<2"'))
        assert '+    "Tiny[x]==1",  # keep' in hipbuild("use", "tiny", "--dry-run").out

    def test_a_package_can_be_specified_by_recipe_name(self, hipbuild, add):
        add("flash_attn-1", None, "--arch=gfx90a")
        (used,) = hipbuild.ok("use", "flash-attention", "--dry-run")["used"]["packages"]
        assert used["name"] == "flash-attn"
        assert (
            "hipbuild wheel bnb --arch gfx90a"
            in hipbuild.fails(3, "use", "bnb", "--arch=gfx90a")["hint"]
        )


@pytest.mark.parametrize("via", ["path", "index"])
def test_each_target_gets_a_dependency_group(hipbuild, add, project, via):
    add("tiny-1+mi", "gfx90a")
    add("tiny-1+rx", "gfx1100")
    text = project.file.read_text().replace('"peft",', '"tiny",  # mine\n    "peft",')
    project.file.write_text(text + '[dependency-groups]\ndev = ["numpy"]\n')
    result = hipbuild("use", "tiny", "--arch=gfx90a,gfx1100", "--via", via)
    assert "--arch gfx90a,gfx1100 --fat" in result.err
    assert '    # "tiny": mine\n' in project.file.read_text()
    variable, _, _, *flags = shlex.split(result.out.partition("for gfx1100, run: ")[2])
    assert project.value("tiny.VERSION", *flags, **dict([variable.split("=")])) == "1+rx"
    assert (project.value("tiny.VERSION"), project.value("numpy.VERSION")) == ("1+mi", "numpy 2")
    assert Path(".venv-gfx1100").is_dir()

    add("tiny-1+fat", "gfx90a gfx1100")
    assert hipbuild.ok("use", "tiny")["used"]["diff"] == ""
    hipbuild.ok("use", "--upgrade")
    assert project.value("tiny.VERSION") == "1+fat"
    assert project.table["dependency-groups"] == {"dev": ["numpy"]}
    assert "gfx" not in str(project.table["tool"]["uv"].get("conflicts"))


@pytest.mark.usefixtures("project")
def test_warns_about_a_pinned_wheel_for_another_target(hipbuild, add):
    add("tiny-1", "gfx90a")
    add("other-1", "gfx1100")
    hipbuild.ok("use", "tiny")
    assert (
        "to update it, run: hipbuild use tiny --arch gfx1100"
        in hipbuild("use", "other", "--arch=gfx1100").err
    )


@pytest.mark.usefixtures("project")
def test_a_wheel_without_device_code_needs_its_target_once(hipbuild, add):
    add("tiny-1", None, "--arch=gfx90a,gfx1100")
    hipbuild.ok("use", "tiny", "--arch=gfx90a")
    add("tiny-2", None, "--arch=gfx90a")
    assert chosen(hipbuild, "--upgrade") == "2"


class TestTorch:
    @pytest.fixture(autouse=True)
    def _wheel(self, add, project):
        add("tiny-1+a", "gfx90a", metadata="Requires-Dist: torch\n")

    def test_pypi_torch_is_an_error_if_the_wheel_requires_torch(self, hipbuild):
        before = Path("pyproject.toml").read_text()
        assert "would install torch from PyPI" in hipbuild("use", "tiny", "--dry-run").err
        error = hipbuild.fails(2, "use", "tiny")
        assert "a CUDA build, so tiny could not use the GPU" in error["message"]
        assert "--torch-index" in error["hint"]
        assert Path("pyproject.toml").read_text() == before

    def test_pypi_torch_is_a_warning_if_only_the_project_requires_it(self, hipbuild, add, project):
        add("other-1", "gfx90a")
        project.uv("add", "torch")
        assert hipbuild.ok("use", "other")["used"]["cuda"] == [
            "nvidia-cublas-cu13 13",
            "torch 2.12.0",
        ]
        assert "which is a CUDA build; for a ROCm build, add --torch-index" in hipbuild.last.err

    def test_warns_about_cuda_builds_that_the_index_cannot_replace(
        self, hipbuild, project, torch_index
    ):
        project.uv("add", "xformers")
        assert hipbuild.ok("use", "tiny", "--torch-index", torch_index)["used"]["cuda"] == [
            "xformers 0.1"
        ]
        assert "installs CUDA builds: xformers 0.1" in hipbuild.last.err

    def test_pins_the_torch_that_the_wheel_was_built_against(
        self, hipbuild, add, project, torch_index
    ):
        add("tiny-2+a", "gfx90a", metadata="Requires-Dist: torch==2.10.*\n")
        hipbuild.ok("use", "tiny", "--torch-index", torch_index)
        assert (project.locked["torch"], project.locked["pytorch-triton-rocm"]) == (
            "2.10.0+rocm7.2",
            "3.5.0",
        )
        add("tiny-3+a", "gfx90a", metadata="Requires-Dist: torch\n")
        assert hipbuild.ok("use", "tiny", "--torch-index", torch_index)["used"]["diff"] == ""
        hipbuild.ok("use", "--upgrade", "--torch-index", torch_index)
        assert [name for name in project.locked if "triton" in name] == ["triton-rocm"]

    def test_switches_between_site_torch_and_an_index(
        self, hipbuild, project, site_module, torch_index, monkeypatch
    ):
        assert (
            hipbuild.fails(3, "use", "--site-torch", "--python", sys.executable)["code"]
            == "missing-torch"
        )
        hipbuild.ok("use", "--torch-index", torch_index)
        site_module()
        hipbuild.ok("use", "tiny", "--site-torch")
        monkeypatch.delenv("PYTHONPATH")
        hipbuild.ok("use", "--torch-index", torch_index)
        assert project.table["tool"]["uv"]["exclude-dependencies"] == ["triton"]
        assert project.value("torch.__version__") == "2.11.0+rocm7.2"

    @pytest.mark.parametrize("from_site", [True, False])
    def test_a_workspace_member_gets_rocm_torch(
        self, hipbuild, project, site_module, torch_index, from_site
    ):
        Path("pk/m").mkdir(parents=True)
        member = replace(
            project, folder=project.file.rename("pk/m/pyproject.toml").resolve().parent
        )
        project.file.write_text('[tool.uv.workspace]\nmembers = ["pk/*"]\n')
        flags = ["--site-torch"] if from_site and site_module() else ["--torch-index", torch_index]
        hipbuild.ok("use", "tiny", "--project=pk/m", "--wheelhouse=wheels", *flags)
        member.uv("add", "timm")
        assert not {"triton", "nvidia-cublas-cu13"} & project.locked.keys()
        assert "rocm" in member.value("torch.__version__")

    def test_an_index_without_torch_is_an_error(self, hipbuild, project, server):
        before = project.state
        error = hipbuild.fails(3, "use", "tiny", "--torch-index", f"{server.url}/whl/rocm0.0")
        assert (error["code"], project.state) == ("torch-unavailable", before)


class TestProjectFiles:
    @pytest.fixture(autouse=True)
    def wheel(self, add, project):
        return add("tiny-1+a", "gfx90a")

    @pytest.mark.parametrize("has_lock", [False, True])
    def test_a_dry_run_and_a_failed_lock_change_nothing(
        self, hipbuild, project, publish_to_pypi, site_module, has_lock
    ):
        publish_to_pypi("picky", "1", "tiny>=9")
        project.uv("add", "picky", *["--no-sync"] if has_lock else ["--frozen"])
        site_module()
        before = project.state
        assert '+    "tiny==1+a",' in hipbuild("use", "tiny", "--site-torch", "--dry-run").out
        error = hipbuild.fails(3, "use", "tiny", "--site-torch")
        assert (error["code"], "picky" in error["detail"]) == ("lock-failed", True)
        assert project.state == before

    def test_an_index_inside_the_project_gets_a_warning(self, hipbuild, project, wheel):
        Path(".gitignore").unlink()
        assert "`uv sync --locked` will fail" in hipbuild("use", "tiny", "--via=index").err

    def test_a_wheel_that_git_tracks_is_not_copied(self, hipbuild, project, wheel):
        Path(".gitignore").unlink()
        hipbuild.ok("use", "tiny")
        assert project.table["tool"]["uv"]["sources"] == {
            "tiny": {"path": os.path.relpath(wheel["path"])}
        }

    def test_warns_if_git_ignores_the_wheel_or_index(self, hipbuild):
        call("git", "init")
        Path(".gitignore").write_text("*.whl\nwheels/\n")
        assert (
            "(.gitignore:1:*.whl), so it will be missing from clones" in hipbuild("use", "tiny").err
        )
        assert (
            "this index will be missing from clones" in hipbuild("use", "tiny", "--via=index").err
        )

    def test_a_damaged_wheel_is_rejected(self, hipbuild, project, wheel):
        before = project.state
        Path(wheel["path"]).write_bytes(b"cut")
        assert hipbuild.fails(5, "use", "tiny")["code"] == "damaged-artifact"
        assert project.state == before

    def test_credentials_are_not_saved_or_printed(
        self, hipbuild, project, server, torch_index, monkeypatch
    ):
        Path("wheels").rename(server.folder / "lab")
        monkeypatch.setenv("UV_DEFAULT_INDEX", (server.folder / "simple").as_uri())
        server.credentials = "me:hunter@2"
        assert (
            "HTTP 401"
            in hipbuild.fails(3, "use", "tiny", f"--wheelhouse={server.url}/lab")["message"]
        )
        wheelhouse, torch = (
            u.replace("//", "//me:hunter%402@") for u in (f"{server.url}/lab/", torch_index)
        )
        hipbuild.ok(
            "use", "tiny", "--via=index", "--wheelhouse", wheelhouse, "--torch-index", torch
        )
        assert "UV_INDEX_HIPBUILD_ROCM7_2_GFX90A_PASSWORD" in hipbuild.last.err
        assert "hunter" not in str(project.state) + hipbuild.last.out + hipbuild.last.err

    def test_edits_a_symlinked_project_from_another_directory(
        self, hipbuild, project, tmp_path, monkeypatch
    ):
        project.file.rename(tmp_path / "real.toml").chmod(0o640)
        project.file.symlink_to(tmp_path / "real.toml")
        monkeypatch.chdir(tmp_path)
        hipbuild.ok("use", "tiny", "--project=work")
        assert (project.file.is_symlink(), project.file.stat().st_mode & 0o777) == (True, 0o640)
        assert project.locked["tiny"] == "1+a"

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("[tool.poetry]", "has no [project]"),
            ("[project", "is not valid TOML"),
            ('[project]\ndependencies = "x"', "project.dependencies"),
            ('[project]\ndynamic = ["dependencies"]', "are dynamic"),
            ('[project]\nrequires-python = "new"', "'new'"),
            ("[project]\n[tool.uv]\nsources = 1", "tool.uv.sources"),
            (
                '[project]\nname="p"\nversion="1"\n[tool.uv]\nexclude-dependencies=["tiny"]',
                "not lock",
            ),
        ],
    )
    def test_an_invalid_project_is_an_error(self, hipbuild, project, text, cause):
        project.file.write_text(text)
        assert cause in hipbuild.fails(2, "use", "tiny")["message"]

    @pytest.mark.parametrize(
        "arguments", [[], ["--upgrade"], ["a b"], ["--site-torch", "--torch-index=x"]]
    )
    def test_invalid_arguments_are_a_usage_error(self, hipbuild, arguments):
        assert hipbuild.fails(2, "use", *arguments)["code"] == "bad-usage"
