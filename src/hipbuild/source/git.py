"""Git sources, through a cached bare clone. git runs with the user's own configuration."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from hipbuild import events, files, process
from hipbuild.documents import digest_of
from hipbuild.errors import InputError, MissingError, redact
from hipbuild.source.provider import Fetching

# Set while a git hook runs. They would point every command at the user's repository.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|\w*OBJECT_DIRECTOR\w+)"
)
# A checkout must give the same bytes for everyone.
_EXACT_CHECKOUT = ("core.autocrlf=false", "core.eol=lf", f"core.hooksPath={os.devnull}")
_BAD_REF = re.compile(r"^[-+]|[\s~^:?*\[\\\x00-\x1f]|\.\.|@\{")
_DEFAULT_BRANCH = "HEAD"


def git(*arguments: str | Path, cwd: Path, **variables: str) -> process.Result:
    inherited = {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}
    return process.run(["git", *arguments], cwd=cwd, env=inherited | variables)


@dataclass
class GitSource:
    url: str
    ref: str | None
    commit: str | None
    fetching: Fetching
    _resolved: str | None = None

    def __post_init__(self) -> None:
        if self.ref and _BAD_REF.search(self.ref):
            raise InputError(
                "bad-ref", f"{self.ref!r} is not a git ref", hint="name a tag, a branch or a commit"
            )

    @property
    def origin(self) -> str:
        place = "a local repository" if self.url.startswith(("/", "file:")) else redact(self.url)
        return f"{place} at {self.ref or self.commit or 'its default branch'}"

    def known_identity(self) -> str | None:
        commit = self._known_commit()
        return commit and f"git:{commit}"

    def identity(self) -> str:
        return f"git:{self._commit()}"

    def copy_to(self, folder: Path) -> None:
        commit = self._commit()
        with self._lock():
            if not self._find(commit):
                self._fetch(commit)
            self._check_pin(commit)
        options = [f"--config={option}" for option in _EXACT_CHECKOUT]
        folder.mkdir(parents=True, exist_ok=True)
        clone = ("clone", "--shared", "--no-checkout", "--origin=origin", *options)
        self._git_or_fail(*clone, "--", self._clone, ".", cwd=folder)
        self._git_or_fail("config", "--", "remote.origin.url", self.url, cwd=folder)
        self._git_or_fail("checkout", "--detach", commit, cwd=folder)
        for path, submodule in self._submodules(folder):
            submodule.copy_to(folder / path)

    @property
    def _clone(self) -> Path:
        name = re.sub(r"[^\w.-]", "_", posixpath.basename(redact(self.url).rstrip("/")))[:40]
        return (
            self.fetching.settings.cache_dir / "git" / f"{name}-{digest_of(redact(self.url))[:12]}"
        )

    @property
    def _question(self) -> tuple[str, ...]:
        return ("git", redact(self.url), self.ref or _DEFAULT_BRANCH)

    def _lock(self) -> AbstractContextManager[None]:
        return files.locked(self._clone.with_name(f"{self._clone.name}.lock"), redact(self.url))

    def _known_commit(self) -> str | None:
        if known := self.commit or self._resolved:
            return known.lower()
        return None if self.fetching.update else self.fetching.settings.memo.get(*self._question)

    def _commit(self) -> str:
        if known := self._known_commit():
            return known
        ref = self.ref or _DEFAULT_BRANCH
        with self._lock():
            offline = self.fetching.settings.offline and not self.fetching.update
            self._resolved = (self._find(ref) if offline else None) or self._fetch(ref)
            # Keeps the commit from git's garbage collection if its branch is rewritten.
            self._in_clone("update-ref", f"refs/hipbuild/{self._resolved}", self._resolved)
        self.fetching.settings.memo.put(*self._question, answer=self._resolved)
        return self._resolved

    def _in_clone(self, *arguments: str) -> process.Result:
        return git("--git-dir", self._clone, *arguments, cwd=Path("/"))

    def _find(self, name: str) -> str | None:
        result = self._in_clone("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return result.stdout.strip() if result.ok else None

    def _fetch(self, name: str) -> str:
        """Bring the clone up to date, and return the commit that `name` stands for."""
        if self.fetching.settings.offline and not self.url.startswith(("/", "file:")):
            raise self._out_of_reach("")
        if not self._clone.exists():
            with files.draft_of(self._clone) as draft:
                self._git_or_fail("init", "--bare", draft, cwd=draft.parent)
                draft.rename(self._clone)
        fetch = ("fetch", "--force", "--no-recurse-submodules")
        everything = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
        with events.task(f"fetching {redact(self.url)}"):
            result = self._in_clone(*fetch, "--prune", "--", self.url, *everything)
            if not result.ok:
                raise self._out_of_reach(result.stderr)
            if name != _DEFAULT_BRANCH and (commit := self._find(name)):
                return commit
            # The default branch, a pull request's ref, or a commit that is on no branch.
            if self._in_clone(*fetch, "--", self.url, name).ok and (
                commit := self._find("FETCH_HEAD")
            ):
                return commit
        if self.commit:
            self._check_pin(self.commit.lower())
            raise self._pin_error(f"has no commit {name}")
        raise InputError(
            "bad-ref",
            f"{self.url} has no {name}",
            hint=f"see what it has with: git ls-remote {shlex.quote(self.url)}",
        )

    def _check_pin(self, commit: str) -> None:
        """A tag must be the pinned commit. A branch may have moved on."""
        tagged = self._find(f"refs/tags/{self.ref}") if self.ref and self.commit else None
        if tagged and tagged != commit:
            raise self._pin_error(f"has the tag {self.ref} at {tagged}, not at the pinned {commit}")

    def _pin_error(self, fault: str) -> MissingError:
        return MissingError(
            "source-mismatch",
            f"{self.url} {fault}",
            hint="if it is a mirror, bring it up to date; if you trust what it has, "
            "change the recipe's commit or build from a checkout with --source",
        )

    def _submodules(self, checkout: Path) -> Iterator[tuple[str, "GitSource"]]:
        if not (checkout / ".gitmodules").is_file():
            return
        listing = self._git_or_fail("config", "--file=.gitmodules", "--list", "-z", cwd=checkout)
        values = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
        tree = self._git_or_fail("ls-tree", "-r", "-z", "HEAD", cwd=checkout)
        commits = {path: at for at, path in re.findall(r"160000 commit (\w+)\t([^\0]+)", tree)}
        for key, path in values.items():
            section = key.removesuffix(".path")
            wanted = values.get(f"{section}.update") != "none"
            if key != section and path in commits and wanted and f"{section}.url" in values:
                url = _submodule_url(self.url, values[f"{section}.url"])
                yield path, GitSource(url, None, commits[path], self.fetching)

    def _git_or_fail(self, *arguments: str | Path, cwd: Path) -> str:
        result = git(*arguments, cwd=cwd)
        if not result.ok:
            raise MissingError(
                "git-failed",
                f"git {arguments[0]} failed for {self.url}",
                detail=result.stderr,
                hint=f"if the cached clone is damaged, delete {self._clone}",
            )
        return result.stdout

    def _out_of_reach(self, detail: str) -> MissingError:
        mirror = f"git config --global url.MIRROR.insteadOf {shlex.quote(redact(self.url))}"
        return self.fetching.out_of_reach(self.url, detail, mirror=mirror)


def _submodule_url(parent: str, url: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    host = re.match(r"\w+://[^/]*|[^/]+:|", parent)
    assert host
    return host[0] + posixpath.normpath(posixpath.join(parent[host.end() :], url))
