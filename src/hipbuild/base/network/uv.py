"""Run uv with the user's indexes, but without a project's other uv settings."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from hipbuild.base import process
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.errors import MissingError
from hipbuild.base.network.credentials import in_netrc
from hipbuild.base.network.indexes import Indexes
from hipbuild.base.network.urls import local_path
from hipbuild.base.settings.cache_directories import private_cache, uv_tree

# Only these are passed on. uv's other variables would change what is installed, or where.
_CONNECTION_VARIABLES = (
    "UV_CREDENTIALS_DIR",
    "UV_HTTP_",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
)
# An index that has this package is PyPI, or a proxy of it.
_ONLY_ON_PYPI = "pip"
ACCESS_DENIED_HINT = (
    "an index denied access: renew its credentials. If it answers 403 for packages that it does "
    "not have, give it `ignore-error-codes = [403]` in uv's settings"
)


@dataclass(frozen=True)
class Uv:
    """Runs the uv that is installed with hipbuild, using the given package indexes."""

    indexes: Indexes
    cache_dir: Path | None
    """hipbuild's cache directory, for uv to cache in. None selects the user's own uv cache."""
    offline: bool

    def run(self, *arguments: str | Path, stdin: str = "") -> process.ProcessResult:
        """Run uv with these arguments, and collect its output.

        If the user has several pip indexes, those that serve PyPI are searched last. pip's indexes
        have no order, so a stranger's package on PyPI could otherwise win with a higher version.
        Each index is probed separately to find out. The probe also detects an expired token,
        because uv fails on a 401 from a single index, but skips that index when it searches
        several.
        """
        indexes = self.indexes
        if not (indexes.merged and indexes.extra):
            return self._run(arguments, stdin)
        public = set()
        for url in (url for url in indexes.urls if not (self.offline or local_path(url))):
            alone = replace(self, indexes=replace(indexes, default=url, extra=(), find_links=()))
            lookup = ("pip", "compile", "-", "--no-deps", "--only-binary=:all:")
            result = alone._run((*lookup, "--python", sys.executable), _ONLY_ON_PYPI)
            if result.ok:
                public.add(url)
            elif not has_no_solution(result):
                return result
        urls = sorted(indexes.urls, key=lambda url: (url in public, not _is_private(url)))
        ordered = replace(self, indexes=replace(indexes, extra=tuple(urls)))
        result = ordered._run(arguments, stdin)
        if has_no_solution(result):
            return ordered._run(arguments, stdin, UV_INDEX_STRATEGY="unsafe-first-match")
        return result

    def make_venv(self, directory: Path, python: Path) -> Path:
        """Create a relocatable venv, and return its Python."""
        plain = replace(self, indexes=Indexes())  # An invalid index must not fail this step.
        result = plain.run("venv", "--no-project", "--relocatable", "--python", python, directory)
        if not result.ok:
            raise MissingError(
                "venv-failed",
                f"failed to create a venv with {python}",
                detail=result.stderr,
                hint="specify another --python, or set HIPBUILD_CACHE_DIR if uv blames the cache",
            )
        return directory / "bin/python"

    def _run(
        self, arguments: Sequence[str | Path], stdin: str, **more: str
    ) -> process.ProcessResult:
        cache = private_cache(self.cache_dir) / "uv" if self.cache_dir else None
        # A private file, not arguments: URLs may contain passwords, which `ps` would show to all.
        with (
            tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".toml") as config,
            uv_tree(cache).recording_changes() if cache else nullcontext(),
        ):
            config.write("\n".join(_configuration(self.indexes)))
            config.flush()
            options = (f"--config-file={config.name}", "--no-progress", "--color=never")
            command, variables = [bundled("uv"), *options, *arguments], self._environment(cache)
            return process.run(command, cwd=Path("/"), env=variables | more, stdin=stdin.encode())

    def _environment(self, cache: Path | None) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("UV_") or name.startswith(_CONNECTION_VARIABLES)
        }
        own = {
            "UV_CACHE_DIR": str(cache) if cache else os.environ.get("UV_CACHE_DIR"),
            "UV_NO_WRAP": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_OFFLINE": "1" if self.offline else None,
            "SSL_CERT_FILE": self.indexes.certificates,
        }
        return inherited | {name: value for name, value in own.items() if value}


def has_no_solution(result: process.ProcessResult) -> bool:
    """Return whether uv could search the indexes, and found nothing compatible."""
    return "No solution" in result.stderr and not was_denied(result)


def _is_private(url: str) -> bool:
    """Return whether an index is a directory, or has credentials in its URL or in ~/.netrc."""
    return bool(local_path(url) or urlsplit(url).username is not None or in_netrc(url))


def was_denied(result: process.ProcessResult) -> bool:
    """Return whether uv failed because an index rejected the user's credentials."""
    return not result.ok and bool(re.search("401 Unauthorized|403 Forbidden", result.stderr))


def _configuration(indexes: Indexes) -> Iterator[str]:
    """Yield the lines of a uv.toml. JSON's strings, lists and booleans are also valid TOML."""
    yield f"keyring-provider = {json.dumps(indexes.keyring_provider or 'disabled')}"
    yield f"no-index = {json.dumps(indexes.no_index)}"
    yield f"find-links = {json.dumps(list(filter(_may_exist, indexes.find_links)))}"
    for url in dict.fromkeys(filter(_may_exist, indexes.urls)):
        yield from ("[[index]]", f"url = {json.dumps(url)}")
        if codes := dict(indexes.ignored_errors).get(url):
            yield f"ignore-error-codes = {json.dumps(codes)}"
    if indexes.default and not indexes.no_index:
        # This replaces PyPI. Marking the entry above would move it to the end of the search.
        yield from ("[[index]]", f"url = {json.dumps(indexes.default)}", "default = true")


def _may_exist(url: str) -> bool:
    # pip skips a directory that does not exist; uv would stop.
    path = local_path(url)
    return path is None or os.access(path, os.R_OK)
