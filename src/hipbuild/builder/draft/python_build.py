"""Read a Python package's build: pyproject.toml, setup.py and the modules that it imports."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard

from packaging.utils import canonicalize_name

from hipbuild.base.toml import read_toml
from hipbuild.builder.draft.reading import (
    PRESET_TARGET_VARIABLES,
    facts,
    is_negative,
    read_start,
    without_comments,
)

# setup.py, and the build hooks of Hatch, PDM and Poetry.
_ENTRY_POINTS = ("setup.py", "hatch_build.py", "pdm_build.py", "build.py")
# A build script that imports its own package would otherwise lead to all of that package.
_MAX_SCRIPTS = 40
_READS_VARIABLE = re.compile(
    r"""(?i:env|flag|bool|enabled)[\w.]*\s*[(\[]\s*["'](\w+)["']"""
    r"""|["'](\w+)["']\s+(?:not\s+)?in\s+(?:os\.)?environ"""
)
_HIP_VARIABLE = r"(\w+_)?((USE|WITH|ENABLE|BUILD|FORCE)_(HIP|ROCM)|(HIP|ROCM)_(ENABLED?|BUILD))"
_CUDA_VARIABLE = r"(\w+_)?(FORCE|BUILD|WITH|USE|ENABLE)_(?!NO_|ONLY_CPU)(\w+_)?CUDA"
_TARGETS_VARIABLE = r"\w*(HIP|ROCM|AMDGPU|GFX)\w*_(ARCH\w*|TARGETS?)"
_PURE_BACKENDS = re.compile(r"(setuptools|flit|poetry|hatchling|pdm|uv_build)(\b|_core)")
# Anything with which one of those backends can be made to run a compiler.
_MAY_COMPILE = re.compile(
    r"(?i)ext[_-]?modules|extension\b|cmdclass|distclass|cffi_modules|rust|cmake|skbuild|hooks"
    r"|subprocess|os\.system|\bscript\s*=|\bbuild\s*=|\*\*\w|hipcc|nvcc"
)
_CHECKS_CUDA_TOOLKIT = re.compile(
    r"""CUDA_HOME|version\.cuda|nvcc["',\s]+(-V|--version)"""
    # `call(["nvcc"])` or `which("nvcc")`, but not the key in `extra_compile_args["nvcc"]`.
    r"""|\b(call|run|Popen|check_\w+|system|which|find_executable)\([\s\[(]*["'](which )?nvcc\b"""
)
_SUPPORTS_ROCM = re.compile(r"version\.hip|IS_HIP_EXTENSION|hipcc|ROCM_(HOME|PATH|VERSION)|_ROCM\b")


@dataclass(frozen=True)
class _Import:
    module: str
    """The dotted name. `from a import b` gives `a.b`, whether or not `b` is a module."""
    level: int
    """The number of leading dots of a relative import."""
    is_optional: bool
    """Whether the script continues if the import fails."""
    is_unconditional: bool
    """Whether the import is at the top level of the script, outside any `if` or function."""


class PythonBuild:
    """The build configuration of the Python package in a directory. No script is run."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        file = directory / "pyproject.toml"
        self.pyproject = read_toml(file, code="bad-project") if file.is_file() else {}
        self.setup_py = read_start(directory / "setup.py")
        build_system = self.pyproject.get("build-system")
        self._build_system: dict[str, Any] = build_system if isinstance(build_system, dict) else {}
        self._backend = str(self._build_system.get("build-backend", "setuptools"))

    @cached_property
    def text(self) -> str:
        """The text of setup.py, other build hooks and the modules they import, without comments."""
        return "\n".join(without_comments(read_start(path)) for path in self._scripts)

    @property
    def uses_torch(self) -> bool:
        """Whether the build needs torch, declared or not."""
        imported = (each.module for each in self._imports if each.is_unconditional)
        imports_torch = any(module.partition(".")[0] == "torch" for module in imported)
        return imports_torch or "cpp_extension" in self.text or "torch" in self._declared

    @property
    def is_pure(self) -> bool:
        """Whether the build certainly runs no compiler, whatever sources the package ships."""
        if not _PURE_BACKENDS.match(self._backend) or len(self._scripts) >= _MAX_SCRIPTS:
            return False
        if any((self.directory / name).exists() for name in _ENTRY_POINTS[1:]):
            return False
        # A plugin, such as setuptools-rust, can compile without a word in the configuration.
        plain = {"wheel", "setuptools-scm", "packaging", "hatch-vcs"}
        if any(not _PURE_BACKENDS.match(name) for name in self._declared - plain):
            return False
        configuration = [read_start(self.directory / "setup.cfg"), *self._declared]
        tools = self.pyproject.get("tool")
        if isinstance(tools, dict):
            configuration += [str(tools.get(name)) for name in ("setuptools", "hatch", "poetry")]
        text = "\n".join([self.text, *configuration]).replace("': ", "=")
        return not _MAY_COMPILE.search(text)

    @property
    def requires_cuda_toolkit(self) -> bool:
        """Whether the build scripts look for the CUDA toolkit, and have no alternative for ROCm."""
        return bool(_CHECKS_CUDA_TOOLKIT.search(self.text) and not _SUPPORTS_ROCM.search(self.text))

    def undeclared_requirements(self) -> list[str]:
        """Return the well-known packages that the build imports but does not declare."""
        known: dict[str, str] = facts()["requirements"]
        modules = {each.module.partition(".")[0] for each in self._imports if not each.is_optional}
        needed = {known[module] for module in modules & known.keys()}
        return sorted(needed - self._declared)

    def variables(self, *, uses_torch: bool) -> dict[str, str]:
        """Return the environment variables that make the build scripts compile for ROCm."""
        names = {first or second for first, second in _READS_VARIABLE.findall(self.text)}
        values = {
            name: self._value_for(name, uses_torch=uses_torch)
            for name in sorted(names - PRESET_TARGET_VARIABLES)
        }
        return {name: value for name, value in values.items() if value}

    def _value_for(self, name: str, *, uses_torch: bool) -> str | None:
        if is_negative(name):
            return None
        if re.fullmatch(r"\w*FORCE_BUILD", name):  # Otherwise the script downloads a wheel.
            return "TRUE"
        # torch presents ROCm as CUDA, so a switch for CUDA enables the HIP build too.
        if re.fullmatch(_HIP_VARIABLE, name) or (uses_torch and re.fullmatch(_CUDA_VARIABLE, name)):
            return self._true_value(name)
        if re.fullmatch(_TARGETS_VARIABLE, name):
            has_semicolons = re.search(r"""split\(["'];""", self.text)
            return "{targets}" if has_semicolons else "{targets:comma}"
        if name == "ROCM_VERSION" and re.search(r"""ROCM_VERSION["'](,\s*None)?\)""", self.text):
            return "{runtime-hip}"
        return self._compared_with(name, "hip|rocm|amd")

    def _true_value(self, name: str) -> str:
        """Return the value that turns on the environment variable `name`, such as "1" or "ON"."""
        return self._compared_with(name, "1|on|true|yes") or "1"

    def _compared_with(self, name: str, values: str) -> str | None:
        """Return a string that the build scripts compare the environment variable `name` with.

        This is the first one that matches the regex `values`, or None. One assignment is followed,
        as in `BACKEND = os.getenv("X_BACKEND")` and later `BACKEND == "rocm"`.
        """
        read = rf"""["']{name}["'][^\n=]*?"""
        assigned = re.findall(rf"(\w+)\s*=[^\n=]*?{read}", self.text)
        subjects = "|".join([read, *(rf"\b{each}(?:\.\w+\(\))*" for each in assigned)])
        comparison = r"\s*(?:[=!]=\s*|\bin\s*[(\[{][^)\]}]*?)"
        found = re.search(rf"""(?:{subjects}){comparison}["']((?i:{values}))["']""", self.text)
        return found[1] if found else None

    @cached_property
    def _declared(self) -> set[str]:
        """The normalized names in `build-system.requires`."""
        names = (re.match(r"\s*([\w.-]+)", text) for text in self._strings("requires"))
        return {canonicalize_name(name[1]) for name in names if name}

    def _strings(self, key: str) -> list[str]:
        value = self._build_system.get(key)
        return list(map(str, value)) if isinstance(value, list) else []

    @property
    def _imports(self) -> list[_Import]:
        return [each for imports in self._scripts.values() for each in imports if not each.level]

    @cached_property
    def _scripts(self) -> dict[Path, list[_Import]]:
        """The imports of each build script: setup.py, build hooks, and their local modules."""
        roots = self._import_roots()
        pending = [self.directory / name for name in _ENTRY_POINTS]
        if self._strings("backend-path"):
            pending += _files_of(self._backend.partition(":")[0], roots)
        scripts: dict[Path, list[_Import]] = {}
        while pending and len(scripts) < _MAX_SCRIPTS:
            path = pending.pop(0)
            if path in scripts or not os.path.isfile(path):  # noqa: PTH113 (never raises)
                continue
            scripts[path] = list(_imports_in(read_start(path)))
            for each in scripts[path]:
                parents = path.parents[each.level - 1 : each.level]
                pending += _files_of(each.module, list(parents) if each.level else roots)
        return scripts

    def _import_roots(self) -> list[Path]:
        """Return the project's directories that the build scripts can import modules from."""
        names = self._strings("backend-path")
        for line in re.findall(r"sys\.path\b.*", self.setup_py):
            names.append("/".join(re.findall(r"""["']/?([\w./-]+)["']""", line)))
        return [self.directory, *(self.directory / name for name in names if name)]


def _files_of(module: str, roots: list[Path]) -> Iterator[Path]:
    """Yield every file that importing a module could run."""
    for path in roots:
        for part in module.split("."):
            path = path / part
            yield from (Path(f"{path}.py"), path / "__init__.py")


def _imports_in(source: str) -> Iterator[_Import]:
    # Invalid escape sequences are common in old scripts, and are not the user's concern.
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(source)
        nodes = list(ast.walk(tree))
        guarded = (line for node in nodes if _tolerates_failure(node) for line in node.body)
        optional = {node for line in guarded for node in ast.walk(line)}
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", None)
                for alias in node.names:
                    yield _Import(
                        module=f"{package}.{alias.name}" if package else alias.name,
                        level=getattr(node, "level", 0),
                        is_optional=node in optional,
                        is_unconditional=node in tree.body,
                    )


def _tolerates_failure(node: ast.AST) -> TypeGuard[ast.Try]:
    """Return whether a node is a `try` whose handlers neither raise nor exit."""
    if not (isinstance(node, ast.Try) and node.handlers):
        return False
    return not any(re.search(r"\braise\b|exit\(", ast.unparse(each)) for each in node.handlers)
