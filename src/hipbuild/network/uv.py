"""uv, as hipbuild's installer: the user's indexes, and none of a project's overrides."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild import base
from hipbuild.base import process
from hipbuild.base.errors import MissingError
from hipbuild.base.redaction import URL, for_display, site_of, without_credentials
from hipbuild.network.indexes import Indexes
from hipbuild.network.private import private_cache
from hipbuild.network.urls import local_path
from hipbuild.settings.cache_folders import uv_tree
from hipbuild.settings.model import Settings

# uv's other variables choose what is installed, and where.
_CONNECTION_VARIABLES = (
    "UV_HTTP_",
    "UV_INSECURE_HOST",
    "UV_KEYRING_PROVIDER",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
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
        command = [base.bundled("uv"), "--no-config", "--no-progress", "--color=never", *arguments]
        if arguments[0] == "pip" and self.indexes.no_index:
            command.append("--no-index")
        variables = self._environment(stdin)
        cache = variables.get("UV_CACHE_DIR", "")
        with uv_tree(Path(cache)).noting() if self.has_own_cache else nullcontext():
            return process.run(command, cwd=Path("/"), env=variables, stdin=stdin.encode())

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

    def cache_for(self, requirements: str) -> Path:
        """Return the cache, or its private part, as the place for what these requirements fetch."""
        # uv's cache holds no password, but it has the path and the query of each URL.
        indexes = self.indexes
        urls = filter(None, (indexes.default, *indexes.extra, *indexes.find_links))
        has_token = any(for_display(url) != without_credentials(url) for url in urls)
        has_own_url = any(site_of(url) != url for url in URL.findall(requirements))
        return private_cache(self.settings) if has_token or has_own_url else self.settings.cache_dir

    def _environment(self, requirements: str) -> Mapping[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("UV_") or name.startswith(_CONNECTION_VARIABLES)
        }
        indexes = self.indexes
        cache = os.environ.get("UV_CACHE_DIR")
        if self.has_own_cache:
            cache = str(self.cache_for(requirements) / "uv")
        # Variables, not arguments: URLs may hold passwords, and `ps` shows arguments to all.
        own = {
            "UV_CACHE_DIR": cache,
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_OFFLINE": "1" if self.settings.offline else None,
            "UV_DEFAULT_INDEX": indexes.default,
            "UV_INDEX": " ".join(filter(_may_exist, indexes.extra)),
            "UV_FIND_LINKS": ",".join(filter(_may_exist, indexes.find_links)),
            "UV_INDEX_STRATEGY": "unsafe-best-match" if indexes.merged else None,
            "SSL_CERT_FILE": indexes.certificates,
        }
        return inherited | {name: value for name, value in own.items() if value}


def _may_exist(url: str) -> bool:
    # pip passes over a folder that is not there; uv would stop.
    path = local_path(url)
    return path is None or os.access(path, os.R_OK)
