"""The lists of included files that compilers write for make."""

import os
import re
from collections.abc import Iterable
from pathlib import Path


def read_depfile(path: Path) -> list[str]:
    """Of one rule, whose target is one plain word."""
    text = os.fsdecode(path.read_bytes()).replace("\\\n", " ")
    words = re.findall(r"(?:\\[ #]|\S)+", text, re.ASCII)[1:]
    return [re.sub(r"\\([ #:])|\$(\$)", r"\1\2", word) for word in words]


def write_depfile(path: Path, target: str, names: Iterable[str], *, phony: bool = False) -> None:
    words = list(dict.fromkeys(map(escaped, names)))
    rules = [" \\\n  ".join([f"{target}:", *words]), *(f"{word}:" for word in words[1:] if phony)]
    path.write_bytes(os.fsencode("\n".join(rules) + "\n"))


def escaped(name: str) -> str:
    return name.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")
