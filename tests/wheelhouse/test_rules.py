"""Variants, yanks and withdrawals, through the commands."""

import shutil
from pathlib import Path

import pytest
from support.releases import BOTH, recipe_of, states
from support.wheels import current, file_name

from hipbuild.checks.result import Check
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import Option
from hipbuild.wheelhouse.results import withdrawal
from hipbuild.wheelhouse.rules import asks_for_variant

OPTION = "[options.trial]\ndefault = false\n"
THERE = "--wheelhouse=production"
DECLARED = {"mpi": Option(default=False), "token": Option(default="", secret=True)}


def offered(wheelhouse="wheels"):
    return current(Path(wheelhouse, "any/gfx90a/simple"))


@pytest.mark.parametrize(
    ("origin", "options", "is_variant"),
    [
        ("git https://lab.example", {"mpi": False, "token": ""}, False),
        ("path", {"mpi": False, "token": "my own token"}, False),
        ("path", {"mpi": True, "token": ""}, True),
        ("--source", {}, True),
        ("--ref main", {}, True),
    ],
)
def test_non_default_options_or_sources_make_a_variant(origin, options, is_variant):
    assert asks_for_variant(origin, options, DECLARED) == is_variant


def test_a_variant_with_a_higher_version_is_not_current_or_pushed_until_promoted(hipbuild, plain):
    standard = hipbuild.wheel(recipe_of(plain, "1.0", more=OPTION))
    trial = hipbuild.wheel(recipe_of(plain, "1.1", more=OPTION), "-o", "trial=on")
    hipbuild.ok("index", "push", "production")
    assert offered() == offered("production") == [file_name(standard)]
    hipbuild.ok("index", "promote", "tiny==1.1")
    hipbuild.ok("index", "push", "production")
    hipbuild.wheel(recipe_of(plain, "1.0", more=OPTION))
    assert offered() == offered("production") == [file_name(standard), file_name(trial)]


def test_variants_are_usable_until_a_standard_build_replaces_them(hipbuild, plain):
    shutil.copytree("tiny", "copy")
    for version in ("1.0", "1.1"):
        hipbuild.wheel(recipe_of(plain, version, more=OPTION), "--source=copy", "-o", "trial=on")
        hipbuild.ok("index", "push", "production")
        assert states(hipbuild, THERE)[0] == (version, "current")
    standard = hipbuild.wheel(recipe_of(plain, "1.0", more=OPTION))
    hipbuild.ok("index", "push", "production")
    assert offered() == offered("production") == [file_name(standard)]
    hipbuild.ok("index", "yank", standard["path"])
    assert offered() == []


def test_a_variant_from_another_wheelhouse_does_not_replace_the_standard_build(hipbuild, plain):
    standard = hipbuild.wheel(recipe_of(plain, "1.0", more=OPTION), THERE)
    hipbuild.wheel(recipe_of(plain, "1.1", more=OPTION), "-o", "trial=on")
    hipbuild.ok("index", "push", "production")
    assert offered("production") == [file_name(standard)]


def test_a_variant_that_a_standard_request_also_produces_is_standard(hipbuild, plain):
    hipbuild.wheel(recipe_of(plain, "1.0"))
    recipe = recipe_of(plain, "1.1")
    hipbuild.wheel(recipe, "--source=tiny")
    assert states(hipbuild)[0] == ("1.1", "superseded")
    assert hipbuild.wheel(recipe)["cached"]
    assert states(hipbuild)[0] == ("1.1", "current")


def test_a_yank_covers_a_later_target_but_not_a_fix(hipbuild, plain):
    override = '[[override]]\nwhen.target = ["gfx942"]\nwheel.env.TUNED = "1"\n'
    hipbuild.wheel(recipe_of(plain, "1.1", more=override))
    hipbuild.ok("index", "yank", "tiny==1.1")
    hipbuild.wheel(recipe_of(plain, "1.1", more=override), arch="gfx942")
    assert states(hipbuild, arch="gfx942") == [("1.1", "yanked")]
    hipbuild.ok("wheel", recipe_of(plain, "1.1", more=override + plain.patch("fixed")), BOTH)
    for target in ("gfx90a", "gfx942"):
        assert states(hipbuild, arch=target) == [("1.1", "current"), ("1.1", "yanked")]


def test_yanks_survive_the_loss_of_the_recalls_file(hipbuild, plain, wheelhouse):
    hipbuild.wheel(recipe_of(plain, "1.1"))
    hipbuild.ok("index", "yank", "tiny==1.1")
    (wheelhouse / "files/tiny/recalls.json").unlink()
    hipbuild.wheel(recipe_of(plain, "1.0"))
    hipbuild.ok("index", "yank", "tiny==1.0")
    assert offered() == []


def test_a_result_without_evidence_does_not_hide_a_withdrawal():
    evidence = Check("sums", "failed", "wrong", decisive=True)
    crash = Check("sums", "failed", "crashed", target="gfx90a")
    assert withdrawal([crash], Target("gfx90a")) is None
    assert withdrawal([evidence, crash], Target("gfx90a")) == evidence


def test_use_selects_a_variant_only_when_its_release_is_pinned(hipbuild, plain):
    hipbuild.wheel(recipe_of(plain, "1.0", more=OPTION))
    hipbuild.wheel(recipe_of(plain, "1.1", more=OPTION), "-o", "trial=on")
    Path("requirements.txt").touch()
    for asked, release in (("tiny", "1.0"), ("tiny==1.1", "1.1")):
        hipbuild.ok("use", asked, "--arch=gfx90a", "--project=requirements.txt")
        assert f"tiny=={release}+rocm" in Path("requirements.txt").read_text()
