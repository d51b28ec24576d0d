"""All builds of a run share one job limit, and the cache stays within its size limit."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

from support.command import is_running, started, wait_until
from support.stand_ins import stand_in_rocm, wrapped_rocm

from hipbuild.base import files

# Each pass logs its start and its end, and sleeps so that concurrent passes overlap.
WATCHED = """case "$*" in *" -E "*|*"-###"*) ;; *-only*first.hip*|*-only*second.hip*)
  echo 1 >> {0}; sleep 0.3; $CLANG "$@"; status=$?; echo -1 >> {0}; exit $status; esac"""


def most_at_once(log):
    return max(itertools.accumulate(map(int, log.read_text().split())))


def test_builds_and_passes_share_the_jobs(hipbuild, build, rocm, tmp_path):
    flag = wrapped_rocm(rocm, tmp_path / "rocm", WATCHED.format(log := tmp_path / "passes.log"))
    Path("passes/second.hip").write_text("")
    Path("passes/Makefile").write_text(".NOTPARALLEL:\n" + Path("passes/Makefile").read_text())
    build("gfx90a gfx942 gfx1030 gfx1100", flag, "-j3")
    assert most_at_once(log) == 3

    log.unlink()
    arguments = ["passes.toml", flag, "-j2", "-ofactor=3", "--arch=gfx90a,gfx942,gfx1030"]
    artifacts = hipbuild.ok("binary", *arguments)["artifacts"]
    assert [artifact["targets"] for artifact in artifacts] == [["gfx90a"], ["gfx942"], ["gfx1030"]]
    assert (most_at_once(log), log.read_text().count("-1")) == (2, 2 * (3 + 1))


def test_ctrl_c_stops_all_builds(plain, tmp_path, wheelhouse):
    script = f"echo $$ >> {tmp_path}/pids; exec sleep 60"
    recipes = [
        plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script} # {name}"').rename(f"{name}.toml")
        for name in "abc"
    ]
    with started("wheel", *recipes, "--arch=gfx90a", "-j2") as run:
        wait_until(lambda: len((files.content_of(tmp_path / "pids") or b"").split()) == 2)
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.communicate(timeout=30)[1]
    pids = (tmp_path / "pids").read_text().split()
    assert (run.returncode, len(pids), any(map(is_running, pids))) == (130, 2, False)


def sizes(hipbuild, *command):
    return {part["name"]: part["size"] for part in hipbuild.ok("cache", *command)["parts"]}


def test_compiled_code_is_bounded(hipbuild, build, monkeypatch):
    build("gfx90a gfx1100")
    assert sizes(hipbuild, "info")["compiled"] > 10_000
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE_SIZE", "1k")
    assert sum(sizes(hipbuild, "prune").values()) == 0
    assert build("gfx90a").passes("cached") == []


def test_another_rocm_uses_the_managed_toolchains_ccache(build, rocm, tmp_path, monkeypatch):
    # This hides any ccache that this machine has on PATH.
    files.write_script(tmp_path / "bin/ccache", "#!/bin/sh\nexit 1\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    other = stand_in_rocm(rocm, tmp_path / "other")
    (other / "bin/ccache").unlink()
    build("gfx90a", "--rocm", other)
    assert "host first.hip" in build("gfx1100", "--rocm", other).passes("cached")


def test_prune_keeps_edited_builds_running_builds_and_foreign_files(
    hipbuild, build, plain, cache, monkeypatch, tmp_path
):
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(shared := tmp_path / "shared"))
    build("gfx90a")
    (shared / "notes.txt").write_text("mine")
    for name in ("old", "edited", "running"):
        hipbuild.wheel_fails(4, plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "false {name}"'))
        Path(name).symlink_to(max(cache.glob("builds/*/source"), key=os.path.getctime).parent)
    Path("edited/source/backend.py").write_text("precious")
    assert sum(sizes(hipbuild, "prune").values()) == 0
    assert sizes(hipbuild, "prune", "--all", "--dry-run")["builds"] > 0
    assert Path("old").exists()

    with (
        files.locked(Path(f"{Path('running').resolve()}.lock"), None),
        files.locked(cache / "in-use.lock", None, shared=True),
    ):
        removed = sizes(hipbuild, "prune", "--all")
    assert [name for name, size in removed.items() if size] == ["compiled", "builds"]
    assert [Path(name).exists() for name in ("old", "edited", "running")] == [False, True, True]
    assert (shared / "notes.txt").read_text() == "mine"
    assert sizes(hipbuild, "prune", "--older-than=0")["logs"] > 0
    assert build("gfx90a", "--wheelhouse=again").passes("cached") == []


def test_a_run_with_nothing_to_do_imports_few_modules(hip_project):
    """Imports take most of the time of such a run."""
    recipe = hip_project.recipe()
    command = [sys.executable, "-X", "importtime", "-m", "hipbuild"]
    command += ["wheel", recipe, "--arch=gfx90a"]
    subprocess.run(command, capture_output=True, check=True)
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    heavy = {"aiohttp", "build", "elftools", "email", "requests", "rich", "tomlkit", "zstandard"}
    heavy |= {"hipbuild.builder.build", "hipbuild.builder.steps.table", "hipbuild.checks.table"}
    assert ("click" in imports, heavy & set(imports)) == (True, set())
