"""Fetch and read a project given as `pypi:NAME`, `git+URL@REF`, a directory or an archive."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import parse_qs

import msgspec
from packaging.requirements import Requirement

from hipbuild.base import files
from hipbuild.base.errors import InputError
from hipbuild.base.paths import absolute
from hipbuild.base.settings.model import Settings
from hipbuild.builder.draft.survey import Survey, refers_to_parent
from hipbuild.builder.source.archive import RemoteArchive
from hipbuild.builder.source.provider import FetchOptions, Provider
from hipbuild.builder.source.select import provider_for
from hipbuild.recipe.lookup import parse_pypi_argument
from hipbuild.recipe.model import Source
from hipbuild.rocm.interpreter import python_versions


@dataclass(frozen=True)
class SurveyedProject:
    """A `Survey` of a project's build files, and the `[source]` table for its recipe."""

    survey: Survey
    source: Source


@contextmanager
def surveyed(asked: str, settings: Settings, fetching: FetchOptions) -> Iterator[SurveyedProject]:
    """Yield a `SurveyedProject` for the project `asked`, such as "pypi:NAME" or a path.

    A remote project is fetched. A dry run fetches it too, but into a temporary cache.
    """
    source = _parse_source(asked)
    if source.path and Path(source.path).is_dir():
        yield _survey_directory(Path(source.path))
        return
    with tempfile.TemporaryDirectory() as temporary:
        if fetching.dry_run and not settings.offline:
            settings = replace(settings, cache_dir=Path(temporary, "cache"))
        provider = _provider_for(source, settings, update=fetching.update)
        with provider.read_only_tree() as root:
            directory = root / (source.subdirectory or "")
            if not (directory.is_dir() and files.is_inside(directory, root)):
                message = f"{provider} has no directory {source.subdirectory}"
                raise InputError("bad-path", message, hint="correct #subdirectory=")
            survey = Survey(directory, root, _default_name(source))
            yield SurveyedProject(survey, _pinned(source, provider.identity(), survey))


def known_sdist(asked: str, settings: Settings, fetching: FetchOptions) -> str | None:
    """Return the sha256 of the sdist that `pypi:NAME` last resolved to, without fetching."""
    if not asked.startswith("pypi:"):
        return None
    provider = _provider_for(_parse_source(asked), settings, update=fetching.update)
    return (provider.known_identity() or "").removeprefix("sha256:") or None


def _survey_directory(directory: Path) -> SurveyedProject:
    """Read the project in a local directory.

    If its build files refer to a parent directory, its whole git checkout becomes the source.
    """
    real = directory.resolve()
    root = next((each for each in (real, *real.parents) if (each / ".git").exists()), real)
    if root == real or not refers_to_parent(directory):
        return SurveyedProject(Survey(directory, directory, real.name), Source(path=str(directory)))
    source = Source(path=str(root), subdirectory=str(real.relative_to(root)))
    return SurveyedProject(Survey(real, root, real.name), source)


def _provider_for(source: Source, settings: Settings, *, update: bool) -> Provider:
    pythons = () if settings.image else python_versions([settings.python], settings.project_dir)
    fetching = replace(FetchOptions.of(settings, update=update), pythons=pythons)
    provider = provider_for(source, Path.cwd(), fetching)
    if isinstance(provider, RemoteArchive):
        provider.warns_if_unpinned = False  # The draft pins it.
    return provider


def _parse_source(asked: str) -> Source:
    if asked.startswith("pypi:"):
        return Source(pypi=str(parse_pypi_argument(asked)))
    if asked.startswith("git+"):
        return _parse_repository(asked.removeprefix("git+"))
    path = absolute(asked, Path.cwd())
    if not path.exists():
        hint = "specify a project's directory, pypi:NAME or git+URL"
        raise InputError("bad-path", f"{path} does not exist", hint=hint)
    return Source(path=str(path))


def _parse_repository(text: str) -> Source:
    """Parse `URL[@REF][#subdirectory=DIRECTORY]`, as pip does."""
    location, _, fragment = text.partition("#")
    # An @ before the path, as in ssh://git@host/repository, ends the user name.
    scheme, slashes, rest = location.rpartition("://")
    path_start = len(scheme + slashes) + max(rest.find("/" if slashes else ":"), 0)
    url, at, ref = location.rpartition("@")
    if not at or len(url) < path_start:
        url, ref = location, ""
    if not url:
        raise InputError("bad-usage", "git+ must be followed by a URL", hint="write git+URL@REF")
    if ":" not in url:
        url = str(absolute(url, Path.cwd()))
    subdirectory = parse_qs(fragment).get("subdirectory", [""])[0]
    return Source(git=url, ref=ref or None, subdirectory=subdirectory or None)


def _default_name(source: Source) -> str:
    """Return a name for a project that does not declare one."""
    location = source.subdirectory or source.git or source.path or ""
    return Path(location.partition("?")[0]).name.removesuffix(".git").partition(".tar")[0]


def _pinned(source: Source, identity: str, survey: Survey) -> Source:
    digest = identity.partition(":")[2]
    if source.git:
        return msgspec.structs.replace(source, commit=digest)
    if source.pypi and survey.version:
        return Source(pypi=f"{Requirement(source.pypi).name}=={survey.version}", sha256=digest)
    return msgspec.structs.replace(source, sha256=digest) if source.pypi else source
