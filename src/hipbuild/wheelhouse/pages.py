"""The simple repository API, as HTML (PEP 503) and JSON (PEP 691).

Links are relative, so the folder works wherever it is mounted or served.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from urllib.parse import quote

import msgspec

from hipbuild.wheelhouse.status import StoredBuild, current_in, included_in

_Row = tuple[StoredBuild, str | None]
"""A file, and the reason for which it is yanked, if it is."""

_API = {"api-version": "1.1"}
_LINK = re.compile(rb'<a href="([^"/]+/"|(\.\./){4}files/[^>]+)>[^<]*</a>( yanked: [^<]*)?<br>\n')


def rows_of(index: str, listed: Mapping[str, Sequence[StoredBuild]]) -> list[_Row]:
    """Return a page's rows from a project's builds by index, with those that it includes."""
    rows: dict[str, _Row] = {}
    for home in included_in(index):
        wheels = [build for build in listed.get(home, ()) if build.kind == "wheel"]
        current = current_in(home, wheels)
        for build in wheels:
            if obstacle := build.listing.obstacle(home):
                rows[build.file] = build, build.listing.yanked or obstacle[1]
            elif build.listing.entry(home).set_aside:
                rows[build.file] = build, "it is a variant that has not been promoted"
            elif current[build.slot] is build:
                rows[build.file] = build, None
            else:
                rows[build.file] = build, f"the current build is {current[build.slot].version}"
    return [rows[file] for file in sorted(rows)]


def projects_page(names: Iterable[str]) -> bytes:
    """Return an index's list of projects, as HTML."""
    return _page("Projects", (f'<a href="{name}/">{name}</a>' for name in map(quote, names)))


def files_page(name: str, rows: Iterable[_Row]) -> bytes:
    """Return a project's list of files, as HTML."""
    return _page(f"Links for {name}", (_link(*row) for row in rows))


def is_page(content: bytes) -> bool:
    """Return whether `projects_page` or `files_page` made this, with whichever links."""
    title = re.search(rb"<title>(Projects|Links for [^<]+)</title>", content)
    return title is not None and _LINK.sub(b"", content) == _page(title[1].decode("latin-1"), ())


def projects_json(names: Iterable[str]) -> bytes:
    """Return an index's list of projects, as JSON."""
    return msgspec.json.encode({"meta": _API, "projects": [{"name": name} for name in names]})


def files_json(name: str, rows: Sequence[_Row]) -> bytes:
    """Return a project's list of files, as JSON."""
    files = [
        {
            "filename": build.file,
            "url": _url(build),
            "hashes": {"sha256": build.sha256},
            "requires-python": build.requires_python,
            "core-metadata": {"sha256": build.metadata_sha256} if build.metadata_sha256 else False,
            "yanked": yanked or False,
            "size": build.size,
            "upload-time": _upload_time(build),
        }
        for build, yanked in rows
    ]
    versions = list(dict.fromkeys(build.version for build, _ in rows))
    return msgspec.json.encode({"meta": _API, "name": name, "versions": versions, "files": files})


def _url(build: StoredBuild) -> str:
    return quote(f"../../../../files/{build.name}/{build.file}")


def _upload_time(build: StoredBuild) -> str:
    # Without it, uv's `exclude-newer` passes over a file.
    return build.created.replace("+00:00", "Z")


def _link(build: StoredBuild, yanked: str | None) -> str:
    attributes = {
        "href": f"{_url(build)}#sha256={build.sha256}",
        "data-requires-python": build.requires_python,
        "data-core-metadata": f"sha256={build.metadata_sha256}" if build.metadata_sha256 else None,
        "data-upload-time": _upload_time(build),
        "data-yanked": yanked,
    }
    text = " ".join([f'{name}="{escape(value)}"' for name, value in attributes.items() if value])
    return f"<a {text}>{escape(build.file)}</a>" + (f" yanked: {escape(yanked)}" if yanked else "")


def _page(title: str, links: Iterable[str]) -> bytes:
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en">',
        '<head><meta charset="utf-8"><meta name="pypi:repository-version" content="1.0">',
        f"<title>{escape(title)}</title></head>",
        f"<body><h1>{escape(title)}</h1>",
        *(f"{link}<br>" for link in links),
        "</body></html>\n",
    ]
    return "\n".join(lines).encode()
