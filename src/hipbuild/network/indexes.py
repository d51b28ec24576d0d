"""Which Python package indexes the user has configured, for hipbuild, uv or pip."""

import configparser
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import platformdirs

from hipbuild.base.errors import InputError, suggest
from hipbuild.base.paths import absolute
from hipbuild.base.toml import read_text, read_toml
from hipbuild.settings.forms import BOOLEANS
from hipbuild.settings.model import Settings


@dataclass(frozen=True, kw_only=True)
class Indexes:
    """The places where Python packages are looked for."""

    default: str | None = None
    """None stands for PyPI."""
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    merged: bool = False
    """pip takes the best version from any index; uv stops at the first that has the name."""
    certificates: str | None = None


def find_indexes(settings: Settings) -> Indexes:
    """Return the user's indexes. hipbuild's setting wins over variables, and those over files."""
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
        chosen = replace(uv_variables, default=default, extra=uv_variables.extra + uv_files.extra)
    elif uv_files != Indexes() and not {"index-url", "no-index"} & pip_variables.keys():
        chosen = replace(uv_files, default=uv_files.default or pip.default)
    else:
        chosen = pip
    return replace(chosen, certificates=pip.certificates)


def index_named(name: str, base: Path, settings: Settings) -> str:
    """Return the URL for a URL, a folder, or the name of an index in uv's settings."""
    if "/" in name:
        return _as_url(name, base)
    known = {}
    for file in reversed(_uv_files(settings.project_dir)):
        table: Any = read_toml(file, code="bad-setting")
        with suppress(AttributeError, KeyError, TypeError):  # Other shapes are uv's to complain of.
            for entry in (table["tool"]["uv"] if file.name == "pyproject.toml" else table)["index"]:
                known[entry.get("name")] = _uv_url(entry["url"], entry.get("name"), file.parent)
    if name not in known:
        names = filter(None, known)
        raise InputError(
            "unknown-index",
            f"uv's settings have no index named {name}",
            hint=f"give a URL, or add it as [[tool.uv.index]]; {suggest(name, names)}",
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
    folders = [*site, "/etc", "~/.pip", platformdirs.user_config_dir("pip"), venv]
    files = [absolute(folder, Path.cwd()) / "pip.conf" for folder in folders]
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
                "bad-setting", f"{file} is not a valid pip configuration", hint="mend or remove it"
            ) from error
        for section in filter(parser.has_section, ("global", "install")):
            values |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return values


def _from_pip(values: dict[str, str]) -> Indexes:
    def urls(key: str) -> tuple[str, ...]:
        return tuple(_as_url(word, Path.cwd()) for word in values.get(key, "").split())

    return Indexes(
        default=next(iter(urls("index-url")), None),
        extra=urls("extra-index-url"),
        find_links=urls("find-links"),
        no_index=BOOLEANS.get(values.get("no-index", "").lower(), False),
        merged=True,
        certificates=values.get("cert"),
    )


def _from_uv_variables() -> Indexes:
    def urls(*names: str) -> tuple[str, ...]:
        words = [word for name in names for word in os.environ.get(name, "").split()]
        named = [re.fullmatch(r"(?:([\w.-]+)=)?(.+)", word) for word in words]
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
    no_index = False
    for file in _uv_files(project):
        table: dict[str, Any] = read_toml(file, code="bad-setting")
        try:
            if file.name == "pyproject.toml":
                table = table.get("tool", {}).get("uv", {})
            table |= table.get("pip", {})
            entries = list(table.get("index", ()))
            entries += [{"url": url} for url in table.get("extra-index-url", ())]
            if "index-url" in table:
                entries.append({"url": table["index-url"], "default": True})
            for entry in entries:
                if not entry.get("explicit"):
                    url = _uv_url(entry["url"], entry.get("name"), file.parent)
                    kind = links if entry.get("format") == "flat" else extra
                    (default if entry.get("default") else kind).append(url)
            links += [_as_url(link, file.parent) for link in table.get("find-links", ())]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                "bad-setting",
                f"{file} has index settings that uv would refuse",
                hint="run `uv lock` there to see which",
            ) from error
        no_index |= bool(table.get("no-index"))
    return Indexes(
        default=next(iter(default), None),
        extra=tuple(extra),
        find_links=tuple(links),
        no_index=no_index,
    )


def _uv_files(project: Path) -> list[Path]:
    """Return uv's settings files, the strongest first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if BOOLEANS.get(os.environ.get("UV_NO_CONFIG", "").lower()):
        return []
    local = project / "uv.toml"
    files = [
        local if local.exists() else project / "pyproject.toml",
        platformdirs.user_config_path("uv") / "uv.toml",
        platformdirs.site_config_path("uv") / "uv.toml",
        Path("/etc/uv/uv.toml"),
    ]
    return [file for file in files if os.access(file, os.R_OK)]


def credential_variables(index: str) -> tuple[str, str]:
    """Return the variables from which uv takes the user name and the password for an index."""
    prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', index.upper())}"
    return f"{prefix}_USERNAME", f"{prefix}_PASSWORD"


def _uv_url(location: str, name: str | None, base: Path) -> str:
    """Return the index's URL, with the credentials that uv's variables give for its name."""
    url = _as_url(location, base)
    user, password = (os.environ.get(each, "") for each in credential_variables(name or ""))
    if not (user or password):
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
