"""Find a wheel's extension modules, and check that each has its init function.

This only reads files, so it works for any Python version. A library that ctypes or torch loads may
be named like a module without being one.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path, PurePosixPath

from hipbuild.base.wording import format_list
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.tables import read_symbols

# A package's directories cannot have a dot in their names.
_MODULE_FILE = re.compile(r"(?P<path>[^.]+)(\.(?P<tag>abi3[\w-]*|cpython-[\w-]+))?\.so")
# Also matches the mangled name that results from a missing `extern "C"`.
_INIT_FUNCTION = re.compile(r"(_Z\d+)?(PyInit|PyModExport)U?_")
_CREATES_A_MODULE = {"PyModule_Create2", "PyModuleDef_Init"}


@dataclass(frozen=True, kw_only=True)
class Module:
    """An extension module of a wheel."""

    name: str
    binary: Binary
    tag: str | None
    """The ABI tag in the file name, such as abi3 or cpython-312-x86_64-linux-gnu."""
    problem: str | None
    """Why the module cannot be imported by any Python, or None."""


def find_modules(artifact: OpenArtifact) -> list[Module]:
    """Return a wheel's extension modules, including any with a missing or wrong init function."""
    modules = []
    for binary in artifact.in_use if artifact.wheel else ():
        file = _MODULE_FILE.fullmatch(binary.name)
        if not (file and binary.linkage):
            continue
        name = file["path"].removesuffix("/__init__").replace("/", ".")
        expected = _expected_init_functions(name)
        problem = None
        if _init_functions_in(artifact, binary).isdisjoint(expected):
            if not _is_meant_as_module(artifact, binary, name, has_tag=bool(file["tag"])):
                continue
            others = format_list(sorted(_own_init_functions(artifact, binary))) or "none"
            problem = (
                f"{binary.name} does not export {expected[0]} (init functions found: {others})"
            )
        modules.append(Module(name=name, binary=binary, tag=file["tag"], problem=problem))
    return modules


def _expected_init_functions(module: str) -> list[str]:
    # PEP 489 and PEP 793 define these names.
    last = module.rpartition(".")[2]
    suffix = f"_{last}" if last.isascii() else f"U_{last.encode('punycode').decode()}"
    return [f"{kind}{suffix}".replace("-", "_") for kind in ("PyInit", "PyModExport")]


def _symbols(artifact: OpenArtifact, binary: Binary, *, defined: bool) -> set[str]:
    symbols = read_symbols(artifact.root / binary.name)
    return {s.name.decode(errors="replace") for s in symbols if bool(s.section) == defined}


def _own_init_functions(artifact: OpenArtifact, binary: Binary) -> set[str]:
    return set(filter(_INIT_FUNCTION.match, _symbols(artifact, binary, defined=True)))


def _init_functions_in(artifact: OpenArtifact, binary: Binary) -> set[str]:
    # Python also finds the function in a library that the module links.
    found = _own_init_functions(artifact, binary)
    if binary.linkage and not found:
        for other in artifact.in_use:
            if other.linkage and PurePosixPath(other.name).name in binary.linkage.needed:
                found |= _own_init_functions(artifact, other)
    return found


def _is_meant_as_module(
    artifact: OpenArtifact, binary: Binary, name: str, *, has_tag: bool
) -> bool:
    """Guess whether a library without the expected init function is a broken extension module."""
    file_name = PurePosixPath(binary.name).name
    if file_name.startswith("__init__."):
        return True
    if has_tag and _is_imported(name, artifact.root):
        return True
    is_linked = any(b.linkage and file_name in b.linkage.needed for b in artifact.in_use)
    if is_linked or binary not in artifact.linked or (file_name.startswith("lib") and not has_tag):
        return False
    makes_module = not _CREATES_A_MODULE.isdisjoint(_symbols(artifact, binary, defined=False))
    return makes_module or bool(_own_init_functions(artifact, binary))


def _is_imported(module: str, root: Path) -> bool:
    """Return whether a Python file in the wheel imports `module` outside any `if` or `try`."""
    last = module.rpartition(".")[2]
    for path in filter(Path.is_file, root.rglob("*.py")):
        source = path.read_text(encoding="utf-8-sig", errors="replace")
        if last in source:
            package = ".".join(path.relative_to(root).parent.parts)
            # The file may be for another Python version, or may not be part of a package.
            with suppress(SyntaxError, ValueError, ImportError):
                if module in _imports_of(source, package):
                    return True
    return False


def _imports_of(source: str, package: str) -> Iterator[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        statements = ast.parse(source).body
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            dots = "." * statement.level
            origin = resolve_name(f"{dots}{statement.module or ''}", package)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in statement.names)
