"""The page for people: what there is for each target, and the lines that install it."""

import re
import shlex
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from urllib.parse import quote

from hipbuild.base.wording import size_text
from hipbuild.gpu.targets.catalog import describe
from hipbuild.wheelhouse.catalog import Offer, Summary
from hipbuild.wheelhouse.status import release_of, release_order, target_of, torch_of

# Only the browser knows where the folder is. The page's script fills that in.
_HERE = "<var>WHEELHOUSE</var>"
_PLACE_OF_TARGETS = "<!-- targets -->"
_OWN_LINE = re.compile(
    r'<nav>.*</nav>|<p>There is nothing yet\.</p>|<h2 id="[\w-]+">[^<]*</h2>|<h3>.*</small></h3>'
    r'|<p><a href="files/.*\)</p>|<pre>(hipbuild use|hipbuild install|pip install) .*</pre>'
)


def front_page(summaries: Mapping[str, Summary]) -> bytes:
    """Return index.html, which shows what each target has and how to install it."""
    by_index: dict[str, dict[tuple[str, str], list[Offer]]] = {}
    for name, summary in summaries.items():
        for offer in summary.offers:
            by_index.setdefault(offer.index, {}).setdefault((name, offer.version), []).append(offer)
    targets = sorted(set(map(target_of, by_index)))
    links = (f'<a href="#{t.folder_name}">{escape(str(t))}</a>' for t in targets)
    lines = [f"<nav>{' '.join(links)}</nav>" if targets else "<p>There is nothing yet.</p>"]
    for target in targets:
        lines.append(f'<h2 id="{target.folder_name}">{escape(describe(target))}</h2>')
        own = sorted((index for index in by_index if target_of(index) == target), key=release_order)
        for index in reversed(own):
            release, arch = release_of(index), _word(str(target))
            suits = f"ROCm {release}" if release else "any ROCm"
            if torch := torch_of(index):
                suits += f", torch {torch}"
            for (name, version), offers in by_index[index].items():
                lines.append(f"<h3>{escape(name)} <small>{escape(version)}, {suits}</small></h3>")
                lines += _ways_to_get(name, offers, arch, is_wheel=summaries[name].kind == "wheel")
    return _template().replace(_PLACE_OF_TARGETS, "\n".join(lines)).encode()


def is_front_page(content: bytes) -> bool:
    """Return whether `front_page` made this, for whichever files."""
    head, _, tail = _template().partition(_PLACE_OF_TARGETS)
    text = content.decode(errors="replace")
    lines = text.removeprefix(head).removesuffix(tail).splitlines()
    return text.startswith(head) and text.endswith(tail) and all(map(_OWN_LINE.fullmatch, lines))


def _template() -> str:
    return Path(__file__).with_suffix(".html").read_text(encoding="utf-8")


def _ways_to_get(name: str, offers: list[Offer], arch: str, *, is_wheel: bool) -> Iterator[str]:
    downloads = (
        f'<a href="{quote(f"files/{name}/{o.file}")}">{escape(o.tag)}</a> ({size_text(o.size)})'
        for o in offers
    )
    yield f"<p>{', '.join(downloads)}</p>"
    what = f"{_word(name)} --arch {arch} --wheelhouse {_HERE}"
    if is_wheel:
        index, pin = offers[0].index, _word(f"{name}=={offers[0].version}")
        yield f"<pre>hipbuild use {what} --via index</pre>"
        yield f"<pre>pip install --extra-index-url {_HERE}/{index}/simple/ {pin}</pre>"
    else:
        yield f"<pre>hipbuild install {what} --prefix ~/.local</pre>"


def _word(text: str) -> str:
    return escape(shlex.quote(text))
