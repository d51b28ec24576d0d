"""A loopback file server that knows ranges, and can ask for a password or break off."""

import base64
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, unquote_plus, urlsplit


@dataclass
class Server:
    folder: Path
    url: str = ""
    requests: list = field(default_factory=list)
    """The path and the first byte of each."""
    agents: set = field(default_factory=set)
    credentials: str | None = None
    cut_after: int | None = None
    is_bucket: bool = False
    """Answer as Amazon S3 does: a `+` is a space, and a directory has no index document."""
    troubles: list = field(default_factory=list)
    """How the next requests are answered: by a status and its headers, or with None by silence."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        state = self.server.state
        name = (unquote_plus if state.is_bucket else unquote)(urlsplit(self.path).path)
        start = int(re.sub(r"\D", "", self.headers.get("Range", "0").split("-")[0]))
        state.requests.append((name, start))
        state.agents.add(self.headers["User-Agent"])
        file = state.folder / name.lstrip("/")
        if name.endswith("/") and not state.is_bucket:
            file /= "index.html"
        token = base64.b64encode((state.credentials or "").encode()).decode()
        if state.troubles:
            self._trouble(state.troubles.pop(0))
        elif state.credentials and self.headers["Authorization"] != f"Basic {token}":
            self.send_error(401)
        elif not file.is_file():
            self.send_error(404)
        elif start >= file.stat().st_size:
            self.send_error(416)
        else:
            self._send(file, start, state.cut_after)

    def _trouble(self, answer):
        if not answer:
            self.rfile.read()  # Until the client gives up.
            return
        status, headers = answer
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, file, start, cut_after):
        content = file.read_bytes()
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Type", "text/html" if file.suffix == ".html" else "data/raw")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[start:][:cut_after])

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    folder.mkdir(exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as http:
        http.state = Server(folder, f"http://127.0.0.1:{http.server_port}")
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield http.state
        finally:
            http.shutdown()
            thread.join()
