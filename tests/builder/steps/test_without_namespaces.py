"""Steps are still isolated if the kernel does not allow namespaces, as in Docker."""

import sys
from pathlib import Path

import pytest
from support.habits import with_make, write
from support.needs import need, succeeds
from support.wheels import manifest

from hipbuild.builder.steps import isolation

pytestmark = pytest.mark.heavy

HIPCC = "hipcc -nogpuinc main.hip -o tiny"
HAS_LANDLOCK = "import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall(444, 0, 0, 1) < 2)"


@pytest.fixture(autouse=True)
def no_namespaces(monkeypatch):
    """Run the isolation probes where creating a namespace really fails. Steps use their result."""
    limits = "for kind in user net mnt; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done"
    confined = ["unshare", "-r", "sh", "-ec", f'{limits}; exec "$@"', "sh"]
    works = isolation._works
    if succeeds("unshare", "-r", "true"):
        need(succeeds(*confined, "true"), "limits on namespaces")
        monkeypatch.setattr(isolation, "_works", lambda prefix: works([*confined, *prefix]))
    monkeypatch.setattr(
        isolation,
        "_mode_without_network",
        isolation._mode_without_network.__wrapped__,
    )


def test_a_step_cannot_download(hipbuild, plain, server, monkeypatch):
    port = server.url.rpartition(":")[2]
    Path("tiny/reach.py").write_text(
        f"import socket\nsocket.socketpair()\nsocket.create_connection(('127.0.0.1', {port}))"
    )
    assert manifest(hipbuild.wheel(plain.recipe()))["had_network"] is False
    assert "denies namespaces, as Ubuntu 24.04" in hipbuild.last.err
    reaching = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "python reach.py"')
    assert "Network is unreachable" in hipbuild.wheel_fails(4, reaching)["detail"]
    monkeypatch.setenv("HIPBUILD_BUILD_NETWORK", "yes")
    hipbuild.wheel(reaching)


def test_doctor_reports_that_namespaces_are_denied(hipbuild):
    assert "isolation: this machine denies namespaces" in hipbuild("doctor").out


class TestAnotherRocm:
    @pytest.fixture(autouse=True)
    def other(self, rocm, monkeypatch, tmp_path):
        need(succeeds(sys.executable, "-c", HAS_LANDLOCK), "Landlock 2")
        files = {"include/other.h": "", "lib/libother.so": "/* a linker script */\n"}
        write(files | {"bin/tool": "#!/bin/sh\n"}, tmp_path / "opt/rocm-6.4.0")
        (usual := tmp_path / "opt/rocm").symlink_to("rocm-6.4.0")
        (usual / "bin/tool").chmod(0o755)
        monkeypatch.setattr(isolation, "_DEFAULT_ROCM", usual)
        return usual

    @pytest.mark.parametrize(
        "command",
        [
            "$(CC) -march=native -xc -c /dev/null -include {}/include/other.h",
            "$(CC) -shared -L{}-6.4.0/lib -lother",
            "{}/bin/tool",
        ],
        ids=["a command that runs whole", "a library", "a program"],
    )
    def test_it_cannot_be_used(self, hipbuild, other, command):
        error = hipbuild.fails(4, "binary", with_make(command.format(other)), "--arch=gfx90a")
        assert "Permission denied" in error["detail"] or "cannot find -lother" in error["detail"]
        assert f"--rocm {other}" in hipbuild.last.err

    def test_a_build_that_leaves_it_alone_succeeds(self, hipbuild, other):
        moving = "mkdir a b; touch a/f; ln a/f b/g"
        hipbuild.binary(with_make(moving, f"{HIPCC} -I{other}/include"))
