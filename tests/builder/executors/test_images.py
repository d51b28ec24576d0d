"""`--image`, with real podman and apptainer."""

import os
import re
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import call, commit_all, started, wait_until
from support.gpus import statuses
from support.needs import program
from support.wheels import build_environment, greeting, llvm_targets, manifest, member

from hipbuild.base.settings.load import load_settings
from hipbuild.builder.executors.container import engines

pytestmark = pytest.mark.heavy

ENGINES = ["podman", "apptainer"]
MANIFEST = "sha256:" + "5e" * 32
# Docker with the containerd store knows an image by its manifest's digest, and not by its config's.
STAND_IN_FOR_CONTAINERD = """#!{python} -S
import json, os, subprocess, sys
words, manifest, config = sys.argv[1:], {manifest!r}, {config!r}
with open(sys.argv[0] + ".calls", "a") as calls:
    print(*words[:2], file=calls)
if any(config in word for word in words):
    sys.exit("Error response from daemon: No such image")
words = [config if manifest.endswith(word) else word for word in words]
if words[:2] != ["image", "inspect"]:
    os.execvp("podman", ["podman", *words])
(image,) = json.loads(subprocess.check_output(["podman", *words]))
own = {{"Id": manifest, "RepoDigests": ["rocm@" + manifest], "Descriptor": {{"digest": manifest}}}}
print(json.dumps([image | own]))
"""


def builds_a_hip_wheel(hipbuild, hip_project, image, rocm):
    commit_all(hip_project.folder)
    script = "! command -v git && ! test -e /usr/bin/cmake"
    tables = f'[wheel]\nenv.TINY_SCRIPT = "{script}"\n{hip_project.patch("inside")}when.hip = ">=7"'
    recipe = hip_project.recipe(tables, source='git = "tiny"')
    artifact = hipbuild.wheel(recipe, "--image", image)
    assert (greeting(artifact), statuses(artifact)["load"]) == ("inside", "passed")
    assert statuses(artifact)["virtual-gpu"] == "passed"
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx90a"]
    assert manifest(artifact)["inputs"]["image"].startswith("sha256:")
    assert "PYTEST_CURRENT_TEST" not in build_environment(artifact)
    assert Path(artifact["path"]).stat().st_uid == os.getuid()
    assert hipbuild.wheel(recipe, "--image", image, "--offline")["cached"]


@pytest.mark.parametrize("image", ENGINES, indirect=True)
def test_a_hip_wheel_builds_in_an_image(hipbuild, hip_project, image, rocm):
    builds_a_hip_wheel(hipbuild, hip_project, image, rocm)


@pytest.mark.slow
def test_a_build_works_with_the_docker_client(
    hipbuild, hip_project, image, rocm, monkeypatch, tmp_path
):
    """The client talks to podman's service, so no Docker engine is needed."""
    monkeypatch.setenv("HIPBUILD_CONTAINER_ENGINE", program("docker"))
    monkeypatch.setenv("DOCKER_HOST", socket := f"unix://{tmp_path}/socket")
    with subprocess.Popen(["podman", "system", "service", "--time=0", socket]) as service:
        try:
            wait_until((tmp_path / "socket").exists)
            builds_a_hip_wheel(hipbuild, hip_project, image, rocm)
        finally:
            service.terminate()


@pytest.mark.parametrize("image", ENGINES, indirect=True)
def test_ctrl_c_leaves_nothing_running(plain, image):
    mark = f"60.{os.getpid()}"

    def sleepers():
        return subprocess.run(
            ["pgrep", "-xf", f"sleep {mark}"], capture_output=True, check=False
        ).stdout

    recipe = plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "exec sleep {mark}"')
    with started("wheel", recipe, "--arch=gfx90a", "--image", image) as run:
        wait_until(lambda: sleepers() or run.poll() is not None)
        run.send_signal(signal.SIGINT)
        assert (run.communicate()[1].count("interrupted"), run.returncode) == (1, 130)
    wait_until(lambda: not sleepers())
    if isinstance(image, str):
        commands = call("podman", "ps", "--all", "--no-trunc", "--format={{.Mounts}}")
        assert str(Path.cwd()) not in commands


def test_the_image_is_in_the_key_and_in_the_lock(hipbuild, plain, image, matrix):
    plain.recipe()
    call("podman", "tag", image, own := f"localhost/own:{os.getpid()}")
    matrix(f'[[build]]\nrecipe = "tiny.toml"\narch = "gfx90a"\nimage = "{own}"')
    (first,) = hipbuild.ok("build")["artifacts"]
    container = call("podman", "create", image, "true").strip()
    call("podman", "commit", "--quiet", "--change=ENV=NEW=1", container, own)
    call("podman", "rm", container)
    assert hipbuild.fails(3, "build", "--locked")["code"] == "image-mismatch"
    assert hipbuild.ok("build", "--update")["artifacts"][0]["version"] != first["version"]


def test_a_lock_is_valid_with_every_image_store(
    hipbuild, plain, image, matrix, tmp_path, monkeypatch
):
    plain.recipe()
    matrix(f'[[build]]\nrecipe = "tiny.toml"\narch = "gfx90a"\nimage = "{image}"')
    (first,) = hipbuild.ok("build")["artifacts"]
    config = call("podman", "image", "inspect", "--format={{.Id}}", image).strip()
    lock = Path("hipbuild.lock").read_text()
    assert f'identity = "sha256:{config}"' in lock

    docker = tmp_path / "docker"
    values = {"python": sys.executable, "manifest": MANIFEST, "config": config}
    docker.write_text(STAND_IN_FOR_CONTAINERD.format(**values))
    docker.chmod(0o755)
    monkeypatch.setenv("HIPBUILD_CONTAINER_ENGINE", str(docker))
    assert hipbuild.ok("build", "--locked")["artifacts"] == [first | {"cached": True}]

    # This is what 0.1.0 wrote with that store.
    Path("hipbuild.lock").write_text(lock.replace(f"sha256:{config}", MANIFEST))
    hipbuild.ok("build", "--locked")
    hipbuild.ok("build")
    assert Path("hipbuild.lock").read_text() == lock
    assert (tmp_path / "docker.calls").read_text().count("image save") == 1


@pytest.mark.parametrize("arguments", ["--network=none", "--net none"])
def test_the_user_may_choose_the_network(image, monkeypatch, arguments):
    monkeypatch.setenv("HIPBUILD_CONTAINER_ARGS", arguments)
    opened = engines.open_image(image, load_settings(), update=False, may_pull=False)
    with opened.running({}, "cat") as start:
        assert re.findall(r"(\w+):", call(*start, "/proc/net/dev"))[:1] == ["lo"]
        assert "--network=host" not in start


@pytest.mark.parametrize("variable", ["PULLDIR", "PULLFOLDER", "PULL_NAME"])
def test_apptainer_pulls_into_the_cache(server, cache, tmp_path, monkeypatch, variable):
    monkeypatch.setenv("HIPBUILD_CONTAINER_ENGINE", apptainer := program("apptainer"))
    call(apptainer, "sif", "new", served := server.folder / "empty.sif")
    monkeypatch.setenv(f"APPTAINER_{variable}", str(tmp_path / "pulled"))
    url = f"{server.url}/empty.sif"
    opened = engines.open_image(url, load_settings(), update=False, may_pull=True)
    assert opened.path.parent == cache / "private/images"
    assert opened.path.read_bytes() == served.read_bytes()


def test_container_failures_are_reported(hipbuild, hip_project, image, monkeypatch):
    def error(status, *flags, tables=""):
        return hipbuild.wheel_fails(status, hip_project.recipe(tables), *flags)

    failing = '[wheel]\nenv.TINY_SCRIPT = "echo error: mine; false"'
    assert error(4, "--image", image, tables=failing)["detail"].startswith("error: mine")
    assert error(3, "--image=localhost/absent", "--offline")["code"] == "image-unavailable"
    assert error(2, "--image=--privileged")["code"] == "bad-image"
    monkeypatch.delenv("HIPBUILD_CONTAINER_ARGS")
    assert error(3, "--image", image)["message"] == "the image has no ROCm"


def test_the_container_gets_the_gpu_devices_and_the_users_groups(image, tmp_path, monkeypatch):
    devices = (tmp_path / "kfd", tmp_path / "dri")
    devices[1].mkdir()
    for path in (devices[0], devices[1] / "renderD128"):
        os.mknod(path, stat.S_IFCHR | 0o660, os.makedev(1, 3))
    monkeypatch.setattr(engines, "GPU_DEVICES", devices)
    monkeypatch.setattr(os, "getgroups", lambda: [4242])
    opened = engines.open_image(image, load_settings(), update=False, may_pull=False)
    with opened.running({}, "sh") as start:
        seen = call(*start, "-c", f"id -G; ls {devices[0]} {devices[1]}/*").split()
    assert {"4242", str(devices[0]), str(devices[1] / "renderD128")} <= set(seen)
