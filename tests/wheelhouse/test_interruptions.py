"""Concurrent and interrupted publishing."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.compiled import wheel_of
from support.kills import assert_links_hold, killed_at_each_step
from support.wheels import current, file_name

from hipbuild.base.files import sha256_of


def test_concurrent_publishers_leave_a_consistent_wheelhouse(hipbuild, libraries, wheelhouse):
    """Four race for one slot, two add the same file, and two create new indexes."""
    stems = [*(f"one-1+{n}" for n in range(4)), "twin-1", "twin-1", "fat-1"]
    commands = [[wheel_of(Path("pure-1-py3-none-any.whl"), {"pure.py": ""}), "--arch=gfx90a"]]
    for stem in stems:
        library = libraries("gfx90a gfx1100" if stem == "fat-1" else "gfx90a")
        commands.append([wheel_of(Path(f"{stem}-py3-none-linux_x86_64.whl"), {"a.so": library})])
    start = [sys.executable, "-m", "hipbuild", "index", "add"]
    runs = [subprocess.Popen([*start, *command]) for command in commands]
    assert [run.wait() for run in runs] == [0] * 8
    assert hipbuild.ok("index", "check")["checked"] == 7
    index = wheelhouse / "rocm7.2/gfx90a/simple"
    assert current(index, "") == ["fat", "one", "pure", "twin"]
    assert len(current(index, "one")) == 1
    ranks = [
        json.loads(path.read_text())["indexes"] for path in wheelhouse.glob("files/one/*.listing")
    ]
    assert sorted(rank["rocm7.2/gfx90a"] for rank in ranks) == [1, 2, 3, 4]
    assert_links_hold(wheelhouse)


def test_publishing_recovers_from_a_kill_at_any_step(hipbuild, plain, add, wheelhouse):
    old = hipbuild.wheel(plain.recipe(plain.patch("old")))
    other = add("other-1", "gfx90a")
    recipe = plain.recipe(plain.patch("new"))
    index = wheelhouse / "rocm7.2/gfx90a/simple"
    for _ in killed_at_each_step(wheelhouse, "wheel", recipe, "--arch=gfx90a"):
        assert len(current(index)) == 1
        assert sha256_of(Path(old["path"])) == old["sha256"]

        # The next writer completes the pages, and rerunning the command completes the rest.
        hipbuild.ok("index", "yank", other["path"])
        kinds = {fault["kind"] for fault in hipbuild("index", "check", "--json").json["faults"]}
        assert not kinds & {"damaged", "missing", "leftover"}
        assert "outdated" not in kinds or "unlisted" in kinds
        new = hipbuild.wheel(recipe)
        assert current(index) == [file_name(new)]
        assert hipbuild.ok("index", "check")["checked"] == 3


def test_publishing_reads_no_other_files_records(add, monkeypatch):
    for stem in ("one-1+a", "one-1+b", "two-1"):
        add(stem, None, "--arch=gfx90a")
    read, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or read_bytes(path))
    add("one-1+c", None, "--arch=gfx90a")
    assert {p.name[:7] for p in read if f"{os.sep}files{os.sep}" in str(p)} == {"one-1+c"}
