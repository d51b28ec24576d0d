"""Fixtures: real Slurm, and an image for real podman and apptainer."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from hipbuild.base import files
from support.command import call
from support.images import CONTAINERS_CONF, PACKAGES, PODMAN, make_root
from support.needs import need, program, succeeds
from support.slurm import Front, running_slurm


@pytest.fixture(scope="session")
def slurm_configuration():
    with running_slurm() as configuration:
        yield configuration


@pytest.fixture
def slurm(slurm_configuration, monkeypatch):
    """Call it for the id, state and node of each job that this test has submitted."""
    monkeypatch.setenv("SLURM_CONF", str(slurm_configuration))
    monkeypatch.setenv("HIPBUILD_SLURM_POLL", "1")

    def listed():
        lines = call("squeue", "--noheader", "--states=all", "--sort=i", "--format=%i %T %N")
        return [line.split() for line in lines.splitlines()]

    earlier = {job[0] for job in listed()}
    yield lambda: [job for job in listed() if job[0] not in earlier]
    call("scancel", "--user=root")


@pytest.fixture(scope="session")
def far_configuration():
    with running_slurm() as configuration:
        yield configuration


@pytest.fixture
def front(slurm, slurm_configuration, far_configuration, tmp_path, monkeypatch):
    """Slurm's commands also reach a second cluster, named `far`, and their calls are noted."""
    front = Front(tmp_path / "front", {"test": slurm_configuration, "far": far_configuration})
    front.install()
    monkeypatch.setenv("PATH", f"{front.folder}:{os.environ['PATH']}")
    yield front
    call("scancel", "--clusters=far", "--user=root")


@pytest.fixture(scope="session")
def image_root(run_folder):
    need(succeeds("dpkg-query", "--status", *PACKAGES), f"Debian's {', '.join(PACKAGES)}")
    with files.locked(run_folder / "image.lock", None):
        return root if (root := run_folder / "image").exists() else make_root(root)


@pytest.fixture(scope="session")
def podman_folder(request, run_folder, rocm):
    podman, top = program("podman"), run_folder / "podman"
    program("runc")
    image_root = request.getfixturevalue("image_root")
    with files.locked(run_folder / "image.lock", None):
        if not top.exists():
            top.mkdir()
            (top / "containers.conf").write_text(CONTAINERS_CONF)
            (top / "podman").write_text(PODMAN.format(top=top, podman=podman))
            (top / "podman").chmod(0o755)
            change = f"--change=ENV=ROCM_PATH={rocm.root}"
            need(succeeds(top / "podman", "info"), "the right to use podman")
            with subprocess.Popen(["tar", "-cC", image_root, "."], stdout=subprocess.PIPE) as tar:
                call(top / "podman", "import", change, "-", "localhost/rocm:test", stdin=tar.stdout)
    trial = ("run", "--rm", "--network=none", "localhost/rocm:test", "true")
    need(succeeds(top / "podman", *trial), "the right to run a container with podman")
    return top


@pytest.fixture(scope="session")
def apptainer_root(request):
    apptainer = program("apptainer")
    root = request.getfixturevalue("image_root")
    trial = ("exec", "--no-privs", "--contain", root, "true")
    need(succeeds(apptainer, *trial), "the right to run a container with apptainer")
    return root


@pytest.fixture
def image(request, rocm, managed, shared_cache, run_folder, monkeypatch):
    """Its ROCm is the managed one, which is mounted to keep the image small."""
    engine = getattr(request, "param", "podman")
    # The probes of the usual cache lie behind a link, which a container could not follow.
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(run_folder / "cache of images"))
    mount = f"{managed.home}:{managed.home}:ro"
    if engine == "apptainer":
        monkeypatch.setenv("APPTAINER_NO_PRIVS", "1")
        words = [f"--bind={mount}", f"--env=ROCM_PATH={rocm.root}"]
        monkeypatch.setenv("HIPBUILD_CONTAINER_ARGS", shlex.join(words))
        monkeypatch.delenv("HIPBUILD_PYTHON")
        return request.getfixturevalue("apptainer_root")
    monkeypatch.setenv("PATH", f"{request.getfixturevalue('podman_folder')}:{os.environ['PATH']}")
    monkeypatch.setenv("HIPBUILD_CONTAINER_ARGS", shlex.quote(f"--volume={mount}"))
    monkeypatch.delenv("HIPBUILD_PYTHON")
    return "localhost/rocm:test"


@pytest.fixture
def matrix():
    return Path("hipbuild.toml").write_text
