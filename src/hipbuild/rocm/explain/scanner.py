"""Scan a log once for known failures, its first error, and facts such as the GPU model."""

import functools
import re
from dataclasses import dataclass

from hipbuild.rocm.explain.blocks import MARGIN, Block
from hipbuild.rocm.explain.first_error import FirstError, is_harmless
from hipbuild.rocm.explain.patterns import Pattern, PatternIndex, captured_values
from hipbuild.rocm.explain.tables import (
    FactSource,
    FailureKind,
    Tables,
    load_tables,
    parse_patterns,
)

MAX_QUOTE_LENGTH = 400
_MAX_VALUES_PER_FACT = 8


@dataclass(frozen=True)
class Occurrence:
    """The first match of a pattern in a log."""

    line: int
    text: str
    values: dict[str, str]
    package: str | None
    """The Python package that was probably involved, judging by the last file path so far."""


class _AllPatterns:
    """Every pattern in the data files, mapped to the failure or the fact that it detects."""

    def __init__(self, tables: Tables) -> None:
        self.general = {kind.kind: parse_patterns(kind.patterns) for kind in tables.failure}
        self.with_rocm = {
            kind.kind: self.general[kind.kind] + parse_patterns(kind.rocm_patterns)
            for kind in tables.failure
        }
        self.kind_of = {
            pattern: kind for kind in tables.failure for pattern in self.with_rocm[kind.kind]
        }
        self.source_of = {
            pattern: source for source in tables.fact for pattern in parse_patterns(source.patterns)
        }
        self.preferred_to = {
            source: [earlier for earlier in tables.fact[:index] if earlier.name == source.name]
            for index, source in enumerate(tables.fact)
        }
        self.package_paths = parse_patterns(tables.package_paths)
        self.index = PatternIndex([*self.kind_of, *self.source_of])


@functools.cache
def _all_patterns() -> _AllPatterns:
    return _AllPatterns(load_tables())


class LogScanner:
    """Matches all known patterns against a log, block by block, in constant memory."""

    def __init__(self) -> None:
        self.first_error = FirstError()
        self._patterns = _all_patterns()
        self._occurrences: dict[Pattern, Occurrence] = {}
        # For each source of a fact, the values that were seen, with their line numbers.
        self._values: dict[FactSource, dict[str, int]] = {
            source: {} for source in load_tables().fact
        }

    def feed(self, block: Block) -> None:
        """Scan the log's next block."""
        self.first_error.feed(block)
        for pattern in self._patterns.index.candidates(block):
            if pattern in self._patterns.source_of:
                self._record_fact(pattern, block)
            elif pattern not in self._occurrences:
                self._record_failure(pattern, block)

    def occurrences_of(self, kind: FailureKind, *, shows_rocm: bool) -> list[Occurrence]:
        """Return the first match in the log of each pattern for one kind of failure.

        Set `shows_rocm` if the log is known to be from an AMD machine, to include the kind's
        `rocm_patterns`. The matches are in the order in which the patterns are listed.
        """
        patterns = (self._patterns.with_rocm if shows_rocm else self._patterns.general)[kind.kind]
        return [self._occurrences[each] for each in patterns if each in self._occurrences]

    def facts(self) -> dict[str, list[str]]:
        """Return the values seen in the log for each fact, such as `torch`, in log order.

        facts.toml may list several ways to detect a fact. Only the first that matched is used.
        """
        facts: dict[str, list[str]] = {}
        for source, lines in self._values.items():
            if lines:
                facts.setdefault(source.name, sorted(lines, key=lines.__getitem__))
        return facts

    def _record_fact(self, pattern: Pattern, block: Block) -> None:
        source = self._patterns.source_of[pattern]
        lines = self._values[source]
        has_better_source = any(self._values[each] for each in self._patterns.preferred_to[source])
        if has_better_source or (lines and (source.value or block.is_rejoined)):
            return
        distinct: dict[tuple[str, ...], re.Match[str]] = {}
        for match in pattern.matches(block):
            distinct.setdefault(match.groups(), match)
        for match in distinct.values():
            if len(lines) < _MAX_VALUES_PER_FACT:
                value = source.value or captured_values(match, block)[source.capture or source.name]
                lines.setdefault(value, block.line_number(match.start()))

    def _record_failure(self, pattern: Pattern, block: Block) -> None:
        kind = self._patterns.kind_of[pattern]
        end = 0
        for match in pattern.matches(block):
            if match.start() < end:
                continue
            start, end = block.lines_around(*match.span(), MAX_QUOTE_LENGTH)
            if _is_real_failure(kind, block, start, end):
                self._occurrences[pattern] = Occurrence(
                    line=block.line_number(match.start()),
                    text=_quote(block, start, end, match),
                    values=captured_values(match, block),
                    package=self._package_before(block, end),
                )
                return

    def _package_before(self, block: Block, end: int) -> str | None:
        start = max(0, end - MARGIN)
        matches = (
            match
            for pattern in self._patterns.package_paths
            for match in pattern.regex.finditer(block.lowered, start, end)
        )
        last = max(matches, key=re.Match.end, default=None)
        return captured_values(last, block)["package"] if last else None


def _is_real_failure(kind: FailureKind, block: Block, start: int, end: int) -> bool:
    if kind.unless and re.search(kind.unless, block.text[start:end]):
        return False
    first_line_end = block.text.find("\n", start, end)
    end = end if first_line_end < 0 else first_line_end
    return kind.also_in_warnings or not is_harmless(block, start, end)


def _quote(block: Block, start: int, end: int, match: re.Match[str]) -> str:
    """Return the log lines around a match as one line, to show to the user.

    If the text is too long, its beginning is dropped so that the match stays visible.
    """
    if match.end() - start > MAX_QUOTE_LENGTH:
        space = block.text.find(" ", match.end() - MAX_QUOTE_LENGTH, match.start())
        start = space if space >= 0 else match.start()
    return " ".join(line.strip() for line in block.text[start:end].splitlines())
