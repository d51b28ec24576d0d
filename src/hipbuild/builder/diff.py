"""One file's change, as `git diff` writes it."""

import difflib
import os
from typing import Literal, NamedTuple

Mode = Literal["100644", "100755", "120000"]
LINK: Mode = "120000"


class State(NamedTuple):
    mode: Mode
    content: bytes


def obstacle(name: str, old: State | None, new: State | None) -> str | None:
    """Why no patch can hold this change."""
    if not name.isprintable():
        return "has a name that a patch cannot hold"
    if old and LINK in (old.mode, new and new.mode):
        return "is or was a link, and only a new link can be saved"
    is_mode_only = old and new and old.content == new.content
    if not is_mode_only and any(b"\0" in state.content for state in (old, new) if state):
        return "is binary or too large"
    return None


def diff(name: str, old: State | None, new: State | None) -> bytes:
    head = f"diff --git a/{name} b/{name}\n"
    if old and new:
        head += f"old mode {old.mode}\nnew mode {new.mode}\n" * (old.mode != new.mode)
    elif only := old or new:
        head += f"{'new' if new else 'deleted'} file mode {only.mode}\n"
    # The tab ends a name that has spaces.
    first, second = (
        os.fsencode(f"{side}/{name}" + "\t" * (" " in name)) if state else b"/dev/null"
        for side, state in (("a", old), ("b", new))
    )
    lines = difflib.diff_bytes(difflib.unified_diff, _lines(old), _lines(new), first, second)
    unended = b"\n\\ No newline at end of file\n"
    body = (line if line.endswith(b"\n") else line + unended for line in lines)
    return os.fsencode(head) + b"".join(body)


def _lines(state: State | None) -> list[bytes]:
    """As git counts them: a lone CR ends no line."""
    *whole, last = (state.content if state else b"").split(b"\n")
    return [line + b"\n" for line in whole] + [last] * bool(last)
