"""Generate a wheelhouse's index pages, catalogs and front page (the top-level index.html).

These files can all be regenerated from the artifacts' records. The pages follow PEP 503 and PEP
691. Links are relative, so the wheelhouse works wherever it is mounted or served.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from hipbuild.base.errors import HipbuildError
from hipbuild.base.files import content_of
from hipbuild.base.ownership import is_replaceable, is_truncated
from hipbuild.base.wording import format_size
from hipbuild.gpu.targets.catalog import describe
from hipbuild.wheelhouse import catalog
from hipbuild.wheelhouse.catalog import Catalog, Contents, Offer, Summary
from hipbuild.wheelhouse.status import (
    INDEX_DIRECTORY,
    Slot,
    StoredBuild,
    current_in,
    included_in,
    release_of,
    release_order,
    target_of,
    torch_of,
    unpruned,
)
from hipbuild.wheelhouse.store import METADATA_FORM, LocalWheelhouse

Changes = dict[Path, bytes | None]
"""New file contents by path, in the order to write them. None removes a file."""

FRONT_PAGE = "index.html"
_PATTERNS = ("*/*/simple/index.html", "*/*/simple/*/index.html", "catalog/*.json")
_GENERATED_NAME = re.compile(
    rf"{INDEX_DIRECTORY}/gfx[0-9a-f]+((-\d)?-generic)?(_[a-z]+-(on|off))*/simple/([\w-]+/)?index\.html"
    r"|catalog/[\w-]+\.json"
)
_CATALOG_CONTENT = re.compile(
    rb'^\{\s*"schema":[^,]*(\}\s*$|,\s*"(builds|projects)":)|"(has_files|metadata_sha256)":'
)
_CONTENT_MATCHERS = {".json": _CATALOG_CONTENT.search, ".metadata": METADATA_FORM.search}

_File = dict[str, Any]
"""One entry of the `files` list on a PEP 691 project page."""

_API = {"api-version": "1.1"}
_LINK = re.compile(rb'<a href="([^"/]+/"|(\.\./){4}files/[^>]+)>[^<]*</a>( yanked: [^<]*)?<br>\n')
# Only the browser knows the wheelhouse's URL, so a script on the page fills it in.
_URL_PLACEHOLDER = "<var>WHEELHOUSE</var>"
_TARGETS_PLACEHOLDER = "<!-- targets -->"
# A front page is recognized by these lines and by front_page.html. If either changes, the front
# pages of existing wheelhouses look user-edited and are no longer updated.
_GENERATED_LINE = re.compile(
    r'<nav>.*</nav>|<p>There is nothing yet\.</p>|<h2 id="[\w-]+">[^<]*</h2>|<h3>.*</small></h3>'
    r'|<p><a href="files/.*\)</p>|<pre>(hipbuild use|hipbuild install|pip install) .*</pre>'
)


def changes_for(
    wheelhouse: LocalWheelhouse,
    builds: Mapping[str, Sequence[StoredBuild]],
    *,
    rebuild: bool = False,
) -> Changes:
    """Return the content that index pages and catalogs should have after some projects change.

    `builds` maps each changed project to all its builds. Other projects are read from the catalogs.
    With `rebuild`, `builds` must include every project, and pages that are no longer needed are
    marked for removal.
    """
    stored = {} if rebuild else wheelhouse.stored_summaries()
    updated = {project: catalog.summarize(builds[project]) for project in builds}
    summaries = wheelhouse.summaries(stored | updated)
    before = members_of(stored)
    members = members_of(summaries)
    wanted: dict[str, bytes | None] = dict.fromkeys(_existing_pages(wheelhouse) if rebuild else ())
    for index in before | members:
        projects = sorted({*before.get(index, ()), *members.get(index, ())})
        if builds.keys().isdisjoint(projects):
            continue
        included = [name for name in members.get(index, ()) if index not in summaries[name].indexes]
        for project in projects:
            page = f"{index}/simple/{project}/index.html"
            if project in builds:
                files = files_in(index, builds[project])
                wanted[page] = files_page(project, files) if files else None
            elif project in included and not (wheelhouse.root / page).exists():
                with suppress(HipbuildError):  # A new index starts with the wheels it includes.
                    wanted[page] = files_page(
                        project, files_in(index, wheelhouse.builds_of(project))
                    )
        page = f"{index}/simple/index.html"
        wanted[page] = projects_page(members[index]) if index in members else None
    for project, project_builds in builds.items():
        content = (
            msgspec.json.encode(Catalog.of(project_builds)) if unpruned(project_builds) else None
        )
        wanted[catalog.catalog_name(project)] = content
    if rebuild or summaries != stored or not (wheelhouse.root / FRONT_PAGE).exists():
        wanted[FRONT_PAGE] = _front_page(summaries)
        wanted[catalog.CONTENTS] = msgspec.json.encode(Contents(projects=summaries))
    return {wheelhouse.root / name: content for name, content in wanted.items()}


def permitted(wheelhouse: LocalWheelhouse, wanted: Changes) -> tuple[Changes, list[Path]]:
    """Return the `wanted` changes that are safe to make, and the paths that cannot be written.

    A file that hipbuild did not generate is never modified, so its path goes in the second list.
    The exception is a top-level index.html that the user edited, which is skipped silently.
    """
    old = {path: content_of(path) for path in filter(os.path.isfile, wanted)}
    changes = {path: new for path, new in wanted.items() if new != old.get(path)}
    safe = {path: new for path, new in changes.items() if _is_derived(path, new)}
    needed = (path for path, new in changes.items() if new is not None)
    return safe, [
        path for path in needed if path not in safe and path != wheelhouse.root / FRONT_PAGE
    ]


def _is_derived(path: Path, wanted: bytes | None) -> bool:
    """Return whether `path` is absent, or has content that hipbuild generated."""

    def is_generated(content: bytes) -> object:
        is_damaged = wanted is not None and is_truncated(content, wanted)
        return is_damaged or _CONTENT_MATCHERS.get(path.suffix, _is_page)(content)

    return is_replaceable(path, is_generated)


def _existing_pages(wheelhouse: LocalWheelhouse) -> Iterator[str]:
    """Yield the paths of existing pages and catalogs, skipping symlinks that users created."""
    root = wheelhouse.root.resolve()
    for pattern in _PATTERNS:
        for path in root.glob(pattern):
            name = str(path.relative_to(root))
            if _GENERATED_NAME.fullmatch(name) and path == path.resolve():
                yield name


def members_of(summaries: Mapping[str, Summary]) -> dict[str, list[str]]:
    """Map each index name to the projects that have a page in that index."""
    projects: dict[str, set[str]] = {}
    for project, summary in summaries.items():
        for index in summary.indexes:
            projects.setdefault(index, set()).add(project)
    return {
        index: sorted({name for origin in included_in(index) for name in projects.get(origin, ())})
        for index in projects
    }


def apply(wheelhouse: LocalWheelhouse, changes: Changes) -> None:
    """Write and remove the files in `changes`, which must have been filtered by `permitted`."""
    for path, content in changes.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            wheelhouse.write(path, content)


def files_in(index: str, builds: Sequence[StoredBuild]) -> list[_File]:
    """Return the PEP 691 file entries for a project's page in `index`.

    The page also has the wheels of more general indexes: rocm7.2/gfx90a shows those of any/gfx90a.
    """
    files = {}
    for origin in included_in(index):
        wheels = [b for b in unpruned(builds) if b.kind == "wheel" and origin in b.listing.indexes]
        current = current_in(origin, wheels)
        for build in wheels:
            files[build.file] = {
                "filename": build.file,
                "url": quote(f"../../../../files/{build.name}/{build.file}"),
                "hashes": {"sha256": build.sha256},
                "requires-python": build.requires_python,
                "core-metadata": bool(build.metadata_sha256) and {"sha256": build.metadata_sha256},
                "yanked": _why_yanked(build, origin, current) or False,
                "size": build.size,
                # Without it, uv's `exclude-newer` skips a file.
                "upload-time": build.created.replace("+00:00", "Z"),
            }
    return [files[name] for name in sorted(files)]


def _why_yanked(build: StoredBuild, index: str, current: Mapping[Slot, StoredBuild]) -> str | None:
    """Return why an index page should mark a build as yanked, or None if it should not.

    Of the builds with one public version and tag, all but the one in `current` are marked.
    """
    if obstacle := build.listing.obstacle(index):
        return build.listing.yanked or obstacle[1]
    if build.listing.entry(index).set_aside:
        return "it is a variant that has not been promoted"
    leader = current[build.slot]
    return None if leader is build else f"the current build is {leader.version}"


def projects_page(names: Iterable[str]) -> bytes:
    """Return an index's list of projects, as HTML."""
    return _page("Projects", (f'<a href="{name}/">{name}</a>' for name in map(quote, names)))


def files_page(name: str, files: Iterable[_File]) -> bytes:
    """Return a project's list of files, as HTML."""
    return _page(f"Links for {name}", map(_link, files))


def _is_page(content: bytes) -> bool:
    """Return whether `content` is an unedited HTML page from hipbuild, ignoring what it lists."""
    if title := re.search(rb"<title>(Projects|Links for [^<]+)</title>", content):
        return _LINK.sub(b"", content) == _page(title[1].decode("latin-1"), ())
    head, _, tail = _template().partition(_TARGETS_PLACEHOLDER)
    text = content.decode(errors="replace")
    lines = text.removeprefix(head).removesuffix(tail).splitlines()
    return (
        text.startswith(head) and text.endswith(tail) and all(map(_GENERATED_LINE.fullmatch, lines))
    )


def projects_json(names: Iterable[str]) -> bytes:
    """Return an index's list of projects, as JSON."""
    return msgspec.json.encode({"meta": _API, "projects": [{"name": name} for name in names]})


def files_json(name: str, files: Sequence[_File]) -> bytes:
    """Return a project's list of files, as JSON."""
    versions = list(dict.fromkeys(file["filename"].split("-")[1] for file in files))
    return msgspec.json.encode({"meta": _API, "name": name, "versions": versions, "files": files})


def _link(file: _File) -> str:
    metadata, yanked = file["core-metadata"], file["yanked"]
    attributes = {
        "href": f"{file['url']}#sha256={file['hashes']['sha256']}",
        "data-requires-python": file["requires-python"],
        "data-core-metadata": metadata and f"sha256={metadata['sha256']}",
        "data-upload-time": file["upload-time"],
        "data-yanked": yanked,
    }
    text = " ".join([f'{name}="{escape(value)}"' for name, value in attributes.items() if value])
    link = f"<a {text}>{escape(file['filename'])}</a>"
    return f"{link} yanked: {escape(yanked)}" if yanked else link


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


def _front_page(summaries: Mapping[str, Summary]) -> bytes:
    """Return the top-level index.html: each GPU target's packages, with install commands."""
    by_index: dict[str, dict[tuple[str, str], list[Offer]]] = {}
    for name, summary in summaries.items():
        for offer in summary.offers:
            by_index.setdefault(offer.index, {}).setdefault((name, offer.version), []).append(offer)
    targets = sorted(set(map(target_of, by_index)))
    links = (f'<a href="#{t.directory_name}">{escape(str(t))}</a>' for t in targets)
    lines = [f"<nav>{' '.join(links)}</nav>" if targets else "<p>There is nothing yet.</p>"]
    for target in targets:
        lines.append(f'<h2 id="{target.directory_name}">{escape(describe(target))}</h2>')
        indexes = sorted(
            (index for index in by_index if target_of(index) == target), key=release_order
        )
        for index in reversed(indexes):
            release = release_of(index)
            arch = _shell_argument(str(target))
            compatibility = f"ROCm {release}" if release else "any ROCm"
            if torch := torch_of(index):
                compatibility += f", torch {torch}"
            for (name, version), offers in by_index[index].items():
                lines.append(
                    f"<h3>{escape(name)} <small>{escape(version)}, {compatibility}</small></h3>"
                )
                lines += _install_instructions(
                    name, offers, arch, is_wheel=summaries[name].kind == "wheel"
                )
    return _template().replace(_TARGETS_PLACEHOLDER, "\n".join(lines)).encode()


def _template() -> str:
    return Path(__file__).with_name("front_page.html").read_text(encoding="utf-8")


def _install_instructions(
    name: str, offers: list[Offer], arch: str, *, is_wheel: bool
) -> Iterator[str]:
    downloads = (
        f'<a href="{quote(f"files/{name}/{o.file}")}">{escape(o.tag)}</a> ({format_size(o.size)})'
        for o in offers
    )
    yield f"<p>{', '.join(downloads)}</p>"
    arguments = f"{_shell_argument(name)} --arch {arch} --wheelhouse {_URL_PLACEHOLDER}"
    if is_wheel:
        index = offers[0].index
        pin = _shell_argument(f"{name}=={offers[0].version}")
        yield f"<pre>hipbuild use {arguments} --via index</pre>"
        yield f"<pre>pip install --extra-index-url {_URL_PLACEHOLDER}/{index}/simple/ {pin}</pre>"
    else:
        yield f"<pre>hipbuild install {arguments} --prefix ~/.local</pre>"


def _shell_argument(text: str) -> str:
    return escape(shlex.quote(text))
