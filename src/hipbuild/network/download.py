"""Resumable downloads over HTTP, or from a `file:` URL."""

import os
import shutil
from pathlib import Path

import requests

from hipbuild.base.events import Advance
from hipbuild.network import retries
from hipbuild.network.retries import PatientSession
from hipbuild.network.urls import BusyError, UnreachableError, local_path

TIMEOUT_SECONDS = 60


def open_session(certificates: str | None = None) -> "requests.Session":
    """Return a session that retries, and honours proxy and certificate variables and ~/.netrc."""
    session = PatientSession()
    session.verify = certificates or os.environ.get("SSL_CERT_FILE") or True
    return session


def download_to(url: str, partial: Path, session: "requests.Session", advance: Advance) -> None:
    """Complete the file `partial`, which may hold the start of it. The caller checks the hash."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    if path := local_path(url):
        if not path.is_file():
            raise UnreachableError("no such file")
        shutil.copyfile(path, partial)
        return
    try:
        retries.until_whole(lambda: _append_rest(url, partial, session, advance))
    except requests.RequestException as error:
        status = None if error.response is None else error.response.status_code
        is_busy = status in retries.BUSY_STATUSES or retries.timed_out(error)
        raise (BusyError if is_busy else UnreachableError)(explain(error)) from error


def _append_rest(url: str, partial: Path, session: "requests.Session", advance: Advance) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == 416:  # Nothing lies beyond what is here already.
            return
        response.raise_for_status()
        if response.status_code != 206:
            have = 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        with partial.open("ab" if have else "wb") as file:
            for chunk in response.iter_content(1 << 16):
                have += file.write(chunk)
                advance(have, total)


def explain(error: "requests.RequestException") -> str:
    """The cause in a few words. The library's own text repeats the URL, credentials and all."""
    if error.response is not None:
        status = f"HTTP {error.response.status_code} {error.response.reason}"
        wait = error.response.headers.get("Retry-After")
        return f"{status} (Retry-After: {wait[:40]})" if wait else status
    if retries.broke_off(error):
        return "the connection kept breaking off"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate is not trusted (SSL_CERT_FILE names others to trust)"
    if retries.timed_out(error):
        return "the server did not answer in time"
    return "no connection" if isinstance(error, requests.ConnectionError) else "not a usable URL"
