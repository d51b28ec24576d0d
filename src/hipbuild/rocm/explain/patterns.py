"""The patterns that describe messages in a log. kinds/README.md describes their syntax."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import product

from hipbuild.rocm.explain.blocks import Block

_CHOICE = re.compile(r"<([^<>]*\|[^<>]*)>")
_SPECIAL = re.compile(r"(\{\w+\}| … |[…' -]|^\^|\$$)")
_OPEN_ENDED = re.compile(r"\{\w+\}|(?<! )…|…(?! )")
_LOWERCASE_VALUES = ("target", "component")
# Every repetition is bounded, so that a search takes linear time for any log.
_REGEX_OF_SPECIAL = {
    # A line may be wrapped at any space, even inside a box.
    " ": r"[\s│]{1,100}",
    "-": r"-(?:\n {0,20})?",
    # A compiler's quotation marks depend on the locale, and JSON escapes them.
    "'": "\\\\?['\"`\u2018\u2019]",
    "…": r"[^\r\n]{0,300}?",
    " … ": r"\s(?s:.{0,300}?)(?<=\s)",
    "^": r"(?<![^\r\n]) {0,20}",
    "$": r"[ \t]{0,100}(?![^\r\n])",
}


def expand_choices(text: str) -> list[str]:
    """Expand the alternatives in a pattern: `<pip|uv> add` gives `pip add` and `uv add`."""
    parts = _CHOICE.split(text)  # The parts at odd indexes are choices.
    options = (part.split("|") if index % 2 else [part] for index, part in enumerate(parts))
    return list(map("".join, product(*options)))


class Pattern:
    """A pattern for one log message, after `<a|b>` alternatives have been expanded.

    There are thousands of patterns, so a pattern's regular expression is compiled only if a log
    contains all of its literal words.
    """

    def __init__(self, text: str, value_regexes: Mapping[str, str]) -> None:
        self.text = text.lower()
        self._value_regexes = value_regexes
        # Letters next to a placeholder may be part of a longer word.
        runs = re.findall(r"[a-zX]+", _OPEN_ENDED.sub("X", self.text))
        self.words = frozenset(run.encode() for run in runs if "X" not in run)

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """The pattern as a regular expression, to be matched against lowercase text."""
        # Without this, a leading placeholder would be tried at each letter of a long word.
        start_of_word = "(?<![a-z0-9])" if self.text[0] == "{" and self.words else ""
        end_of_word = "(?![a-z0-9])" if self.text[-1].isalnum() else ""
        return re.compile(start_of_word + self._translate(self._parts) + end_of_word, re.ASCII)

    @cached_property
    def _parts(self) -> list[str]:
        """The pattern split into literal text (even indexes) and special syntax (odd indexes)."""
        return _SPECIAL.split(self.text)

    @cached_property
    def _literals(self) -> list[str]:
        return sorted(filter(None, self._parts[::2]), key=len, reverse=True)

    @cached_property
    def _tails(self) -> list[re.Pattern[str]]:
        """Regular expressions for the end of the pattern, from its longest and its first literal.

        A text that does not match them cannot match the whole pattern.
        """
        parts = self._parts
        literals = [index for index in range(0, len(parts), 2) if parts[index]] or [0]
        longest = max(literals, key=lambda index: len(parts[index]))
        starts = filter(None, dict.fromkeys((longest, literals[0])))
        return [re.compile(self._translate(parts[start:]), re.ASCII) for start in starts]

    def _may_be_in(self, block: Block) -> bool:
        # It is much faster to search for literal text, or for a regex that starts with some.
        has_literals = all(map(block.contains, self._literals))
        return has_literals and all(tail.search(block.lowered) for tail in self._tails)

    def _translate(self, parts: list[str]) -> str:
        return "".join(
            self._translate_special(part) if index % 2 else re.escape(part)
            for index, part in enumerate(parts)
        )

    def _translate_special(self, special: str) -> str:
        name = special[1:-1]
        return _REGEX_OF_SPECIAL.get(special) or f"(?P<{name}>{self._value_regexes[name]})"

    def matches(self, block: Block) -> Iterator[re.Match[str]]:
        """Yield the pattern's matches in a block of a log.

        Skip a match that starts in the middle of a word, or in text that belongs to a neighboring
        block.
        """
        if not self._may_be_in(block):
            return
        text = block.lowered
        for match in self.regex.finditer(text, block.start):
            start = match.start()
            if start >= block.end:
                return
            if not (start and text[start - 1].isalpha() and text[start].isalpha()):
                yield match


def captured_values(match: re.Match[str], block: Block) -> dict[str, str]:
    """Return the text that each `{placeholder}` of a pattern matched, with line breaks removed."""
    values = {}
    for name in match.re.groupindex:
        text = block.lowered if name in _LOWERCASE_VALUES else block.text
        words = text[match.start(name) : match.end(name)].split()
        values[name.partition("_of_")[0]] = " ".join(words).replace("- ", "-")
    return values


class PatternIndex:
    """Patterns indexed by their longest word, to find quickly which could match a block."""

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self._by_word: dict[bytes, list[Pattern]] = defaultdict(list)
        for pattern in patterns:
            self._by_word[max(pattern.words, key=len, default=b"")].append(pattern)

    def candidates(self, block: Block) -> list[Pattern]:
        """Return the patterns that could match `block`, because it has all their literal words."""
        keys = (b"", *(self._by_word.keys() & block.words))
        indexed = (pattern for key in keys for pattern in self._by_word[key])
        return [pattern for pattern in indexed if pattern.words <= block.words]
