"""Signs: the short patterns that describe a message. kinds/README.md has their form."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import product

from hipbuild.rocm.explain.blocks import Block

_CHOICE = re.compile(r"<([^<>]*\|[^<>]*)>")
_MARK = re.compile(r"(\{\w+\}| … |[…' -]|^\^|\$$)")
_OPEN_ENDED = re.compile(r"\{\w+\}|(?<! )…|…(?! )")
_IN_LOWER_CASE = ("target", "component")
# Every repeat is bounded, so that a search takes linear time whatever the log holds.
_MEANINGS = {
    # A line may be wrapped at any space, also inside a box.
    " ": r"[\s│]{1,100}",
    "-": r"-(?:\n {0,20})?",
    # Compilers quote by the locale, and JSON escapes that.
    "'": "\\\\?['\"`\u2018\u2019]",
    "…": r"[^\r\n]{0,300}?",
    " … ": r"\s(?s:.{0,300}?)(?<=\s)",
    "^": r"(?<![^\r\n]) {0,20}",
    "$": r"[ \t]{0,100}(?![^\r\n])",
}


def spellings(text: str) -> list[str]:
    """Return a sign once for each way to take its choices, such as `<pip|uv>`."""
    parts = _CHOICE.split(text)  # Plain text, and a choice between each two.
    options = (part.split("|") if place % 2 else [part] for place, part in enumerate(parts))
    return list(map("".join, product(*options)))


class Sign:
    """One spelling of a message. Its pattern is compiled only if a log has all of its words."""

    def __init__(self, text: str, value_patterns: Mapping[str, str]) -> None:
        self.text = text.lower()
        self._value_patterns = value_patterns
        # Letters that touch a value may be part of a longer word.
        runs = re.findall(r"[a-zX]+", _OPEN_ENDED.sub("X", self.text))
        self.words = frozenset(run.encode() for run in runs if "X" not in run)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """The regular expression, which is for text in lower case."""
        # Else a value would be tried at each letter of a long word.
        start_of_word = "(?<![a-z0-9])" if self.text[0] == "{" and self.words else ""
        end_of_word = "(?![a-z0-9])" if self.text[-1].isalnum() else ""
        return re.compile(start_of_word + self._expression(self._parts) + end_of_word, re.ASCII)

    @cached_property
    def _parts(self) -> list[str]:
        """Plain text, and a mark between each two."""
        return _MARK.split(self.text)

    @cached_property
    def _plain_parts(self) -> list[str]:
        return sorted(filter(None, self._parts[::2]), key=len, reverse=True)

    @cached_property
    def _tail(self) -> re.Pattern[str]:
        """The pattern from its first plain text on."""
        first = next((place for place in range(0, len(self._parts), 2) if self._parts[place]), 0)
        return re.compile(self._expression(self._parts[first:]), re.ASCII)

    def _may_be_in(self, text: str) -> bool:
        # Plain text, and a pattern that begins with some, are far quicker to look for.
        has_parts = all(part in text for part in self._plain_parts)
        return has_parts and bool(self._parts[0] or self._tail.search(text))

    def _expression(self, parts: list[str]) -> str:
        pieces = (self._meaning(p) if place % 2 else re.escape(p) for place, p in enumerate(parts))
        return "".join(pieces)

    def _meaning(self, mark: str) -> str:
        name = mark[1:-1]
        return _MEANINGS.get(mark) or f"(?P<{name}>{self._value_patterns[name]})"

    def matches(self, block: Block) -> Iterator[re.Match[str]]:
        """Yield each match that begins in the block's own part, and not in the middle of a word."""
        text = block.lowered
        if not self._may_be_in(text):
            return
        for found in self.pattern.finditer(text, block.start):
            start = found.start()
            if start >= block.end:
                return
            if not (start and text[start - 1].isalpha() and text[start].isalpha()):
                yield found


def values_of(found: re.Match[str], block: Block) -> dict[str, str]:
    """Return the values that a match names, each on one line."""
    values = {}
    for name in found.re.groupindex:
        text = block.lowered if name in _IN_LOWER_CASE else block.text
        words = text[found.start(name) : found.end(name)].split()
        values[name.partition("_of_")[0]] = " ".join(words).replace("- ", "-")
    return values


class SignIndex:
    """Signs by their longest word, so that a block is searched only for those that it may have."""

    def __init__(self, signs: Iterable[Sign]) -> None:
        self._by_word: dict[bytes, list[Sign]] = defaultdict(list)
        for sign in signs:
            self._by_word[max(sign.words, key=len, default=b"")].append(sign)

    def candidates(self, block: Block) -> list[Sign]:
        """Return the signs whose words are all in the block."""
        keys = (b"", *(self._by_word.keys() & block.words))
        return [sign for key in keys for sign in self._by_word[key] if sign.words <= block.words]
