"""Copy a managed toolchain into the cache, for machines that get only the cache directory."""

import json
import os
import shutil
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.settings.cache_directories import TOOLCHAINS, home_toolchain_dir
from hipbuild.base.settings.model import Settings
from hipbuild.rocm.toolchain import record
from hipbuild.rocm.toolchain.candidate import Candidate


def copy_into_cache(rocm: Candidate, settings: Settings) -> None:
    """Copy a managed toolchain into hipbuild's cache directory, or update an earlier copy.

    Do nothing unless the toolchain is in its default location in the user's home directory.
    """
    if rocm.origin != "managed" or rocm.home.parent != home_toolchain_dir():
        return
    home = rocm.home
    copy = settings.cache_dir / TOOLCHAINS / home.name
    if copy.exists() and not os.access(copy, os.R_OK):
        events.warn(f"{copy} is private to another user, so your toolchain is not copied there")
        return
    with record.lock_for(home), record.lock_for(copy):
        if _is_up_to_date(copy, home):
            return
        record.check_is_free_or_managed(copy)
        with files.locked_if_free(record.use_lock_of(copy)) as is_free:
            if is_free is False or _has_additions(copy, home):
                events.warn(f"not updating {copy}: it is in use, or files were added to it")
                return
            with (
                files.temporary_path_for(copy) as temp_dir,
                events.task(f"copying {home.name} into the cache"),
            ):
                ignored = shutil.ignore_patterns("dependents")
                temp_dir.mkdir(mode=0o700)  # It gets the original's permissions only at the end.
                shutil.copytree(
                    home,
                    temp_dir,
                    symlinks=True,
                    ignore=ignored,
                    copy_function=_link,
                    dirs_exist_ok=True,
                )
                files.remove(copy)
                temp_dir.rename(copy)


def _is_up_to_date(copy: Path, home: Path) -> bool:
    """Return whether `copy` and `home` have the same toolchain.json, apart from `location`."""
    try:
        ours = json.loads((copy / record.FILE_NAME).read_bytes())
        theirs = json.loads((home / record.FILE_NAME).read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return bool(ours | {"location": None} == theirs | {"location": None})


def _has_additions(copy: Path, home: Path) -> bool:
    """Return whether replacing the toolchain in `copy` with that in `home` would lose anything.

    That is so if installed programs depend on `copy`, or if someone has added files to it.
    """
    added = (path.relative_to(copy) for path in record.tree_of(copy).foreign())
    return any(record.dependents_of(copy)) or not all(os.path.lexists(home / p) for p in added)


def _link(original: str, copy: str) -> None:
    # A hard link saves space, and is safe because toolchain files are never modified in place.
    try:
        os.link(original, copy)
    except OSError:
        shutil.copy2(original, copy)
