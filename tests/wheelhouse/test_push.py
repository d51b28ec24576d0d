import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.kills import assert_links_hold, killed_at_each_step
from support.releases import BOTH, add_all, pure_wheel, recipe_of, states, stored

pytestmark = pytest.mark.heavy

THERE = "--wheelhouse=production"


def push(hipbuild, *flags):
    pushed = hipbuild.ok("index", "push", "production", *flags)
    hipbuild.ok("index", "check", THERE)
    return [each["version"] for each in pushed["files"]]


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_only_new_live_builds_are_pushed(hipbuild, plain):
    add_all(hipbuild, "tiny-1.0+old", "tiny-1.0+a", "tiny-1.1+a", "tiny-1.2+a")
    hipbuild.ok("index", "yank", "tiny==1.2")
    hipbuild.fails(4, "wheel", recipe_of(plain, "1.3", fails_on="gfx942"), BOTH)
    planned = hipbuild.ok("index", "push", "production", "--dry-run")
    assert not Path("production").exists()
    assert hipbuild.ok("index", "push", "production") == planned
    assert states(hipbuild, THERE) == [("1.1+a", "current"), ("1.0+a", "superseded")]
    before = contents("production")
    assert (push(hipbuild), contents("production")) == ([], before)


def test_later_yanks_and_promotions_are_pushed(hipbuild):
    add_all(hipbuild, "tiny-1.1+a", "tiny-1.2+a")
    push(hipbuild)
    add_all(hipbuild, "tiny-1.2+b")
    for command in (
        ["list"],
        ["promote", "tiny==1.2+a"],
        ["yank", "tiny==1.2"],
        ["yank", "--undo", "tiny==1.2"],
        ["promote", "tiny==1.1"],
        ["promote", "tiny==1.2"],
    ):
        hipbuild.ok("index", *command)
        push(hipbuild)
        assert states(hipbuild, THERE) == states(hipbuild), command


@pytest.mark.parametrize("recall", [["yank", "tiny==1.2"], ["promote", "tiny==1.1"]])
def test_a_push_does_not_undo_a_recall_made_in_the_destination(hipbuild, recall):
    add_all(hipbuild, "tiny-1.1+a", "tiny-1.2+a")
    push(hipbuild)
    hipbuild.ok("index", *recall, THERE)
    hipbuild.ok("index", "prune", "--keep=1", "--yes", THERE)
    add_all(hipbuild, "tiny-1.2+b", "tiny-0.9")
    add_all(hipbuild, "tiny-1.2+c", arch="gfx942", wheelhouse="second")
    for _ in range(2):
        push(hipbuild)
        push(hipbuild, "--wheelhouse=second")
        assert states(hipbuild, THERE)[1:] == [("1.2+b", "held"), ("1.1+a", "current")]
        assert states(hipbuild, THERE, arch="gfx942") == [("1.2+c", "held")]
    hipbuild.ok("index", "promote", "tiny==1.2", THERE)
    push(hipbuild)
    assert ("1.2+b", "current") in states(hipbuild, THERE)


def test_a_release_that_is_yanked_and_fixed_in_the_source_goes_live(hipbuild):
    add_all(hipbuild, "tiny-1.2+a")
    add_all(hipbuild, "tiny-1.2+other", arch="gfx942", wheelhouse="production")
    push(hipbuild)
    hipbuild.ok("index", "yank", "tiny==1.2")
    add_all(hipbuild, "tiny-1.2+b")
    push(hipbuild)
    assert states(hipbuild, THERE) == [("1.2+b", "current"), ("1.2+a", "yanked")]
    assert states(hipbuild, THERE, arch="gfx942") == [("1.2+other", "yanked")]


def test_a_rollback_covers_releases_pruned_in_the_source(hipbuild):
    add_all(hipbuild, "tiny-1.1", "tiny-1.2", "tiny-1.3")
    push(hipbuild)
    Path("pins.txt").write_text("tiny==1.1")
    hipbuild.ok("index", "prune", "--keep=1", "--keep-locked=pins.txt", "--yes")
    hipbuild.ok("index", "promote", "tiny==1.1")
    push(hipbuild)
    assert [state for _, state in states(hipbuild, THERE)] == [*["rolled-back"] * 2, "current"]


@pytest.mark.parametrize("recall", [["yank", "tiny==1.2"], ["promote", "tiny==1.1"]])
def test_a_recall_covers_builds_pruned_in_the_source(hipbuild, recall):
    add_all(hipbuild, "tiny-1.2+old")
    push(hipbuild)
    add_all(hipbuild, "tiny-1.1+a", "tiny-1.2+a")
    push(hipbuild)
    hipbuild.ok("index", "prune", "--keep=2", "--yes")
    hipbuild.ok("index", *recall)
    push(hipbuild)
    assert ("1.1+a", "current") in states(hipbuild, THERE)


def test_a_build_pruned_in_the_destination_returns_only_for_a_rollback(hipbuild):
    add_all(hipbuild, "tiny-1.1+a", "tiny-1.2+a")
    push(hipbuild)
    hipbuild.ok("index", "prune", "--keep=1", "--yes", THERE)
    assert push(hipbuild) == []
    hipbuild.ok("index", "promote", "tiny==1.1")
    assert push(hipbuild) == ["1.1+a"]
    assert states(hipbuild, THERE) == states(hipbuild)


def test_check_results_and_withdrawals_are_pushed(hipbuild, hip_project, gpus, add):
    artifact = hipbuild.wheel(hip_project.recipe())
    push(hipbuild)
    hipbuild.ok("index", "push", "late")
    gpus("gfx90a", fault="refuse:load")
    hipbuild.fails(5, "verify", artifact["path"])
    push(hipbuild)
    (here,), (there,) = (hipbuild.ok("index", "list", *at)["artifacts"] for at in ([], [THERE]))
    assert (there["state"], there["checks"]) == ("withdrawn", here["checks"])

    add("tiny-0.9", "gfx90a")
    assert len(hipbuild.ok("index", "prune", "--keep=1", "--yes")["files"]) == 1
    hipbuild.ok("index", "push", "late")
    assert states(hipbuild, "--wheelhouse=late") == [("0.9", "current"), ("1.0", "withdrawn")]


def test_a_yank_made_in_both_wheelhouses_is_undone_only_in_the_source(hipbuild):
    add_all(hipbuild, "tiny-1.1+a", "tiny-1.2+a")
    push(hipbuild)
    hipbuild.ok("index", "yank", "tiny==1.2")
    push(hipbuild)
    hipbuild.ok("index", "yank", "tiny==1.2", THERE)
    hipbuild.ok("index", "yank", "--undo", "tiny==1.2")
    hipbuild.ok("index", "push", "production")
    assert "is yanked in any/gfx90a" in hipbuild.last.err
    assert states(hipbuild, THERE) == [("1.2+a", "yanked"), ("1.1+a", "current")]


def test_undoing_a_yank_makes_the_build_current_in_the_destination(hipbuild):
    add_all(hipbuild, "tiny-1+a", "tiny-1+b")
    for command in (["list"], ["yank", "tiny==1+b"], ["yank", "--undo", "tiny==1+b"]):
        hipbuild.ok("index", *command)
        push(hipbuild)
    assert sorted(states(hipbuild, THERE)) == [("1+a", "superseded"), ("1+b", "current")]


def test_fresh_staging_wheelhouses_revert_a_build_unless_another_was_promoted_there(hipbuild):
    def push_from_ci(stem):
        shutil.rmtree("wheels", ignore_errors=True)
        hipbuild.ok("index", "add", wheels[stem], "--arch=gfx90a")
        push(hipbuild)
        return [version for version, state in states(hipbuild, THERE) if state == "current"]

    wheels = {stem: pure_wheel(f"tiny-1+{stem}") for stem in "ab"}
    assert [push_from_ci(stem) for stem in "aba"] == [["1+a"], ["1+b"], ["1+a"]]
    hipbuild.ok("index", "promote", "tiny==1+b", THERE)
    assert push_from_ci("a") == ["1+b"]


def test_two_hosts_do_not_undo_each_other(hipbuild):
    add_all(hipbuild, "tiny-1+a", "ours-1")
    add_all(hipbuild, "tiny-1+b", "theirs-1", wheelhouse="second")
    for house in ("wheels", "second", "wheels", "second", "wheels"):
        push(hipbuild, "--wheelhouse", house)
    assert states(hipbuild, "tiny", THERE) == [("1+b", "current"), ("1+a", "superseded")]
    assert stored("production") == ["1", "1", "1+a", "1+b"]


def test_a_name_conflict_or_damaged_file_does_not_stop_other_files(hipbuild, wheelhouse):
    add_all(hipbuild, "tiny-1", wheelhouse="production")
    theirs = Path("production/files/tiny/tiny-1-py3-none-any.whl").read_bytes()
    hipbuild.ok("index", "add", pure_wheel("tiny-1", text="other = 1"), "--arch=gfx90a")
    add_all(hipbuild, "cut-2", "valid-3")
    add_all(hipbuild, "tiny-1+b", arch="gfx942")
    next(wheelhouse.glob("files/cut/*.whl")).write_bytes(b"cut")
    errors = hipbuild("index", "push", "production", "--json").json["errors"]
    assert [error["code"] for error in errors] == ["damaged-artifact", "name-taken"]
    assert Path("production/files/tiny/tiny-1-py3-none-any.whl").read_bytes() == theirs
    assert hipbuild.ok("index", "check", THERE)["checked"] == 3
    assert states(hipbuild, THERE, arch="gfx942") == [("1+b", "held")]


@pytest.mark.parametrize("directory", ["wheels", "host:/srv", "https://lab.example", "site", ""])
def test_an_invalid_destination_is_rejected(hipbuild, directory):
    add_all(hipbuild, "tiny-1")
    Path("site").mkdir()
    Path("site/index.html").write_text("my own page")
    before = contents(".")
    hipbuild.fails(2, "index", "push", directory)
    assert contents(".") == before


def test_push_recovers_from_a_kill_at_any_step(hipbuild, wheelhouse):
    add_all(hipbuild, "tiny-1.1+a", arch="gfx90a,gfx942", wheelhouse="staging")
    command = ["index", "push", wheelhouse, "--wheelhouse=staging"]
    hipbuild.ok(*command)
    add_all(hipbuild, "tiny-1.2+a", wheelhouse="staging")
    add_all(hipbuild, "tiny-1.2+b", arch="gfx942", wheelhouse="staging")
    for _ in killed_at_each_step(wheelhouse, *command):
        assert len(states(hipbuild)) == len(states(hipbuild, arch="gfx942"))
        hipbuild.ok(*command)
        assert states(hipbuild) == [("1.2+a", "current"), ("1.1+a", "superseded")]
        assert hipbuild.ok("index", "check")["checked"] == 3


def test_concurrent_release_prune_push_and_add_stay_consistent(hipbuild, plain, wheelhouse):
    add_all(hipbuild, "tiny-0.1", "tiny-0.2", "tiny-0.3")
    for host in ("first", "second"):
        shutil.copytree(wheelhouse, host)
        add_all(hipbuild, f"{host}-1", wheelhouse=host)
    commands = [["index", "add", pure_wheel(f"tiny-0.{n}"), "--arch=gfx90a"] for n in range(4, 12)]
    commands[2:2] = [["index", "prune", "--keep=1", "--yes", "--keep-locked=pins.txt"]]
    commands[4:4] = [["index", "push", "wheels", f"--wheelhouse={h}"] for h in ("first", "second")]
    commands[0:0] = [["wheel", recipe_of(plain, "1.0"), BOTH]]
    Path("pins.txt").write_text("".join(f"tiny==0.{n}\n" for n in range(3, 12)))
    runs = [subprocess.Popen([sys.executable, "-m", "hipbuild", *each]) for each in commands]
    assert [run.wait() for run in runs] == [0] * 12
    assert hipbuild.ok("index", "check")["checked"] == 9 + 2 + 2
    assert [each for each in states(hipbuild, "tiny") if "current" in each] == [("1.0", "current")]
    assert_links_hold(wheelhouse)
