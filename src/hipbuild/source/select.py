"""Which source a build uses: the recipe's, one of its known versions, `--ref` or `--source`."""

import re
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from hipbuild import events
from hipbuild.config import absolute
from hipbuild.errors import InputError, redact
from hipbuild.recipe import Recipe, RecipeFile, Source
from hipbuild.source.archive import ArchiveSource
from hipbuild.source.folder import FolderSource
from hipbuild.source.git import GitSource
from hipbuild.source.provider import Fetching, Provider
from hipbuild.source.pypi import find_sdist
from hipbuild.source.remote import RemoteArchive

_VERSION_PATTERNS = (
    ("PKG-INFO", r"^Version: (\S+)"),
    ("pyproject.toml", r"""^\[project\](?:\n(?!\[).*)*?\nversion\s*=\s*["']([^"']+)"""),
)


@dataclass(frozen=True, kw_only=True)
class ChosenSource:
    """Choosing touches no network. That happens when the provider is first asked."""

    recipe: Recipe
    provider: Provider
    fetching: Fetching
    subdirectory: str | None
    stated_version: str | None
    is_users_copy: bool = False

    def check_out(self, folder: Path) -> Path:
        """Make a tree of the caller's own, and return the project's folder in it."""
        self.provider.copy_to(folder)
        project = folder / (self.subdirectory or "")
        if project.is_dir():
            return project
        if self.is_users_copy:  # --source may be the subdirectory itself.
            return folder
        raise InputError(
            "bad-recipe",
            f"{self.provider.origin} has no folder {self.subdirectory}",
            hint="correct source.subdirectory in the recipe",
        )

    def version(self) -> Version:
        if self.stated_version:
            return Version(self.stated_version)
        memo = self.fetching.memo
        if self.fetching.dry_run and not self.provider.known_identity():
            return Version(self.recipe.source.version or "0")  # The best guess without a fetch.
        question = ("version", self.provider.identity(), self.subdirectory, self._patterns)
        if not (text := memo.get(*question)):
            with tempfile.TemporaryDirectory() as scratch:
                text = self._read_version(self.check_out(Path(scratch, "source")))
            memo.put(*question, answer=text)
        return Version(text)

    @property
    def _patterns(self) -> tuple[tuple[str, str], ...]:
        own = self.recipe.version_from
        return ((own.file, own.pattern),) if own else _VERSION_PATTERNS

    def _read_version(self, project: Path) -> str:
        for name, pattern in self._patterns:
            try:
                text = (project / name).read_text(encoding="utf-8-sig", errors="replace")
                return str(Version(re.findall(pattern, text, re.MULTILINE)[0]))
            except (OSError, IndexError, InvalidVersion):
                continue
        raise InputError(
            "unknown-version",
            f"{self.recipe.name} depends on its source's version, and found none in "
            f"{' or '.join(name for name, _ in self._patterns)} of {self.provider.origin}",
            hint="check that this is the right source, or set version-from in the recipe",
        )


def choose_source(
    file: RecipeFile, fetching: Fetching, *, ref: str | None, local: Path | None
) -> ChosenSource:
    recipe = file.recipe
    known = _known_version(recipe, ref) if ref else recipe.source
    source = known or recipe.source
    provider: Provider
    if local and ref:
        if not local.is_dir():
            raise InputError(
                "bad-ref", "--ref needs --source to be a git repository", hint="drop one"
            )
        provider = GitSource(
            str(local), source.ref if known else ref, None, replace(fetching, update=True)
        )
    elif local:
        provider = _local(local, "--source", fetching)
    elif known:
        provider = _provider(known, file, fetching)
    else:
        provider = GitSource(_repository(file, ref), ref, None, fetching)
        events.warn(
            f"{ref} is not a version that the recipe {recipe.name} knows, so it is untested"
        )
    return ChosenSource(
        recipe=recipe,
        provider=provider,
        fetching=fetching,
        subdirectory=source.subdirectory,
        stated_version=(known.version if known and not local else None) or recipe.version,
        is_users_copy=bool(local) or not known,
    )


def _known_version(recipe: Recipe, ref: str) -> Source | None:
    default = recipe.source
    sources = [default]
    for version, source in recipe.versions.items():
        inherited = () if source.kinds else ("git", "url", "path", "subdirectory")
        changes = {key: getattr(source, key) or getattr(default, key) for key in inherited}
        if inherited and default.pypi:
            changes["pypi"] = Requirement(default.pypi).name
        sources.append(msgspec.structs.replace(source, version=version, **changes))
    for source in sources:
        if ref in (source.version, f"v{source.version}", source.ref, source.commit):
            return source
    return None


def _repository(file: RecipeFile, ref: str | None) -> str:
    recipe = file.recipe
    if url := recipe.source.git or recipe.repository:
        return _git_url(url, file)
    known = ", ".join(filter(None, (recipe.source.version, *recipe.versions))) or "none"
    raise InputError(
        "bad-ref",
        f"{recipe.name} knows no version {ref}, and names no git repository to look in",
        hint=f"known versions: {known}; or build from a copy with --source PATH",
    )


def _git_url(url: str, file: RecipeFile) -> str:
    is_remote = re.match(r"[^/]+:", url)
    return url if is_remote else str(absolute(url, file.path.parent))


def _provider(source: Source, file: RecipeFile, fetching: Fetching) -> Provider:
    if source.git:
        return GitSource(_git_url(source.git, file), source.ref, source.commit, fetching)
    if source.pypi:
        requirement = Requirement(source.pypi)
        if not requirement.specifier and (version := source.version or file.recipe.version):
            requirement.specifier = SpecifierSet(f"=={version}")
        return RemoteArchive(
            f"the sdist of {requirement}",
            source.sha256,
            fetching,
            partial(find_sdist, requirement, source.sha256, fetching.settings),
            mirror_hint="the setting index-url, UV_DEFAULT_INDEX or PIP_INDEX_URL",
        )
    if url := source.url:
        return RemoteArchive(
            redact(url),
            source.sha256,
            fetching,
            lambda _session: url,
            mirror_hint="change url in a copy of the recipe, or set HTTPS_PROXY",
        )
    return _local(file.locate(source.path or "."), "the recipe's path", fetching)


def _local(path: Path, origin: str, fetching: Fetching) -> Provider:
    if path.is_dir():
        settings = fetching.settings
        own = (settings.wheelhouse, settings.cache_dir, settings.toolchain_dir)
        return FolderSource(path, origin, tuple(folder.resolve() for folder in own))
    if path.is_file():
        return ArchiveSource(path, origin)
    raise InputError(
        "missing-source",
        f"{origin} is {path}, which does not exist",
        hint="name a folder or an archive; a path in a recipe starts at the recipe's file",
    )
