"""Which files of a user's folder git tracks, and which it would add."""

from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.errors import MissingError
from hipbuild.source.git_command import git

_OUTSIDE_ANY_REPOSITORY = "not a git repository (or any"


@dataclass(frozen=True)
class GitListing:
    """The paths that git does not ignore. Each set also has the folders that lead to its files."""

    tracked: frozenset[Path]
    new: frozenset[Path]

    def __contains__(self, path: Path) -> bool:
        return path in self.tracked or path in self.new


def listing_of(folder: Path) -> GitListing | None:
    """Ask git about `folder`. Return None if it is in no repository, or is ignored as a whole."""
    tracked = _ask(folder, "--cached")
    if tracked is None:
        return None
    new = _ask(folder, "--others", "--exclude-standard") or []
    if not (tracked or new or (folder / ".git").exists()) and _is_ignored(folder):
        return None
    return GitListing(_with_parents(folder, tracked), _with_parents(folder, new))


def _ask(folder: Path, *flags: str) -> list[str] | None:
    """A repository that cannot be asked is an error: to take everything could publish a secret."""
    try:
        result = git("ls-files", "-z", *flags, cwd=folder, LC_ALL="C")
    except MissingError:
        if any((above / ".git").exists() for above in (folder, *folder.parents)):
            raise
        return None
    if _OUTSIDE_ANY_REPOSITORY in result.stderr:
        return None
    if not result.ok:
        raise MissingError(
            "git-failed",
            f"git cannot tell which files of {folder} it ignores",
            detail=result.stderr,
            hint="do as git says, or build from a copy that has no .git and only the source",
        )
    return result.stdout.split("\0")[:-1]


def _is_ignored(folder: Path) -> bool:
    return git("check-ignore", "--quiet", ".", cwd=folder).ok


def _with_parents(folder: Path, names: list[str]) -> frozenset[Path]:
    paths = {folder}
    for name in names:
        path = folder / name
        while path not in paths:
            paths.add(path)
            path = path.parent
    return frozenset(paths - {folder})
