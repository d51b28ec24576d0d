"""Settings, from flags, HIPBUILD_* variables, and the project's, user's and site's files."""

import errno
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import msgspec
import platformdirs

from hipbuild.config.cache_folders import COMPILED, cache_in, compiler_cache_in
from hipbuild.config.model import FOLDER_LISTS, FOLDERS, NAMES, Layer, MatrixEntry, Settings
from hipbuild.documents import convert_strictly, read_toml
from hipbuild.errors import InputError
from hipbuild.redaction import with_strings

FILE_NAME = "hipbuild.toml"

_NAME_OR_PATH = {"python", "rocm", "host_compiler", "container_engine"}
_COMMAND_WORDS = {"runner", "container_args", "slurm_args"}
_URL_OR_FOLDER = {"remote_cache", "index_url", "rocm_index", "debian_mirror", "debian_snapshot"}
_TABLES = {"build", "slurm_gpus"}
BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


def load_settings(start: Path | None = None, /, **flags: object) -> Settings:
    """Those in force in `start`, or in the current folder. A flag that is None is not set."""
    project_dir = _find_project(start or Path.cwd())
    values: dict[str, Any] = {
        "wheelhouse": project_dir / "wheels",
        "cache_dir": platformdirs.user_cache_path("hipbuild"),
        "toolchain_dir": platformdirs.user_data_path("hipbuild") / "toolchains",
    }
    for origin, base, table in _layers(project_dir, flags):
        layer = convert_strictly(
            table, Layer, origin=origin, code="bad-setting", page="docs/settings.md"
        )
        for name in NAMES:
            if (value := getattr(layer, name)) is not None:
                values[name] = _anchored(name, value, base)
    values["cache_dir"] = cache_in(values["cache_dir"])
    if "compiler_cache" in values:
        values["compiler_cache"] = compiler_cache_in(values["compiler_cache"])
    else:
        values["compiler_cache"] = values["cache_dir"] / COMPILED
    settings = Settings(project_dir=project_dir, **values)
    _check_runtime_paths(settings)
    return settings


def absolute(path: str | Path, base: Path) -> Path:
    """`path` from `base`, with `~` expanded. Links stay: a venv's Python is one."""
    joined = base / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)
    _check_can_exist(joined)
    if ".." not in joined.parts:
        return joined
    return joined.resolve() if joined.name == ".." else joined.parent.resolve() / joined.name


def _check_can_exist(path: Path) -> None:
    try:
        path.stat()
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            message = f"{path}: {error.strerror}"
            raise InputError("bad-path", message, hint="name another path") from error


def project_folder(named: str | None) -> Path:
    """A uv project's: by its folder or its pyproject.toml, or else the nearest."""
    here = Path.cwd()
    if not named:
        return next((f for f in (here, *here.parents) if (f / "pyproject.toml").exists()), here)
    path = absolute(named, here)
    return path.parent if path.name == "pyproject.toml" else path


def _find_project(start: Path) -> Path:
    for folder in (start, *start.parents):
        if any(os.access(folder / name, os.F_OK) for name in (FILE_NAME, "pyproject.toml")):
            return folder
    return start


def _layers(project: Path, flags: Mapping[str, object]) -> Iterator[tuple[object, Path, object]]:
    """Each source of settings, the weakest first: its name, its folder and its table."""
    site = platformdirs.site_config_dir("hipbuild", multipath=True).split(os.pathsep)
    for folder in (*map(Path, reversed(site)), platformdirs.user_config_path("hipbuild")):
        if os.access(file := folder / FILE_NAME, os.F_OK):
            yield file, folder, read_toml(file, code="bad-setting")
    if (file := project / "pyproject.toml").is_file():
        tools = read_toml(file, code="bad-setting").get("tool")
        if isinstance(tools, dict):
            yield f"[tool.hipbuild] in {file}", project, tools.get("hipbuild", {})
    if (file := project / FILE_NAME).is_file():
        yield file, project, read_toml(file, code="bad-setting")
    for name in NAMES:
        if name not in _TABLES and (text := os.environ.get(variable := f"HIPBUILD_{name.upper()}")):
            yield variable, Path.cwd(), {name.replace("_", "-"): _from_variable(name, text)}
    for name, value in ((name, value) for name, value in flags.items() if value is not None):
        yield f"--{(key := name.replace('_', '-'))}", Path.cwd(), {key: value}


def _from_variable(name: str, text: str) -> object:
    if name in FOLDER_LISTS or name == "runtime_paths":
        return [part for part in text.split(os.pathsep) if part]
    if name in ("pass_env", "secret_env", "plain_env"):
        return re.findall(r"[^\s,;:]+", text)
    if name in ("jobs", "check_timeout", "slurm_cpus") and text.isdecimal():
        return int(text)
    if name in ("offline", "launcher", "compress", "build_network"):
        return BOOLEANS.get(text.lower(), text)
    return text


def folder_or_url(text: str, base: Path) -> Path | str:
    if text.startswith("file:"):
        return absolute(unquote(_url_parts(text).path), base)
    if re.match(r"https?://", text):
        return text
    if "://" in text:
        raise InputError(
            "bad-setting",
            f"the wheelhouse {text} is neither a folder nor an HTTP address",
            hint="name the folder where it is mounted, or its https:// address",
        )
    return absolute(text, base)


def _url_parts(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError as error:
        message = f"{url} is not a URL: {error}"
        raise InputError("bad-setting", message, hint="write it as https://host/path") from error


def _anchored(name: str, value: Any, base: Path) -> object:
    if name in FOLDER_LISTS:
        return tuple(absolute(folder, base) for folder in value)
    if name == "build":
        return tuple(_anchored_entry(entry, base) for entry in value)
    if name == "slurm_gpus":
        return {gpu: _words(name, words) for gpu, words in value.items()}
    if name in _COMMAND_WORDS:
        return _words(name, value)
    if name == "arch" and isinstance(value, str):
        return (value,)
    return _anchored_text(name, value, base) if isinstance(value, str) else value


def _anchored_text(name: str, text: str, base: Path) -> Path | str:
    if "://" in text:
        _url_parts(text)
    if name == "wheelhouse":
        return folder_or_url(text, base)
    if name in FOLDERS:
        return absolute(text, base)
    if name in _URL_OR_FOLDER and "://" not in text and not text.startswith("file:"):
        return absolute(text, base).as_uri()
    is_path = {
        **dict.fromkeys(_NAME_OR_PATH, "/" in text or os.path.isdir(base / text)),  # noqa: PTH112
        "recipe": "/" in text or text.lower().endswith(".toml"),
        "image": text.startswith((".", "~"))
        or text.endswith(".sif")
        or os.access(base / text, os.F_OK),
        "build_dir": not text.startswith("$"),
        "source": True,
    }
    return str(absolute(text, base)) if is_path.get(name) and "://" not in text else text


def _anchored_entry(entry: MatrixEntry, base: Path) -> MatrixEntry:
    changes = {
        name: with_strings(getattr(entry, name), partial(_anchored_text, name, base=base))
        for name in ("recipe", "source", "rocm", "python", "image")
    }
    return msgspec.structs.replace(entry, **changes)


def _words(name: str, given: str | tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(given) if isinstance(given, str) else given)
    except ValueError as error:
        raise InputError(
            "bad-setting",
            f"{name.replace('_', '-')}: {given} cannot be split into words: {str(error).lower()}",
            hint="quote it as for a shell, as in --runner 'srun --gres=gpu:1'",
        ) from error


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
