"""Helpers and patterns for reading setup.py, CMake files and Makefiles."""

import functools
import re
from pathlib import Path
from typing import Any

from hipbuild.base.toml import parse_toml

PRESET_TARGET_VARIABLES = {
    "AMDGPU_TARGETS",
    "CMAKE_HIP_ARCHITECTURES",
    "GPU_TARGETS",
    "GPU_ARCHS",
    "PYTORCH_ROCM_ARCH",
}
"""The variables that hipbuild always sets to the GPU targets, so a recipe need not."""
HIP_SWITCH = r"(?:\w+_)?(?:HIP|HIPBLAS|ROCM)(?:_(?:BACKEND|ENABLED?|SUPPORT))?"
"""A pattern for the name of a build option such as USE_HIP or ROCM_SUPPORT."""
_MAX_CHARACTERS = 1 << 18


@functools.cache
def facts() -> dict[str, Any]:
    """Return facts.toml, which lists well-known headers, Python modules and build systems."""
    return parse_toml(Path(__file__).with_name("facts.toml").read_text(encoding="utf-8"))


def read_start(path: Path) -> str:
    """Return the start of a text file, or an empty string if there is no such file."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_MAX_CHARACTERS)


def without_comments(text: str) -> str:
    """Remove the `#` comments from a script."""
    return re.sub(r"(?m)(^|\s)#.*", "", text)


def is_negative(switch: str) -> bool:
    """Return whether a build option's name says that it disables something, like DISABLE_HIP."""
    return bool(re.search(r"(^|_)(DISABLE|EXCLUDE|NO|SKIP|WITHOUT)_", switch))
