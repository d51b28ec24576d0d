"""The lists of included files that compilers write for make."""

import os
import re
from collections.abc import Iterable
from pathlib import Path


def depfile_flags(command: list[str], depfile: Path) -> list[str]:
    """Return the flags that make `command` list every file that it reads in `depfile`."""
    if "--offload-device-only" not in command:
        return ["-MD", "-MF", str(depfile), "-MT", "pass"]
    # The driver writes none for a device pass.
    words = ("-dependency-file", str(depfile), "-MT", "pass", "-sys-header-deps")
    return [each for word in words for each in ("-Xclang", word)]


def read_depfile(path: Path) -> list[str]:
    """Return the files of a depfile that has one rule, whose target is one plain word."""
    text = os.fsdecode(path.read_bytes()).replace("\\\n", " ")
    words = re.findall(r"(?:\\[ #]|\S)+", text, re.ASCII)[1:]
    return [re.sub(r"\\([ #:])|\$(\$)", r"\1\2", word) for word in words]


def write_depfile(path: Path, target: str, names: Iterable[str], *, phony: bool = False) -> None:
    """Write one rule. With `phony`, each header gets an empty rule too, as with -MP."""
    words = list(dict.fromkeys(map(escaped, names)))
    rules = [" \\\n  ".join([f"{target}:", *words])]
    if phony:
        rules += [f"{word}:" for word in words[1:]]
    path.write_bytes(os.fsencode("\n".join(rules) + "\n"))


def escaped(name: str) -> str:
    """Return a file's name as make reads it."""
    return name.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")
