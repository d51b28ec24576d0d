"""Keep secrets out of what is shown, logged and published.

Cleaned text is for readers. Two inputs are never told apart by it alone: `for_records` adds a
fingerprint of all that it takes out.
"""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

import msgspec

HIDDEN = "***"
# Shorter values are mostly switches, and would be found in any text.
SHORTEST_SECRET = 6

URL = re.compile(r"[a-zA-Z][\w+.-]*://\S+|(?<![\w+])(?:\w+\+)?file:/\S+")
# A name with a password, or a token. ssh's bare user name is no secret, and is needed.
_URL_CREDENTIALS = re.compile(
    r"(?<=://)(?:[^/\s:]*:(?!\d+/)[^\s@]*@(?:[^/\s]*@)?|(?<!ssh://)[^/\s]+@)"
)
_URL_QUERY = re.compile(r"(://[^\s?]+)\?[^\s#]+")
# The second form is ssh's host:path.
_SITE_AND_PATH = re.compile(r"([^/]*://[^/]*/?|[^/]*:/?|)(.*)", re.DOTALL)
# Any other site may have a token in its paths.
_SITES_WITH_PLAIN_PATHS = re.compile(r"(\w+\+)?https://(github|gitlab)\.com/")
_FILE_NAME = re.compile(r"[^/]+\.(git|whl|zip|tgz|tar(\.\w+)?)$")
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|APIKEY"
    r"|(^|[_.-])(KEY|PASS|PAT|AUTH|AUTHORIZATION)($|[_.-])",
    re.IGNORECASE,
)
_FINGERPRINTED = re.compile(r"(.*) \(([0-9a-f]{16})\)", re.DOTALL)
_SLOW_HASH_ROUNDS = 100_000

# What this process shows in place of each text that it must not show.
_replacements: dict[str, str] = {}


def without_credentials(text: str) -> str:
    """Remove user names and passwords from the URLs in `text`."""
    return _URL_CREDENTIALS.sub("", text)


def without_passwords(text: str) -> str:
    """Remove passwords from the URLs in `text`, and keep the user names."""
    return _URL_CREDENTIALS.sub(lambda found: re.split("[:@]", found[0])[0] + "@", text)


def redact(text: str) -> str:
    """Remove user names, passwords and query tokens from the URLs in `text`."""
    return _URL_QUERY.sub(r"\1", without_credentials(text)) if "://" in text else text


def looks_secret(name: str, value: str) -> bool:
    """Tell whether a variable or an option is named as secrets are, and is no file's path."""
    is_path = value.startswith("/") and os.path.lexists(value)
    return bool(value and _SECRET_NAME.search(name)) and not is_path


def hide(secret: str) -> None:
    """Hide `secret` in every later message and log of this process."""
    # Output comes line by line, and programs quote what they print.
    for line in map(str.strip, secret.splitlines()):
        if len(line) >= SHORTEST_SECRET:
            for_json = re.sub(r'["\\]', r"\\\g<0>", line)
            for_shell = line.replace("'", "'\"'\"'")
            for_make = line.replace("$", "$$")
            forms = (line, quote(os.fsencode(line), safe=""), for_json, for_shell, for_make)
            _replacements.update(dict.fromkeys(forms, HIDDEN))


def hide_path_of(url: str) -> None:
    """Show only the site and the file name of `url` in every later message of this process."""
    whole = redact(url).partition("#")[0].rstrip("/")
    site, path = _split(whole)
    name = _FILE_NAME.search(path)
    is_plain = not path or (name and name[0] == path) or _SITES_WITH_PLAIN_PATHS.match(site)
    if site and not (is_plain or site.startswith("file:")):
        _replacements[whole] = f"{site}.../{name[0]}" if name else f"{site}..."


def for_display(text: str) -> str:
    """Clean a message or a log's line of credentials in URLs, and of all that is to be hidden."""
    # Twice, since a secret may be a whole URL, and a hidden path is known without credentials.
    return _replaced(redact(_replaced(text, _replacements)), _replacements)


def _replaced(text: str, replacements: Mapping[str, str]) -> str:
    for hidden in sorted(replacements, key=len, reverse=True):
        text = text.replace(hidden, replacements[hidden])
    return text


def log_redactor_for(variables: Mapping[str, str]) -> Callable[[str], str]:
    """Return a `for_display` that also hides the passwords of the URLs in `variables`."""
    found = (each for value in variables.values() for each in _URL_CREDENTIALS.findall(value))
    passwords = {credentials.removesuffix("@").split(":", 1)[-1] for credentials in found}
    return _redactor_hiding(passwords | set(map(unquote, passwords)))


def redactor_for(variables: Mapping[str, str]) -> Callable[[str], str]:
    """Return a log's redactor that also hides each of `variables` that looks like a secret."""
    likely = (value for name, value in variables.items() if looks_secret(name, value))
    hide_likely = _redactor_hiding({line for value in likely for line in value.splitlines()})
    hide_passwords = log_redactor_for(variables)
    return lambda text: hide_passwords(hide_likely(text))


def _redactor_hiding(secrets: set[str]) -> Callable[[str], str]:
    replacements = {secret: HIDDEN for secret in secrets if len(secret) >= SHORTEST_SECRET}
    return lambda text: _replaced(for_display(text), replacements)


def site_of(url: str) -> str:
    """Return as much of `url` as a reader needs, and nothing that could be a token or a home."""
    site, path = _split(redact(url))
    if path and not _SITES_WITH_PLAIN_PATHS.match(site):
        return f"{site}..."
    return site + path


def _split(url: str) -> tuple[str, str]:
    parts = _SITE_AND_PATH.match(url)
    assert parts
    return parts[1], parts[2]


def for_records(text: str) -> str:
    """Return `text` for a manifest or a lock: its URLs cut short, and then its fingerprint."""
    shown = with_sites_only(text)
    return text if shown == text else f"{shown} ({fingerprint(text)})"


def as_recorded_today(recorded: str) -> str:
    """Bring a text from a record to the form of `for_records`. 0.1.0 recorded a URL's path."""
    if parts := _FINGERPRINTED.fullmatch(recorded):
        return f"{with_sites_only(parts[1])} ({parts[2]})"
    return for_records(recorded)


def with_sites_only(text: str) -> str:
    """Cut each URL in `text` down to its host, since a path may contain a token."""
    return URL.sub(lambda url: site_of(url[0]), text) if ":/" in text else text


@functools.cache
def fingerprint(text: str, *, is_password: bool = False) -> str:
    """Return sixteen digits that tell texts apart. They are slow to compute for a password."""
    content = msgspec.json.encode(os.fsencode(text).decode(errors="backslashreplace"))
    if is_password or without_passwords(text) != text:  # Else it would be easy to guess.
        return hashlib.pbkdf2_hmac("sha256", content, b"hipbuild", _SLOW_HASH_ROUNDS).hex()[:16]
    return hashlib.sha256(content).hexdigest()[:16]


def with_strings(value: object, change: Callable[[str], object]) -> Any:
    """Return a copy of nested tables and lists, with `change` applied to each string."""
    if isinstance(value, dict):
        return {key: with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_strings(item, change) for item in value)
    return change(value) if isinstance(value, str) else value
