"""Check, without running it, whether a package imports torch before loading its libraries.

The dynamic loader finds torch's libraries, and its bundled ROCm, only after torch is imported.
"""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

_Event = Literal["imports torch", "loads a library"]

_LOADERS = ("CDLL", "LoadLibrary", "dlopen", "load_library")


def imports_torch_first(root: Path, libraries: Sequence[str]) -> bool:
    """Return whether the Python packages in `root` import torch before loading `libraries`.

    `root` is an unpacked wheel, and `libraries` are paths in it. The packages' source is analyzed
    without running it, following imports in the order they appear.
    """
    packages = {name.partition("/")[0] for name in libraries if "/" in name}
    if not all("/" in name for name in libraries):  # Any package may use a top-level module.
        packages |= {path.parent.name for path in root.glob("*/__init__.py")}
    first_events = {
        next(_import_events(root, package, set()), None) for package in sorted(packages)
    }
    return first_events - {None} == {"imports torch"}


def _import_events(root: Path, module: str, seen: set[str]) -> Iterator[_Event]:
    """Yield "imports torch" and "loads a library" as they would occur on importing `module`."""
    if module in seen:
        return
    seen.add(module)
    parent, _, name = module.rpartition(".")
    if parent:
        yield from _import_events(root, parent, seen)
    directory = root.joinpath(*parent.split("."))
    if module in ("torch", "torchvision", "torchaudio"):
        yield "imports torch"
    elif (directory / f"{name}.so").exists() or any(directory.glob(f"{name}.*.so")):
        yield "loads a library"
    elif (directory / name / "__init__.py").is_file():
        yield from _execution_events(root, _parsed(directory / name / "__init__.py"), module, seen)
    elif (directory / f"{name}.py").is_file():
        yield from _execution_events(root, _parsed(directory / f"{name}.py"), parent, seen)


def _execution_events(root: Path, node: ast.AST, package: str, seen: set[str]) -> Iterator[_Event]:
    if _is_a_load(node):
        yield "loads a library"
    for module in _imported_by(node, package):
        yield from _import_events(root, module, seen)
    is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)
    # Assume that a function is not called, unless it loads a library.
    is_uncalled = isinstance(node, ast.FunctionDef) and not any(map(_is_a_load, ast.walk(node)))
    if not (is_for_types or is_uncalled):
        children = list(ast.iter_child_nodes(node))
        children.sort(key=lambda child: isinstance(child, ast.FunctionDef | ast.ClassDef))
        for child in children:
            yield from _execution_events(root, child, package, seen)


def _imported_by(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    above = package.rsplit(".", node.level - 1)[0] if node.level else ""
    base = ".".join(filter(None, (above, node.module)))
    return [base, *(f"{base}.{alias.name}" for alias in node.names if alias.name != "*")]


def _is_a_load(node: ast.AST) -> bool:
    called = node.func if isinstance(node, ast.Call) else None
    return getattr(called, "attr", getattr(called, "id", None)) in _LOADERS


def _parsed(file: Path) -> ast.AST:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError):  # It may be for a newer Python.
        return ast.Pass()
