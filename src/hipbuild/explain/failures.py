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
    line: int
    text: str
    values: dict[str, str]


@dataclass(frozen=True)
class Sign:
    needles: tuple[str, ...]
    """Its plain parts, the longest first. Looking for those is far quicker than for the pattern."""
    pattern: re.Pattern[str]

    def first_in(self, block: Block, unless: str | None) -> Sighting | None:
        if not all(needle in block.text for needle in self.needles):
            return None
        for line in block.lines_with(self.needles[0]):
            found = self.pattern.search(line.text)
            if found and not (is_harmless(line) or (unless and re.search(unless, line.text))):
                values = {name.partition("_of_")[0]: x for name, x in found.groupdict().items()}
                return Sighting(line.number, line.text.strip(), values)
        return None


@functools.cache
def knowledge() -> _Knowledge:
    text = Path(__file__).with_name("failures.toml").read_text(encoding="utf-8")
    return msgspec.convert(parse_toml(text), _Knowledge)


@functools.cache
def sign_for(text: str) -> Sign:
    def meaning(mark: str) -> str:
        return _MEANINGS.get(mark) or f"(?P<{mark[1:-1]}>{knowledge().values[mark[1:-1]]})"

    parts = _SPECIAL.split(text)  # Plain text, and a mark between each two.
    pattern = "".join(meaning(p) if place % 2 else re.escape(p) for place, p in enumerate(parts))
    before, after = (r"\b" * text[end].isalnum() for end in (0, -1))
    needles = sorted(filter(None, parts[::2]), key=len, reverse=True)
    return Sign(tuple(needles), re.compile(before + pattern + after))


def is_harmless(line: Line) -> bool:
    _, warns, since = line.before.rpartition("CMake Warning")
    if warns and not _END_OF_A_WARNING.search(f"{since}{line.text}"):
        return True
    return any(re.search(pattern, line.text) for pattern in knowledge().harmless)
