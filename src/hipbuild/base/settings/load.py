"""Settings, from flags, HIPBUILD_* variables, and the project's, user's and site's files."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import platformdirs

from hipbuild.base.errors import InputError
from hipbuild.base.paths import absolute
from hipbuild.base.settings.cache_folders import (
    COMPILED,
    cache_in,
    compiler_cache_in,
    default_toolchain_dir,
    private_path,
)
from hipbuild.base.settings.flags import SettingFlags
from hipbuild.base.settings.model import FORMS, Settings
from hipbuild.base.toml import Table, convert_strictly, read_toml

if TYPE_CHECKING:
    from typing_extensions import Unpack

FILE_NAME = "hipbuild.toml"

# What one file, variable or flag may set.
_Layer = msgspec.defstruct(
    "_Layer",
    [("schema", Literal[1], 1), *((name, form.written, None) for name, form in FORMS.items())],
    bases=(Table,),
)


def load_settings(start: Path | None = None, /, **flags: "Unpack[SettingFlags]") -> Settings:
    """Return the settings in force in `start`, or here. A flag that is None is not set."""
    project_dir = _find_project(start or Path.cwd())
    values: dict[str, Any] = {
        "wheelhouse": project_dir / "wheels",
        "cache_dir": platformdirs.user_cache_path("hipbuild"),
    }
    for origin, base, table in _layers(project_dir, flags):
        values |= _read_layer(origin, base, table)
    values["cache_dir"] = cache_in(values["cache_dir"])
    if "toolchain_dir" not in values:
        values["toolchain_dir"] = default_toolchain_dir(values["cache_dir"])
    if "compiler_cache" in values:
        values["compiler_cache"] = compiler_cache_in(values["compiler_cache"])
    else:
        values["compiler_cache"] = private_path(values["cache_dir"]) / COMPILED
    settings = Settings(project_dir=project_dir, **values)
    _check_runtime_paths(settings)
    return settings


def settings_as_table(settings: Settings) -> dict[str, Any]:
    """Return the settings as plain data, for a machine that is to read none of its own."""
    return dict(msgspec.to_builtins(replace(settings, build=()), enc_hook=os.fspath))


def settings_from_table(table: dict[str, Any]) -> Settings:
    """Undo `settings_as_table`."""
    stated = {_key(name): table[name] for name in FORMS if table[name] is not None}
    # Its paths are whole, and no name in it must be taken for a file.
    values = table | _read_layer("the job's settings", Path(os.devnull), stated)
    values["project_dir"] = Path(table["project_dir"])
    return Settings(**values)


def _key(name: str) -> str:
    return name.replace("_", "-")


def _read_layer(origin: object, base: Path, table: object) -> dict[str, Any]:
    layer = convert_strictly(
        table, _Layer, origin=origin, code="bad-setting", page="docs/reference/settings.md"
    )
    written = {name: getattr(layer, name) for name in FORMS}
    return {
        name: FORMS[name].read(value, base) for name, value in written.items() if value is not None
    }


def project_path(named: str | None) -> Path:
    """Return a project's folder or file: the one that is named, or else the nearest."""
    here = Path.cwd()
    if not named:
        if (here / "requirements.txt").exists():
            return here
        return next((f for f in (here, *here.parents) if (f / "pyproject.toml").exists()), here)
    path = absolute(named, here)
    return path.parent if path.name == "pyproject.toml" else path


def _find_project(start: Path) -> Path:
    for folder in (start, *start.parents):
        if any(os.access(folder / name, os.F_OK) for name in (FILE_NAME, "pyproject.toml")):
            return folder
    return start


def _layers(project: Path, flags: Mapping[str, object]) -> Iterator[tuple[object, Path, object]]:
    """Yield the name, folder and table of each source of settings, the weakest first."""
    site = platformdirs.site_config_dir("hipbuild", multipath=True).split(os.pathsep)
    for folder in (*map(Path, reversed(site)), platformdirs.user_config_path("hipbuild")):
        file = folder / FILE_NAME
        if os.access(file, os.F_OK):
            yield file, folder, read_toml(file, code="bad-setting")
    file = project / "pyproject.toml"
    if file.is_file():
        tools = read_toml(file, code="bad-setting").get("tool")
        if isinstance(tools, dict):
            yield f"[tool.hipbuild] in {file}", project, tools.get("hipbuild", {})
    file = project / FILE_NAME
    if file.is_file():
        yield file, project, read_toml(file, code="bad-setting")
    for name, form in FORMS.items():
        variable = f"HIPBUILD_{name.upper()}"
        if form.from_variable and os.environ.get(variable):
            yield variable, Path.cwd(), {_key(name): form.from_variable(os.environ[variable])}
    for name, value in flags.items():
        if value is not None:
            written = os.fspath(value) if isinstance(value, os.PathLike) else value
            yield f"--{_key(name)}", Path.cwd(), {_key(name): written}


def _check_runtime_paths(settings: Settings) -> None:
    private = (settings.cache_dir, settings.toolchain_dir, *settings.shared_toolchain_dirs)
    for entry in settings.runtime_paths:
        if ":" in entry or not entry.startswith(("/", "$ORIGIN")):
            problem = "is not one absolute path"
        elif any(Path(entry).is_relative_to(folder) for folder in private):
            problem = "is inside hipbuild's cache or a managed toolchain"
        else:
            continue
        raise InputError(
            "bad-setting",
            f"runtime-paths: {entry} {problem}",
            hint="name the ROCm library folder of the machines that will run the artifact",
        )
