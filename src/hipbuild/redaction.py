"""Keep credentials out of what is shown, logged and published."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

# A name with a password, or a token. ssh's bare user name is no secret, and is needed.
_URL_CREDENTIALS = re.compile(
    r"(?<=://)(?:[^/\s:]*:(?!\d+/)[^\s@]*@(?:[^/\s]*@)?|(?<!ssh://)[^/\s]+@)"
)
_URL_QUERY = re.compile(r"(://[^\s?]+)\?[^\s#]+")
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|APIKEY|(^|_)(KEY|PASS|PAT|AUTH|AUTHORIZATION)($|_)",
    re.IGNORECASE,
)
# Shorter values are mostly switches, and would be found in any text.
_SHORTEST_SECRET = 6


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)


def redact(text: str) -> str:
    """Remove user names, passwords and query tokens from the URLs in `text`."""
    return _URL_QUERY.sub(r"\1", without_credentials(text)) if "://" in text else text


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not value.startswith("/")


def redactor_for(variables: Mapping[str, str]) -> Callable[[str], str]:
    """Like `redact`, for the output of a program that could see `variables`."""
    secrets = set()
    for name, value in variables.items():
        if is_secret(name, value):
            secrets.update(value.splitlines())  # Output comes line by line.
        for credentials in _URL_CREDENTIALS.findall(value):
            password = credentials.removesuffix("@").split(":", 1)[-1]
            secrets |= {password, unquote(password)}
    longest_first = sorted((s for s in secrets if len(s) >= _SHORTEST_SECRET), key=len)[::-1]

    def apply(text: str) -> str:
        text = redact(text)
        for secret in longest_first:
            text = text.replace(secret, "***")
        return text

    return apply


def with_strings(value: object, change: Callable[[str], object]) -> Any:
    """A copy of nested tables and lists, with `change` applied to each string."""
    if isinstance(value, dict):
        return {key: with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_strings(item, change) for item in value)
    return change(value) if isinstance(value, str) else value
