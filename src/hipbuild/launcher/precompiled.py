"""Choose the header that a file can be given precompiled, with no change in its meaning."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from hipbuild.launcher.setup import Setup

# A comment that a backslash continues is left to stop the match.
_NOTHING = rb"(?:\s|//[^\n\\]*\n|/\*(?:[^*\\]|\*(?!/))*\*/)*"
_ONCE = rb"#[ \t]*pragma[ \t]+once\b"
_FIRST_INCLUDE = re.compile(
    rb'(?:\xef\xbb\xbf)?%b(?:%b%b)?#[ \t]*include[ \t]*"([^"\n]+)"' % (_NOTHING, _ONCE, _NOTHING)
)
_GUARD = re.compile(
    rb"%b(?:%b|#[ \t]*ifndef[ \t]+(\w+)%b#[ \t]*define[ \t]+\1\b.*#[ \t]*endif%b\Z)"
    % (_NOTHING, _ONCE, _NOTHING, _NOTHING),
    re.DOTALL,
)
_DEEPEST = 8


def header_for(source: str, words: Sequence[str], setup: Setup) -> str | None:
    if not setup.headers or any(word.startswith("-g") and word != "-g0" for word in words):
        return None
    # clang puts a large header of its own before every HIP file, and so before an empty one.
    empty = None if "-nogpuinc" in words else str(setup.empty_header)
    return first_header(source, words, setup.headers) or empty


def first_header(source: str, words: Sequence[str], headers: Sequence[str]) -> str | None:
    """Its path as the compiler would spell it, since `__FILE__` puts that into the code.

    Nothing may come before it but comments, and headers that themselves start with it.
    """
    file = source
    for _ in range(_DEEPEST):
        if not (found := _FIRST_INCLUDE.match(Path(file).read_bytes())):
            break
        folders = [file.rpartition("/")[0] or ".", *search_path(words, "-iquote", "-I")]
        places = (os.path.join(folder, os.fsdecode(found[1])) for folder in folders)  # noqa: PTH118
        if not (file := next(filter(os.path.isfile, places), "")):
            break
        if os.path.realpath(file) in headers:
            # The file includes it once more.
            return file if _GUARD.match(Path(file).read_bytes()) else None
    return None


def search_path(words: Sequence[str], *flags: str) -> Iterator[str]:
    for flag in flags:
        for word, following in pairwise([*words, ""]):
            if word.startswith(flag):
                yield word.removeprefix(flag) or following
