"""The source that a build uses: how to prepare its tree, and how to find its version."""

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
from hipbuild.builder.source.git import git, refuse_pointers
from hipbuild.builder.source.patch import LoadedPatch, apply_patch
from hipbuild.builder.source.provider import FetchOptions, Provider
from hipbuild.builder.source.times import age_compiled_files
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import FETCHED_DIR, OptionValue, Recipe, Refusal, Source
from hipbuild.recipe.resolve import Conditions, Resolved, condition_matches

_VERSION_PATTERNS = {
    "PKG-INFO": r"^Version: (\S+)",
    "pyproject.toml": r"""^\[project\](?:\n(?!\[).*)*?\nversion\s*=\s*["']([^"']+)""",
    "CMakeLists.txt": r"(?i)^\s*project\s*\([^)]*\bVERSION\s+\"?([\d.]+)",
}


@dataclass(frozen=True, kw_only=True)
class SourceFacts:
    """The properties of a project's source that go into a build plan."""

    identity: str | None
    """The source's commit or content hash. It can be None only in a dry run."""
    origin: str
    subdirectory: str | None = None
    supplied_version: str | None = None
    """The version to pass to a project that does not declare its own."""
    release_tag: str | None = None
    further: dict[str, str | None] = field(default_factory=dict)
    """The commit or content hash of each extra source in the recipe's `[fetch]`, by name."""


@dataclass(frozen=True, kw_only=True)
class ChosenSource:
    """The source that a build will use, which may still have to be fetched."""

    recipe: Recipe
    provider: Provider
    location: Source
    """The source as a recipe's `[source]` table would describe it."""
    fetching: FetchOptions
    origin: str
    """The location to record in the manifest, without credentials or local paths."""
    subdirectory: str | None
    stated_version: str | None
    release_tag: str | None
    """The git ref being built, if it looks like a release tag such as v1.2.

    It is in the build key, because two tags on one commit can give two versions.
    """
    extra_sources: Mapping[str, Provider] = field(default_factory=dict)

    def facts(self) -> SourceFacts:
        """Return the source's properties for a plan. This may fetch it, except in a dry run."""
        provider = self.provider
        # A wheel's backend finds the version by itself. A program's archive needs it in its name.
        is_supplied = self.recipe.version or self.recipe.kind == "binary"
        return SourceFacts(
            identity=provider.known_identity() if self.fetching.dry_run else provider.identity(),
            origin=self.origin,
            subdirectory=self.subdirectory,
            supplied_version=self.stated_version if is_supplied else None,
            release_tag=self.release_tag,
            further={name: each.known_identity() for name, each in self.extra_sources.items()},
        )

    @property
    def description(self) -> str:
        """The source's location, with any version, ref or hash that the recipe specifies.

        The text is the same on every machine, so a lock file can use it to identify the source.
        """
        where = self.location
        if where.url:
            return self._with_pins(for_records(without_passwords(where.url)))
        if where.git and self.origin.startswith("git "):
            return self._with_pins(for_records(f"git {without_passwords(where.git)}"))
        return self._with_pins(for_records(where.pypi or self.origin))

    @property
    def description_in_old_locks(self) -> str:
        """The `description` in 0.1.0's format, where a URL has its path but no user or query."""
        where = self.location
        origin = f"git {where.git}" if self.origin.startswith("git ") else self.origin
        return self._with_pins(redact(where.pypi or where.url or origin))

    def _with_pins(self, named: str) -> str:
        where = self.location
        return " ".join(filter(None, (named, where.version, where.ref, where.commit, where.sha256)))

    def prepare(self, root: Path, recipe: Resolved, patches: Sequence[LoadedPatch]) -> Path:
        """Create a clean, patched copy of the source, and return the project's directory in it."""
        project = self._check_out(root)
        self.apply_refusals(recipe.refusals, project)
        if recipe.fetched:
            files.remove(project / FETCHED_DIR)  # The source could have a symlink there.
            (project / FETCHED_DIR).mkdir()
        for name in recipe.fetched:
            self.extra_sources[name].copy_to(project / FETCHED_DIR / name)
        for pattern in recipe.clean:
            for path in list(project.glob(pattern)):
                if files.is_inside(path.parent, root):  # A symlink may point outside the tree.
                    files.remove(path)
        refuse_pointers(root, project, str(self.provider))
        age_compiled_files(root)
        patched = [name for patch in patches for name in apply_patch(patch, project, top=root)]
        if (root / ".git").is_dir():
            # If git saw modified files, setuptools-scm would report the next version.
            git("update-index", "-q", "--refresh", cwd=root)  # Only the times changed.
            for name in patched:
                git("update-index", "--assume-unchanged", "--", name, cwd=project)
        return project

    def apply_refusals_before_download(
        self, targets: Sequence[Target], options: Mapping[str, OptionValue]
    ) -> None:
        """Raise early if one of the recipe's `[[refuse]]` rules forbids this build.

        Only rules that depend on neither the source's files nor the toolchain are evaluated.
        """
        given = Conditions(
            targets=tuple(targets),
            options=options,
            hip=None,
            version=lambda: self._version_by_name() or self.version(),
        )
        self.apply_refusals(
            r for r in self.recipe.refuse if not r.file and condition_matches(r.when, given)
        )

    def apply_refusals(self, refusals: Iterable[Refusal], project: Path | None = None) -> None:
        """Raise if one of the given `[[refuse]]` rules forbids building this source.

        A rule that inspects a file is skipped unless the `project` directory is given.
        """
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

    def _check_out(self, root: Path) -> Path:
        self.provider.copy_to(root)
        return self.project_in(root)

    def project_in(self, root: Path) -> Path:
        """Return the project's directory in a copy of the source."""
        project = root / (self.subdirectory or "")
        if project.is_dir() and files.is_inside(project, root):
            return project
        if self.origin.startswith("--"):  # The user may have specified the subdirectory itself.
            return root
        raise InputError(
            "bad-recipe",
            f"{self.provider} has no directory {self.subdirectory}",
            hint="correct source.subdirectory in the recipe",
        )

    def version(self) -> Version:
        """Return the source's version. This may fetch the source, except in a dry run."""
        if self.stated_version:
            return Version(self.stated_version)
        provider = self.provider
        value_cache = self.fetching.value_cache
        may_read = provider.is_on_disk or not self.fetching.dry_run
        identity = provider.identity() if may_read else provider.known_identity()
        key = ("version", identity, self.release_tag, self.subdirectory, self.recipe.version_from)
        text = value_cache.get(*key)
        if not text and may_read:
            with provider.read_only_tree() as tree:
                text = self.version_in(self.project_in(tree))
            value_cache.put(*key, value=text)
        if text:
            return Version(text)
        # A dry run fetches nothing, so it has to guess. A branch is probably slightly newer
        # than the default version, and must not get patches that are only for that version.
        default = Version(self.recipe.source.version or "0")
        return self._version_by_name() or Version(f"{default.base_version}.0.0.1")

    def _version_by_name(self) -> Version | None:
        """Return the version that the recipe states, or the one in a tag such as v1.2."""
        try:
            return Version(self.stated_version or self.release_tag or "")
        except InvalidVersion:
            return None

    def version_in(self, project: Path) -> str:
        """Return the source's version: the recipe's if it states one, or else read from `project`.

        For a recipe of kind "binary", the number in the release tag takes priority over the
        project's files, and the version is "0" if none is found.
        """
        if self.stated_version:
            return str(Version(self.stated_version))
        is_program = self.recipe.kind == "binary"
        number = re.search(r"\d+(\.\d+)*", self.release_tag or "")
        if is_program and number:
            return str(Version(number[0]))
        version_from = self.recipe.version_from
        patterns = {version_from.file: version_from.pattern} if version_from else _VERSION_PATTERNS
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
            f"the recipe {self.recipe.name} needs the source's version, but there is none in "
            f"{' or '.join(patterns)} of {self.provider}",
            hint="check that this is the right source, or set version-from in the recipe",
        )


class StagedSourceInfo(msgspec.Struct, frozen=True, kw_only=True):
    """A description of a source that the host has prepared for a build in a container."""

    title: str
    facts: SourceFacts
    version: str | None
    tree: Path | None = None
    """The patched source directory, or None if the container is not expected to compile."""

    @classmethod
    def of(cls, source: ChosenSource) -> "StagedSourceInfo":
        """Describe `source` for a container, leaving `tree` unset."""
        needs_version = any(condition.version for condition in source.recipe.conditions)
        return cls(
            title=str(source.provider),
            facts=source.facts(),
            version=str(source.version()) if needs_version else None,
        )


@dataclass(frozen=True)
class _StagedProvider(Provider):
    staged: StagedSourceInfo

    def __str__(self) -> str:
        return self.staged.title

    def identity(self) -> str:
        assert self.staged.facts.identity
        return self.staged.facts.identity

    def copy_to(self, root: Path) -> None:
        if not self.staged.tree:
            message = "the stored build was deleted during this run, and its source was not fetched"
            raise MissingError("source-unreachable", message, hint="run this again")
        shutil.copytree(self.staged.tree, root, symlinks=True)


@dataclass(frozen=True, kw_only=True)
class _StagedSource(ChosenSource):
    staged: StagedSourceInfo

    def facts(self) -> SourceFacts:
        return self.staged.facts

    def prepare(self, root: Path, recipe: Resolved, patches: Sequence[LoadedPatch]) -> Path:  # noqa: ARG002
        return self._check_out(root)

    def version(self) -> Version:
        return Version(self.staged.version or "0")


def staged_source(recipe: Recipe, staged: StagedSourceInfo, fetching: FetchOptions) -> ChosenSource:
    """Return a source, for use inside a container, that copies the tree that the host prepared."""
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
