"""The table of known failures, and how its signs are found."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from hipbuild.base.toml import Table, parse_toml
from hipbuild.explain.blocks import Block, Line

_SPECIAL = re.compile(r"(\{\w+\}|'|…|\$$)")
_END_OF_A_WARNING = re.compile(r"CMake Error|\s-- |\n\s*\n\s*\n|\] Building ")
# Compilers quote by the locale, and JSON escapes that.
_MEANINGS = {"'": "\\\\?['\"`\u2018\u2019]", "…": ".{0,400}?", "$": r"\s*$"}


class FailureKind(Table, frozen=True, kw_only=True):
    """One entry of failures.toml."""

    kind: str
    signs: tuple[str, ...]
    follows: tuple[str, ...] = ()
    ruled_out_by: tuple[str, ...] = ()
    unless: str | None = None
    cause: tuple[str, ...]
    cure: tuple[str, ...]


class _Knowledge(Table, frozen=True):
    harmless: tuple[str, ...]
    gpu_signs: tuple[str, ...]
    values: dict[str, str]
    failure: tuple[FailureKind, ...]


@dataclass(frozen=True)
class Sighting:
    """The line that shows a sign, and the values that it names."""

    line: int
    text: str
    values: dict[str, str]


@functools.cache
def knowledge() -> _Knowledge:
    """Return the content of failures.toml."""
    text = Path(__file__).with_name("failures.toml").read_text(encoding="utf-8")
    return msgspec.convert(parse_toml(text), _Knowledge)


def find_sign(sign: str, block: Block, *, unless: str | None) -> Sighting | None:
    """Return the first line that shows `sign`, is not harmless and does not match `unless`."""
    needles, pattern = _compile_sign(sign)
    if not all(needle in block.text for needle in needles):
        return None
    for line in block.lines_with(needles[0]):
        found = pattern.search(line.text)
        if found and not (is_harmless(line) or (unless and re.search(unless, line.text))):
            values = {name.partition("_of_")[0]: x for name, x in found.groupdict().items()}
            return Sighting(line.number, line.text.strip(), values)
    return None


@functools.cache
def _compile_sign(text: str) -> tuple[list[str], re.Pattern[str]]:
    """Return a sign's plain parts, which are far quicker to look for, and its pattern."""

    def meaning(mark: str) -> str:
        return _MEANINGS.get(mark) or f"(?P<{mark[1:-1]}>{knowledge().values[mark[1:-1]]})"

    parts = _SPECIAL.split(text)  # Plain text, and a mark between each two.
    pattern = "".join(meaning(p) if place % 2 else re.escape(p) for place, p in enumerate(parts))
    before, after = (r"\b" if end.isalnum() else "" for end in (text[0], text[-1]))
    needles = sorted(filter(None, parts[::2]), key=len, reverse=True)
    return needles, re.compile(before + pattern + after)


def is_harmless(line: Line) -> bool:
    """Tell whether a line only looks like a failure, as part of a warning does."""
    _, warns, since = line.before.rpartition("CMake Warning")
    if warns and not _END_OF_A_WARNING.search(f"{since}{line.text}"):
        return True
    return any(re.search(pattern, line.text) for pattern in knowledge().harmless)
