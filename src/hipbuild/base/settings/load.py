"""Load settings from flags, HIPBUILD_* variables, and project, user and system files."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import platformdirs

from hipbuild.base.errors import InputError
from hipbuild.base.paths import absolute
from hipbuild.base.settings.cache_directories import (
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

# The schema of one source of settings: a file, a variable or a flag.
_Layer = msgspec.defstruct(
    "_Layer",
    [("schema", Literal[1], 1), *((name, form.written, None) for name, form in FORMS.items())],
    bases=(Table,),
)


def load_settings(start: Path | None = None, /, **flags: "Unpack[SettingFlags]") -> Settings:
    """Load the settings of the project that contains `start`, or the current directory.

    `flags` override all other sources, except where they are None.
    """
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
    """Serialize settings for hipbuild in a container or Slurm job, which reads no config files."""
    return dict(msgspec.to_builtins(replace(settings, build=()), enc_hook=os.fspath))


def settings_from_table(table: dict[str, Any]) -> Settings:
    """Restore settings that were serialized by `settings_as_table`."""
    explicit = {_key(name): table[name] for name in FORMS if table[name] is not None}
    # Paths are already absolute. With /dev/null as the base, no name is mistaken for a local file.
    values = table | _read_layer("the job's settings", Path(os.devnull), explicit)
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
    """Return the Python project directory or file that the user `named`.

    By default, this is the current directory if it has a requirements.txt, or else the nearest
    directory with a pyproject.toml, or else the current directory.
    """
    here = Path.cwd()
    if not named:
        if (here / "requirements.txt").exists():
            return here
        return next((f for f in (here, *here.parents) if (f / "pyproject.toml").exists()), here)
    path = absolute(named, here)
    return path.parent if path.name == "pyproject.toml" else path


def _find_project(start: Path) -> Path:
    for directory in (start, *start.parents):
        if any(os.access(directory / name, os.F_OK) for name in (FILE_NAME, "pyproject.toml")):
            return directory
    return start


def _layers(project: Path, flags: Mapping[str, object]) -> Iterator[tuple[object, Path, object]]:
    """Yield each source of settings, lowest priority first.

    Each is a tuple of its name for error messages, its base for relative paths, and its values.
    """
    system_dirs = platformdirs.site_config_dir("hipbuild", multipath=True).split(os.pathsep)
    for directory in (*map(Path, reversed(system_dirs)), platformdirs.user_config_path("hipbuild")):
        file = directory / FILE_NAME
        if os.access(file, os.F_OK):
            yield file, directory, read_toml(file, code="bad-setting")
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
            problem = "is not a single absolute path"
        elif any(Path(entry).is_relative_to(directory) for directory in private):
            problem = "is inside hipbuild's cache or a managed toolchain"
        else:
            continue
        raise InputError(
            "bad-setting",
            f"runtime-paths: {entry} {problem}",
            hint="specify the ROCm library directory on the machines that will run the artifact",
        )
