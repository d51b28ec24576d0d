"""Read a wheel's file name, metadata and RECORD, and report inconsistencies between them."""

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
    """A wheel's metadata, and any inconsistencies in it."""

    name: str = ""
    version: Version | None = None
    tags: frozenset[Tag] = frozenset()
    requirements: tuple[Requirement, ...] = ()
    identity_problems: tuple[str, ...] = ()
    """Problems with the name, version or tags, which make installers reject or reinstall it."""
    record_problems: tuple[str, ...] = ()

    def is_compatible_with(self, python: Interpreter) -> bool:
        """Return whether `python` can install the wheel."""
        return any(python.can_install(str(tag)) for tag in self.tags)


def read_wheel(file_name: str, tree: Path) -> Wheel:
    """Read the wheel called `file_name`, which has been unpacked into `tree`."""
    try:
        name, version, _, tags = parse_wheel_filename(file_name)
    except ValueError:
        return Wheel(identity_problems=(f"{file_name} is not a valid wheel file name",))
    infos = list(tree.glob("*.dist-info"))
    parts = ("METADATA", "WHEEL", "RECORD")
    if len(infos) != 1 or not all((infos[0] / part).is_file() for part in parts):
        problem = "expected exactly one .dist-info directory, with METADATA, WHEEL and RECORD"
        return Wheel(name=name, version=version, tags=tags, identity_problems=(problem,))
    info = infos[0]
    metadata, wheel = (_headers(info / part) for part in parts[:2])
    problems = []
    declared = {
        "METADATA": (str(metadata["Name"]), str(metadata["Version"])),
        "the .dist-info directory": info.stem.rpartition("-")[::2],
    }
    for source, (found_name, found_version) in declared.items():
        is_same_version = canonicalize_version(found_version.strip()) == canonicalize_version(
            version
        )
        if canonicalize_name(found_name) != name or not is_same_version:
            problems.append(
                f"{source} says {found_name} {found_version}, "
                f"but the file name says {name} {version}"
            )
    found_tags = [str(tag).strip() for tag in wheel.get_all("Tag", [])]
    if {tag for text in found_tags if text.count("-") == 2 for tag in parse_tag(text)} != tags:
        problems.append(f"the tags in WHEEL ({', '.join(found_tags)}) do not match the file name")
    return Wheel(
        name=name,
        version=version,
        tags=tags,
        requirements=tuple(_requirements(metadata)),
        identity_problems=tuple(problems),
        record_problems=tuple(_record_problems(tree, info / "RECORD")),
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


def _record_problems(tree: Path, record: Path) -> Iterator[str]:
    try:
        with record.open(encoding="utf-8", errors="replace", newline="") as file:
            rows = {row[0]: (*row[1:], "", "")[:2] for row in csv.reader(file) if row}
    except csv.Error as error:
        yield f"failed to read RECORD: {error}"
        return
    record_name = str(record.relative_to(tree))
    present = {str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file()}
    for name in sorted(rows.keys() - present):
        if not name.endswith("/"):
            yield f"RECORD lists {name}, which is not in the wheel"
    for name in sorted(present - {record_name, f"{record_name}.jws", f"{record_name}.p7s"}):
        if name not in rows:
            yield f"{name} is missing from RECORD"
        elif not _matches(tree / name, *rows[name]):
            yield f"{name} does not match its hash or size in RECORD"


def _matches(path: Path, recorded_hash: str, recorded_size: str) -> bool:
    algorithm, _, declared = recorded_hash.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512"):
        return False
    digest = base64.urlsafe_b64encode(files.hash_of(path, algorithm)).decode()
    size_matches = recorded_size in ("", str(path.stat().st_size))
    return size_matches and digest.rstrip("=") == declared.rstrip("=")
