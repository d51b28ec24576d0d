"""The source of one build: its tree, and its version."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from hipbuild.base import files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.redaction import for_records, redact, without_passwords
from hipbuild.builder.source.folder import age_compiled_files
from hipbuild.builder.source.git import git, refuse_pointers
from hipbuild.builder.source.patch import LoadedPatch, apply_patch
from hipbuild.builder.source.provider import FetchOptions, Provider
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import FETCHED_DIR, OptionValue, Recipe, Refusal, Source
from hipbuild.recipe.resolve import Conditions, Resolved, holds

_VERSION_PATTERNS = {
    "PKG-INFO": r"^Version: (\S+)",
    "pyproject.toml": r"""^\[project\](?:\n(?!\[).*)*?\nversion\s*=\s*["']([^"']+)""",
    "CMakeLists.txt": r"(?i)^\s*project\s*\([^)]*\bVERSION\s+\"?([\d.]+)",
}


@dataclass(frozen=True, kw_only=True)
class SourceFacts:
    """What a plan needs to know of a source."""

    identity: str | None
    """Its commit or its hash. Only a dry run may not know it."""
    origin: str
    subdirectory: str | None = None
    supplied_version: str | None = None
    """The version to tell a source that does not state its own."""
    release_tag: str | None = None
    further: dict[str, str | None] = field(default_factory=dict)
    """The identity of each source of the recipe's `[fetch]`, by its name."""


@dataclass(frozen=True, kw_only=True)
class ChosenSource:
    """The source that a build will use, which may still have to be fetched."""

    recipe: Recipe
    provider: Provider
    location: Source
    """As a recipe would state it."""
    fetching: FetchOptions
    origin: str
    """Where it comes from, for the manifest: no credentials, and no local path."""
    subdirectory: str | None
    stated_version: str | None
    release_tag: str | None
    """Two tags on one commit can give two versions, so this is in the build key."""
    further: Mapping[str, Provider] = field(default_factory=dict)

    def facts(self) -> SourceFacts:
        """Return what a plan needs. Unless this is a dry run, that may fetch the source."""
        provider = self.provider
        # A wheel's backend finds the version by itself. A program's archive is named by it.
        is_supplied = self.recipe.version or self.recipe.kind == "binary"
        return SourceFacts(
            identity=provider.known_identity() if self.fetching.dry_run else provider.identity(),
            origin=self.origin,
            subdirectory=self.subdirectory,
            supplied_version=self.stated_version if is_supplied else None,
            release_tag=self.release_tag,
            further={name: each.known_identity() for name, each in self.further.items()},
        )

    @property
    def place(self) -> str:
        """Return what was asked for, in words that hold anywhere and change with a recipe's pin."""
        where = self.location
        if where.url:
            return self._with_pins(for_records(without_passwords(where.url)))
        if where.git and self.origin.startswith("git "):
            return self._with_pins(for_records(f"git {without_passwords(where.git)}"))
        return self._with_pins(for_records(where.pypi or self.origin))

    @property
    def place_in_old_locks(self) -> str:
        """Return `place` as 0.1.0 wrote it: with a URL's path, and without its user or query."""
        where = self.location
        origin = f"git {where.git}" if self.origin.startswith("git ") else self.origin
        return self._with_pins(redact(where.pypi or where.url or origin))

    def _with_pins(self, named: str) -> str:
        where = self.location
        return " ".join(filter(None, (named, where.version, where.ref, where.commit, where.sha256)))

    def prepare(self, folder: Path, recipe: Resolved, patches: Sequence[LoadedPatch]) -> Path:
        """Make a clean, patched tree of the caller's own, and return the project's folder in it."""
        project = self._check_out(folder)
        self.apply_refusals(recipe.refusals, project)
        if recipe.fetched:
            files.remove(project / FETCHED_DIR)  # It could be a link.
            (project / FETCHED_DIR).mkdir()
        for name in recipe.fetched:
            self.further[name].copy_to(project / FETCHED_DIR / name)
        for pattern in recipe.clean:
            for path in list(project.glob(pattern)):
                if files.lies_in(path.parent, folder):  # A link may lead anywhere.
                    files.remove(path)
        refuse_pointers(folder, project, str(self.provider))
        age_compiled_files(folder)
        patched = [name for patch in patches for name in apply_patch(patch, project, top=folder)]
        if (folder / ".git").is_dir():
            git("update-index", "-q", "--refresh", cwd=folder)  # A new time is no change.
            for name in patched:  # Else a version that comes from git would count as the next one.
                git("update-index", "--assume-unchanged", "--", name, cwd=project)
        return project

    def apply_refusals_before_download(
        self, targets: Sequence[Target], options: Mapping[str, OptionValue]
    ) -> None:
        """Raise the first refusal that needs neither a file nor a toolchain to be decided."""
        given = Conditions(
            targets=tuple(targets),
            options=options,
            hip=None,
            version=lambda: self._version_by_name() or self.version(),
        )
        self.apply_refusals(r for r in self.recipe.refuse if not r.file and holds(r.when, given))

    def apply_refusals(self, refusals: Iterable[Refusal], project: Path | None = None) -> None:
        """Raise the first of these refusals that applies. One that reads a file needs `project`."""
        for refusal in refusals:
            if refusal.file:
                if not project:
                    continue
                file = project / refusal.file
                text = file.read_text(errors="replace") if file.is_file() else ""
                found = re.search(refusal.has or refusal.lacks or "", text, re.MULTILINE)
                if bool(found) != bool(refusal.has):
                    continue
            message = f"{self.recipe.name} cannot be built from {self.provider}: {refusal.reason}"
            raise InputError("refused-source", message, hint=refusal.hint)

    def _check_out(self, folder: Path) -> Path:
        self.provider.copy_to(folder)
        return self.project_in(folder)

    def project_in(self, folder: Path) -> Path:
        """Return the project's folder in a copy of the source."""
        project = folder / (self.subdirectory or "")
        if project.is_dir() and files.lies_in(project, folder):
            return project
        if self.origin.startswith("--"):  # It may be that subdirectory itself.
            return folder
        raise InputError(
            "bad-recipe",
            f"{self.provider} has no folder {self.subdirectory}",
            hint="correct source.subdirectory in the recipe",
        )

    def version(self) -> Version:
        """Return the source's version. Unless this is a dry run, that may fetch the source."""
        if self.stated_version:
            return Version(self.stated_version)
        provider, memo = self.provider, self.fetching.memo
        may_read = provider.is_on_disk or not self.fetching.dry_run
        identity = provider.identity() if may_read else provider.known_identity()
        own = self.recipe.version_from
        question = ("version", identity, self.release_tag, self.subdirectory, own)
        text = memo.get(*question)
        if not text and may_read:
            with provider.read_only_tree() as tree:
                text = self.version_in(self.project_in(tree))
            memo.put(*question, answer=text)
        if text:
            return Version(text)
        # A dry run fetches nothing, and so has to guess. A branch is likely to be a little
        # newer than the default, and must not get the patches that are for the default alone.
        default = Version(self.recipe.source.version or "0")
        return self._version_by_name() or Version(f"{default.base_version}.0.0.1")

    def _version_by_name(self) -> Version | None:
        """Return the version that the recipe states, or that a tag such as v1.2 names."""
        try:
            return Version(self.stated_version or self.release_tag or "")
        except InvalidVersion:
            return None

    def version_in(self, project: Path) -> str:
        """Return the version of a copy. A program may take its tag's number, or else 0."""
        if self.stated_version:
            return str(Version(self.stated_version))
        is_program = self.recipe.kind == "binary"
        number = re.search(r"\d+(\.\d+)*", self.release_tag or "")
        if is_program and number:
            return str(Version(number[0]))
        own = self.recipe.version_from
        patterns = {own.file: own.pattern} if own else _VERSION_PATTERNS
        for name, pattern in patterns.items():
            try:
                text = (project / name).read_text(encoding="utf-8-sig", errors="replace")
                if found := re.search(pattern, text, re.MULTILINE):
                    return str(Version(".".join(filter(None, found.groups()))))
            except (OSError, InvalidVersion):
                continue
        if is_program:
            return "0"
        raise InputError(
            "unknown-version",
            f"{self.recipe.name} depends on its source's version, and found none in "
            f"{' or '.join(patterns)} of {self.provider}",
            hint="check that this is the right source, or set version-from in the recipe",
        )


class Staged(msgspec.Struct, frozen=True, kw_only=True):
    """What a container is told of its source."""

    title: str
    facts: SourceFacts
    version: str | None
    tree: Path | None = None
    """The patched source. There is none where the container has nothing to build."""

    @classmethod
    def of(cls, source: ChosenSource) -> "Staged":
        """Describe `source`, as yet without its tree."""
        is_asked = any(condition.version for condition in source.recipe.conditions)
        return cls(
            title=str(source.provider),
            facts=source.facts(),
            version=str(source.version()) if is_asked else None,
        )


@dataclass(frozen=True)
class _StagedProvider(Provider):
    staged: Staged

    def __str__(self) -> str:
        return self.staged.title

    def identity(self) -> str:
        assert self.staged.facts.identity
        return self.staged.facts.identity

    def copy_to(self, folder: Path) -> None:
        if not self.staged.tree:
            message = "the published build has just vanished, and its source is not available"
            raise MissingError("source-unreachable", message, hint="run this again")
        shutil.copytree(self.staged.tree, folder, symlinks=True)


@dataclass(frozen=True, kw_only=True)
class _StagedSource(ChosenSource):
    staged: Staged

    def facts(self) -> SourceFacts:
        return self.staged.facts

    def prepare(self, folder: Path, recipe: Resolved, patches: Sequence[LoadedPatch]) -> Path:  # noqa: ARG002
        return self._check_out(folder)

    def version(self) -> Version:
        return Version(self.staged.version or "0")


def staged_source(recipe: Recipe, staged: Staged, fetching: FetchOptions) -> ChosenSource:
    """Return the source that a container builds from."""
    return _StagedSource(
        recipe=recipe,
        provider=_StagedProvider(staged),
        location=Source(),
        fetching=fetching,
        staged=staged,
        origin=staged.facts.origin,
        subdirectory=staged.facts.subdirectory,
        stated_version=staged.facts.supplied_version,
        release_tag=staged.facts.release_tag,
    )
