"""One pass over a log, which notes its facts, the signs of failures and its first error."""

import functools
import re
from dataclasses import dataclass

from hipbuild.rocm.explain.blocks import MARGIN, Block
from hipbuild.rocm.explain.failures import FactSource, FailureKind, Knowledge, knowledge, signs_of
from hipbuild.rocm.explain.first_error import FirstError, is_harmless
from hipbuild.rocm.explain.signs import Sign, SignIndex, values_of

_WIDEST_QUOTE = 400
_MOST_VALUES = 8


@dataclass(frozen=True)
class Sighting:
    """The first place where a log shows a sign."""

    line: int
    text: str
    values: dict[str, str]
    package: str | None
    """The package whose file was named last, up to the end of that line."""


class _Signs:
    """Every sign of the tables, and what each belongs to."""

    def __init__(self, tables: Knowledge) -> None:
        self.plain = {kind.kind: signs_of(kind.signs) for kind in tables.failure}
        self.with_rocm = {
            kind.kind: self.plain[kind.kind] + signs_of(kind.rocm_signs) for kind in tables.failure
        }
        self.kind_of = {sign: kind for kind in tables.failure for sign in self.with_rocm[kind.kind]}
        self.source_of = {sign: each for each in tables.fact for sign in signs_of(each.signs)}
        self.sources_before = {
            source: [each for each in tables.fact[:place] if each.name == source.name]
            for place, source in enumerate(tables.fact)
        }
        self.package_paths = signs_of(tables.package_paths)
        self.index = SignIndex([*self.kind_of, *self.source_of])


@functools.cache
def _signs() -> _Signs:
    return _Signs(knowledge())


class LogReading:
    """What has been seen in a log so far. It does not grow with the log."""

    def __init__(self) -> None:
        self.first_error = FirstError()
        self._signs = _signs()
        self._sightings: dict[Sign, Sighting] = {}
        self._values: dict[FactSource, dict[str, int]] = {each: {} for each in knowledge().fact}

    def feed(self, block: Block) -> None:
        """Take the log's next block."""
        self.first_error.feed(block)
        for sign in self._signs.index.candidates(block):
            if sign in self._signs.source_of:
                self._note_fact(sign, block)
            elif sign not in self._sightings:
                self._note_failure(sign, block)

    def sightings_of(self, kind: FailureKind, *, shows_rocm: bool) -> list[Sighting]:
        """Return where the signs of a kind were seen, in the order of the table."""
        signs = (self._signs.with_rocm if shows_rocm else self._signs.plain)[kind.kind]
        return [self._sightings[sign] for sign in signs if sign in self._sightings]

    def facts(self) -> dict[str, list[str]]:
        """Return the values of each fact in the log's order, from the first source that has any."""
        found: dict[str, list[str]] = {}
        for source, lines in self._values.items():
            if lines:
                found.setdefault(source.name, sorted(lines, key=lines.__getitem__))
        return found

    def _note_fact(self, sign: Sign, block: Block) -> None:
        source = self._signs.source_of[sign]
        lines = self._values[source]
        if self._is_outranked(source) or (lines and (source.value or block.is_rejoined)):
            return
        distinct: dict[tuple[str, ...], re.Match[str]] = {}
        for found in sign.matches(block):
            distinct.setdefault(found.groups(), found)
        for found in distinct.values():
            if len(lines) < _MOST_VALUES:
                value = source.value or values_of(found, block)[source.takes or source.name]
                lines.setdefault(value, block.line_number(found.start()))

    def _is_outranked(self, source: FactSource) -> bool:
        return any(self._values[each] for each in self._signs.sources_before[source])

    def _note_failure(self, sign: Sign, block: Block) -> None:
        kind, end = self._signs.kind_of[sign], 0
        for found in sign.matches(block):
            if found.start() < end:
                continue
            start, end = block.lines_around(*found.span(), _WIDEST_QUOTE)
            if _counts(kind, block, start, end):
                self._sightings[sign] = Sighting(
                    line=block.line_number(found.start()),
                    text=_quote(block, start, end, found),
                    values=values_of(found, block),
                    package=self._package_before(block, end),
                )
                return

    def _package_before(self, block: Block, end: int) -> str | None:
        start = max(0, end - MARGIN)
        paths = (
            sign.pattern.finditer(block.lowered, start, end) for sign in self._signs.package_paths
        )
        last = max((found for each in paths for found in each), key=re.Match.end, default=None)
        return values_of(last, block)["package"] if last else None


def _counts(kind: FailureKind, block: Block, start: int, end: int) -> bool:
    if kind.unless and re.search(kind.unless, block.text[start:end]):
        return False
    first_line_end = block.text.find("\n", start, end)
    end = end if first_line_end < 0 else first_line_end
    return kind.also_in_warnings or not is_harmless(block, start, end)


def _quote(block: Block, start: int, end: int, found: re.Match[str]) -> str:
    """Return a match's lines as one. Of a long line, the part that ends with the match is kept."""
    if found.end() - start > _WIDEST_QUOTE:
        space = block.text.find(" ", found.end() - _WIDEST_QUOTE, found.start())
        start = space if space >= 0 else found.start()
    return " ".join(line.strip() for line in block.text[start:end].splitlines())
