"""`hipbuild inspect pypi:NAME`: read the wheel that a package has published."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipbuild import network, source
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import redact, with_strings, without_passwords
from hipbuild.binaries.inspection import Inspection, inspect_path
from hipbuild.gfx.target import Target
from hipbuild.interpreter import find_interpreter
from hipbuild.network.indexes import find_indexes
from hipbuild.network.urls import UnreachableError, local_path
from hipbuild.settings.model import Settings
from hipbuild.source.archive import RemoteArchive
from hipbuild.source.provider import Download, FetchOptions
from hipbuild.source.select import requirement_in


def inspect_published(
    asked: str, gpus: Sequence[Target], settings: Settings, *, with_kernels: bool
) -> Inspection:
    """Describe the wheel that an installer would take for `pypi:NAME`. Its name is the path."""
    requirement = requirement_in(asked)
    with settings.cache_in_use():
        name, path = _wheel_for(requirement, settings)
        try:
            inspection = inspect_path(path, gpus, with_kernels=with_kernels)
        except InputError as error:
            message = error.message.replace(str(path), name)
            raise InputError(error.code, message, hint="name another version") from error
    named = tuple(replace(file, container=name) for file in inspection.files)
    return replace(inspection, path=name, files=named)


def _wheel_for(requirement: Requirement, settings: Settings) -> tuple[str, Path]:
    """Return the wheel's name and its file. Offline, that is the one that was read last."""
    python = find_interpreter(settings.python, settings.project_dir)
    tags, indexes = python.supported_tags(), find_indexes(settings)
    question = (
        *("published wheel", canonicalize_name(requirement.name), str(requirement.specifier)),
        *(str(tags[0]), with_strings(astuple(indexes), without_passwords)),
    )
    if settings.offline and (answer := settings.memo.get(*question)):
        key, _, name = answer.partition(" ")
        return name, _cached(name, key, None, requirement, settings)
    with network.open_session(indexes.certificates) as session:
        name, found = source.find_wheel(requirement, python.version, tags, settings, session)
    if path := local_path(found.url):
        return name, path
    key = digest_of([redact(found.url), dict(found.digests)])
    path = _cached(name, key, found, requirement, settings)
    settings.memo.put(*question, answer=f"{key} {name}")
    return name, path


def _cached(
    name: str, key: str, found: Download | None, requirement: Requirement, settings: Settings
) -> Path:
    """Return the wheel in the cache, and download it first if need be."""

    def locate(*_: object) -> Download:
        if not found:
            raise UnreachableError
        return found

    # Where the index states no hash, only a new download tells that the file is still the same.
    fetching = FetchOptions(settings, update=bool(found and not found.digests))
    archive = RemoteArchive(name, None, fetching, locate, "", (key,), warns_if_unpinned=False)
    try:
        return archive.file()
    except MissingError as error:
        if error.code != "source-unreachable":
            raise
        raise source.out_of_reach(requirement, error.detail, offline=settings.offline) from error
