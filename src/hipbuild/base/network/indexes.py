"""Find the package indexes that the user has configured for hipbuild, uv or pip."""

import configparser
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec
import platformdirs

from hipbuild.base.errors import InputError, suggest
from hipbuild.base.paths import absolute
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import with_strings, without_passwords
from hipbuild.base.settings.forms import BOOLEANS
from hipbuild.base.settings.model import Settings
from hipbuild.base.toml import read_text, read_toml

if TYPE_CHECKING:
    from requests import Session

_PIP_KEYRINGS = ("import", "subprocess")


@dataclass(frozen=True, kw_only=True)
class Indexes:
    """The indexes and `find-links` locations to search for packages."""

    default: str | None = None
    """The URL of the default index. None means PyPI."""
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    merged: bool = False
    """Whether all indexes are searched, as in pip, rather than the first to have the package."""
    certificates: str | None = None
    keyring_provider: str | None = None
    ignored_errors: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The URL of each index that has uv's `ignore-error-codes`, with those codes."""

    @property
    def urls(self) -> tuple[str, ...]:
        """The configured indexes, in the order in which uv searches them."""
        return () if self.no_index else tuple(filter(None, (*self.extra, self.default)))

    @property
    def identity(self) -> str:
        """A hash of the settings that decide which packages are found, without passwords."""
        places = (self.default, self.extra, self.find_links, self.no_index, self.merged)
        return digest_of(ascii(with_strings(places, without_passwords)))


def session_factory(settings: Settings) -> "Callable[[], Session] | None":
    """Return a function that opens an HTTP session with the user's certificates.

    Return None in offline mode.
    """
    from hipbuild.base.network.download import open_session

    if settings.offline:
        return None
    return lambda: open_session(find_indexes(settings).certificates)


def find_indexes(settings: Settings) -> Indexes:
    """Return the package indexes that the user has configured for hipbuild, uv or pip.

    hipbuild's `index-url` setting takes precedence over environment variables, which take
    precedence over configuration files.
    """
    if settings.indexes is not None:
        return msgspec.convert(settings.indexes, Indexes)
    pip_variables = {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("PIP_") and value
    }
    pip = _from_pip(_pip_files() | pip_variables)
    uv_variables = _from_uv_variables()
    uv_files = _from_uv_files(settings.project_dir)
    if settings.index_url:
        chosen = Indexes(default=settings.index_url)
    elif uv_variables != Indexes():
        default = uv_variables.default or uv_files.default or pip.default
        chosen = _combined(uv_variables, uv_files, default)
    elif uv_files != Indexes() and not {"index-url", "no-index"} & pip_variables.keys():
        chosen = replace(uv_files, default=uv_files.default or pip.default)
    else:
        chosen = _combined(pip, uv_files, pip.default)
    return replace(
        chosen,
        certificates=pip.certificates,
        keyring_provider=_uv_keyring_provider(settings.project_dir) or pip.keyring_provider,
    )


def _combined(stronger: Indexes, uv_files: Indexes, default: str | None) -> Indexes:
    """Return `stronger` plus the extra indexes from uv's configuration files, `uv_files`.

    `default` becomes the default index. Without uv's indexes, a private package would be looked up
    on PyPI.
    """
    return replace(
        stronger,
        default=default,
        extra=stronger.extra + uv_files.extra,
        find_links=stronger.find_links + uv_files.find_links,
        ignored_errors=uv_files.ignored_errors,
    )


def index_named(name: str, base: Path, settings: Settings) -> str:
    """Return the URL of an index that is given as a URL, a path, or its name in uv's settings."""
    if "/" in name:
        return _as_url(name, base)
    known = {}
    for file, table in reversed(_uv_tables(settings.project_dir)):
        with suppress(AttributeError, KeyError, TypeError):  # uv reports a malformed table itself.
            for entry in table["index"]:
                known[entry.get("name")] = _uv_url(entry["url"], entry.get("name"), file.parent)
    if name not in known:
        names = filter(None, known)
        raise InputError(
            "unknown-index",
            f"uv's settings have no index named {name}",
            hint=f"specify a URL, or add it as [[tool.uv.index]]; {suggest(name, names)}",
        )
    return known[name]


def _as_url(location: str, base: Path) -> str:
    return location if "://" in location else absolute(location, base).as_uri()


def _pip_files() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return {}
    site = platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep)
    venv = os.environ.get("VIRTUAL_ENV", sys.prefix)
    user = ["~/.pip", platformdirs.user_config_dir("pip")]
    if named and os.path.exists(named):  # noqa: PTH110 (never raises)
        user = []
    files = [absolute(each, Path.cwd()) / "pip.conf" for each in (*site, "/etc", *user, venv)]
    if named:
        files.append(Path(named))
    values: dict[str, str] = {}
    for file in files:
        if not os.access(file, os.R_OK):
            continue
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(read_text(file, code="bad-setting"), str(file))
        except configparser.Error as error:
            raise InputError(
                "bad-setting", f"{file} is not a valid pip configuration", hint="fix or remove it"
            ) from error
        for section in filter(parser.has_section, ("global", "install")):
            values |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return values


def _from_pip(values: dict[str, str]) -> Indexes:
    def urls(key: str) -> tuple[str, ...]:
        return tuple(_as_url(url, Path.cwd()) for url in values.get(key, "").split())

    return Indexes(
        default=next(iter(urls("index-url")), None),
        extra=urls("extra-index-url"),
        find_links=urls("find-links"),
        no_index=BOOLEANS.get(values.get("no-index", "").lower(), False),
        merged=True,
        certificates=values.get("cert"),
        keyring_provider="subprocess" if values.get("keyring-provider") in _PIP_KEYRINGS else None,
    )


def _from_uv_variables() -> Indexes:
    def urls(*names: str) -> tuple[str, ...]:
        entries = [entry for name in names for entry in os.environ.get(name, "").split()]
        named = [re.fullmatch(r"(?:([\w.-]+)=)?(.+)", entry) for entry in entries]
        return tuple(_uv_url(match[2], match[1], Path.cwd()) for match in named if match)

    links = filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))
    return Indexes(
        default=next(iter(urls("UV_DEFAULT_INDEX", "UV_INDEX_URL")), None),
        extra=urls("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        find_links=tuple(_as_url(link, Path.cwd()) for link in links),
    )


def _from_uv_files(project: Path) -> Indexes:
    default: list[str] = []
    extra: list[str] = []
    links: list[str] = []
    ignored_errors = []
    no_index = False
    for file, table in _uv_tables(project):
        try:
            entries = list(table.get("index", ()))
            entries += [{"url": url} for url in table.get("extra-index-url", ())]
            if "index-url" in table:
                entries.append({"url": table["index-url"], "default": True})
            for entry in entries:
                if not entry.get("explicit"):
                    url = _uv_url(entry["url"], entry.get("name"), file.parent)
                    kind = links if entry.get("format") == "flat" else extra
                    (default if entry.get("default") else kind).append(url)
                    if codes := entry.get("ignore-error-codes"):
                        ignored_errors.append((url, tuple(map(int, codes))))
            links += [_as_url(link, file.parent) for link in table.get("find-links", ())]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise _invalid_uv_settings(file) from error
        no_index |= bool(table.get("no-index"))
    return Indexes(
        default=next(iter(default), None),
        extra=tuple(extra),
        find_links=tuple(links),
        no_index=no_index,
        ignored_errors=tuple(ignored_errors),
    )


def _uv_keyring_provider(project: Path) -> str | None:
    in_files = (table.get("keyring-provider") for _, table in _uv_tables(project))
    return os.environ.get("UV_KEYRING_PROVIDER") or next(filter(None, in_files), None)


def _uv_tables(project: Path) -> list[tuple[Path, dict[str, Any]]]:
    """Return uv's configuration files with their settings, highest precedence first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    elif BOOLEANS.get(os.environ.get("UV_NO_CONFIG", "").lower()):
        files = []
    else:
        files = [
            *_uv_project_files(project),
            platformdirs.user_config_path("uv") / "uv.toml",
            platformdirs.site_config_path("uv") / "uv.toml",
            Path("/etc/uv/uv.toml"),
        ]
    return [(file, _uv_table(file)) for file in files]


def _uv_project_files(project: Path) -> Iterator[Path]:
    """Yield the uv configuration file nearest to `project`, then its workspace root's, if any."""
    is_nearest = True
    for directory in (project, *project.parents):
        own, pyproject = directory / "uv.toml", directory / "pyproject.toml"
        file = own if os.access(own, os.R_OK) else pyproject
        is_workspace = "workspace" in _uv_table(pyproject)
        if is_workspace or (is_nearest and _uv_table(file)):
            is_nearest = False
            yield file
        if is_workspace:
            return


def _uv_table(file: Path) -> dict[str, Any]:
    """Return the settings that `uv pip` reads from a file. A missing file has none."""
    if not os.access(file, os.R_OK):
        return {}
    table: Any = read_toml(file, code="bad-setting")
    try:
        if file.name == "pyproject.toml":
            table = table.get("tool", {}).get("uv", {})
        return {**table, **table.get("pip", {})}
    except (AttributeError, TypeError) as error:
        raise _invalid_uv_settings(file) from error


def _invalid_uv_settings(file: Path) -> InputError:
    hint = "run `uv lock` in that directory for details"
    return InputError("bad-setting", f"{file} has index settings that uv would reject", hint=hint)


def credential_variables(index: str) -> tuple[str, str]:
    """Return the environment variables for a named uv index's user name and password."""
    prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', index.upper())}"
    return f"{prefix}_USERNAME", f"{prefix}_PASSWORD"


def _uv_url(location: str, name: str | None, base: Path) -> str:
    """Return an index's URL, with any credentials from UV_INDEX_<name>_USERNAME and _PASSWORD."""
    url = _as_url(location, base)
    user, password = (os.environ.get(each, "") for each in credential_variables(name or ""))
    if not (user or password):
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
