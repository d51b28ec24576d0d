"""Look up GPUs by product name, Ryzen model, code name or PCI id, using names.toml."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base.toml import Table, parse_toml

Kind = Literal["model", "chip", "family", "number", "trademark"]
"""The type of a GPU name.

A bare `number` (7600) or a `trademark` (Phoenix) is weak evidence: it often means something else.
"""

# Only the model number identifies the GPU, so "Ryzen AI 9 HX PRO 370" becomes "ryzen370".
_RYZEN = re.compile(
    r"\b(?:ryzen|ai(?= ?max| [579] )|(?:max|hx)(?= ?(?:pro )?[34]\d\d\b))"
    r"(?: ?(?:ai|max|pro|hx?|embedded|[3579](?= ))){0,5} ?([rvz]?\d\w*)"
)
# No Radeon model has these suffixes, so such models are recognized without the word "Ryzen".
_RYZEN_ONLY_SUFFIXES = ("0u", "5u", "h", "hs", "hx", "0g", "ge", "gt", "x3d")
_BRAND_PREFIX = re.compile(r"\b(amd|radeon|instinct|\d+x(?=mi|rx))(?!si\b|gpu|gcn|hsa)")


class _NameTable(Table, frozen=True):
    models: str = ""
    chips: str = ""
    families: str = ""
    ryzen: str = ""
    pci: str = ""
    misprints: str = ""


class _NamesFile(Table, frozen=True):
    trademarks: str
    processors: dict[str, _NameTable]


@dataclass(frozen=True)
class Name:
    """A GPU name from names.toml, with all the architectures that it can refer to."""

    text: str
    kind: Kind
    processors: tuple[str, ...]


def words_of(text: str) -> list[str]:
    """Split a text into lower-case words, dropping trademark signs and punctuation."""
    unmarked = re.sub(r"\((tm|r|rev \w\w)\)|[™®]", " ", text.lower())
    plain = re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", unmarked))
    spaced = " ".join(_BRAND_PREFIX.sub(r"\1 ", plain).split())
    return _RYZEN.sub(r"ryzen\1", spaced).split()


@functools.cache
def names() -> dict[str, Name]:
    """Return all known GPU names, keyed by each spelling in lower case and without spaces."""
    found: dict[str, Name] = {}
    for processor, entry in _file().processors.items():
        for key, text, kind in _spellings(entry):
            others = found[key].processors if key in found else ()
            found[key] = Name(text, kind, tuple(dict.fromkeys([*others, processor])))
    return found


def known_models() -> list[str]:
    """Return the product name of each GPU, such as MI210."""
    entries = _file().processors.values()
    return list(dict.fromkeys(model for entry in entries for model in _split(entry.models)))


def processor_with_pci_id(device_id: int) -> str | None:
    """Return the architecture of the GPU that has this PCI device id, if it is known."""
    entries = _file().processors.items()
    return next((name for name, entry in entries if f"{device_id:04x}" in _split(entry.pci)), None)


def misprinted(word: str) -> str | None:
    """Return the target that rocm-smi misprints as `word`, if any: gfx9010 gives gfx90a."""
    parts = re.fullmatch(r"(gfx\d{2,3})(\d\d)", word)
    in_hexadecimal = f"{parts[1]}{int(parts[2]):x}" if parts else None
    for processor, entry in _file().processors.items():
        if processor == in_hexadecimal or word in _split(entry.misprints):
            return processor
    return None


@functools.cache
def _file() -> _NamesFile:
    text = Path(__file__).with_name("names.toml").read_text(encoding="utf-8")
    return msgspec.convert(parse_toml(text), _NamesFile)


def _split(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name]


def _key_of(text: str) -> str:
    return text.lower().replace(" ", "").replace("-", "").replace(".", "")


def _spellings(entry: _NameTable) -> Iterator[tuple[str, str, Kind]]:
    """Yield (lookup key, display name, kind) for each spelling of one architecture's GPU names."""
    for text in _split(entry.models):
        yield _key_of(text), text, "model"
        if text.startswith(("RX ", "Pro ")) and text.split()[1][0].isdecimal():
            short = _key_of(text.split(maxsplit=1)[1])
            yield f"radeon{short}", text, "model"
            yield short, text, "number" if short.isdecimal() else "model"
    for text in _split(entry.ryzen):
        short = _key_of(text.removeprefix("AI ").removeprefix("Max "))
        yield f"ryzen{short}", f"Ryzen {text}", "model"
        if short.endswith(_RYZEN_ONLY_SUFFIXES):
            yield short, f"Ryzen {text}", "model"
    for text in _split(entry.chips):
        yield _key_of(text), text, "trademark" if text in _split(_file().trademarks) else "chip"
    for text in _split(entry.families):
        yield _key_of(text), text, "family"
    for device_id in _split(entry.pci):
        for start in ("1002", "0x", "device"):
            yield start + device_id, f"1002:{device_id}", "chip"
