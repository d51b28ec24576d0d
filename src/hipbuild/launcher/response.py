"""Response files: `@FILE` stands for the arguments in FILE."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

# Unlike a shell, compilers let a backslash escape any character, also within quotes.
_PIECE = r"""\\([^\n\r])|"((?:\\.|[^"\\])+)"|'((?:\\.|[^'\\])+)'|([^\s\\"'\0\ufeff])"""
_WORD = re.compile(rf"(?:{_PIECE})+", re.ASCII)


def expand_response_files(words: Sequence[str]) -> Iterator[str]:
    """Yield `words` with each response file's arguments in its place.

    One that is missing, named by another, or written in a way that compilers differ on stays.
    """
    for word in words:
        if not (word.startswith("@") and Path(word[1:]).is_file()):
            yield word
            continue
        text = os.fsdecode(Path(word[1:]).read_bytes())
        if _WORD.sub("", text).strip():
            yield word
        else:
            yield from (_unquoted(found[0]) for found in _WORD.finditer(text))


def _unquoted(word: str) -> str:
    pieces = re.findall(_PIECE, word, re.ASCII)
    return "".join(
        escaped + re.sub(r"\\(.)", r"\1", double + single) + plain
        for escaped, double, single, plain in pieces
    )
