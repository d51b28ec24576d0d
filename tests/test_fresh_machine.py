"""hipbuild as a newcomer gets it: installed outside the checkout, with no ROCm and no root."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support.command import REPOSITORY, call, commit_all
from support.gpus import statuses
from support.needs import need, succeeds
from support.wheels import install, llvm_targets, member

from hipbuild.base import files
from hipbuild.base.network.indexes import find_indexes
from hipbuild.base.network.uv import Uv
from hipbuild.base.settings.load import load_settings

NO_COMPILER = {"CC": "/nonexistent", "CXX": "/nonexistent"}
PROBE = ("wheel", "hip-probe", "--arch", "gfx90a", "--json")
USE_THE_PROBE = """
import hip_probe
print(hip_probe.runtime_version() // 10**5)
for device in hip_probe.devices():
    if device.target.startswith("gfx90a"):
        assert hip_probe.saxpy(2, [1, 2], [10, 20], device.index) == [12, 24]
"""


def uv(*arguments):
    settings = load_settings()
    # Not hipbuild's cache: no command may have marked that as hipbuild's yet.
    cache = settings.cache_dir.with_name("installer-cache")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in NO_COMPILER.items():
            patch.setenv(name, value)
        result = Uv(find_indexes(settings), cache, settings.offline).run(*arguments)
    assert result.ok, result.stderr


@pytest.fixture
def checkout(tmp_path):
    """A repository of the files as they are now, committed or not."""
    folder = tmp_path / "checkout"
    left_out = shutil.ignore_patterns(".git", ".venv", ".*_cache", "wheels", "__pycache__")
    shutil.copytree(REPOSITORY, folder, ignore=left_out)
    commit_all(folder)
    return folder


def install_hipbuild(how, checkout, venv, python):
    """The checkout is gone afterwards, so that nothing can lean on it."""
    if how == "git":
        requirement = f"hipbuild @ git+{checkout.as_uri()}"
    else:
        # uv makes the wheel from the sdist.
        uv("build", "--python", python, "--out-dir", checkout / "dist", checkout)
        (requirement,) = (checkout / "dist").glob("*.tar.gz" if how == "sdist" else "*-any.whl")
    uv("venv", "--python", python, venv)
    uv("pip", "install", "--python", venv, requirement)
    shutil.rmtree(checkout)
    return venv / "bin/hipbuild"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["sdist", "git"])
def test_an_installed_hipbuild_builds_the_probe(rocm, checkout, tmp_path, how):
    program = install_hipbuild(how, checkout, tmp_path / "venv", sys.executable)
    (artifact,) = json.loads(call(program, *PROBE, "--rocm", rocm.root.parent))["artifacts"]
    assert set(llvm_targets(rocm, member(artifact, ".so"))) == {"gfx90a"}
    install("pip", artifact["indexes"][0], "hip-probe", tmp_path / "site")
    output = call(*rocm.run_prefix(), sys.executable, "-c", USE_THE_PROBE, cwd=tmp_path / "site")
    assert output == "702\n"


class User:
    """Someone who is not root: `nobody` where the tests run as root, and else the tester."""

    def __init__(self, home, program):
        self.home, self.program = home, program
        self.options = {"cwd": home, "env": {}}
        for name, value in os.environ.items():
            if not name.startswith(("XDG_", "GIT_CONFIG", "HIPBUILD_", "TMPDIR")):
                self.options["env"][name] = value
        self.options["env"] |= {"HOME": str(home), "PATH": "/usr/bin:/bin"}
        self.options["env"]["HIPBUILD_DEBIAN_MIRROR"] = load_settings().debian_mirror or ""
        self.options["env"]["HIPBUILD_INDEX_URL"] = find_indexes(load_settings()).default or ""
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def start(self, *arguments, **variables):
        options = self.options | {"env": self.options["env"] | variables}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([self.program, *arguments], **pipes, **options)

    def run(self, *arguments, status=0, **variables):
        with self.start(*arguments, **variables) as process:
            out, self.err = process.communicate()
        assert process.returncode == status, self.err
        return json.loads(out)


def python_for_nobody():
    """Root's own Python may lie in root's home, which is closed to others."""
    fit = (
        "import os, sys, sysconfig; assert sys.version_info >= (3, 10); "
        "os.stat(sysconfig.get_path('include') + '/Python.h')"
    )
    nobody = {"user": "nobody", "extra_groups": [], "cwd": "/", "env": {}}
    pythons = (sys._base_executable, "/usr/bin/python3")
    python = next((each for each in pythons if succeeds(each, "-c", fit, **nobody)), None)
    need(python, "a Python from 3.10 on, with its headers, that a user other than root can run")
    return python


@pytest.fixture
def user(checkout):
    python = python_for_nobody() if os.geteuid() == 0 else sys.executable
    top = Path(tempfile.mkdtemp())  # pytest's own folders are closed to other users.
    top.chmod(0o755)
    (top / "home").mkdir()
    user = User(top / "home", install_hipbuild("wheel", checkout, top / "venv", python))
    user.options["env"] |= {"HIPBUILD_PYTHON": python, "HIPBUILD_ROCM": "7.2.4"}
    yield user
    files.remove(top)


def test_a_user_with_no_root_and_no_rocm(user, rocm):
    """One story, since each part needs the toolchain that the part before it left."""
    toolchains = user.home / ".local/share/hipbuild/toolchains"

    # Killed while unpacking, the toolchain does not count as installed.
    with user.start(*PROBE) as process:
        while not list(toolchains.glob("*/usr/lib/llvm-22/lib/libclang-cpp*")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    listed = user.run("toolchain", "list", "--json")["toolchains"]
    assert [entry["installed"] for entry in listed if entry["origin"] == "managed"] == [False]

    # The next run finishes the install by itself, and builds.
    (artifact,) = user.run(*PROBE)["artifacts"]
    assert "installing the compiler of ROCm 7.2.4" in user.err
    assert set(llvm_targets(rocm, member(artifact, ".so"))) == {"gfx90a"}
    assert Path(artifact["path"]).stat().st_uid != 0
    assert statuses(artifact)["virtual-gpu"] == "passed"

    # Moved and shared read-only, it cannot be mended, and says who can.
    site = toolchains.rename(user.home / "site")
    shared = {"HIPBUILD_SHARED_TOOLCHAIN_DIRS": str(site)}
    by_path = ("--rocm", site / "rocm-7.2.4")
    (error,) = user.run(*PROBE, *by_path, status=3, **shared)["errors"]
    assert f"HIPBUILD_TOOLCHAIN_DIR={site} hipbuild toolchain install" in error["hint"]

    # Its owner's next run mends it, and the build key is as before.
    (again,) = user.run(*PROBE, HIPBUILD_TOOLCHAIN_DIR=str(site))["artifacts"]
    assert "repairing" in user.err
    assert again == artifact | {"cached": True}

    # Now it serves read-only, and the user installs no toolchain.
    call("chmod", "-R", "a-w", site)
    shutil.copytree(REPOSITORY / "examples", user.home / "examples")
    saxpy = ("wheel", "examples/saxpy.toml", "--arch", "gfx1100", "--json")
    (other,) = user.run(*saxpy, **shared)["artifacts"]
    assert llvm_targets(rocm, member(other, ".so")) == ["gfx1100"]
    assert not toolchains.exists()
