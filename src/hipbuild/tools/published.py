"""`hipbuild inspect pypi:NAME`: download a package's wheel from its index, and inspect it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import find_indexes
from hipbuild.base.network.packages import LookupFailedError, PackageFinder, Release
from hipbuild.base.network.urls import Download, UnreachableError, local_path
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import redact
from hipbuild.base.settings.model import Settings
from hipbuild.builder.source.archive import RemoteArchive
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.checks.loading.user_runtime import user_runtime
from hipbuild.gpu.binaries.inspection import Inspection, inspect_path
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.lookup import parse_pypi_argument
from hipbuild.rocm.interpreter import Interpreter, find_interpreter

_OTHER_INDEX = "specify another index with the index-url setting, UV_DEFAULT_INDEX or PIP_INDEX_URL"


def inspect_published(
    argument: str, gpus: Sequence[Target], settings: Settings, *, with_kernels: bool
) -> Inspection:
    """Inspect the wheel that pip or uv would install for a `pypi:NAME` argument.

    The result shows the wheel's file name instead of its path in the cache.
    """
    requirement = parse_pypi_argument(argument)
    runtime = user_runtime(settings) if gpus else None
    with settings.cache_in_use():
        name, path = _wheel_for(requirement, settings)
        try:
            inspection = inspect_path(path, gpus, runtime, with_kernels=with_kernels)
        except InputError as error:
            message = error.message.replace(str(path), name)
            raise InputError(error.code, message, hint="try another version") from error
    named = tuple(replace(file, container=name) for file in inspection.files)
    return replace(inspection, path=name, files=named)


def _wheel_for(requirement: Requirement, settings: Settings) -> tuple[str, Path]:
    """Find and download the wheel for a requirement. Return its file name and local path.

    When offline, reuse the wheel that an earlier run found for the same requirement.
    """
    python = find_interpreter(settings.python, settings.project_dir)
    tags, indexes = python.supported_tags(), find_indexes(settings)
    cache_key = (
        *("published wheel", canonicalize_name(requirement.name), str(requirement.specifier)),
        *(str(tags[0]), indexes.identity),
    )
    if settings.offline and (cached := settings.value_cache.get(*cache_key)):
        key, _, name = cached.partition(" ")
        return name, _cached_wheel(name, key, None, requirement, settings)
    finder = PackageFinder(indexes, settings.offline)
    try:
        release = finder.release(requirement, python.executable, python.version)
    except LookupFailedError as error:
        raise _not_found_error(error, requirement, python, finder) from error
    wheel = release.best_wheel(tags)
    if not wheel:
        raise _no_wheel_error(requirement, release, python, finder)
    found = finder.authenticated(release.wheels[wheel])
    if path := local_path(found.url):
        return wheel, path
    key = digest_of([redact(found.url), dict(found.digests)])
    path = _cached_wheel(wheel, key, found, requirement, settings)
    settings.value_cache.put(*cache_key, value=f"{key} {wheel}")
    return wheel, path


def _not_found_error(
    error: LookupFailedError, requirement: Requirement, python: Interpreter, finder: PackageFinder
) -> MissingError:
    """Return the error for a requirement that uv cannot resolve."""
    name, detail = requirement.name, str(error)
    if error.cause == "unreachable":
        return _unreachable_error(requirement, detail, offline=finder.offline)
    if error.cause == "no package":
        hint = f"check the name, or {_OTHER_INDEX}"
        message = f"{name} was not found in any package index"
        return MissingError("unknown-package", message, detail=detail, hint=hint)
    if error.cause == "incompatible":
        hint = "specify another --python, or build it from its repository: hipbuild wheel git+URL"
        message = f"{requirement} has no wheel for {_platform(python)}"
        return MissingError("no-fitting-wheel", message, detail=detail, hint=hint)
    hint = f"specify a version with pypi:{name}==VERSION"
    with suppress(LookupFailedError):
        hint += f"; the newest is {finder.newest(Requirement(name), python.version).version}"
    message = f"{requirement} matches no version, or only yanked ones"
    return MissingError("unknown-version", message, detail=detail, hint=hint)


def _no_wheel_error(
    requirement: Requirement,
    release: Release,
    python: Interpreter,
    finder: PackageFinder,
) -> MissingError:
    """Return the error for a package version that has no wheel for this Python and platform."""
    name = requirement.name
    exact = Requirement(f"{name}=={release.version}")
    hint = f"build it: hipbuild wheel pypi:{exact}"
    with suppress(LookupFailedError):
        older = finder.release(requirement, python.executable, python.version, only_binary=True)
        hint += f"; or inspect the newest version that has a wheel: pypi:{name}=={older.version}"
    title = f"{name} {release.version}"
    with suppress(LookupFailedError):
        if wheels := finder.newest(exact, python.version).wheels:
            message = f"{title} has no wheel for {_platform(python)}"
            return MissingError("no-fitting-wheel", message, detail="\n".join(wheels), hint=hint)
    return MissingError("sdist-only", f"{title} has an sdist, but no wheel", hint=hint)


def _platform(python: Interpreter) -> str:
    return "Python {}.{} on {}".format(*python.version, python.supported_tags()[0].platform)


def _unreachable_error(requirement: Requirement, detail: str, *, offline: bool) -> MissingError:
    message = f"failed to download the wheel of {requirement}"
    hint = f"check the connection and the index's credentials, or {_OTHER_INDEX}"
    if offline:
        message = f"the wheel of {requirement} is not in the cache, and --offline was given"
        hint = "run this once without --offline, or specify a wheel that is on this machine"
    return MissingError("index-unreachable", message, detail=detail, hint=hint)


def _cached_wheel(
    name: str, key: str, found: Download | None, requirement: Requirement, settings: Settings
) -> Path:
    """Return a wheel's path in the download cache, downloading it from `found` if necessary.

    If `found` is None, the wheel must already be cached under `key`.
    """

    def locate(_sha256: str | None) -> Download:
        if not found:
            raise UnreachableError
        return found

    # If the index gives no hash, only a new download can show whether the file has changed.
    fetch_options = FetchOptions.of(settings, update=bool(found and not found.digests))
    archive = RemoteArchive(name, None, fetch_options, locate, "", (key,), warns_if_unpinned=False)
    try:
        return archive.file()
    except MissingError as error:
        if error.code != "source-unreachable":
            raise
        raise _unreachable_error(requirement, error.detail, offline=settings.offline) from error
