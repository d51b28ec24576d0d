"""Ask the real loader what a file lacks, as `ldd -r` does. None of the file's code runs."""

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
    """What the loader found for a file, and what it did not."""

    found: dict[str, str]
    missing: list[str]
    versions: list[tuple[str, str]]
    """Each that is lacking, with the file that needs it."""
    symbols: list[tuple[str, str]]
    """Likewise. Python's own are left out, as are all that may follow from the faults above."""


def without_preloads(loader: list[str]) -> list[str]:
    """Drop `--preload` from a private loader's arguments. It would hide a file's missing links."""
    return loader[: loader.index("--preload")] if "--preload" in loader else loader


def read_trace(output: str) -> Trace:
    """Parse what the loader prints under `TRACE_VARIABLES`."""
    missing, versions = _MISSING.findall(output), _VERSION.findall(output)
    return Trace(
        found=dict(_FOUND.findall(output)),
        missing=missing,
        versions=versions,
        symbols=[] if missing or versions else _UNDEFINED.findall(output),
    )
