"""A project as the user names it: `pypi:NAME`, `git+URL@REF`, a folder or an archive."""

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
from hipbuild.builder.draft.survey import Survey
from hipbuild.builder.source.archive import RemoteArchive
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import provider_for
from hipbuild.recipe.lookup import parse_pypi_argument
from hipbuild.recipe.model import Source
from hipbuild.rocm.interpreter import python_versions


@dataclass(frozen=True)
class SurveyedProject:
    """A project's build files, and its source as a recipe would pin it."""

    survey: Survey
    source: Source


@contextmanager
def surveyed(asked: str, settings: Settings, fetching: FetchOptions) -> Iterator[SurveyedProject]:
    """Fetch a project if need be, and read it. A dry run has to fetch too, but keeps nothing."""
    source = _source_named(asked)
    if source.path and Path(source.path).is_dir():
        yield SurveyedProject(Survey(Path(source.path)), source)
        return
    with tempfile.TemporaryDirectory() as scratch:
        if fetching.dry_run and not settings.offline:
            settings = replace(settings, cache_dir=Path(scratch, "cache"))
        provider = provider_for(source, Path.cwd(), _options_for(settings, fetching.update))
        if isinstance(provider, RemoteArchive):
            provider.warns_if_unpinned = False
        top = Path(scratch, "source", _folder_name(source))
        top.parent.mkdir()
        provider.copy_to(top)
        folder = top / (source.subdirectory or "")
        if not (folder.is_dir() and files.lies_in(folder, top)):
            message = f"{provider} has no folder {source.subdirectory}"
            raise InputError("bad-path", message, hint="correct #subdirectory=")
        survey = Survey(folder)
        yield SurveyedProject(survey, _pinned(source, provider.identity(), survey))


def _options_for(settings: Settings, update: bool) -> FetchOptions:
    pythons = () if settings.image else python_versions([settings.python], settings.project_dir)
    return replace(FetchOptions.of(settings, update=update), pythons=pythons)


def _source_named(asked: str) -> Source:
    if asked.startswith("pypi:"):
        return Source(pypi=str(parse_pypi_argument(asked)))
    if asked.startswith("git+"):
        return _repository(asked.removeprefix("git+"))
    path = absolute(asked, Path.cwd())
    if not path.exists():
        hint = "name a project's folder, pypi:NAME or git+URL"
        raise InputError("bad-path", f"there is no folder {path}", hint=hint)
    return Source(path=str(path))


def _repository(text: str) -> Source:
    """Read `URL[@REF][#subdirectory=FOLDER]`, as pip does."""
    location, _, fragment = text.partition("#")
    # An @ before the path, as in ssh://git@host/repository, belongs to the user's name.
    scheme, slashes, rest = location.rpartition("://")
    path_start = len(scheme + slashes) + max(rest.find("/" if slashes else ":"), 0)
    url, at, ref = location.rpartition("@")
    if not at or len(url) < path_start:
        url, ref = location, ""
    if not url:
        raise InputError("bad-usage", "git+ names no repository", hint="write git+URL@REF")
    if ":" not in url:
        url = str(absolute(url, Path.cwd()))
    subdirectory = parse_qs(fragment).get("subdirectory", [""])[0]
    return Source(git=url, ref=ref or None, subdirectory=subdirectory or None)


def _folder_name(source: Source) -> str:
    """Return a name for a project that states none."""
    last = Path((source.git or source.path or "project").partition("?")[0]).name
    return last.removesuffix(".git").partition(".tar")[0].strip(".") or "project"


def _pinned(source: Source, identity: str, survey: Survey) -> Source:
    digest = identity.partition(":")[2]
    if source.git:
        return msgspec.structs.replace(source, commit=digest)
    if source.pypi and survey.version:
        return Source(pypi=f"{Requirement(source.pypi).name}=={survey.version}", sha256=digest)
    return msgspec.structs.replace(source, sha256=digest) if source.pypi else source
