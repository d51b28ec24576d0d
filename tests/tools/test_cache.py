"""`cache prune` removes what is old, whatever has looked at the cache before."""

import os
import time

import pytest

from hipbuild.base.settings.cache_directories import uv_tree
from hipbuild.builder.steps.baseline import take_baseline
from hipbuild.rocm.toolchain import record

LONG_AGO = time.time() - 90 * 24 * 3600


def age(top):
    for path in list(top.rglob("*")):
        os.utime(path, (LONG_AGO, LONG_AGO), follow_symlinks=False)


def pruned(hipbuild, *flags):
    parts = hipbuild.ok("cache", "prune", *flags)["parts"]
    return {part["name"]: part["size"] for part in parts if part["size"]}


@pytest.fixture
def entries(hipbuild, plain, cache):
    """An old entry of each kind that pruning reads, or that has a symbolic link."""
    hipbuild.wheel_fails(4, plain.recipe('[wheel]\nenv.TINY_SCRIPT = "false"'))
    (build,) = (source.parent for source in cache.glob("builds/*/source"))
    toolchain, torch = cache / "toolchains/rocm-1.0", cache / "torches" / ("0" * 16)
    toolchain.mkdir(parents=True)
    (toolchain / record.FILE_NAME).write_text('{"schema": 1, "provider": "debian"}')
    with record.tree_of(toolchain).recording_changes():
        (toolchain / "clang").write_text("a compiler")
    torch.mkdir(parents=True)
    (torch / "python").symlink_to("/bin/sh")
    (torch / "pyvenv.cfg").write_text("home = /bin")
    with uv_tree(cache / "uv").recording_changes():
        (cache / "uv/linked.py").write_text("a module")
    os.link(cache / "uv/linked.py", torch / "linked.py")
    download = cache / "downloads" / ("0" * 64)
    download.parent.mkdir(exist_ok=True)
    download.write_text("an archive")
    age(cache)
    take_baseline(build)  # Otherwise the new times would count as edits.
    age(build / "private")
    return {
        "builds": build,
        "toolchains": toolchain,
        "torches": torch,
        "uv": cache / "uv",
        "downloads": download,
    }


def test_info_and_a_dry_run_do_not_change_what_is_pruned(hipbuild, entries):
    hipbuild.ok("cache", "info")
    hipbuild.ok("cache", "prune", "--older-than=365")
    planned = pruned(hipbuild, "--dry-run")
    assert set(entries) <= set(planned)
    assert pruned(hipbuild, "--dry-run") == planned
    assert pruned(hipbuild) == planned
    assert [path for path in entries.values() if path.exists()] == []


def test_what_was_used_recently_stays(hipbuild, entries):
    assert hipbuild("shell", entries["builds"].name, "--", "true").status == 0
    with record.toolchain_in_use(entries["toolchains"]), uv_tree(entries["uv"]).recording_changes():
        for read in (entries["downloads"], entries["torches"] / "pyvenv.cfg"):
            os.utime(read, (time.time(), LONG_AGO))
    pruned(hipbuild)
    assert [path for path in entries.values() if not path.exists()] == []
