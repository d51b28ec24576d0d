"""Explain the logs in logs/, both unchanged and as job launchers and terminals alter them."""

import re
import textwrap
from pathlib import Path

import click
import pytest

from hipbuild.base.toml import parse_toml
from hipbuild.rocm.explain.explanation import explain_text
from hipbuild.rocm.explain.tables import load_tables

CASES = {
    f"{file.stem}-{case.get('name') or f'{number}-' + case['kind']}": case
    for file in sorted(Path(__file__).with_name("logs").glob("*.toml"))
    for number, case in enumerate(parse_toml(file.read_text(encoding="utf-8"))["case"])
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def root_of(log):
    return next((cause.kind for cause in explain_text(log).causes), "none")


def line_by_line(change):
    return lambda log: "".join(f"{change(line)}\n" for line in log.splitlines())


def wrapped(line):
    return textwrap.fill(line, 76, subsequent_indent="  ", break_long_words=False)


def cut_at_column_80(colored):
    line = click.unstyle(colored)
    return "\n".join(line[start : start + 80] for start in range(0, len(line), 80))


CHANGES = {
    "colors": line_by_line(lambda line: line.replace(" ", " \x1b[1;31m") + "\x1b[0m\r"),
    "torchrun": line_by_line("[rank11]: {}".format),
    "srun and a time": line_by_line(" 3: 2026-01-05T10:00:01.5Z {}".format),
    "docker": line_by_line("#12 33.71 {}".format),
    "vLLM": line_by_line("(Worker_TP0 pid=71) ERROR 03-04 10:11:12 [core.py:7] {}".format),
}
BREAKS = {
    "wrapped": line_by_line(wrapped),
    "wrapped, with ranks": lambda log: CHANGES["torchrun"](BREAKS["wrapped"](log)),
    "cut by a terminal": line_by_line(cut_at_column_80),
}


@each_case
def test_a_log_gets_its_root_cause(case):
    causes = explain_text(case["log"]).causes
    assert (causes[0].kind if causes else "none") == case["kind"]
    for phrase in case.get("says", ()):
        assert phrase in f"{causes[0].cause} {causes[0].cure}"


@pytest.mark.parametrize("change", CHANGES)
def test_colors_and_prefixes_do_not_change_the_answer(change):
    def answer(log):
        return [(cause.kind, cause.line, cause.cure) for cause in explain_text(log).causes]

    logs = {name: case["log"] for name, case in CASES.items()}
    assert [name for name, log in logs.items() if answer(CHANGES[change](log)) != answer(log)] == []


@pytest.mark.parametrize("change", BREAKS)
def test_wrapped_lines_do_not_change_the_root_cause(change):
    roots = {name: root_of(BREAKS[change](case["log"])) for name, case in CASES.items()}
    assert {name: root for name, root in roots.items() if root != CASES[name]["kind"]} == {}


def test_each_kind_has_a_log():
    assert {kind.kind for kind in load_tables().failure} <= {
        case["kind"] for case in CASES.values()
    }


def test_a_log_from_windows_gets_no_linux_fix():
    traceback = '  File "D:\\app\\venv\\Lib\\site-packages\\torch\\__init__.py", line 1\n'
    linux_only = re.compile(
        r"hipbuild|sudo|export |LD_LIBRARY_PATH|HSA_|pytorch.org/whl/rocm|/dev/"
    )
    fixes = {
        name: cause.cure
        for name, case in CASES.items()
        for cause in explain_text(traceback + case["log"]).causes
        if not re.search("WSL|/dev/dxg|librocdxg", case["log"], re.IGNORECASE)
    }
    assert len(fixes) > 200
    assert {name: fix for name, fix in fixes.items() if linux_only.search(fix)} == {}


def test_a_hipbuild_build_gets_no_pip_fix():
    for_pip = re.compile(r"pip install|--no-build-isolation|--no-deps|`export ")
    fixes = {
        name: cause.cure
        for name, case in CASES.items()
        for cause in explain_text(case["log"], is_own_build=True).causes
    }
    assert len(fixes) > 200
    assert {name: fix for name, fix in fixes.items() if for_pip.search(fix)} == {}
