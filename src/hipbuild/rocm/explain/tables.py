"""Load the data files of `hipbuild explain`: the known failures in kinds/, and facts.toml."""

import functools
from collections.abc import Iterable
from pathlib import Path

import msgspec

from hipbuild.base.toml import Table, parse_toml
from hipbuild.rocm.explain.patterns import Pattern, expand_choices

# If two kinds match the same line, the one from the earlier stage wins.
STAGES = ("machine", "installing", "toolchain", "configuring", "compiling", "loading", "running")


class FailureKind(Table, frozen=True, kw_only=True):
    """One kind of failure. kinds/README.md describes each key."""

    kind: str
    stage: str
    patterns: tuple[str, ...] = ()
    rocm_patterns: tuple[str, ...] = ()
    unless: str | None = None
    when: tuple[str, ...] = ()
    ruled_out_by: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()
    also_in_warnings: bool = False
    broad: bool = False
    any_vendor: bool = False
    cause: tuple[str, ...]
    fix: tuple[str, ...]
    nvidia_fix: str | None = None


class FactSource(Table, frozen=True, kw_only=True):
    """One way to detect a fact, such as the torch version, by matching patterns in a log."""

    name: str
    patterns: tuple[str, ...]
    value: str | None = None
    """The fact's value when a pattern matches. If None, the value is captured from the log."""
    capture: str | None = None
    """The name of the `{placeholder}` that captures the value. Defaults to the fact's name."""


class Tables(Table, frozen=True, kw_only=True):
    """The contents of facts.toml and kinds/*.toml. Comments in facts.toml describe the keys."""

    harmless: tuple[str, ...]
    wrappers: tuple[str, ...]
    package_paths: tuple[str, ...]
    default_rocm: str
    packages: dict[str, str]
    values: dict[str, str]
    fact: tuple[FactSource, ...]
    failure: tuple[FailureKind, ...]


@functools.cache
def load_tables() -> Tables:
    """Read and validate facts.toml and kinds/*.toml."""
    directory = Path(__file__).parent
    tables = parse_toml((directory / "facts.toml").read_text(encoding="utf-8"))
    tables["failure"] = [
        {"stage": stage, **entry}
        for stage in STAGES
        for entry in parse_toml((directory / f"kinds/{stage}.toml").read_text("utf-8"))["failure"]
    ]
    return msgspec.convert(tables, Tables)


def parse_patterns(texts: Iterable[str]) -> list[Pattern]:
    """Parse pattern strings, creating a separate `Pattern` for each `<a|b>` alternative."""
    values = load_tables().values
    return [Pattern(variant, values) for text in texts for variant in expand_choices(text)]
