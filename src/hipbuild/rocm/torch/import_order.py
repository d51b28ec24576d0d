"""Does a package import torch before it loads its own libraries? Nothing of it is run.

Only after that import does the loader know torch's libraries, and the ROCm that came with it.
"""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

_Event = Literal["imports torch", "loads a library"]

_LOADERS = ("CDLL", "LoadLibrary", "dlopen", "load_library")


def imports_torch_first(root: Path, libraries: Sequence[str]) -> bool:
    """Follow the imports of the packages that `libraries` belong to, in the order of their text."""
    packages = {name.partition("/")[0] for name in libraries if "/" in name}
    if not all("/" in name for name in libraries):  # A module at the top serves any package.
        packages |= {path.parent.name for path in root.glob("*/__init__.py")}
    firsts = {next(_importing(root, package, set()), None) for package in sorted(packages)}
    return firsts - {None} == {"imports torch"}


def _importing(root: Path, module: str, seen: set[str]) -> Iterator[_Event]:
    """Yield what happens when a module is imported, after the packages above it."""
    if module in seen:
        return
    seen.add(module)
    parent, _, name = module.rpartition(".")
    if parent:
        yield from _importing(root, parent, seen)
    folder = root.joinpath(*parent.split("."))
    if module in ("torch", "torchvision", "torchaudio"):
        yield "imports torch"
    elif (folder / f"{name}.so").exists() or any(folder.glob(f"{name}.*.so")):
        yield "loads a library"
    elif (folder / name / "__init__.py").is_file():
        yield from _running(root, _parsed(folder / name / "__init__.py"), module, seen)
    elif (folder / f"{name}.py").is_file():
        yield from _running(root, _parsed(folder / f"{name}.py"), parent, seen)


def _running(root: Path, node: ast.AST, package: str, seen: set[str]) -> Iterator[_Event]:
    if _is_a_load(node):
        yield "loads a library"
    for module in _imported_by(node, package):
        yield from _importing(root, module, seen)
    is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)
    # A function may never be called, unless it is the one that loads the library.
    is_uncalled = isinstance(node, ast.FunctionDef) and not any(map(_is_a_load, ast.walk(node)))
    if not (is_for_types or is_uncalled):
        children = list(ast.iter_child_nodes(node))
        children.sort(key=lambda child: isinstance(child, ast.FunctionDef | ast.ClassDef))
        for child in children:
            yield from _running(root, child, package, seen)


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
