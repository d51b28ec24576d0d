"""PEP 503 pages. Links are relative, so the folder works wherever it is mounted or served."""

from collections.abc import Iterable
from html import escape
from urllib.parse import quote

from hipbuild.wheelhouse.manifest import Manifest


def projects_page(names: Iterable[str]) -> bytes:
    links = (f'<a href="{quote(name)}/">{escape(name)}</a>' for name in sorted(names))
    return _page("Projects", links)


def files_page(name: str, files: Iterable[tuple[Manifest, str | None]]) -> bytes:
    """Each file comes with the reason for which it is yanked, if it is."""
    ordered = sorted(files, key=lambda pair: pair[0].file)
    return _page(f"Links for {name}", (_link(file, yanked) for file, yanked in ordered))


def _link(manifest: Manifest, yanked: str | None) -> str:
    attributes = {
        "href": f"../../../../files/{quote(manifest.name)}/{quote(manifest.file)}"
        f"#sha256={manifest.sha256}",
        "data-requires-python": manifest.requires_python,
        "data-yanked": yanked,
    }
    text = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {text}>{escape(manifest.file)}</a>"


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
