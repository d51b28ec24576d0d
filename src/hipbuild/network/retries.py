"""An HTTP session that tries again, by urllib3's rules, where waiting may help."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError, NewConnectionError, ReadTimeoutError

from hipbuild.base import events, interruption

T = TypeVar("T")

BUSY_STATUSES = frozenset({408, 429, *range(500, 600)})
FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 300
_NOTICEABLE_SECONDS = 2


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
            return (response and self.get_retry_after(response)) or 0
        return 0


class PatientSession(requests.Session):
    """A session that retries silence, broken answers, 408, 429 and 5xx, and honours Retry-After."""

    def __init__(self) -> None:
        super().__init__()
        retry = _Retry(
            total=6,
            # Each of these may take a whole timeout.
            connect=2,
            read=3,
            other=0,
            status_forcelist=BUSY_STATUSES,
            backoff_factor=FIRST_WAIT_SECONDS,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry))

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send the request. Unless the caller streams the answer, see that all of it arrives."""
        send = partial(super().send, request, **options)
        return send() if options.get("stream") else until_whole(send)


def until_whole(read: Callable[[], T]) -> T:
    """Call `read` again if a body breaks off or stalls. urllib3 itself retries only up to there."""
    retry = _Retry(total=2, backoff_factor=FIRST_WAIT_SECONDS)
    while True:
        try:
            return read()
        except requests.RequestException as error:
            if not broke_off(error):
                raise
            try:
                retry = retry.increment(error=error)
            except MaxRetryError:
                raise error from None
        retry.sleep()


def broke_off(error: requests.RequestException) -> bool:
    """Say whether the answer had begun to arrive."""
    stalled = any(isinstance(cause, ReadTimeoutError) for cause in error.args)
    return stalled or isinstance(error, requests.exceptions.ChunkedEncodingError)


def timed_out(error: requests.RequestException) -> bool:
    """Say whether the server was silent. After retries, requests calls that a ConnectionError."""
    reasons = (getattr(cause, "reason", None) for cause in error.args)
    was_silent = any(isinstance(reason, ReadTimeoutError) for reason in reasons)
    return was_silent or isinstance(error, requests.Timeout)
