"""List a file's unresolved libraries and symbols as `ldd -r` does, without running its code."""

import re
from dataclasses import dataclass

TRACE_VARIABLES = {
    "LD_TRACE_LOADED_OBJECTS": "1",
    "LD_WARN": "1",
    "LD_BIND_NOW": "1",
    "LC_ALL": "C",
}

_FOUND = re.compile(r"^\s*(\S+) => (/.*) \(0x", re.MULTILINE)
_MISSING = re.compile(r"^\s*(\S+) => not found", re.MULTILINE)
_UNDEFINED = re.compile(r"^undefined symbol: (?!_?Py)([^\s,]+).*\t\((.*)\)$", re.MULTILINE)
_VERSION = re.compile(r"(?<!weak) version `(.+)' not found \(required by (.*)\)$", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Trace:
    """The libraries that the dynamic loader found for a file, and what it failed to resolve."""

    found: dict[str, str]
    missing: list[str]
    versions: list[tuple[str, str]]
    """Each missing symbol version, with the file that requires it."""
    symbols: list[tuple[str, str]]
    """Each undefined symbol, with the file that requires it.

    Python's C API is ignored. The list is empty if a library or version is missing, because that
    alone would explain any undefined symbol.
    """


def without_preloads(loader: list[str]) -> list[str]:
    """Remove the `--preload` option from a command that runs the dynamic loader (ld.so).

    Preloaded libraries would hide a file's missing dependencies.
    """
    return loader[: loader.index("--preload")] if "--preload" in loader else loader


def read_trace(output: str) -> Trace:
    """Parse the `ldd`-style output of the dynamic loader, run with `TRACE_VARIABLES` set."""
    missing, versions = _MISSING.findall(output), _VERSION.findall(output)
    return Trace(
        found=dict(_FOUND.findall(output)),
        missing=missing,
        versions=versions,
        symbols=[] if missing or versions else _UNDEFINED.findall(output),
    )
