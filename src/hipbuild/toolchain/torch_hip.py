"""The HIP version of the torch that an artifact will share a process with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.version import Version

from hipbuild import events
from hipbuild.documents import read_toml
from hipbuild.interpreter import Interpreter

_ROCM_LABEL = re.compile(r"[+/]rocm-?(?:rel-)?(\d+)\.(\d+)")
# From ROCm 10 on, HIP keeps a number of its own.
_HIP_MAJOR_OF_ROCM = {10: 7}


@dataclass(frozen=True, kw_only=True)
class TorchHip:
    major: int
    minor: int | None
    evidence: str

    @property
    def version(self) -> Version | None:
        return None if self.minor is None else Version(f"{self.major}.{self.minor}")

    def __str__(self) -> str:
        minor = "x" if self.minor is None else self.minor
        return f"{self.evidence} uses HIP {self.major}.{minor}"


def find_torch_hip(interpreter: Interpreter, project: Path) -> TorchHip | None:
    """From the installed torch, else the one in the project's lock, else its index URL."""
    torch = interpreter.torch
    if torch and torch.hip:
        evidence = f"torch {torch.version} of {interpreter.executable}"
        return TorchHip(major=torch.hip[0], minor=torch.hip[1], evidence=evidence)
    if torch:
        events.warn(f"torch {torch.version} of {interpreter.executable} is not a ROCm build")
    for text, evidence in _declared(project):
        if label := _ROCM_LABEL.search(unquote(text)):
            major, minor = int(label[1]), int(label[2])
            if major in _HIP_MAJOR_OF_ROCM:
                return TorchHip(major=_HIP_MAJOR_OF_ROCM[major], minor=None, evidence=evidence)
            return TorchHip(major=major, minor=minor, evidence=evidence)
    return None


def _declared(project: Path) -> Iterator[tuple[str, str]]:
    if (lock := project / "uv.lock").is_file():
        for package in _tables(read_toml(lock, code="bad-project"), "package"):
            if package.get("name") == "torch":
                yield f"{package.get('version')} {package.get('source')}", f"the torch in {lock}"
    if (file := project / "pyproject.toml").is_file():
        for uv in _tables(read_toml(file, code="bad-project"), "tool", "uv"):
            indexes = _tables(uv, "index")
            for source in _tables(uv, "sources", "torch"):
                named = [index for index in indexes if index.get("name") == source.get("index")]
                for table in (*named, source):
                    yield str(table.get("url")), f"the torch that {file} asks for"
            general = [index.get("url") for index in indexes if not index.get("explicit")]
            for url in map(str, (*general, uv.get("index-url"), uv.get("extra-index-url"))):
                if "/simple" not in url:  # A wheelhouse's own index has rocm7.2 in its URL too.
                    yield url, f"the torch index in {file}"


def _tables(table: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    """The tables at `keys`, be there one or a list. Other shapes are uv's to complain of."""
    if not keys:
        return [table]
    value = table.get(keys[0])
    items = value if isinstance(value, list) else [value]
    return [found for item in items if isinstance(item, dict) for found in _tables(item, *keys[1:])]
