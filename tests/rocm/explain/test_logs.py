"""The logs in logs/, as they are and as launchers and terminals change them."""

import textwrap
from pathlib import Path

import click
import pytest

from hipbuild.base.toml import parse_toml
from hipbuild.rocm.explain.explanation import explain_text
from hipbuild.rocm.explain.failures import knowledge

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


def cut_at_column_80(coloured):
    line = click.unstyle(coloured)
    return "\n".join(line[start : start + 80] for start in range(0, len(line), 80))


CHANGES = {
    "colours": line_by_line(lambda line: line.replace(" ", " \x1b[1;31m") + "\x1b[0m\r"),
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
    for words in case.get("says", ()):
        assert words in f"{causes[0].cause} {causes[0].cure}"


@pytest.mark.parametrize("change", CHANGES)
def test_colours_and_prefixes_change_nothing(change):
    def answer(log):
        return [(cause.kind, cause.line, cause.cure) for cause in explain_text(log).causes]

    logs = {name: case["log"] for name, case in CASES.items()}
    assert [name for name, log in logs.items() if answer(CHANGES[change](log)) != answer(log)] == []


@pytest.mark.parametrize("change", BREAKS)
def test_broken_lines_keep_their_root_cause(change):
    roots = {name: root_of(BREAKS[change](case["log"])) for name, case in CASES.items()}
    assert {name: root for name, root in roots.items() if root != CASES[name]["kind"]} == {}


def test_each_kind_has_a_log():
    assert {kind.kind for kind in knowledge().failure} <= {case["kind"] for case in CASES.values()}
