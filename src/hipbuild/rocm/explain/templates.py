"""Produce the text of a failure's cause and fix from the templates in kinds/*.toml."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_GUARD = re.compile(r"if ([\w=.-]+): ")


class ShellText(str):
    """Part of a command that is already quoted for the shell."""


class _Restriction(NamedTuple):
    """A rule that filters out fixes that the user cannot apply.

    When `condition` is true, fixes that match `unusable` are skipped. If no fix is left, `fallback`
    is shown.
    """

    condition: str
    unusable: re.Pattern[str]
    fallback: str


_RESTRICTIONS = (
    _Restriction(
        "os=windows",
        re.compile(
            r"hipbuild|\b(?:sudo|export|unset|apt|ulimit|patchelf|conda-forge)\b|/(?:opt|dev|bin)/"
            r"|LD_LIBRARY_PATH|HSA_|ROCR_|download\.pytorch\.org|\.so\b|-dev\b|\b(?:GCC|recipe)\b"
        ),
        "the known fix is for Linux, but this log is from Windows: see AMD's documentation for "
        "ROCm on Windows",
    ),
    _Restriction(
        "installer=hipbuild",
        re.compile(r"\bpip (?:un)?install|--no-(?:build-isolation|deps|cache-dir)|`(?:export|uv) "),
        "needs a patch, or a different build requirement under wheel.requires in the recipe",
    ),
)


def is_true(condition: str, variables: Mapping[str, str]) -> bool:
    """Evaluate a condition of the form `name` (the variable is set) or `name=value`."""
    name, _, value = condition.partition("=")
    return variables.get(name) == value if value else name in variables


def render(templates: Sequence[str], variables: Mapping[str, str]) -> str:
    """Fill in the first template that applies.

    A template applies if all the variables that it uses are set. If it starts with `if CONDITION:`,
    that condition must also be true.
    """
    return next(_applicable(templates, variables))


def render_fix(templates: Sequence[str], variables: Mapping[str, str]) -> str:
    """Fill in the first template for a fix that applies and that the user can follow.

    Linux commands are skipped for a log from Windows, and pip options for a hipbuild build.
    """
    restrictions = [each for each in _RESTRICTIONS if is_true(each.condition, variables)]
    for fix in _applicable(templates, variables):
        if not any(restriction.unusable.search(fix) for restriction in restrictions):
            return fix
    return restrictions[0].fallback


def _applicable(templates: Sequence[str], variables: Mapping[str, str]) -> Iterator[str]:
    for template in templates:
        guard = _GUARD.match(template)
        if not guard or is_true(guard[1], variables):
            with suppress(KeyError):
                yield _fill(template[guard.end() :] if guard else template, variables)


def _fill(template: str, variables: Mapping[str, str]) -> str:
    quoted = {
        name: value if isinstance(value, ShellText) else shlex.quote(value)
        for name, value in variables.items()
    }
    parts = template.split("`")  # The parts at odd indexes are commands.
    filled = (part.format_map(quoted if i % 2 else variables) for i, part in enumerate(parts))
    return "`".join(filled)


def split_command(fix: str) -> tuple[str, str | None]:
    """Split the text of a fix into its prose and its trailing shell command (or None)."""
    advice, separator, command = fix.rpartition(": `")
    is_final = separator and command.endswith("`") and command.count("`") == 1
    return (advice, command[:-1]) if is_final else (fix, None)
