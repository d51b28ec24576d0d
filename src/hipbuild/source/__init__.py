"""Fetch, cache and patch sources."""

from hipbuild.source.chosen import ChosenSource
from hipbuild.source.git_command import git as run_git
from hipbuild.source.patch import LoadedPatch, apply_patch, load_patch
from hipbuild.source.provider import Fetching
from hipbuild.source.select import choose_source
from hipbuild.source.staged import NotStagedError, Staged, staged_source

__all__ = [
    "ChosenSource",
    "Fetching",
    "LoadedPatch",
    "NotStagedError",
    "Staged",
    "apply_patch",
    "choose_source",
    "load_patch",
    "run_git",
    "staged_source",
]
