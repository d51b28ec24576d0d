"""The layout of --help."""

import re

import pytest

from hipbuild.cli.app import app
from hipbuild.cli.help import SectionedCommand


@pytest.fixture(autouse=True)
def _narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_commands_are_grouped_by_task_with_wheel_first(hipbuild):
    text = hipbuild("--help").out
    assert "\nBuild:\n  wheel " in text
    visible = [name for name, command in app.commands.items() if not command.hidden]
    assert re.findall(r"(?m)^  ([a-z][a-z-]+)  ", text) == visible


@pytest.mark.parametrize("group", ["", "index", "recipe", "toolchain", "cache"])
def test_no_summary_is_truncated_at_80_columns(hipbuild, group):
    text = hipbuild(*group.split(), "--help").out
    assert max(map(len, text.splitlines())) <= 80
    for command in (app.commands[group] if group else app).commands.values():
        summary = command.get_short_help_str(limit=1000)
        assert command.hidden or summary in " ".join(text.split())


@pytest.mark.parametrize(
    "name",
    [name for name, command in app.commands.items() if isinstance(command, SectionedCommand)],
)
def test_sections_list_every_flag_once(hipbuild, name):
    listed = re.findall(
        r"(?m)^  (?:-\w, )?(--[\w-]+)", hipbuild(name, "--help").out.partition(":\n")[2]
    )
    flags = [flag for option in app.commands[name].params for flag in option.opts if "--" in flag]
    assert sorted(listed) == sorted([*flags, "--help"])
