"""Patch a module of torch in memory, once a build imports it.

The modules of this directory are copied into a build's venv (see `injection.py`), so they may use
only the standard library. This one is imported whenever that venv's Python starts.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Optional


def after_import(target: str, patcher: str) -> None:
    """When the module `target` is imported, pass it to the function `patch` of module `patcher`."""
    sys.meta_path.insert(0, _PatchingFinder(target, patcher))


class _PatchingFinder:
    def __init__(self, target: str, patcher: str) -> None:
        self._target = target
        self._patcher = patcher

    def find_spec(
        self, name: str, path: Optional[Sequence[str]], target: Optional[ModuleType] = None
    ) -> Optional[ModuleSpec]:
        spec = PathFinder.find_spec(name, path, target) if name == self._target else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                importlib.import_module(self._patcher).patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
