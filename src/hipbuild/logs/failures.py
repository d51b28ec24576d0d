"""The table of known failures, and how its signs are found."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from hipbuild.documents import Table, parse_toml
from hipbuild.logs.blocks import Block, Line

_SPECIAL = re.compile(r"(\{\w+\}|'|…|\$$)")
# Compilers quote by the locale, and JSON escapes that.
_MEANINGS = {"'": "\\\\?['\"`\u2018\u2019]", "…": ".*?", "$": r"\s*$"}


class Failure(Table, frozen=True, kw_only=True):
    kind: str
    signs: tuple[str, ...]
    follows: tuple[str, ...] = ()
    cause: tuple[str, ...]
    cure: tuple[str, ...]


class _Knowledge(Table, frozen=True):
    harmless: tuple[str, ...]
    harmless_after: str
    gpu_signs: tuple[str, ...]
    values: dict[str, str]
    failure: tuple[Failure, ...]


@dataclass(frozen=True)
class Sighting:
    line: int
    text: str
    values: dict[str, str]


@dataclass(frozen=True)
class Sign:
    needle: str
    """Its longest plain part. Looking for that is far quicker than for the pattern."""
    pattern: re.Pattern[str]

    def first_in(self, block: Block) -> Sighting | None:
        for line in block.lines_with(self.needle):
            if (found := self.pattern.search(line.text)) and not is_harmless(line):
                return Sighting(line.number, line.text.strip(), found.groupdict())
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
    return Sign(max(parts[::2], key=len), re.compile(before + pattern + after))


def is_harmless(line: Line) -> bool:
    table = knowledge()
    is_quoted = any(re.search(pattern, line.text) for pattern in table.harmless)
    return is_quoted or table.harmless_after in line.previous
