"""Read and write the dependency files in which compilers list included files for make."""

import os
import re
from collections.abc import Iterable
from pathlib import Path


def depfile_flags(command: list[str], depfile: Path) -> list[str]:
    """Return the flags that make `command` list every file that it reads in `depfile`."""
    if "--offload-device-only" not in command:
        return ["-MD", "-MF", str(depfile), "-MT", "pass"]
    # For a device pass the driver ignores -MD, so pass the options to cc1 directly.
    options = ("-dependency-file", str(depfile), "-MT", "pass", "-sys-header-deps")
    return [argument for option in options for argument in ("-Xclang", option)]


def read_depfile(path: Path) -> list[str]:
    """Return the prerequisites in a depfile that has a single rule with a simple target."""
    text = os.fsdecode(path.read_bytes()).replace("\\\n", " ")
    prerequisites = re.findall(r"(?:\\[ #]|\S)+", text, re.ASCII)[1:]
    return [re.sub(r"\\([ #:])|\$(\$)", r"\1\2", name) for name in prerequisites]


def write_depfile(path: Path, target: str, names: Iterable[str], *, phony: bool = False) -> None:
    """Write a make rule to `path` which says that `target` depends on `names`.

    With `phony`, each header gets an empty rule too, as with -MP.
    """
    prerequisites = list(dict.fromkeys(map(escaped, names)))
    rules = [" \\\n  ".join([f"{target}:", *prerequisites])]
    if phony:
        rules += [f"{name}:" for name in prerequisites[1:]]
    path.write_bytes(os.fsencode("\n".join(rules) + "\n"))


def escaped(name: str) -> str:
    """Escape a file name for use in a makefile."""
    return name.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")
