"""Make torch.cuda describe the build's targets instead of this machine's GPUs."""

import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Optional


def patch(torch: ModuleType) -> None:
    """Patch the module `torch`."""
    if hasattr(torch, "cuda"):
        vars(torch.cuda).update(_answers())
    if toolkit := os.environ.get("HIPBUILD_FAKE_CUDA"):
        _show_fake_cuda(toolkit)


def _show_fake_cuda(toolkit: str) -> None:
    """Set torch's CUDA_HOME and `torch.version.cuda`, which are None in a ROCm build of torch."""
    version = Path(toolkit, "version.txt").read_text(encoding="utf-8").split()[-1]

    class VersionModule(ModuleType):
        @property
        def cuda(self) -> Optional[str]:
            # torch itself must not see the version, or it would give hipcc the flags for nvcc.
            caller = sys._getframe(1).f_globals.get("__name__", "")
            return None if caller.partition(".")[0] == "torch" else version

    importlib.import_module("torch.version").__class__ = VersionModule
    vars(importlib.import_module("torch.utils.cpp_extension"))["CUDA_HOME"] = toolkit


def _answers() -> dict[str, Any]:
    """Return replacements for torch.cuda's device queries, by name, with one GPU per target."""
    listed = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    gpus = [SimpleNamespace(**properties) for properties in listed]

    def properties(device: object = None) -> SimpleNamespace:
        # It may be 1, "cuda:1", a torch.device, or anything that means the current device.
        index = str(device).rpartition(":")[2]
        return gpus[int(index) if index.isdigit() else 0]

    def capability(device: object = None) -> tuple[int, int]:
        return properties(device).major, properties(device).minor

    return {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_arch_list": lambda: [gpu.gcnArchName for gpu in gpus],
        "get_device_capability": capability,
        "get_device_name": lambda device=None: properties(device).name,
        "get_device_properties": properties,
    }
