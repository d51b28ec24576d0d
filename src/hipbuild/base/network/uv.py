"""uv, as hipbuild's installer: the user's indexes, and none of a project's overrides."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.errors import MissingError
from hipbuild.base.network.credentials import has_credentials
from hipbuild.base.network.indexes import Indexes
from hipbuild.base.network.urls import local_path
from hipbuild.base.settings.cache_folders import private_cache, uv_tree
from hipbuild.base.settings.model import Settings

# uv's other variables choose what is installed, and where.
_CONNECTION_VARIABLES = (
    "UV_CREDENTIALS_DIR",
    "UV_HTTP_",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
)
# The name in each line of a requirements file, unless the line has a URL of its own.
_INDEXED_NAME = re.compile(r"^(?!.*:/)\w[\w.-]*", re.MULTILINE)
ACCESS_DENIED_HINT = (
    "an index denied access: renew its credentials. If it answers 403 for packages that it does "
    "not have, give it `ignore-error-codes = [403]` in uv's settings"
)


@dataclass(frozen=True)
class Uv:
    """The bundled uv, set up with hipbuild's cache and the given indexes."""

    settings: Settings
    indexes: Indexes
    has_own_cache: bool = True
    """Else it uses the user's, which their own uv will then find warm."""

    def run(self, *arguments: str | Path, stdin: str = "") -> process.ProcessResult:
        """Run uv with these arguments, and collect its output."""
        offline = self.settings.offline
        if not self.has_own_cache:
            return run_uv(arguments, stdin, self.indexes, cache=None, offline=offline)
        cache = private_cache(self.settings.cache_dir) / "uv"
        with uv_tree(cache).noting():
            return run_uv(arguments, stdin, self.indexes, cache=cache, offline=offline)

    def make_venv(self, folder: Path, python: Path) -> Path:
        """Make a venv that may be moved, and return its Python."""
        plain = replace(self, indexes=Indexes())  # A wrong index must not be blamed on Python.
        result = plain.run("venv", "--no-project", "--relocatable", "--python", python, folder)
        if not result.ok:
            raise MissingError(
                "venv-failed",
                f"cannot make a venv of {python}",
                detail=result.stderr,
                hint="name another --python, or another HIPBUILD_CACHE_DIR if uv blames the cache",
            )
        return folder / "bin/python"


def run_uv(
    arguments: Sequence[str | Path],
    stdin: str,
    indexes: Indexes,
    *,
    cache: Path | None,
    offline: bool,
) -> process.ProcessResult:
    """Run uv, and fail if an index denies access to a requirement in `stdin`.

    uv stops at a 401 or a 403 only while it uses the first index that has a name. When it merges
    indexes it skips such an index, and would select a public package of the same name. So each
    merged index is first searched ahead of the others, in a way that runs no build backend.
    Indexes are then merged only if the first index with each name gives no solution.
    """
    variables = _environment(indexes, cache, offline=offline)
    is_merged = indexes.merged and bool(indexes.extra)
    if is_merged and not offline and (names := _INDEXED_NAME.findall(stdin)):
        lookup = ("pip", "compile", "-", "--no-deps", "--python", sys.executable)
        for url in (url for url in indexes.urls if not local_path(url)):
            ahead = replace(indexes, extra=(url, *indexes.extra), merged=False)
            result = _run(lookup, "\n".join(names), ahead, variables)
            if was_denied(result):
                return result
    result = _run(arguments, stdin, indexes, variables)
    if is_merged and "No solution" in result.stderr and not was_denied(result):
        # Unlike pip, never prefer a later index for a higher version, which may be anyone's.
        merging = {"UV_INDEX_STRATEGY": "unsafe-first-match"}
        return _run(arguments, stdin, indexes, variables | merging)
    return result


def was_denied(result: process.ProcessResult) -> bool:
    """Return whether uv failed because an index rejected the user's credentials."""
    return not result.ok and bool(re.search("401 Unauthorized|403 Forbidden", result.stderr))


def _run(
    arguments: Sequence[str | Path], stdin: str, indexes: Indexes, variables: dict[str, str]
) -> process.ProcessResult:
    # A private file, not arguments: URLs may contain passwords, and `ps` shows arguments to all.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".toml") as config:
        config.write("\n".join(_configuration(indexes)))
        config.flush()
        options = (f"--config-file={config.name}", "--no-progress", "--color=never")
        command = [bundled("uv"), *options, *arguments]
        return process.run(command, cwd=Path("/"), env=variables, stdin=stdin.encode())


def _configuration(indexes: Indexes) -> Iterator[str]:
    """Yield the lines of a uv.toml. JSON's strings, lists and booleans are also valid TOML."""
    yield f"keyring-provider = {json.dumps(indexes.keyring_provider or 'disabled')}"
    yield f"no-index = {json.dumps(indexes.no_index)}"
    yield f"find-links = {json.dumps(list(filter(_may_exist, indexes.find_links)))}"
    for url in _search_order(indexes):
        yield from ("[[index]]", f"url = {json.dumps(url)}")
        if codes := dict(indexes.ignored_errors).get(url):
            yield f"ignore-error-codes = {json.dumps(codes)}"
    if indexes.default and not indexes.no_index:
        # This replaces PyPI. Marking the entry above would move it to the end of the search.
        yield from ("[[index]]", f"url = {json.dumps(indexes.default)}", "default = true")


def _search_order(indexes: Indexes) -> list[str]:
    """Return the indexes to search. pip's have no order, so private ones are put first."""
    urls = [url for url in indexes.urls if url == indexes.default or _may_exist(url)]
    if indexes.merged and len(urls) > 1:
        urls.sort(key=lambda url: not (local_path(url) or has_credentials(url)))
    return urls


def _environment(indexes: Indexes, cache: Path | None, *, offline: bool) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or name.startswith(_CONNECTION_VARIABLES)
    }
    own = {
        "UV_CACHE_DIR": str(cache) if cache else os.environ.get("UV_CACHE_DIR"),
        "UV_NO_WRAP": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_OFFLINE": "1" if offline else None,
        "SSL_CERT_FILE": indexes.certificates,
    }
    return inherited | {name: value for name, value in own.items() if value}


def _may_exist(url: str) -> bool:
    # pip skips a directory that does not exist; uv would stop.
    path = local_path(url)
    return path is None or os.access(path, os.R_OK)
