"""`hipbuild index serve`: a read-only HTTP server for a wheelhouse."""

import asyncio
import hashlib
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from packaging.utils import canonicalize_name

from hipbuild.base.errors import HipbuildError, MissingError
from hipbuild.wheelhouse import derived
from hipbuild.wheelhouse.status import INDEX_DIRECTORY
from hipbuild.wheelhouse.store import LocalWheelhouse

_JSON = "application/vnd.pypi.simple.v1+json"
_HTML = "application/vnd.pypi.simple.v1+html"
# In order of preference, for a client that accepts several equally.
_PAGE_TYPES = ("text/html", _HTML, _JSON)
_CACHE_FOREVER = "max-age=31536000, immutable"
_REVALIDATE = "no-cache"

_NAME = r"\w[^/]*"
_INDEX = rf"/{{index:{INDEX_DIRECTORY}/[\w-]+}}/simple"


def serve(house: LocalWheelhouse, host: str, port: int, on_start: Callable[[str], None]) -> None:
    """Serve the wheelhouse until the process is interrupted. `on_start` is given the URL."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise MissingError(
            "cannot-listen",
            f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}",
            hint="specify a local address with --host, or a different --port (0 picks a free port)",
        ) from error
    with listener:
        url_host = f"[{host}]" if ":" in host else host
        on_start(f"http://{url_host}:{listener.getsockname()[1]}/")
        application = _Routes(house).application()
        web.run_app(
            application, sock=listener, shutdown_timeout=1, handle_signals=False, print=None
        )


@dataclass(frozen=True)
class _Routes:
    house: LocalWheelhouse

    def application(self) -> web.Application:
        # Serve only paths in the wheelhouse layout, even if the directory contains other files.
        application = web.Application()
        record = r"(\.json|\.metadata|\.listing)?"
        stored = (
            r"/{name:(index\.html|wheelhouse\.json|catalog\.json)?}",
            rf"/catalog/{{file:{_NAME}\.json}}",
            rf"/files/{{project:{_NAME}}}/{{file:{_NAME}\.(whl|tar\.zst){record}}}",
        )
        application.add_routes(web.get(path, self.file) for path in stored)
        for path in (_INDEX, rf"{_INDEX}/{{project:[\w.-]+(?<!\.html)}}"):
            application.add_routes(web.get(path + end, self.page) for end in ("", "/"))
            application.router.add_get(f"{path}/index.html", self.file)
        return application

    async def file(self, request: web.Request) -> web.StreamResponse:
        name = request.path.lstrip("/") or derived.FRONT_PAGE
        if "\0" in name or "/." in f"/{name}":
            raise web.HTTPNotFound
        root = self.house.root.resolve()
        path = root / name
        if not (os.path.isfile(path) and path.resolve().is_relative_to(root)):  # noqa: PTH113
            raise web.HTTPNotFound
        never_changes = name.startswith("files/") and path.suffix != ".listing"
        caching = _CACHE_FOREVER if never_changes else _REVALIDATE
        headers = {"Cache-Control": caching, "X-Content-Type-Options": "nosniff"}
        return web.FileResponse(path, headers=headers)

    async def page(self, request: web.Request) -> web.StreamResponse:
        index = request.match_info["index"]
        requested = request.match_info.get("project")
        project = canonicalize_name(requested) if requested else None
        if requested != project or not request.path.endswith("/"):
            # A relative redirect also works behind a proxy that adds a path prefix.
            up = "../" if request.path.endswith("/") else ""
            raise web.HTTPMovedPermanently(f"{up}{project or 'simple'}/")
        media_type = _negotiate(request.headers.get("Accept") or "*/*")
        if not media_type:
            raise web.HTTPNotAcceptable
        try:
            body = await asyncio.to_thread(self._render, index, project, media_type == _JSON)
        except HipbuildError as error:
            raise web.HTTPInternalServerError(text="see `hipbuild index check`") from error
        tag = hashlib.sha256(media_type.encode() + body).hexdigest()[:32]
        headers = {"Cache-Control": _REVALIDATE, "Vary": "Accept", "ETag": f'"{tag}"'}
        if any(etag.value == tag for etag in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type=media_type, headers=headers)

    def _render(self, index: str, project: str | None, as_json: bool) -> bytes:
        names = derived.members_of(self.house.summaries()).get(index, [])
        if names and not project:
            return derived.projects_json(names) if as_json else derived.projects_page(names)
        if project not in names:
            raise web.HTTPNotFound
        files = derived.files_in(index, self.house.builds_of(project))
        return derived.files_json(project, files) if as_json else derived.files_page(project, files)


def _negotiate(accept: str) -> str | None:
    qualities = {}
    for entry in accept.lower().replace(" ", "").replace(".latest+", ".v1+").split(","):
        media_range, _, quality = entry.partition(";q=")
        with suppress(ValueError):
            qualities[media_range.partition(";")[0]] = float(quality or 1)

    def quality_of(media_type: str) -> float:
        ranges = (media_type, f"{media_type.partition('/')[0]}/*", "*/*")
        return next((qualities[name] for name in ranges if name in qualities), 0)

    best = max(_PAGE_TYPES, key=quality_of)
    return best if quality_of(best) > 0 else None
