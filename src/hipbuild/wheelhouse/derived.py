"""Every file that is made from the records: index pages, catalogs and the front page."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from hipbuild import files
from hipbuild.errors import HipbuildError
from hipbuild.wheelhouse import catalog, pages
from hipbuild.wheelhouse.catalog import Catalog, Contents, Summary
from hipbuild.wheelhouse.front_page import front_page
from hipbuild.wheelhouse.standing import Build, shared_index
from hipbuild.wheelhouse.store import Wheelhouse

Changes = dict[Path, bytes | None]
"""In the order in which to make them. None removes a file."""

FRONT_PAGE = "index.html"
_PATTERNS = ("any/*/simple/**/index.html", "rocm*/*/simple/**/index.html", "catalog/*.json")


def changes_for(house: Wheelhouse, project: str, builds: Sequence[Build]) -> Changes:
    """What follows from `project` having `builds`. It reads no other project's records."""
    stored = catalog.stored_summaries(house)
    summaries = catalog.summaries_of(house, stored | {project: catalog.summarize(builds)})
    before, members = members_of(stored), members_of(summaries)
    touched = [i for i in before | members if project in (*before.get(i, ()), *members.get(i, ()))]
    wanted: dict[str, bytes | None] = dict(_project_files(project, builds, touched))
    for index in touched:
        for other in members.get(index, ()):
            # A new index starts with the wheels for any ROCm.
            is_guest = index not in summaries[other].indexes
            if is_guest and other != project and not (house.root / _page(index, other)).exists():
                with suppress(HipbuildError):
                    wanted |= _project_files(other, catalog.builds_of(house, other), [index])
        wanted[_page(index)] = pages.projects_page(members[index]) if index in members else None
    if summaries != stored or not (house.root / FRONT_PAGE).exists():
        wanted |= _top_files(summaries)
    return _differing(house, wanted)


def changes_for_all(house: Wheelhouse, builds: Mapping[str, Sequence[Build]]) -> Changes:
    """From the records alone. Pages that nothing stands behind are removed."""
    summaries = {project: catalog.summarize(each) for project, each in builds.items()}
    members = members_of(summaries)
    present = (path for pattern in _PATTERNS for path in house.root.glob(pattern))
    wanted: dict[str, bytes | None] = {str(path.relative_to(house.root)): None for path in present}
    for project, each in builds.items():
        wanted |= _project_files(project, each, [i for i in members if project in members[i]])
    wanted |= {_page(index): pages.projects_page(names) for index, names in members.items()}
    return _differing(house, wanted | _top_files(summaries))


def members_of(summaries: Mapping[str, Summary]) -> dict[str, list[str]]:
    """The projects that each index has a page for."""
    own: dict[str, set[str]] = {}
    for project, summary in summaries.items():
        for index in summary.indexes:
            own.setdefault(index, set()).add(project)
    return {i: sorted(names | own.get(shared_index(i), set())) for i, names in own.items()}


def apply(changes: Changes) -> None:
    for path, content in changes.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            files.write_atomically(path, content)


def _page(index: str, project: str = "") -> str:
    return str(Path(index, "simple", project, "index.html"))


def _project_files(
    project: str, builds: Sequence[Build], indexes: Sequence[str]
) -> Iterator[tuple[str, bytes | None]]:
    listed = catalog.by_index(builds)
    for index in indexes:
        rows = pages.rows_of(index, listed)
        yield _page(index, project), pages.files_page(project, rows) if rows else None
    in_order = sorted(builds, key=lambda build: build.file)
    yield catalog.catalog_name(project), msgspec.json.encode(Catalog(builds=in_order))


def _top_files(summaries: dict[str, Summary]) -> dict[str, bytes | None]:
    contents = msgspec.json.encode(Contents(projects=summaries))
    return {FRONT_PAGE: front_page(summaries), catalog.CONTENTS: contents}


def _differing(house: Wheelhouse, wanted: Mapping[str, bytes | None]) -> Changes:
    paths = {house.root / name: content for name, content in wanted.items()}
    return {path: new for path, new in paths.items() if new != files.content_of(path)}
