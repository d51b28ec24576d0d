"""The example workflow and its guide: several runs, with pip and uv installing from the result."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import requests
import yaml
from support.actions import GitHub
from support.command import REPOSITORY, call, commit_all
from support.manual import examples
from support.needs import program
from support.project import PROJECTS
from support.releases import add_all, states
from support.s3 import ACCESS_KEY, SECRET_KEY, rclone_settings, s3_serving
from support.servers import nginx_running
from support.wheels import install

pytestmark = pytest.mark.heavy

WORKFLOW = REPOSITORY / "examples/github-actions/wheelhouse.yml"
SET_UP, CREATE_BRANCH, PUSH, USE, YANK, UPLOAD, INSTALL_FROM_BUCKET = examples("guides/ci")
TARGETS = ("gfx90a", "gfx942")
WHEEL_RECIPE = """schema = 1
name = "bitsandbytes"
kind = "wheel"
source.path = "tiny"
verify.device-code = "none"
wheel.env.TINY_NAME = "bitsandbytes"
wheel.env.TINY_VERSION = "{version}"
wheel.env.TINY_SCRIPT = "test ! -e {broken}-{{targets}}"
"""
PROGRAM_RECIPE = """schema = 1
name = "greeter"
kind = "binary"
source = { path = "greeter", version = "1.0" }
verify.device-code = "none"
binary.files.bin = ["greet"]
"""
PROGRAM_BUILD = '[[build]]\nrecipe = "greeter"\narch = ["gfx90a:xnack+", "gfx942"]\n'


def follow(script, changes=None):
    """Run an example of the guide. `changes` replace its places with this machine's."""
    for old, new in (changes or {}).items():
        assert old in script
        script = script.replace(old, str(new))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return call("bash", "-eo", "pipefail", "-xc", script, env=os.environ | {"PATH": path})


def write_recipe(version):
    text = WHEEL_RECIPE.format(version=version, broken=Path("../broken").resolve())
    Path("recipes/bitsandbytes.toml").write_text(text)


def push_to_main():
    commit_all(Path.cwd())
    follow(PUSH)


def installed(url, target, directory):
    """Return the releases that pip and uv install from a site."""
    shutil.rmtree(directory, ignore_errors=True)
    index = f"{url}/any/{target}/simple"
    versions = (install(each, index, "bitsandbytes", directory / each) for each in ("pip", "uv"))
    return {version.partition("+")[0] for version in versions}


def artifacts_of(directory):
    paths = [*directory.glob("files/*/*.whl"), *directory.glob("files/*/*.tar.zst")]
    return {path.name: path.read_bytes() for path in paths}


def built_by(run):
    return {name for name, job in run.jobs.items() if re.search(r"  built\b", job.log)}


@pytest.fixture
def github(tmp_path, server):
    """A repository that was set up as the guide says, with a recipe that compiles nothing."""
    program("jq")
    (tmp_path / "github").mkdir()
    workflow = yaml.safe_load(WORKFLOW.read_text())
    github = GitHub(tmp_path / "github", server.folder / "wheels", workflow)
    shutil.copytree(PROJECTS / "tiny", "recipes/tiny", ignore=shutil.ignore_patterns("*.hip"))
    write_recipe("0.50.0")
    (matrix,) = examples("guides/ci", "toml")
    Path("hipbuild.toml").write_text(f'recipe-dirs = ["recipes"]\n{matrix}')
    commit_all(Path.cwd())
    call("git", "remote", "add", "origin", github.remote)
    # test_fresh_machine installs hipbuild.
    changes = {"uv pip compile - --output-file": "cat >", "~/hipbuild": REPOSITORY}
    follow(SET_UP + CREATE_BRANCH + PUSH, changes)
    return github


def test_successive_runs_keep_builds_yanks_and_rollbacks(github, hipbuild, server, tmp_path):
    url, site = f"{server.url}/wheels", f"--wheelhouse={github.site}"
    Path("recipes/greeter").mkdir()
    Path("recipes/greeter/greet").write_text("#!/bin/sh\necho hello\n")
    Path("recipes/greeter/greet").chmod(0o755)
    Path("recipes/greeter.toml").write_text(PROGRAM_RECIPE)
    Path("hipbuild.toml").write_text(Path("hipbuild.toml").read_text() + PROGRAM_BUILD)
    push_to_main()
    wheel_jobs = {f"build bitsandbytes {target}" for target in TARGETS}

    first = github.start().finish()
    assert not first.failed, first.log
    assert built_by(first) == {*wheel_jobs, "build greeter gfx90a:xnack+", "build greeter gfx942"}
    assert installed(url, "gfx942", tmp_path / "installed") == {"0.50.0"}
    first_files, first_commit = artifacts_of(github.site), github.commit_of("wheelhouse")
    assert len(first_files) == 3  # Two jobs built the same archive.

    # One failed job holds the release, until it passes.
    write_recipe("0.50.1")
    push_to_main()
    (tmp_path / "broken-gfx942").touch()
    second = github.start().finish()
    assert second.failed == ["build bitsandbytes gfx942"], second.log
    assert github.commit_of("wheelhouse") == first_commit
    (tmp_path / "broken-gfx942").unlink()
    assert not second.rerun_failed_jobs().failed, second.log
    assert built_by(second) == wheel_jobs
    uploaded = "".join(call("tar", "-tf", archive) for archive in second.artifacts.values())
    assert len(re.findall(r"(?m)\.(whl|tar\.zst)$", uploaded)) == 2
    assert installed(url, "gfx90a", tmp_path / "installed") == {"0.50.1"}
    second_files = artifacts_of(github.site)
    assert first_files.items() < second_files.items()

    # The first run's builds must not be released again now.
    del first.jobs["release"]
    assert first.rerun_failed_jobs().failed == ["release"]
    assert "has newer commits" in first.log

    # A rollback before a run survives it, and so does a yank during it.
    places = {"git@github.com:my-team/wheels.git": github.remote.as_uri()}
    yank = 'yank bitsandbytes==0.50.1 --reason "wrong sums"'
    follow(YANK, places | {"~/": f"{tmp_path}/first-", yank: "promote bitsandbytes==0.50.0"})
    third = github.start().finish(until="release")
    follow(YANK, places | {"~/": f"{tmp_path}/second-"})
    assert not third.finish().failed, third.log
    assert built_by(third) == set()
    assert artifacts_of(github.site) == second_files
    assert installed(url, "gfx942", tmp_path / "installed") == {"0.50.0"}
    call(sys.executable, "-m", "uv", "init", "--bare", "--no-workspace", tmp_path / "app")
    follow(USE, {"~": tmp_path, "https://my-team.github.io": server.url})
    assert "0.50.0+rocm." in (tmp_path / "app/uv.lock").read_text()
    assert states(hipbuild, "bitsandbytes", site) == [("0.50.1", "yanked"), ("0.50.0", "current")]
    hipbuild.ok("index", "yank", "--undo", "bitsandbytes==0.50.1", site)
    for target in TARGETS:
        assert states(hipbuild, "bitsandbytes", site, arch=target)[0] == ("0.50.1", "rolled-back")


@pytest.mark.slow
def test_a_second_run_restores_the_toolchain_and_the_compiled_code(github, rocm):
    """The first run installs the managed ROCm."""
    shutil.copy(PROJECTS / "tiny/kernel.hip", "recipes/tiny")
    recipe = Path("recipes/bitsandbytes.toml")
    recipe.write_text(recipe.read_text().replace('"none"', '["tiny/*.so"]'))
    Path("hipbuild.toml").write_text(Path("hipbuild.toml").read_text().replace(', "gfx942"', ""))
    logs = []
    for version in ("0.50.0", "0.50.1"):
        recipe.write_text(recipe.read_text().replace("0.50.0", version))
        push_to_main()
        run = github.start().finish()
        assert not run.failed, run.log
        logs.append(run.jobs["build bitsandbytes gfx90a"].log)
    assert ["the compiler of ROCm" in log for log in logs] == [True, False], logs
    assert ["0 passes compiled" in log for log in logs] == [False, True], logs
    assert len(artifacts_of(github.site)) == 2


def test_no_link_or_request_has_a_plain_plus(hipbuild, server, tmp_path):
    """Amazon S3 reads it as a space."""
    add_all(hipbuild, "bitsandbytes-1.0+rocm", wheelhouse=server.folder)
    pages = "".join(page.read_text() for page in server.folder.rglob("index.html"))
    links = re.findall(r'href="([^"]*files/[^"#]*)', pages)
    assert [Path(link).name for link in links] == ["bitsandbytes-1.0%2Brocm-py3-none-any.whl"] * 2
    server.is_bucket = True
    Path("requirements.txt").touch()
    hipbuild.ok("use", "bitsandbytes", "--arch=gfx90a", "--wheelhouse", server.url)
    assert Path("vendor/bitsandbytes-1.0+rocm-py3-none-any.whl").exists()


@pytest.mark.parametrize("file", ["pyproject.toml", "requirements.txt"])
def test_use_explains_a_server_without_index_documents(hipbuild, server, file):
    add_all(hipbuild, "bitsandbytes-1.0+rocm", wheelhouse=server.folder)
    server.is_bucket = True
    text = '[project]\nname = "app"\nversion = "1"\n' if file == "pyproject.toml" else ""
    Path(file).write_text(text)
    flags = ["--arch=gfx90a", "--via=index", "--wheelhouse", server.url]
    error = hipbuild.fails(3, "use", "bitsandbytes", *flags)
    assert error["code"] == "wheelhouse-unreachable"
    assert "--via path" in error["hint"]
    assert Path(file).read_text() == text


@pytest.mark.slow
def test_object_storage(github, hipbuild, tmp_path, monkeypatch):
    with s3_serving(tmp_path / "s3", "wheels") as endpoint:
        variables, steps = examples("guides/ci", "yaml")
        variables = variables.replace("https://s3.example.org", endpoint)
        github.workflow["env"] |= yaml.safe_load(variables)
        github.secrets = {"S3_ACCESS_KEY_ID": ACCESS_KEY, "S3_SECRET_ACCESS_KEY": SECRET_KEY}
        github.add_program("sudo", "true")  # rclone is installed already.
        steps = {step["name"]: step for step in yaml.safe_load(steps)}
        for job in github.workflow["jobs"].values():
            job["steps"] = [steps.get(step.get("name"), step) for step in job["steps"]]
        for name, value in rclone_settings(endpoint).items():
            monkeypatch.setenv(name, value)

        (locations,) = examples("guides/ci", "nginx")
        with nginx_running(locations.replace("http://127.0.0.1:8333", endpoint), tmp_path) as proxy:
            run = github.start().finish()
            assert not run.failed, run.log
            assert not github.site.exists()
            assert installed(f"{proxy}/wheels", "gfx942", tmp_path / "installed") == {"0.50.0"}

            add_all(hipbuild, "bitsandbytes-0.50.1+rocm")
            follow(UPLOAD)
            assert installed(f"{proxy}/wheels", "gfx90a", tmp_path / "installed") == {"0.50.1"}
            follow(UPLOAD, {"push bucket": "yank bitsandbytes==0.50.1 --wheelhouse bucket"})
            run = github.start().finish()
            assert not run.failed, run.log
            assert built_by(run) == set()
            assert installed(f"{proxy}/wheels", "gfx90a", tmp_path / "installed") == {"0.50.0"}

        # A published file is never overwritten.
        (wheel,) = Path("bucket").glob("files/*/*0.50.1*.whl")
        original = wheel.read_bytes()
        with pytest.raises(AssertionError, match="immutable file modified"):
            follow(UPLOAD, {"hipbuild index push bucket": f"echo >> {wheel}"})
        url = f"{endpoint}/wheels/files/bitsandbytes/{wheel.name.replace('+', '%2B')}"
        assert requests.get(url, timeout=60).content == original

        # The S3 endpoint by itself is no index.
        call(sys.executable, "-m", "uv", "init", "--bare", "--no-workspace", tmp_path / "app")
        monkeypatch.chdir(tmp_path / "app")
        flags = ["--arch=gfx90a", "--via=index", f"--wheelhouse={endpoint}/wheels"]
        assert "--via path" in hipbuild.fails(3, "use", "bitsandbytes", *flags)["hint"]
        changes = {
            "https://s3.example.org": endpoint,
            "rocm7.2/": "any/",
            "0.50.1+rocm.7.2.gfx90a.h1a2b3c4d": "$(ls vendor | cut -d- -f2)",
        }
        for number, installer in enumerate(["python -m pip", "uv pip"]):
            command = f"{installer} install --no-index --target {number}"
            follow(INSTALL_FROM_BUCKET, changes | {"pip install": command})
            assert list(Path(str(number)).glob("bitsandbytes-0.50.0+rocm.*.dist-info"))
