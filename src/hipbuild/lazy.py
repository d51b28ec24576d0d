"""Let a package import each of its modules on first use. A run that builds nothing needs few."""

import importlib
import re
from collections.abc import Callable
from pathlib import Path


def imports_of(package_file: str) -> Callable[[str], object]:
    """A `__getattr__` that carries out the imports which the file states for type checkers."""
    text = Path(package_file).read_text(encoding="utf-8")
    statements = re.findall(r"^ +from (\S+) import (\([^)]*\)|.*)", text, re.MULTILINE)
    homes = {name: module for module, names in statements for name in re.findall(r"\w+", names)}

    def attribute(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"{package_file} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name]), name)

    return attribute
