"""Choose the header that a file can be given precompiled, with no change in its meaning."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hipbuild.builder.launcher.scan import Scan
from hipbuild.builder.launcher.setup import Setup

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


def asks_for_debugging(words: Sequence[str]) -> bool:
    """Tell whether a command puts debug information into its object."""
    return any(word.startswith("-g") and word != "-g0" for word in words)


def header_for(source: str, words: Sequence[str], scanned: Scan, setup: Setup) -> str | None:
    """Return the header to precompile for a HIP file, if the recipe asks for that."""
    if not setup.headers or asks_for_debugging(words):
        return None
    # clang puts a large header of its own before every HIP file, and so before an empty one.
    empty = None if "-nogpuinc" in words else str(setup.empty_header)
    return _first_header(source, scanned.entered_files(), setup.headers) or empty


def _first_header(source: str, entered: Iterable[str], headers: Sequence[str]) -> str | None:
    """Return the one of `headers` that `source` starts with, spelt as the compiler spells it.

    Nothing may come before it but comments, and headers that themselves start with it.
    """
    includer = source
    for file in entered:
        directive = _FIRST_INCLUDE.match(Path(includer).read_bytes())
        if not (directive and f"/{file}".endswith(f"/{os.fsdecode(directive[1])}")):
            return None
        if os.path.realpath(file) in headers:
            # The source includes it once more, which must then do nothing.
            return file if _GUARD.match(Path(file).read_bytes()) else None
        includer = file
    return None
