"""Publishers that meet, and publishers that are killed."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from pypi_simple import ProjectPage
from support.compiled import wheel_of
from support.wheels import current, file_name

from hipbuild.base.files import sha256_of

# Runs a command, and kills it just before the Nth change that it would make to the wheelhouse.
KILLER = """
import os, signal, sys
from hipbuild.cli.app import run

left = int(sys.argv[1])

def watch(event, arguments):
    global left
    creates = event == "open" and arguments[2] & os.O_CREAT
    moves = event in ("os.rename", "os.link", "os.remove") and os.path.exists(arguments[0])
    if (creates or moves) and "/wheels/" in str(arguments[0]):
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
sys.exit(run(sys.argv[2:]))
"""


def assert_links_hold(wheelhouse):
    for page in wheelhouse.glob("*/*/simple/*/index.html"):
        assert page.read_text().endswith("</html>\n")
        for link in ProjectPage.from_html(page.parent.name, page.read_text()).packages:
            file = wheelhouse / "files" / page.parent.name / link.filename
            assert sha256_of(file) == link.digests["sha256"]
            assert sha256_of(Path(f"{file}.metadata")) == link.metadata_digests["sha256"]


def test_eight_publishers_at_once(hipbuild, libraries, wheelhouse):
    """Four race for one slot, two bring the same file, and two open new indexes."""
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


def test_a_kill_at_each_step_of_publishing(hipbuild, plain, add, wheelhouse, tmp_path):
    old = hipbuild.wheel(plain.recipe(plain.patch("old")))
    other = add("other-1", "gfx90a")
    shutil.copytree(wheelhouse, tmp_path / "before")
    recipe = plain.recipe(plain.patch("new"))
    index = wheelhouse / "rocm7.2/gfx90a/simple"
    for step in itertools.count(1):
        shutil.rmtree(wheelhouse)
        shutil.copytree(tmp_path / "before", wheelhouse)
        command = [sys.executable, "-c", KILLER, str(step), "wheel", recipe, "--arch=gfx90a"]
        status = subprocess.run(command, capture_output=True, check=False).returncode
        if status != -signal.SIGKILL:
            break
        assert_links_hold(wheelhouse)
        assert len(current(index)) == 1
        assert sha256_of(Path(old["path"])) == old["sha256"]

        # Whoever comes next completes the pages, and the same command completes the rest.
        hipbuild.ok("index", "yank", other["path"])
        kinds = {fault["kind"] for fault in hipbuild("index", "check", "--json").json["faults"]}
        assert not kinds & {"damaged", "missing", "leftover"}
        assert "outdated" not in kinds or "unlisted" in kinds
        new = hipbuild.wheel(recipe)
        assert current(index) == [file_name(new)]
        assert hipbuild.ok("index", "check")["checked"] == 3
    assert (status, step > 15) == (0, True)


def test_publishing_reads_no_other_files_records(add, monkeypatch):
    for stem in ("one-1+a", "one-1+b", "two-1"):
        add(stem, None, "--arch=gfx90a")
    read, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or read_bytes(path))
    add("one-1+c", None, "--arch=gfx90a")
    assert {p.name[:7] for p in read if f"{os.sep}files{os.sep}" in str(p)} == {"one-1+c"}
