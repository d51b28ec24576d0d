"""Resumable downloads, through an HTTP session that tries again where waiting may help."""

import functools
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError, NewConnectionError, ReadTimeoutError

from hipbuild.base import events, interruption
from hipbuild.base.events import Advance
from hipbuild.base.network.urls import BusyError, UnreachableError, local_path

T = TypeVar("T")

TIMEOUT_SECONDS = 60
_BUSY_STATUSES = frozenset({408, 429, *range(500, 600)})
FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 300
_NOTICEABLE_SECONDS = 2


def open_session(certificates: str | None = None) -> requests.Session:
    """Return a session that retries, and honours proxy and certificate variables and ~/.netrc."""
    session = _WholeAnswerSession()
    session.verify = certificates or os.environ.get("SSL_CERT_FILE") or True
    retry = _Retry(
        total=6,
        # Each of these may take a whole timeout.
        connect=2,
        read=3,
        other=0,
        status_forcelist=_BUSY_STATUSES,
        backoff_factor=FIRST_WAIT_SECONDS,
        raise_on_status=False,
    )
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def download_to(url: str, partial: Path, session: requests.Session, advance: Advance) -> None:
    """Complete the file `partial`, which may hold the start of it. The caller checks the hash."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    if path := local_path(url):
        if not path.is_file():
            raise UnreachableError("no such file")
        shutil.copyfile(path, partial)
        return
    try:
        _until_whole(lambda: _append_rest(url, partial, session, advance))
    except requests.RequestException as error:
        status = None if error.response is None else error.response.status_code
        is_busy = status in _BUSY_STATUSES or _timed_out(error)
        raise (BusyError if is_busy else UnreachableError)(reason_for(error)) from error


def _append_rest(url: str, partial: Path, session: requests.Session, advance: Advance) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    auth = _credentials_in(url)  # requests would prefer ~/.netrc; uv and pip prefer the URL.
    with session.get(
        url, headers=headers, auth=auth, stream=True, timeout=TIMEOUT_SECONDS
    ) as response:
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


def _credentials_in(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    if parts.password is None:
        return None
    return unquote(parts.username or ""), unquote(parts.password)


def reason_for(error: requests.RequestException) -> str:
    """Return the cause in a few words. The library's text repeats the URL and its credentials."""
    if error.response is not None:
        status = f"HTTP {error.response.status_code} {error.response.reason}"
        wait = error.response.headers.get("Retry-After")
        return f"{status} (Retry-After: {wait[:40]})" if wait else status
    if _broke_off(error):
        return "the connection kept breaking off"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate is not trusted (SSL_CERT_FILE names others to trust)"
    if _timed_out(error):
        return "the server did not answer in time"
    return "no connection" if isinstance(error, requests.ConnectionError) else "not a usable URL"


class _Retry(Retry):
    """urllib3's back-off, with waits that are announced and that Ctrl-C ends in any thread."""

    def increment(self, *arguments: Any, **keywords: Any) -> "_Retry":
        error, response = keywords.get("error"), keywords.get("response")
        # urllib3 counts a refused connection and an unknown host among the timeouts.
        is_refused = isinstance(getattr(error, "original_error", error), NewConnectionError)
        if is_refused or self._asked_wait(response) > _LONGEST_WAIT_SECONDS:
            return Retry.increment(self.new(total=0), *arguments, **keywords)
        return super().increment(*arguments, **keywords)

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        seconds = max(self._asked_wait(response), self.get_backoff_time(), self.backoff_factor)
        if response is None:
            events.note("the server stopped answering; trying again")
        elif seconds >= _NOTICEABLE_SECONDS:
            events.note(f"the server says HTTP {response.status}; trying again in {seconds:.0f} s")
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            interruption.check()
            time.sleep(min(left, 0.1))

    def _asked_wait(self, response: BaseHTTPResponse | None) -> float:
        with suppress(InvalidHeader, ValueError):
            if response:
                return self.get_retry_after(response) or 0
        return 0


class _WholeAnswerSession(requests.Session):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send the request. Unless the caller streams the answer, see that all of it arrives."""
        send = functools.partial(super().send, request, **options)
        return send() if options.get("stream") else _until_whole(send)


def _until_whole(read: Callable[[], T]) -> T:
    """Call `read` again if a body breaks off or stalls. urllib3 itself retries only up to there."""
    retry = _Retry(total=2, backoff_factor=FIRST_WAIT_SECONDS)
    while True:
        try:
            return read()
        except requests.RequestException as error:
            if not _broke_off(error):
                raise
            try:
                retry = retry.increment(error=error)
            except MaxRetryError:
                raise error from None
        retry.sleep()


def _broke_off(error: requests.RequestException) -> bool:
    """Say whether the answer had begun to arrive."""
    stalled = any(isinstance(cause, ReadTimeoutError) for cause in error.args)
    return stalled or isinstance(error, requests.exceptions.ChunkedEncodingError)


def _timed_out(error: requests.RequestException) -> bool:
    """Say whether the server was silent. After retries, requests calls that a ConnectionError."""
    reasons = (getattr(cause, "reason", None) for cause in error.args)
    was_silent = any(isinstance(reason, ReadTimeoutError) for reason in reasons)
    return was_silent or isinstance(error, requests.Timeout)
