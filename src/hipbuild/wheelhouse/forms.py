"""Tell hipbuild's pages and catalogs from other files of the same name, by their content."""

import re
from pathlib import Path

from hipbuild.base.ownership import is_cut_short, is_replaceable
from hipbuild.wheelhouse import front_page, pages
from hipbuild.wheelhouse.store import is_metadata

_CATALOG_START = re.compile(rb'\{\s*"schema":[^,]*(\}\s*$|,\s*"(builds|projects)":)')
_CATALOG_KEYS = re.compile(rb'"(has_files|metadata_sha256)":')


def is_derived(path: Path, wanted: bytes | None) -> bool:
    """Return whether hipbuild may replace `path` with `wanted`, or remove it if that is None."""

    def has_own_form(content: bytes) -> bool:
        if wanted is not None and is_cut_short(content, wanted):
            return True
        if path.suffix == ".json":
            return bool(_CATALOG_START.match(content) or _CATALOG_KEYS.search(content))
        if path.suffix == ".metadata":
            return is_metadata(content)
        return pages.is_page(content) or front_page.is_front_page(content)

    return is_replaceable(path, has_own_form)
