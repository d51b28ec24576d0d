"""Read a wheel's name, metadata and RECORD, and note where they disagree."""

import base64
import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name, canonicalize_version, parse_wheel_filename
from packaging.version import Version

from hipbuild.base import files
from hipbuild.rocm.interpreter import Interpreter


@dataclass(frozen=True, kw_only=True)
class Wheel:
    """What a wheel says of itself, and where it contradicts itself."""

    name: str = ""
    version: Version | None = None
    tags: frozenset[Tag] = frozenset()
    requirements: tuple[Requirement, ...] = ()
    identity_faults: tuple[str, ...] = ()
    """With one of these, installers refuse it or reinstall it for ever."""
    record_faults: tuple[str, ...] = ()

    def suits(self, python: Interpreter) -> bool:
        """Tell whether this Python can install it."""
        return any(python.can_install(str(tag)) for tag in self.tags)


def read_wheel(file_name: str, tree: Path) -> Wheel:
    """Read the wheel of this file name, which was unpacked into `tree`."""
    try:
        name, version, _, tags = parse_wheel_filename(file_name)
    except ValueError:
        return Wheel(identity_faults=(f"{file_name} is not a wheel's name",))
    infos = list(tree.glob("*.dist-info"))
    parts = ("METADATA", "WHEEL", "RECORD")
    if len(infos) != 1 or not all((infos[0] / part).is_file() for part in parts):
        fault = "it needs one .dist-info folder, with METADATA, WHEEL and RECORD"
        return Wheel(name=name, version=version, tags=tags, identity_faults=(fault,))
    info = infos[0]
    metadata, wheel = (_headers(info / part) for part in parts[:2])
    faults = []
    stated = {
        "METADATA": (str(metadata["Name"]), str(metadata["Version"])),
        "the .dist-info folder": info.stem.rpartition("-")[::2],
    }
    for place, (its_name, its_version) in stated.items():
        is_same_version = canonicalize_version(its_version.strip()) == canonicalize_version(version)
        if canonicalize_name(its_name) != name or not is_same_version:
            faults.append(f"{place} says {its_name} {its_version}, the file name {name} {version}")
    its_tags = [str(tag).strip() for tag in wheel.get_all("Tag", [])]
    if {tag for text in its_tags if text.count("-") == 2 for tag in parse_tag(text)} != tags:
        faults.append(f"the tags in WHEEL ({', '.join(its_tags)}) are not the file name's")
    return Wheel(
        name=name,
        version=version,
        tags=tags,
        requirements=tuple(_requirements(metadata)),
        identity_faults=tuple(faults),
        record_faults=tuple(_record_faults(tree, info / "RECORD")),
    )


def _headers(path: Path) -> Message:
    with path.open("rb") as file:
        return BytesHeaderParser().parse(file)


def _requirements(metadata: Message) -> Iterator[Requirement]:
    for text in metadata.get_all("Requires-Dist", []):
        with suppress(InvalidRequirement):
            requirement = Requirement(str(text))
            if not requirement.marker:
                yield requirement


def _record_faults(tree: Path, record: Path) -> Iterator[str]:
    try:
        with record.open(encoding="utf-8", errors="replace", newline="") as file:
            rows = {row[0]: (*row[1:], "", "")[:2] for row in csv.reader(file) if row}
    except csv.Error as error:
        yield f"RECORD cannot be read: {error}"
        return
    own = str(record.relative_to(tree))
    present = {str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file()}
    for name in sorted(rows.keys() - present):
        if not name.endswith("/"):
            yield f"RECORD lists {name}, which is not there"
    for name in sorted(present - {own, f"{own}.jws", f"{own}.p7s"}):
        if name not in rows:
            yield f"RECORD lacks {name}"
        elif not _matches(tree / name, *rows[name]):
            yield f"{name} is not the file that RECORD describes"


def _matches(path: Path, stated_hash: str, stated_size: str) -> bool:
    algorithm, _, stated = stated_hash.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512"):
        return False
    digest = base64.urlsafe_b64encode(files.hash_of(path, algorithm)).decode()
    has_that_size = stated_size in ("", str(path.stat().st_size))
    return has_that_size and digest.rstrip("=") == stated.rstrip("=")
