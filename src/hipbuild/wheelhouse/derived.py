"""Every file that is made from the records: index pages, catalogs and the front page."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from hipbuild.base import files
from hipbuild.base.errors import HipbuildError
from hipbuild.base.ownership import is_cut_short, is_replaceable
from hipbuild.wheelhouse import catalog, pages
from hipbuild.wheelhouse.catalog import Catalog, Contents, Summary
from hipbuild.wheelhouse.front_page import front_page, is_front_page
from hipbuild.wheelhouse.status import INDEX_FOLDER, StoredBuild, by_index, included_in, unpruned
from hipbuild.wheelhouse.store import WheelhouseFolder, is_metadata

Changes = dict[Path, bytes | None]
"""The new content of files, in the order in which to write them. None removes a file."""

FRONT_PAGE = "index.html"
_PATTERNS = ("*/*/simple/index.html", "*/*/simple/*/index.html", "catalog/*.json")
_OWN_NAME = re.compile(
    rf"{INDEX_FOLDER}/gfx[0-9a-f]+((-\d)?-generic)?(_[a-z]+-(on|off))*/simple/([\w-]+/)?index\.html"
    r"|catalog/[\w-]+\.json"
)
_CATALOG_START = re.compile(rb'\{\s*"schema":[^,]*(\}\s*$|,\s*"(builds|projects)":)')
_CATALOG_KEYS = re.compile(rb'"(has_files|metadata_sha256)":')


def changes_for(
    house: WheelhouseFolder, builds: Mapping[str, Sequence[StoredBuild]], *, rebuild: bool = False
) -> tuple[Changes, list[Path]]:
    """Return the changes that follow from these projects having `builds`, and foreign files.

    Other projects are taken from the catalogs. With `rebuild`, `builds` has every project, and
    pages that none of them needs are removed. A foreign file is one that hipbuild did not write,
    in the place of a page. It is never changed.
    """
    stored = {} if rebuild else catalog.stored_summaries(house)
    own = {project: catalog.summarize(each) for project, each in builds.items()}
    summaries = catalog.summaries_of(house, stored | own)
    before, members = members_of(stored), members_of(summaries)
    wanted: dict[str, bytes | None] = dict.fromkeys(_present(house) if rebuild else ())
    for project, each in builds.items():
        indexes = [i for i in before | members if project in before.get(i, []) + members.get(i, [])]
        wanted.update(_project_files(project, each, indexes))
    for index in before | members:
        if not builds.keys() & {*before.get(index, ()), *members.get(index, ())}:
            continue
        for other in members.get(index, ()):
            # A new index starts with the wheels that it includes.
            is_guest = index not in summaries[other].indexes and other not in builds
            if is_guest and not (house.root / _page(index, other)).exists():
                with suppress(HipbuildError):
                    rows = pages.rows_of(index, by_index(catalog.builds_of(house, other)))
                    wanted[_page(index, other)] = pages.files_page(other, rows)
        wanted[_page(index)] = pages.projects_page(members[index]) if index in members else None
    if rebuild or summaries != stored or not (house.root / FRONT_PAGE).exists():
        wanted[FRONT_PAGE] = front_page(summaries)
        wanted[catalog.CONTENTS] = msgspec.json.encode(Contents(projects=summaries))
    paths = {house.root / name: content for name, content in wanted.items()}
    return permitted(house, {path: new for path, new in paths.items() if new != _content_of(path)})


def permitted(house: WheelhouseFolder, changes: Changes) -> tuple[Changes, list[Path]]:
    """Return the changes that spare others' files, and those files that keep installers out."""
    own = {path: new for path, new in changes.items() if _is_derived(path, new)}
    needed = (path for path, new in changes.items() if new is not None)
    return own, [path for path in needed if path not in own and path != house.root / FRONT_PAGE]


def _is_derived(path: Path, wanted: bytes | None) -> bool:
    """Tell by its content whether hipbuild may replace `path` with `wanted`, or remove it."""

    def has_own_form(content: bytes) -> bool:
        if wanted is not None and is_cut_short(content, wanted):
            return True
        if path.suffix == ".json":
            return bool(_CATALOG_START.match(content) or _CATALOG_KEYS.search(content))
        if path.suffix == ".metadata":
            return is_metadata(content)
        return pages.is_page(content) or is_front_page(content)

    return is_replaceable(path, has_own_form)


def _present(house: WheelhouseFolder) -> Iterator[str]:
    """Yield the names that a page has. A link, as from rocm7.3 to rocm7.2, is someone's own."""
    root = house.root.resolve()
    for pattern in _PATTERNS:
        for path in root.glob(pattern):
            name = str(path.relative_to(root))
            if _OWN_NAME.fullmatch(name) and path == path.resolve():
                yield name


def members_of(summaries: Mapping[str, Summary]) -> dict[str, list[str]]:
    """Return the projects that each index has a page for."""
    own: dict[str, set[str]] = {}
    for project, summary in summaries.items():
        for index in summary.indexes:
            own.setdefault(index, set()).add(project)
    return {
        index: sorted({name for home in included_in(index) for name in own.get(home, ())})
        for index in own
    }


def apply(house: WheelhouseFolder, changes: Changes) -> None:
    """Write and remove files. The caller knows that the changes are permitted."""
    for path, content in changes.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            house.write(path, content)


def _page(index: str, project: str = "") -> str:
    return str(Path(index, "simple", project, "index.html"))


def _project_files(
    project: str, builds: Sequence[StoredBuild], indexes: Sequence[str]
) -> Iterator[tuple[str, bytes | None]]:
    listed = by_index(builds)
    for index in indexes:
        rows = pages.rows_of(index, listed)
        yield _page(index, project), pages.files_page(project, rows) if rows else None
    content = msgspec.json.encode(Catalog.of(builds)) if unpruned(builds) else None
    yield catalog.catalog_name(project), content


def _content_of(path: Path) -> bytes | None:
    return files.content_of(path) if os.path.isfile(path) else None  # noqa: PTH113 (never raises)
