"""A finished artifact, before it is checked."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Packaged:
    """A wheel or an archive, with the parts of its name."""

    path: Path
    name: str
    version: str
    tag: str
