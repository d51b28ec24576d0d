"""The names of the packages around torch."""

import functools
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version

from hipbuild.documents import parse_toml

Family = Literal["own", "companions", "foundations", "cuda"]


@functools.cache
def _table() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_name("torch.toml").read_text(encoding="utf-8"))


def pytorch_index(rocm: Version) -> str:
    return str(_table()["index"].format(major=rocm.major, minor=rocm.minor))


def patterns_of(family: Family) -> list[str]:
    return list(_table()[family])


def among(names: Iterable[str], *families: Family) -> list[str]:
    patterns = [pattern for family in families for pattern in patterns_of(family)]
    return sorted({name for name in names if any(fnmatchcase(name, p) for p in patterns)})
