"""The settings that a flag, or a keyword of the Python API, can override."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict


class SettingFlags(TypedDict, total=False):
    """Overrides from flags or API keywords, by setting name. None leaves a setting unchanged."""

    arch: str | Sequence[str] | None
    debian_mirror: str | None
    image: str | Path | None
    jobs: int | None
    launcher: bool | None
    offline: bool | None
    python: str | Path | None
    rocm: str | Path | None
    rocm_index: str | None
    runner: str | Sequence[str] | None
    wheelhouse: str | Path | None
