"""A release goes live, is rolled back and is yanked as a unit."""

import json
import shlex
from pathlib import Path

import pytest
from support.command import started, wait_until
from support.kills import killed_at_each_step
from support.releases import BOTH, TARGETS, add_all, recipe_of, states
from support.servers import hipbuild_serving
from support.wheels import current, install

pytestmark = pytest.mark.heavy


def undo(hipbuild, decision):
    for line in decision["undo"].split(" && "):
        hipbuild.ok(*shlex.split(line)[1:])


def test_one_failed_target_holds_the_others_until_it_is_fixed(hipbuild, plain, tmp_path):
    hipbuild.ok("wheel", recipe_of(plain, "1.1"), BOTH)
    recipe = recipe_of(plain, "1.2", fails_on="gfx942")
    error = hipbuild.fails(4, "wheel", recipe, BOTH)
    (held,) = hipbuild.last.json["artifacts"]
    assert held["held"] == "tiny for gfx942 failed"
    assert (error["recipe"], error["targets"]) == ("tiny", ["gfx942"])
    assert "exit status" in Path(error["log"]).read_text()
    assert states(hipbuild) == [("1.2", "held"), ("1.1", "current")]
    assert "held, because tiny for gfx942 failed" in hipbuild("index", "list").out
    for installer in ("pip", "uv"):
        index, pin = held["indexes"][0], f"tiny=={held['version']}"
        assert install(installer, index, "tiny", tmp_path / installer).startswith("1.1+")
        assert install(installer, index, pin, tmp_path / f"{installer}-pin") == held["version"]

    Path("broken").unlink()
    artifacts = hipbuild.ok("wheel", recipe, BOTH)["artifacts"]
    assert [(each["cached"], each["held"]) for each in artifacts] == [(True, None), (False, None)]
    for target in TARGETS:
        assert states(hipbuild, arch=target) == [("1.2", "current"), ("1.1", "superseded")]


def test_a_failure_holds_no_other_package_and_nothing_that_is_live(hipbuild, plain):
    other = recipe_of(plain, "1", more='env.TINY_NAME = "other"').rename("other.toml")
    other.write_text(other.read_text().replace('name = "tiny"', 'name = "other"'))
    recipe = recipe_of(plain, "1.2", fails_on="gfx942")
    hipbuild.wheel(recipe)
    hipbuild.fails(4, "wheel", recipe, other, BOTH)
    assert [row["held"] for row in hipbuild.last.json["builds"]] == [None] * 4
    assert states(hipbuild) == [("1", "current"), ("1.2", "current")]


def test_a_build_that_missed_its_gpu_is_held_until_it_is_promoted(hipbuild, hip_project):
    hipbuild.wheel_fails(5, hip_project.recipe(), "--require-gpu")
    (artifact,) = hipbuild.last.json["artifacts"]
    assert "--require-gpu" in artifact["held"]
    assert current(artifact["indexes"][0]) == []
    hipbuild.ok("verify", artifact["path"])
    assert states(hipbuild) == [("1.0", "held")]
    hipbuild.ok("index", "promote", "tiny==1.0")
    assert current(artifact["indexes"][0]) == [Path(artifact["path"]).name]


def test_nothing_is_live_during_a_run_or_after_ctrl_c(hipbuild, plain, wheelhouse):
    script = "test {targets} = gfx90a || sleep 60"
    recipe = plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
    with started("wheel", recipe, BOTH, "-j2") as run:
        wait_until((wheelhouse / "any/gfx90a/simple/tiny/index.html").exists)
        assert current(wheelhouse / "any/gfx90a/simple") == []
        run.terminate()
        run.communicate()
    (row,) = hipbuild.ok("index", "list")["artifacts"]
    assert (run.returncode, row["state"]) == (130, "held")


def test_a_failed_slurm_job_holds_the_release_until_it_is_fixed(hipbuild, plain, slurm):
    recipe = recipe_of(plain, "1.2", fails_on="gfx942")
    error = hipbuild.fails(4, "wheel", recipe, BOTH, "--slurm", "-j1")
    assert (error["targets"], Path(error["log"]).is_file()) == (["gfx942"], True)
    assert states(hipbuild) == [("1.2", "held")]
    Path("broken").unlink()
    hipbuild.ok("wheel", recipe, BOTH, "--slurm", "-j1")
    assert [states(hipbuild, arch=each) for each in TARGETS] == [[("1.2", "current")]] * 2


def test_a_kill_leaves_no_release_half_live(hipbuild, plain, wheelhouse):
    hipbuild.ok("wheel", recipe_of(plain, "1.1"), BOTH)
    recipe = recipe_of(plain, "1.2")
    hipbuild.fails(5, "wheel", recipe, "--arch=gfx90a", "--require-gpu")
    hipbuild.fails(5, "wheel", recipe, "--arch=gfx942", "--require-gpu")
    seen = set()
    for _ in killed_at_each_step(wheelhouse, "wheel", recipe, BOTH):
        (both,) = {states(hipbuild, arch=target)[0] for target in TARGETS}
        seen.add(both)
        hipbuild.ok("index", "check", "--repair")
        assert {states(hipbuild, arch=target)[0] for target in TARGETS} == {both}
        assert len({len(current(wheelhouse / f"any/{each}/simple")) for each in TARGETS}) == 1
    assert seen == {("1.2", "held"), ("1.2", "current")}


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    "what", ["tiny==1.0", "Tiny == 1", "tiny==1.0+a", "tiny-1.0+a-py3-none-any.whl"]
)
def test_installers_select_the_promoted_build(hipbuild, wheelhouse, tmp_path, installer, what):
    add_all(hipbuild, "tiny-1.0+a", "tiny-1.1+a", "tiny-1.2+a")
    before = states(hipbuild)
    assert before == [("1.2+a", "current"), ("1.1+a", "superseded"), ("1.0+a", "superseded")]
    planned = hipbuild.ok("index", "promote", what, "--dry-run")
    assert states(hipbuild) == before
    decision = hipbuild.ok("index", "promote", what)
    assert decision == planned
    assert [each["after"] for each in decision["changes"]] == ["current", *["rolled-back"] * 2]
    index = wheelhouse / "any/gfx90a/simple"
    assert install(installer, index, "tiny", tmp_path / "site") == "1.0+a"
    undo(hipbuild, decision)
    assert states(hipbuild) == before


def test_a_release_candidate_can_be_promoted(hipbuild, wheelhouse):
    add_all(hipbuild, "tiny-1.0+a", "tiny-2.0rc1+a")
    assert states(hipbuild) == [("2.0rc1+a", "superseded"), ("1.0+a", "current")]
    hipbuild.ok("index", "promote", "tiny==2.0rc1")
    assert current(wheelhouse / "any/gfx90a/simple") == ["tiny-2.0rc1+a-py3-none-any.whl"]


def test_a_rollback_outlasts_the_next_run_and_ends_with_the_next_release(hipbuild, plain):
    hipbuild.wheel(recipe_of(plain, "1.1"))
    hipbuild.wheel(recipe_of(plain, "1.2"))
    hipbuild.ok("index", "promote", "tiny==1.1")
    hipbuild.ok("wheel", recipe_of(plain, "1.2"), BOTH)
    assert "rolled back to 1.1" in hipbuild.last.err
    assert states(hipbuild) == [("1.2", "rolled-back"), ("1.1", "current")]
    assert states(hipbuild, arch="gfx942") == [("1.2", "held")]
    hipbuild.wheel(recipe_of(plain, "1.3"))
    assert states(hipbuild)[0] == ("1.3", "current")


def test_a_failed_attempt_stays_held_when_its_release_is_promoted(hipbuild, plain):
    hipbuild.wheel(recipe_of(plain, "1.1"))
    hipbuild.fails(4, "wheel", recipe_of(plain, "1.2", fails_on="gfx942"), BOTH)
    hipbuild.ok("wheel", recipe_of(plain, "1.2"), BOTH)
    before = states(hipbuild)
    assert hipbuild.ok("index", "promote", "tiny==1.2")["changes"] == []
    undo(hipbuild, hipbuild.ok("index", "promote", "tiny==1.1"))
    assert states(hipbuild) == before


def test_a_target_without_the_older_release_keeps_the_newer(hipbuild):
    add_all(hipbuild, "tiny-1.1+a")
    add_all(hipbuild, "tiny-1.2+a", arch="gfx90a,gfx942")
    add_all(hipbuild, "tiny-1.2+a", tag="cp310-none-any")
    hipbuild.ok("index", "promote", "tiny==1.1")
    assert "has no build for gfx942" in hipbuild.last.err
    assert "has no build for cp310-none-any" in hipbuild.last.err
    assert states(hipbuild, arch="gfx942") == [("1.2+a", "current")]


def test_a_program_is_rolled_back_too(hipbuild):
    Path("hello").mkdir()
    Path("hello/Makefile").write_text("all:\n\tinstall -D Makefile $(P)/bin/hello\n")
    for version in ("1.1", "1.2"):
        Path("hello.toml").write_text(
            f'schema = 1\nname = "hello"\nkind = "binary"\nsource.path = "hello"\n'
            f'source.version = "{version}"\nverify.device-code = "none"\n'
            'make.variables.P = "{prefix}"\n'
        )
        hipbuild.binary("hello.toml")
    decision = hipbuild.ok("index", "promote", "hello==1.1")
    hipbuild.binary("hello.toml")
    assert states(hipbuild) == [("1.2", "rolled-back"), ("1.1", "current")]
    undo(hipbuild, decision)
    assert states(hipbuild) == [("1.2", "current"), ("1.1", "superseded")]


def test_a_release_yank_covers_all_builds_and_undo_keeps_file_yanks(hipbuild):
    add_all(hipbuild, "tiny-1.1+a", "tiny-1.2+bad", "tiny-1.2+a", "tiny-1.20+a", "other-1.2+a")
    add_all(hipbuild, "tiny-1.2+a", tag="cp310-none-any")
    add_all(hipbuild, "tiny-1.2+b", arch="gfx942")
    hipbuild.ok("index", "yank", "tiny==1.2+bad", "--reason=of its own")
    before = hipbuild.ok("index", "list")
    decision = hipbuild.ok("index", "yank", "tiny==1.2", "--reason=wrong sums")
    rows = hipbuild.ok("index", "list")["artifacts"]
    assert sorted((row["version"], row["reason"]) for row in rows if row["state"] == "yanked") == [
        *[("1.2+a", "wrong sums")] * 2,
        ("1.2+b", "wrong sums"),
        ("1.2+bad", "of its own"),
    ]
    assert "--undo tiny==1.2 " in hipbuild.fails(2, "index", "promote", "tiny==1.2+a")["hint"]
    undo(hipbuild, decision)
    assert hipbuild.ok("index", "list") == before


@pytest.mark.parametrize(
    ("what", "hint"),
    [("tiny", "tiny==VERSION"), ("tiny==2", "1.1"), ("tiny==1.*", "1.1"), ("tinny==1", "tiny")],
)
def test_an_argument_that_matches_no_release_is_rejected(hipbuild, what, hint):
    add_all(hipbuild, "tiny-1.1+a")
    for command in ("yank", "promote"):
        assert hint in hipbuild.fails(2, "index", command, what)["hint"]


def test_listing_over_http_matches_listing_the_directory(hipbuild, wheelhouse):
    add_all(hipbuild, "tiny-1.1+a", "tiny-1.2+a")
    hipbuild.ok("index", "yank", "tiny==1.2", "--reason=wrong sums")
    here = json.dumps(hipbuild.ok("index", "list"))
    with hipbuild_serving(wheelhouse) as url:
        for arguments in ([url], ["tiny", "--wheelhouse", url]):
            there = json.dumps(hipbuild.ok("index", "list", *arguments))
            assert there.replace(url, str(wheelhouse)).replace("%2B", "+") == here
