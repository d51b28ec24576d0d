"""The source of one build: its tree, and its version."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hipbuild.base import files
from hipbuild.base.errors import InputError
from hipbuild.base.redaction import for_records, redact, without_passwords
from hipbuild.builder.source.git_command import git, is_remote
from hipbuild.builder.source.large_files import refuse_pointers
from hipbuild.builder.source.patch import LoadedPatch, apply_patch
from hipbuild.builder.source.provider import FetchOptions, Provider
from hipbuild.builder.source.times import age_compiled_files
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import FETCHED_DIR, OptionValue, Recipe, Refusal, Source
from hipbuild.recipe.resolve import Conditions, Resolved, holds

_VERSION_PATTERNS = (
    ("PKG-INFO", r"^Version: (\S+)"),
    ("pyproject.toml", r"""^\[project\](?:\n(?!\[).*)*?\nversion\s*=\s*["']([^"']+)"""),
    ("CMakeLists.txt", r"(?i)^\s*project\s*\([^)]*\bVERSION\s+\"?([\d.]+)"),
)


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
    subdirectory_is_optional: bool
    """Another source than the recipe's may be that subdirectory itself."""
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

    @property
    def is_local(self) -> bool:
        """Whether it is a folder, an archive or a git repository on this machine."""
        url = self.location.git
        return self.provider.is_on_disk or bool(url and not is_remote(url))

    def prepare(self, folder: Path, recipe: Resolved, patches: Sequence[LoadedPatch]) -> Path:
        """Make a clean, patched tree of the caller's own, and return the project's folder in it."""
        project = self._check_out(folder)
        for refusal in recipe.refusals:
            self._apply_refusal(refusal, project)
        if self.further:
            files.remove(project / FETCHED_DIR)  # It could be a link.
            (project / FETCHED_DIR).mkdir()
        for name, provider in self.further.items():
            provider.copy_to(project / FETCHED_DIR / name)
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
        for refusal in self.recipe.refuse:
            if not refusal.file and holds(refusal.when, given):
                raise self._refused(refusal)

    def apply_refusals_without_file(self, recipe: Resolved) -> None:
        """Raise the first refusal that its condition alone decides, once HIP's version is known."""
        for refusal in recipe.refusals:
            if not refusal.file:
                raise self._refused(refusal)

    def _apply_refusal(self, refusal: Refusal, project: Path) -> None:
        file = project / (refusal.file or "")
        text = file.read_text(errors="replace") if file.is_file() else ""
        found = re.search(refusal.has or refusal.lacks or "", text, re.MULTILINE)
        if bool(found) == bool(refusal.has):
            raise self._refused(refusal)

    def _refused(self, refusal: Refusal) -> InputError:
        return InputError(
            "refused-source",
            f"{self.recipe.name} cannot be built from {self.provider}: {refusal.reason}",
            hint=refusal.hint,
        )

    def _check_out(self, folder: Path) -> Path:
        self.provider.copy_to(folder)
        return self.project_in(folder)

    def project_in(self, folder: Path) -> Path:
        """Return the project's folder in a copy of the source."""
        project = folder / (self.subdirectory or "")
        if project.is_dir() and files.lies_in(project, folder):
            return project
        if self.subdirectory_is_optional:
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
        question = ("version", identity, self.release_tag, self.subdirectory, self._patterns)
        text = memo.get(*question)
        if not text and may_read:
            with tempfile.TemporaryDirectory() as scratch:
                text = self.version_in(self._check_out(Path(scratch, "source")))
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

    @property
    def _patterns(self) -> tuple[tuple[str, str], ...]:
        own = self.recipe.version_from
        return ((own.file, own.pattern),) if own else _VERSION_PATTERNS

    def version_in(self, project: Path) -> str:
        """Return the version of a copy. A program may take its tag's number, or else 0."""
        if self.stated_version:
            return str(Version(self.stated_version))
        is_program = self.recipe.kind == "binary"
        number = re.search(r"\d+(\.\d+)*", self.release_tag or "")
        if is_program and number:
            return str(Version(number[0]))
        for name, pattern in self._patterns:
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
            f"{' or '.join(name for name, _ in self._patterns)} of {self.provider}",
            hint="check that this is the right source, or set version-from in the recipe",
        )
