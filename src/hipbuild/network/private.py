"""The part of the cache that only its user can read."""

import os
from pathlib import Path

from hipbuild.settings.model import Settings


def private_cache(settings: Settings) -> Path:
    """Make and return the folder for what was fetched with the user's own rights.

    The first user of a cache gets the plain name, so that a copy of it works under another id.
    """
    folder = settings.cache_dir / "private"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.geteuid():
        folder = folder.with_name(f"private-{os.geteuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
