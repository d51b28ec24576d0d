"""Keep secrets out of messages, logs and published records.

Redaction loses information, so redacted text alone must not be used to compare two inputs.
`for_records` appends a fingerprint of the original text for that purpose.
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
# Shorter values are usually flags such as "1" or "true", and would match unrelated text.
SHORTEST_SECRET = 6

URL = re.compile(r"[a-zA-Z][\w+.-]*://\S+|(?<![\w+])(?:\w+\+)?file:/\S+")
# Matches user:password@ or token@. A bare ssh user name is required, and is not a secret.
_URL_CREDENTIALS = re.compile(
    r"(?<=://)(?:[^/\s:]*:(?!\d+/)[^\s@]*@(?:[^/\s]*@)?|(?<!ssh://)[^/\s]+@)"
)
_URL_QUERY = re.compile(r"(://[^\s?]+)\?[^\s#]+")
# The second form is ssh's host:path.
_HOST_AND_PATH = re.compile(r"([^/]*://[^/]*/?|[^/]*:/?|)(.*)", re.DOTALL)
# On any other host, the path may contain a token.
_HOSTS_WITH_SAFE_PATHS = re.compile(r"(\w+\+)?https://(github|gitlab)\.com/")
_FILE_NAME = re.compile(r"[^/]+\.(git|whl|zip|tgz|tar(\.\w+)?)$")
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|APIKEY"
    r"|(^|[_.-])(KEY|PASS|PAT|AUTH|AUTHORIZATION)($|[_.-])",
    re.IGNORECASE,
)
_FINGERPRINTED = re.compile(r"(.*) \(([0-9a-f]{16})\)", re.DOTALL)
_SLOW_HASH_ROUNDS = 100_000

# Maps each sensitive string to the text that this process displays instead.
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
    """Return whether a variable or option has a secret-like name and is not an existing path."""
    is_path = value.startswith("/") and os.path.lexists(value)
    return bool(value and _SECRET_NAME.search(name)) and not is_path


def hide(secret: str) -> None:
    """Hide `secret` in every later message and log of this process."""
    # Output is processed line by line, and programs may print the secret in a quoted form.
    for line in map(str.strip, secret.splitlines()):
        if len(line) >= SHORTEST_SECRET:
            for_json = re.sub(r'["\\]', r"\\\g<0>", line)
            for_shell = line.replace("'", "'\"'\"'")
            for_make = line.replace("$", "$$")
            forms = (line, quote(os.fsencode(line), safe=""), for_json, for_shell, for_make)
            _replacements.update(dict.fromkeys(forms, HIDDEN))


def hide_path_of(url: str) -> None:
    """Show only the host and the file name of `url` in every later message of this process."""
    bare_url = redact(url).partition("#")[0].rstrip("/")
    host, path = _split(bare_url)
    name = _FILE_NAME.search(path)
    is_plain = not path or (name and name[0] == path) or _HOSTS_WITH_SAFE_PATHS.match(host)
    if host and not (is_plain or host.startswith("file:")):
        _replacements[bare_url] = f"{host}.../{name[0]}" if name else f"{host}..."


def for_display(text: str) -> str:
    """Remove URL credentials and all registered secrets from a message or a log line."""
    # Replace both before and after removing credentials: a secret can be a complete URL, while
    # `hide_path_of` registers URLs without their credentials.
    return _replace_all(redact(_replace_all(text, _replacements)), _replacements)


def _replace_all(text: str, replacements: Mapping[str, str]) -> str:
    for hidden in sorted(replacements, key=len, reverse=True):
        text = text.replace(hidden, replacements[hidden])
    return text


def log_redactor_for(variables: Mapping[str, str]) -> Callable[[str], str]:
    """Return a function that removes secrets from a line of a log.

    It applies `for_display`, and hides the password of any URL in the environment `variables`.
    """
    found = (match for value in variables.values() for match in _URL_CREDENTIALS.findall(value))
    passwords = {credentials.removesuffix("@").split(":", 1)[-1] for credentials in found}
    return _redactor_hiding(passwords | set(map(unquote, passwords)))


def redactor_for(variables: Mapping[str, str]) -> Callable[[str], str]:
    """Return a function that removes secrets from text, including likely secrets in `variables`.

    It does what `log_redactor_for` does, and also hides the values of environment variables with
    names such as API_TOKEN.
    """
    likely = (value for name, value in variables.items() if looks_secret(name, value))
    hide_likely = _redactor_hiding({line for value in likely for line in value.splitlines()})
    hide_passwords = log_redactor_for(variables)
    return lambda text: hide_passwords(hide_likely(text))


def _redactor_hiding(secrets: set[str]) -> Callable[[str], str]:
    replacements = {secret: HIDDEN for secret in secrets if len(secret) >= SHORTEST_SECRET}
    return lambda text: _replace_all(for_display(text), replacements)


def shorten_to_host(url: str) -> str:
    """Replace the path of `url` with "...", since it may contain a token or a home directory.

    Paths on github.com and gitlab.com are kept. Credentials are always removed.
    """
    host, path = _split(redact(url))
    if path and not _HOSTS_WITH_SAFE_PATHS.match(host):
        return f"{host}..."
    return host + path


def _split(url: str) -> tuple[str, str]:
    parts = _HOST_AND_PATH.match(url)
    assert parts
    return parts[1], parts[2]


def for_records(text: str) -> str:
    """Return `text` in a form that is safe to publish, with its URLs shortened to their hosts.

    If that changes the text, a hash of the original is appended, so that values can be compared.
    """
    shortened = with_hosts_only(text)
    return text if shortened == text else f"{shortened} ({fingerprint(text)})"


def normalize_recorded(recorded: str) -> str:
    """Convert text from a stored record to the form that `for_records` produces today.

    hipbuild 0.1.0 kept the paths of URLs.
    """
    if parts := _FINGERPRINTED.fullmatch(recorded):
        return f"{with_hosts_only(parts[1])} ({parts[2]})"
    return for_records(recorded)


def with_hosts_only(text: str) -> str:
    """Cut each URL in `text` down to its host, since a path may contain a token."""
    return URL.sub(lambda url: shorten_to_host(url[0]), text) if ":/" in text else text


@functools.cache
def fingerprint(text: str, *, is_password: bool = False) -> str:
    """Return a hash of `text` in 16 hex digits. A slow hash is used if it contains a password."""
    content = msgspec.json.encode(os.fsencode(text).decode(errors="backslashreplace"))
    if is_password or without_passwords(text) != text:  # Resist brute-force guessing.
        return hashlib.pbkdf2_hmac("sha256", content, b"hipbuild", _SLOW_HASH_ROUNDS).hex()[:16]
    return hashlib.sha256(content).hexdigest()[:16]


def with_strings(value: object, change: Callable[[str], object]) -> Any:
    """Return a copy of nested dicts and lists, with `change` applied to each string."""
    if isinstance(value, dict):
        return {key: with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_strings(item, change) for item in value)
    return change(value) if isinstance(value, str) else value
