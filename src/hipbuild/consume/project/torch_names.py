"""The names of the packages around torch."""

import functools
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from hipbuild.documents import parse_toml

Family = Literal["own", "companions", "foundations", "cuda"]


@functools.cache
def patterns_of(family: Family) -> list[str]:
    text = Path(__file__).with_name("torch.toml").read_text(encoding="utf-8")
    return list(parse_toml(text)[family])


def among(names: Iterable[str], *families: Family) -> list[str]:
    patterns = [pattern for family in families for pattern in patterns_of(family)]
    return sorted({name for name in names if any(fnmatchcase(name, p) for p in patterns)})
