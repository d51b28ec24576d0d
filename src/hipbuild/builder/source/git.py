"""Git sources, fetched through a cached bare clone, and helpers for running git."""

import json
import os
import posixpath
import re
import shlex
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipbuild.base import events, files, process
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import for_display, hide_path_of, redact, shorten_to_host
from hipbuild.base.settings.cache_directories import private_cache
from hipbuild.base.wording import format_list
from hipbuild.builder.source.provider import FetchOptions, Provider

# git sets these inside a hook. They would point every command at the user's repository.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|\w*OBJECT_DIRECTOR\w+)"
)
# A checkout must give the same bytes for everyone.
_EXACT_CHECKOUT = (
    *("core.autocrlf=false", "core.eol=lf", f"core.hooksPath={os.devnull}"),
    *("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.clean="),
    "filter.lfs.required=false",
)
_BAD_REF = re.compile(r"^[-+]|[\s~^:?*\[\\\x00-\x1f]|\.\.|@\{")
_DEFAULT_BRANCH = "HEAD"
# Git LFS stores a short pointer file instead of each large file. A build must never get one.
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\n"
)
_LONGEST_POINTER = 1024


@dataclass
class GitSource(Provider):
    """A git repository at a tag, a branch or a commit."""

    url: str
    ref: str | None
    commit: str | None
    fetching: FetchOptions
    with_submodules: bool = True
    _resolved: str | None = None

    def __post_init__(self) -> None:
        hide_path_of(self.url)
        if self.ref and _BAD_REF.search(self.ref):
            raise InputError(
                "bad-ref",
                f"{self.ref!r} is not a valid git ref",
                hint="specify a tag, a branch or a commit",
            )

    def __str__(self) -> str:
        return f"{for_display(self.url)} at {self.ref or self.commit or 'its default branch'}"

    def known_identity(self) -> str | None:
        """Return the source's commit if it is pinned or cached, and otherwise None."""
        commit = self.commit or self._resolved
        if not (commit or self.fetching.update):
            commit = self.fetching.value_cache.get("git", self.url, self.ref or _DEFAULT_BRANCH)
        return f"git:{commit.lower()}" if commit else None

    def identity(self) -> str:
        """Return the commit, fetching the repository if the commit is not known."""
        if known := self.known_identity():
            return known
        ref = self.ref or _DEFAULT_BRANCH
        with self._lock():
            offline = self.fetching.offline and not self.fetching.update
            self._resolved = (self._find(ref) if offline else None) or self._fetch(ref)
            # Protect the commit from garbage collection in case its branch is rewritten.
            self._in_clone("update-ref", f"refs/hipbuild/{self._resolved}", self._resolved)
        self.fetching.value_cache.put("git", self.url, ref, value=self._resolved)
        return f"git:{self._resolved}"

    def pin_to(self, identity: str) -> bool:
        """Pin the source to the commit `identity`. Return False if the recipe pins another one."""
        kind, _, self._resolved = identity.partition(":")
        return kind == "git" and self.known_identity() == identity

    def copy_to(self, directory: Path) -> None:
        """Check out the commit and its submodules into `directory`."""
        commit = self.identity().removeprefix("git:")
        with self._lock():
            if not self._find(commit) or self._moved_tag():
                self._fetch(commit)
            self._check_tag()
        clone_without_files(self._clone, directory)
        git_or_fail("config", "--", "remote.origin.url", for_display(self.url), cwd=directory)
        git_or_fail("checkout", "--detach", commit, cwd=directory)
        # `git describe` must return the requested tag, not another one on the same commit.
        tags = git_or_fail("tag", "--points-at", commit, cwd=directory).split()
        if self.ref in tags and len(tags) > 1:
            git_or_fail("tag", "--delete", *(set(tags) - {self.ref}), cwd=directory)
        self._fetch_large_files(directory, commit)
        for path, submodule in self._submodules(directory):
            submodule.copy_to(directory / path)
            # Otherwise a backend that packs whole directories would include the submodule's .git.
            git_or_fail("submodule", "absorbgitdirs", "--", path, cwd=directory)

    def _fetch_large_files(self, checkout: Path, commit: str) -> None:
        """Replace Git LFS pointers with their files. `refuse_pointers` reports any that remain."""
        store = self._clone / "lfs"
        wanted = {
            path: store / "objects" / sha256[:2] / sha256[2:4] / sha256
            for path, sha256 in _pointers_in(checkout)
        }
        is_reachable = not (self.fetching.offline and is_remote(self.url))
        if is_reachable and shutil.which("git-lfs") and not all(map(Path.exists, wanted.values())):
            url = Path(self.url).as_uri() if self.url.startswith("/") else self.url
            with self._lock(), events.task(f"fetching the large files of {self.url}"):
                result = self._in_clone("-c", "lfs.storage=lfs", "lfs", "fetch", url, commit)
            if not result.ok:
                events.warn(f"git-lfs failed: {redact(result.stderr.strip())}")
        for path, stored in wanted.items():
            if stored.exists() and files.sha256_of(stored) == stored.name:
                shutil.copyfile(stored, path)
                git("update-index", "--assume-unchanged", "--", path, cwd=checkout)

    @cached_property
    def _clone(self) -> Path:
        shown = for_display(self.url)
        name = re.sub(r"[^\w.-]", "_", posixpath.basename(shown.rstrip("/")))[:40].lstrip(".")
        cache = private_cache(self.fetching.cache_dir)
        return cache / "git" / f"{name}-{digest_of(ascii(self.url)[1:-1])[:12]}"

    def _lock(self) -> AbstractContextManager[bool]:
        return files.locked(self._clone.with_name(f"{self._clone.name}.lock"), redact(self.url))

    def _in_clone(self, *arguments: str) -> process.ProcessResult:
        return git("--git-dir", self._clone, *arguments, cwd=Path("/"))

    def _find(self, name: str) -> str | None:
        result = self._in_clone("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return result.stdout.strip() if result.ok else None

    def _fetch(self, name: str) -> str:
        """Update the cached bare clone, and return the commit that the ref `name` resolves to."""
        shown = for_display(self.url)
        prefix = (
            shown if shown == redact(self.url) else shorten_to_host(self.url).removesuffix("...")
        )
        mirror = f"git config --global url.MIRROR.insteadOf {shlex.quote(prefix)}"
        if self.fetching.offline and is_remote(self.url):
            raise self.fetching.unreachable_error(self.url, "", mirror)
        fetch = ("fetch", "--force", "--no-recurse-submodules", "--update-shallow")
        everything = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
        with events.task(f"fetching {self.url}"):
            if self._in_clone("for-each-ref", "--count=1").stdout:
                result = self._in_clone(*fetch, "--prune", "--", self.url, *everything)
            else:
                result = self._make_clone()
            if not result.ok:
                raise self.fetching.unreachable_error(self.url, result.stderr, mirror)
            commit = None if name == _DEFAULT_BRANCH else self._find(name)
            if commit:
                return commit
            # The default branch, a pull request's ref, or a commit that is on no branch.
            result = self._in_clone(*fetch, "--", self.url, name)
            commit = self._find("FETCH_HEAD") if result.ok else None
            if commit:
                return commit
        if self.commit:
            self._check_tag()
            raise self._pin_error(f"has no commit {name}")
        raise InputError(
            "bad-ref",
            f"{self.url} has no {name}",
            hint=f"list its refs with: git ls-remote {shlex.quote(self.url)}",
        )

    def _make_clone(self) -> process.ProcessResult:
        """Create the cached bare clone of the repository.

        This uses `git clone`, since `git init` and a fetch would not detect SHA-256 object names.
        """
        with files.temporary_path_for(self._clone) as temporary:
            options = ("--bare", "--no-local", "--origin=origin", "--template=")
            result = git("clone", *options, "--", self.url, temporary, cwd=temporary.parent)
            if result.ok:  # The URL may contain a password.
                git("config", "--file=config", "--remove-section", "remote.origin", cwd=temporary)
                files.remove(self._clone)
                temporary.rename(self._clone)
        return result

    def _moved_tag(self) -> str | None:
        """Return the commit of the tag `self.ref` if it differs from the pinned commit.

        Returns None if they agree, or if the ref is a branch, which is allowed to move.
        """
        if not (self.ref and self.commit):
            return None
        tagged = self._find(f"refs/tags/{self.ref}")
        return None if tagged == self.commit.lower() else tagged

    def _check_tag(self) -> None:
        if tagged := self._moved_tag():
            problem = f"has the tag {self.ref} at {tagged}, not at the pinned {self.commit}"
            raise self._pin_error(problem)

    def _pin_error(self, problem: str) -> MissingError:
        return MissingError(
            "source-mismatch",
            f"{self.url} {problem}",
            hint="if it is a mirror, update it; if you trust its contents, "
            "change the recipe's commit or build from a checkout with --source",
        )

    def _submodules(self, checkout: Path) -> Iterator[tuple[str, "GitSource"]]:
        if not (self.with_submodules and (checkout / ".gitmodules").is_file()):
            return
        listing = git_or_fail("config", "--file=.gitmodules", "--list", "-z", cwd=checkout)
        values = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
        tree = git_or_fail("ls-tree", "-r", "-z", "HEAD", cwd=checkout)
        commits = {path: at for at, path in re.findall(r"160000 commit (\w+)\t([^\0]+)", tree)}
        for key, path in values.items():
            section = key.removesuffix(".path")
            wanted = values.get(f"{section}.update") != "none"
            if key != section and path in commits and wanted and f"{section}.url" in values:
                url = _submodule_url(self.url, values[f"{section}.url"])
                if not is_remote(self.url) and is_repository(Path(self.url, path)):
                    url = str(Path(self.url, path))  # A local checkout has its own copy.
                yield path, GitSource(url, None, commits[path], self.fetching)


def _submodule_url(parent: str, url: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    path = re.sub(r"^(\w+://[^/]*|[^/]+:)", "", parent)
    return parent.removesuffix(path) + posixpath.normpath(posixpath.join(path, url))


def _pointers_in(directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield each Git LFS pointer in a tree, with the sha256 of the real file."""
    for path in files.files_below(directory):
        status = path.lstat()
        is_small = stat.S_ISREG(status.st_mode) and status.st_size < _LONGEST_POINTER
        if is_small and (found := _POINTER.match(path.read_bytes())):
            yield path, found[1].decode()


def refuse_pointers(directory: Path, project: Path, source: str) -> None:
    """Raise if `project` contains Git LFS pointer files instead of the real files.

    Pointer files elsewhere in the source tree `directory` are deleted.
    """
    names = []
    for path, _ in list(_pointers_in(directory)):
        if path.is_relative_to(project):
            names.append(str(path.relative_to(project)))
        else:
            path.unlink()
    if names:
        patterns = {str(p.with_name(f"*{p.suffix}") if p.suffix else p) for p in map(Path, names)}
        clean = json.dumps(sorted(patterns if len(names) > 3 else names))
        raise MissingError(
            "large-file-missing",
            f"{source} has only a Git LFS pointer instead of {format_list(names)}",
            hint="install git-lfs, and run `git lfs pull` if this is a checkout. If the build does "
            f"not need these files, remove them in the recipe: clean = {clean}",
        )


def git(*arguments: str | Path, cwd: Path, **variables: str) -> process.ProcessResult:
    """Run git with the user's own configuration."""
    inherited = {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}
    return process.run(["git", *arguments], cwd=cwd, env=inherited | variables)


def unconfigured_git(
    *arguments: str | Path, cwd: Path, stdin: bytes = b""
) -> process.ProcessResult:
    """Run git with its default configuration and with English messages."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"HOME": os.devnull, "XDG_CONFIG_HOME": os.devnull, "LC_ALL": "C"}
    variables |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    return process.run(["git", *arguments], cwd=cwd, env=variables, stdin=stdin)


def git_or_fail(*arguments: str | Path, cwd: Path) -> str:
    """Run git and return its output, or raise if it fails."""
    result = git(*arguments, cwd=cwd)
    if not result.ok:
        raise MissingError(
            "git-failed",
            f"git {arguments[0]} failed in {cwd}",
            detail=result.stderr,
            hint="fix the error that git reports: the disk may be full. If a cached clone is "
            "corrupt, delete private/git/ in hipbuild's cache",
        )
    return result.stdout


def clone_without_files(repository: Path, directory: Path) -> None:
    """Clone `repository` into `directory`, sharing its objects and checking out no files."""
    directory.mkdir(parents=True, exist_ok=True)
    options = [f"--config={option}" for option in _EXACT_CHECKOUT]
    clone = ("clone", "--shared", "--no-checkout", "--origin=origin", "--template=", *options)
    git_or_fail(*clone, "--", repository, ".", cwd=directory)


def is_remote(url: str) -> bool:
    """Return whether git treats a URL as remote: it has a colon before any slash."""
    return bool(re.match(r"(?!file:)[^/]+:", url))


def is_repository(directory: Path) -> bool:
    """Return whether a directory is the root of a checkout, or a bare repository."""
    return (directory / ".git").exists() or (directory / "objects").is_dir()
