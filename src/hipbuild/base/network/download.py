"""Resumable downloads, with an HTTP session that retries temporary failures."""

import functools
import os
import shutil
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import (
    ConnectTimeoutError,
    HTTPError,
    InvalidHeader,
    MaxRetryError,
    NewConnectionError,
    ProtocolError,
    ProxyError,
    ReadTimeoutError,
)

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
    session = _CompleteResponseSession()
    session.verify = certificates or os.environ.get("SSL_CERT_FILE") or True
    retry = _Retry(
        total=6,
        # These are lower, since each attempt may take a full timeout.
        connect=2,
        read=3,
        status_forcelist=_BUSY_STATUSES,
        backoff_factor=FIRST_WAIT_SECONDS,
        raise_on_status=False,
    )
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def download_to(url: str, partial: Path, session: requests.Session, advance: Advance) -> None:
    """Download a URL into `partial`, resuming if that file exists. The caller checks the hash."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    if path := local_path(url):
        if not path.is_file():
            raise UnreachableError("no such file")
        shutil.copyfile(path, partial)
        return
    try:
        _until_complete(
            lambda: _append_rest(url, partial, session, advance), lambda: _size_of(partial)
        )
    except requests.RequestException as error:
        status = None if error.response is None else error.response.status_code
        is_busy = status in _BUSY_STATUSES or _timed_out(error) or _was_dropped(error)
        raise (BusyError if is_busy else UnreachableError)(reason_for(error)) from error


def _size_of(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _append_rest(url: str, partial: Path, session: requests.Session, advance: Advance) -> None:
    have = _size_of(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    auth = _credentials_in(url)  # requests would prefer ~/.netrc; uv and pip prefer the URL.
    with session.get(
        url, headers=headers, auth=auth, stream=True, timeout=TIMEOUT_SECONDS
    ) as response:
        if response.status_code == 416:  # The file is already complete.
            return
        response.raise_for_status()
        if response.status_code != 206:
            have = 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        with partial.open("ab" if have else "wb") as file:
            for chunk in _chunks_of(response):
                have += file.write(chunk)
                advance(have, total)


def _chunks_of(response: requests.Response) -> Iterator[bytes]:
    """Yield a response's body as it arrives.

    Unlike `iter_content`, this does not lose the last bytes before an error.
    """
    try:
        while chunk := response.raw.read1(1 << 16, decode_content=True):
            yield chunk
    except HTTPError as error:
        raise requests.exceptions.ChunkedEncodingError(error) from error


def _credentials_in(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    if parts.password is None:
        return None
    return unquote(parts.username or ""), unquote(parts.password)


def reason_for(error: requests.RequestException) -> str:
    """Describe a failed request briefly, without the URL, which may contain credentials."""
    if error.response is not None:
        status = f"HTTP {error.response.status_code} {error.response.reason}"
        wait = error.response.headers.get("Retry-After")
        return f"{status} (Retry-After: {wait[:40]})" if wait else status
    if _was_dropped(error):
        return "the connection was dropped repeatedly"
    if _is_caused_by(error, ssl.SSLCertVerificationError):
        return "the server's certificate is not trusted (set SSL_CERT_FILE to trust it)"
    if isinstance(error, requests.exceptions.SSLError):
        return "the TLS handshake failed"
    if _timed_out(error):
        return "the server did not answer in time"
    return "no connection" if isinstance(error, requests.ConnectionError) else "not a usable URL"


class _Retry(Retry):
    """A urllib3 retry policy that reports its waits, and lets Ctrl-C end them in any thread."""

    def increment(self, *arguments: Any, **keywords: Any) -> "_Retry":
        error, response = keywords.get("error"), keywords.get("response")
        if _is_permanent(error) or self._asked_wait(response) > _LONGEST_WAIT_SECONDS:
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


class _CompleteResponseSession(requests.Session):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send the request. Unless the caller streams the response, retry until it is complete."""
        send = functools.partial(super().send, request, **options)
        return send() if options.get("stream") else _until_complete(send)


def _until_complete(read: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Call `read`, and retry if the response body is cut off or stalls, which urllib3 does not do.

    `progress` returns the number of bytes received so far. An attempt that gets further than all
    earlier attempts resets the retry limit.
    """
    retry = fresh = _Retry(total=3, backoff_factor=FIRST_WAIT_SECONDS)
    furthest = progress()
    while True:
        try:
            return read()
        except requests.RequestException as error:
            if not _broke_off(error):
                raise
            if progress() > furthest:
                retry = fresh
                furthest = progress()
            try:
                retry = retry.increment(error=error)
            except MaxRetryError:
                raise error from None
        retry.sleep()


def _is_permanent(error: BaseException | None) -> bool:
    """Return whether retrying cannot fix an error, such as a refused connection."""
    timeouts = (ConnectTimeoutError, ReadTimeoutError)
    is_refused_by_proxy = isinstance(error, ProxyError) and not _is_caused_by(error, *timeouts)
    is_hopeless = _is_caused_by(error, NewConnectionError, ssl.SSLCertVerificationError)
    return is_refused_by_proxy or is_hopeless


def _broke_off(error: requests.RequestException) -> bool:
    """Return whether a request failed while its response body was being received."""
    stalled = any(isinstance(cause, ReadTimeoutError) for cause in error.args)
    return stalled or isinstance(error, requests.exceptions.ChunkedEncodingError)


def _was_dropped(error: requests.RequestException) -> bool:
    """Return whether the connection was closed early, during the TLS handshake or later."""
    closed = (ProtocolError, ssl.SSLEOFError, ssl.SSLZeroReturnError)
    return _broke_off(error) or _is_caused_by(error, *closed)


def _timed_out(error: requests.RequestException) -> bool:
    """Return whether a request timed out, even if requests reports it as a ConnectionError."""
    return _is_caused_by(error, ReadTimeoutError, requests.Timeout)


def _is_caused_by(error: object, *kinds: type[BaseException]) -> bool:
    """Return whether an error is of one of these kinds, or wraps one that is."""
    if not isinstance(error, BaseException):
        return False
    wrapped = (*error.args, getattr(error, "reason", None))
    return isinstance(error, kinds) or any(_is_caused_by(each, *kinds) for each in wrapped)
