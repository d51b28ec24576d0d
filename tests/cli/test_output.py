"""What a build prints: a short summary by default, and every step and check with -v."""

import re
from pathlib import Path

import pytest

from hipbuild.base import events
from hipbuild.checks.result import Check
from hipbuild.cli import text
from hipbuild.cli.summary import describe_verification

ARCH = ("--arch", "gfx90a")


def test_a_build_prints_its_file_its_checks_and_the_next_command(hipbuild, plain):
    ran = hipbuild("wheel", plain.recipe(), *ARCH)
    title, file, checks, install = ran.out.splitlines()
    assert re.fullmatch(r"tiny for gfx90a: built in .*\d s", title)
    assert Path(file.split()[1]).is_file()
    assert re.fullmatch(r"  checks   passed: .*; not run: real GPU, .*targets.*", checks)
    assert install.startswith("  install  pip install --extra-index-url file://")
    assert "info:" not in ran.err
    assert Path(re.search("log: (.*)", ran.err)[1]).is_file()

    Path("requirements.txt").touch()
    ran = hipbuild("wheel", plain.recipe(), *ARCH)
    assert ran.out.startswith("tiny for gfx90a: already built\n")
    assert ran.out.endswith("  install  hipbuild use tiny --arch gfx90a\n")
    assert ran.err == ""


def test_verbose_shows_each_step_and_check(hipbuild, plain):
    artifact = hipbuild.wheel(plain.recipe())
    assert "info: building the wheel\n" in hipbuild.last.err
    summary = hipbuild("wheel", plain.recipe(), *ARCH, "-v").out
    assert artifact["sha256"] in summary
    assert [check for check in artifact["checks"] if check["detail"] not in summary] == []


def test_a_failure_starts_with_its_cause_and_fix(hipbuild, plain):
    recipe = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "echo error: typo; false"')
    ran = hipbuild("wheel", recipe, *ARCH)
    error, *excerpt, hint, debug = ran.err[ran.err.index("error: ") :].splitlines()
    assert error.startswith("error: building the wheel failed")
    assert hint.startswith("hint: ")
    assert "  error: typo" in excerpt
    assert debug.endswith("hipbuild shell tiny --arch gfx90a")
    assert ran.out == ""


def test_several_builds_end_with_one_table(hipbuild, plain, monkeypatch):
    command = ("wheel", plain.recipe(), "--arch", "gfx90a,gfx942")
    heading, first, second, blank, *footer = hipbuild(*command).out.splitlines()
    assert heading.split() == ["recipe", "targets", "result", "time", "size", "file"]
    assert [row.split()[1] for row in (first, second)] == ["gfx90a", "gfx942"]
    assert (blank, [line.split()[0] for line in footer]) == ("", ["checks", *["install"] * 2])
    assert [line.rpartition("# ")[2] for line in footer[1:]] == ["gfx90a", "gfx942"]

    monkeypatch.setattr(text, "_terminal_width", lambda: 60)
    lines = hipbuild(*command).out.splitlines()
    assert lines[0].split() == ["recipe", "targets", "result", "size"]
    assert "files    wheels/files/tiny/" in lines


def test_the_checks_of_one_build_are_not_credited_to_a_failed_one(hipbuild, plain):
    unreachable = plain.recipe(source='url = "file:///nowhere.tar.gz"').rename("other.toml")
    summary = hipbuild("wheel", unreachable, plain.recipe(), *ARCH).out
    assert re.search(r"\ntiny +gfx90a +failed\n", summary)
    assert "\nchecks   tiny for gfx90a: passed: " in summary


def test_a_log_shows_that_a_silent_step_is_still_running(hipbuild, plain, monkeypatch):
    monkeypatch.setattr("hipbuild.cli.display._SECONDS_BETWEEN_LINES", 0.1)
    ran = hipbuild("wheel", plain.recipe('[wheel]\nenv.TINY_SCRIPT = "sleep 0.6"'), *ARCH)
    assert re.search(r"\n  building the wheel \(\d+ s elapsed\)\n", ran.err)


def test_a_workers_details_stay_verbose_only():
    messages = []
    with events.listening(messages.append):
        events.relay("info: packaging\n", prefix="[7] ")
        events.relay("warning: old torch\n", prefix="[7] ")
    assert messages == [
        events.Message("[7] packaging", "info"),
        events.Message("[7] warning: old torch", "note"),
    ]


@pytest.mark.parametrize(
    ("results", "targets", "expected"),
    [
        (
            "targets kernels load ?torch ?gpu-probe@a ?gpu-code@a",
            "a",
            "passed: device code, loading; not run: real GPU, torch",
        ),
        (
            "targets ?kernels load ?import",
            "a",
            "passed: targets, loading; not run: real GPU, kernels, import",
        ),
        ("targets gpu-probe@a gpu-code@a", "a", "passed: device code, real GPU"),
        (
            "targets gpu-probe@a ?gpu-gemm@a gpu-code@a",
            "a",
            "passed: device code, real GPU; not run: gpu-gemm",
        ),
        (
            "targets gpu-probe@a gpu-code@a ?gpu-probe@b ?gpu-code@b",
            "a b",
            "passed: device code, real GPU (a); not run: real GPU (b)",
        ),
        ("targets gpu-probe@a !gpu-code@a", "a", "failed: gpu-code; passed: device code"),
        ("load !gpu-probe@a", "a", "failed: gpu-probe; passed: loading; not run: real GPU"),
        ("load gpu-probe@a", "a", "passed: loading; not run: real GPU"),
    ],
)
def test_the_verification_line_claims_only_what_ran(results, targets, expected):
    """In `results`, ? marks a check that did not run, ! one that failed, and @ its target."""
    statuses = {"": "passed", "?": "not-run", "!": "failed"}
    checks = [
        Check(name, statuses[mark], "", target or None)
        for mark, name, target in re.findall(r"([?!]?)([\w-]+)@?(\w*)", results)
    ]
    assert describe_verification(checks, targets.split()) == expected


def test_a_narrow_table_hides_only_columns_that_keep_its_rows_distinct(monkeypatch):
    monkeypatch.setattr(text, "_terminal_width", lambda: 20)
    rows = [("tiny", "cp311", "rocm7.2/gfx90a"), ("tiny", "cp312", "rocm7.2/gfx90a")]
    lines = text.headed_table(("name", "tag", "index"), rows, optional=("tag", "index"))
    assert lines == ["name  tag", "tiny  cp311", "tiny  cp312", "(use -v to also show: index)"]
