"""The tables: the kinds of failure in kinds/, and what else a log can tell in facts.toml."""

import functools
from collections.abc import Iterable
from pathlib import Path

import msgspec

from hipbuild.base.toml import Table, parse_toml
from hipbuild.rocm.explain.signs import Sign, spellings

# Where two kinds show in the same line, the earlier one is taken.
STAGES = ("machine", "installing", "toolchain", "configuring", "compiling", "loading", "running")


class FailureKind(Table, frozen=True, kw_only=True):
    """One kind of failure. kinds/README.md describes each key."""

    kind: str
    stage: str
    signs: tuple[str, ...] = ()
    rocm_signs: tuple[str, ...] = ()
    unless: str | None = None
    when: tuple[str, ...] = ()
    ruled_out_by: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()
    also_in_warnings: bool = False
    broad: bool = False
    any_vendor: bool = False
    cause: tuple[str, ...]
    cure: tuple[str, ...]


class FactSource(Table, frozen=True, kw_only=True):
    """One way to learn a fact: as `value`, or else from the part of a sign that it `takes`."""

    name: str
    signs: tuple[str, ...]
    value: str | None = None
    takes: str | None = None
    """By default, the part that has the fact's own name."""


class Knowledge(Table, frozen=True, kw_only=True):
    """All of the tables."""

    harmless: tuple[str, ...]
    wrappers: tuple[str, ...]
    package_paths: tuple[str, ...]
    usual_rocm: str
    packages: dict[str, str]
    values: dict[str, str]
    fact: tuple[FactSource, ...]
    failure: tuple[FailureKind, ...]


@functools.cache
def knowledge() -> Knowledge:
    """Read the tables."""
    folder = Path(__file__).parent
    tables = parse_toml((folder / "facts.toml").read_text(encoding="utf-8"))
    tables["failure"] = [
        {"stage": stage, **entry}
        for stage in STAGES
        for entry in parse_toml((folder / f"kinds/{stage}.toml").read_text("utf-8"))["failure"]
    ]
    return msgspec.convert(tables, Knowledge)


def signs_of(texts: Iterable[str]) -> list[Sign]:
    """Return a new sign for each spelling of each text."""
    return [Sign(each, knowledge().values) for text in texts for each in spellings(text)]
