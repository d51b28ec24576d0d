"""What the fields of a record must be, since they become paths, links and versions."""

import re
from collections.abc import Sequence
from typing import Protocol

from packaging.utils import canonicalize_name
from packaging.version import Version

ARTIFACT_ENDINGS = (".whl", ".tar.zst")

_PROJECT = re.compile(r"\w[\w-]*")
_FILE = re.compile(r"\w[^/\\\x00]*")
_TAG = re.compile(r"\w[\w.]*-\w[\w.]*-\w[\w.]*")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_TARGET = re.compile(r"[a-z][a-z0-9-]*(:[a-z]+[+-])*")


class Described(Protocol):
    """A manifest, or its brief form in a catalog."""

    @property
    def file(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str: ...

    @property
    def tag(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def sha256(self) -> str: ...


def is_project_name(name: str) -> bool:
    """Return whether a folder of this name can be a project's."""
    return bool(_PROJECT.fullmatch(name)) and canonicalize_name(name) == name


def project_of(file: str) -> str:
    """Return the project that an artifact's file name begins with."""
    return canonicalize_name(file.partition("-")[0])


def check_fields(record: Described, targets: Sequence[str], *versions: str | None) -> None:
    """Raise ValueError for a garbled field. In a model's `__post_init__`, msgspec reports that."""
    is_wheel = record.kind == "wheel"
    ending = f"-{record.tag}.whl" if is_wheel else f"-{record.tag}.tar.zst"
    is_sound = {
        "file": _FILE.fullmatch(record.file),
        "name": is_project_name(record.name) and record.name == project_of(record.file),
        "tag": record.file.endswith(ending) and (not is_wheel or _TAG.fullmatch(record.tag)),
        "sha256": _SHA256.fullmatch(record.sha256),
        "targets": all(map(_TARGET.fullmatch, targets)),
    }
    if garbled := [name for name, holds in is_sound.items() if not holds]:
        raise ValueError(f"`{garbled[0]}` is garbled")
    for version in (record.version, *versions):
        if version is not None:
            Version(version)
