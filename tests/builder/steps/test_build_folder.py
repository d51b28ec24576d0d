"""A build's directory is isolated and private, and its path may have unusual characters."""

import os
import signal
from pathlib import Path

import pytest
from support.command import is_running, started, wait_until
from support.wheels import member

pytestmark = pytest.mark.heavy

# The first run waits for the second, and then writes into the directory that it was given.
STEP = """
await() { for _ in $(seq "$2"); do [ -e "$MARKS/$1" ] || sleep 0.1; done; }
if mkdir "$MARKS/first" 2> /dev/null; then
  echo $$ > "$MARKS/pid"
  await second 600
  echo killed > "$PWD/tiny/out"
  touch "$MARKS/written"
else
  echo rerun > tiny/out
  touch "$MARKS/second"
  await written 10
fi
"""


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.parametrize("with_supervisor", [False, True])
def test_a_killed_build_does_not_affect_the_next_build(hipbuild, plain, tmp_path, with_supervisor):
    (plain.folder / "step.sh").write_text(STEP)
    recipe = plain.recipe(
        f'[wheel.env]\nMARKS = "{tmp_path}"\nTINY_SCRIPT = "setsid --wait sh step.sh"'
    )
    with started("wheel", recipe, "--arch=gfx90a") as first:
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        step = supervisor = int((tmp_path / "pid").read_text())
        while parent_of(supervisor) != first.pid:
            supervisor = parent_of(supervisor)
        if with_supervisor:
            first.send_signal(signal.SIGSTOP)
            os.kill(supervisor, signal.SIGKILL)
        first.kill()
    if not with_supervisor:
        wait_until(lambda: not is_running(step))
    assert member(hipbuild.wheel(recipe), "out") == b"rerun\n"


def test_a_daemon_ends_with_its_step(hipbuild, plain):
    script = "setsid sleep 600 > /dev/null 2>&1 & echo $! > tiny/pid"
    pid = member(hipbuild.wheel(plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')), "pid")
    assert not is_running(int(pid))


def test_only_its_owner_can_read_a_failed_build(hipbuild, plain, cache):
    hipbuild.wheel_fails(4, plain.recipe('[wheel]\nenv.TINY_SCRIPT = "false"'))
    (log,), (source,) = cache.glob("logs/*"), cache.glob("builds/*/source")
    assert [path.stat().st_mode & 0o077 for path in (log, source.parent)] == [0, 0]


@pytest.mark.parametrize(
    "name", ["ca$he", "5%", "a,b", "a;b", "a:b", 'a"b', "a\\b", "a\nb", "caf\udce9"]
)
def test_a_path_that_build_tools_misread_is_refused(hipbuild, plain, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(tmp_path / name))
    refused = hipbuild("wheel", plain.recipe(), "--arch=gfx90a")
    assert (refused.status, "build-dir" in refused.err) == (2, True)
    monkeypatch.setenv("HIPBUILD_BUILD_DIR", str(tmp_path / "plain"))
    assert not hipbuild.wheel(plain.recipe())["cached"]


def test_any_other_path_works_with_cmake(hipbuild, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPBUILD_BUILD_DIR", str(tmp_path / "it's #1 (é) @ a&b+c=d"))
    Path("tool.toml").write_text(
        'schema = 1\nname = "tool"\nkind = "binary"\nsource.path = "tool"\n'
        'cmake.define = { TOOL_USE_HIP = true, TOOL_GPU_ARCHS = "{targets}" }\n'
        'verify.device-code = ["lib/*"]'
    )
    assert not hipbuild.binary("tool.toml")["cached"]


def test_a_non_utf_8_path_variable_works(hipbuild, plain, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/opt/caf\udce9/bin")
    hipbuild.wheel(plain.recipe())
    hipbuild.wheel_fails(4, plain.recipe('[wheel]\nenv.TINY_SCRIPT = "echo $PATH; false"'))
