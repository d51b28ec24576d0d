"""A copy of a managed toolchain in the cache, so that the cache serves without a home folder."""

import json
import os
import shutil
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.settings.cache_folders import TOOLCHAINS, home_toolchain_dir
from hipbuild.base.settings.model import Settings
from hipbuild.rocm.toolchain import record
from hipbuild.rocm.toolchain.candidate import Candidate


def copy_into_cache(rocm: Candidate, settings: Settings) -> None:
    """Copy a toolchain that lies in the home folder. One that a setting has placed stays alone."""
    if rocm.origin != "managed" or rocm.home.parent != home_toolchain_dir():
        return
    home, copy = rocm.home, settings.cache_dir / TOOLCHAINS / rocm.home.name
    if copy.exists() and not os.access(copy, os.R_OK):
        events.warn(f"{copy} is private to another user, so your toolchain is not copied there")
        return
    with record.lock_for(home), record.lock_for(copy):
        if _holds_the_same(copy, home):
            return
        record.check_is_free_or_managed(copy)
        with files.locked_if_free(record.use_lock_of(copy)) as is_free:
            if is_free is False or _has_more_than(copy, home):
                events.warn(f"{copy} is in use or was added to, and so is not renewed")
                return
            with files.draft_of(copy) as draft, events.task(f"copying {home.name} into the cache"):
                left_out = shutil.ignore_patterns("dependents")
                draft.mkdir(mode=0o700)  # It gets the original's permissions only at the end.
                shutil.copytree(
                    home,
                    draft,
                    symlinks=True,
                    ignore=left_out,
                    copy_function=_link,
                    dirs_exist_ok=True,
                )
                files.remove(copy)
                draft.rename(copy)


def _holds_the_same(copy: Path, home: Path) -> bool:
    """Compare their records, apart from where each was last used."""
    try:
        ours, theirs = (json.loads((each / record.FILE_NAME).read_bytes()) for each in (copy, home))
    except (FileNotFoundError, ValueError):
        return False
    return bool(ours | {"location": None} == theirs | {"location": None})


def _has_more_than(copy: Path, home: Path) -> bool:
    """Tell whether installed programs run with the copy, or someone has put a file into it."""
    added = (path.relative_to(copy) for path in record.tree_of(copy).foreign())
    return any(record.dependents_of(copy)) or not all(os.path.lexists(home / p) for p in added)


def _link(original: str, copy: str) -> None:
    # A link takes no room. It is safe, since a toolchain's files are replaced and never rewritten.
    try:
        os.link(original, copy)
    except OSError:
        shutil.copy2(original, copy)
