"""Settings, from flags, HIPBUILD_* variables, and the project's, user's and site's files."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

import msgspec
import platformdirs

from hipbuild import files
from hipbuild.documents import Memo, Table, convert_strictly, read_toml
from hipbuild.errors import InputError

FILE_NAME = "hipbuild.toml"

_Text = Annotated[str, msgspec.Meta(min_length=1)]
# As a number, 2.30 would be 2.3.
_Release = Annotated[
    str, msgspec.Meta(pattern=r"^[0-9]+\.[0-9]+\Z", description='a version in quotes, as in "2.28"')
]
_Size = Annotated[
    str, msgspec.Meta(pattern=r"^[0-9]+(\.[0-9]+)?[kMGT]B?\Z", description='a size, as in "20G"')
]


class _Layer(Table, frozen=True):
    """What one file or variable may set."""

    schema: Literal[1] = 1
    arch: _Text | tuple[_Text, ...] | None = None
    python: _Text | None = None
    rocm: _Text | None = None
    jobs: Annotated[int, msgspec.Meta(ge=1)] | None = None
    offline: bool | None = None
    wheelhouse: _Text | None = None
    cache_dir: _Text | None = None
    compiler_cache: _Text | None = None
    compiler_cache_size: _Size | None = None
    remote_cache: _Text | None = None
    launcher: bool | None = None
    compress: bool | None = None
    toolchain_dir: _Text | None = None
    shared_toolchain_dirs: tuple[_Text, ...] | None = None
    recipe_dirs: tuple[_Text, ...] | None = None
    host_compiler: _Text | None = None
    pass_env: tuple[_Text, ...] | None = None
    runtime_paths: tuple[_Text, ...] | None = None
    max_glibc: _Release | None = None
    runner: _Text | tuple[_Text, ...] | None = None
    check_timeout: Annotated[int, msgspec.Meta(ge=1, le=10**6)] | None = None
    index_url: _Text | None = None
    rocm_index: _Text | None = None
    debian_mirror: _Text | None = None
    debian_snapshot: _Text | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    project_dir: Path
    wheelhouse: Path | str
    """A folder, or the URL of one that can only be read."""
    cache_dir: Path
    compiler_cache: Path
    compiler_cache_size: str = "20G"
    remote_cache: str | None = None
    launcher: bool = True
    compress: bool = True
    toolchain_dir: Path
    shared_toolchain_dirs: tuple[Path, ...] = ()
    recipe_dirs: tuple[Path, ...] = ()
    arch: tuple[str, ...] = ()
    python: str | None = None
    rocm: str | None = None
    jobs: int | None = None
    offline: bool = False
    host_compiler: str | None = None
    pass_env: tuple[str, ...] = ()
    runtime_paths: tuple[str, ...] = ("/opt/rocm/lib",)
    max_glibc: str | None = None
    runner: tuple[str, ...] = ()
    check_timeout: int = 300
    index_url: str | None = None
    rocm_index: str | None = None
    debian_mirror: str | None = None
    debian_snapshot: str = "https://snapshot.debian.org/archive/debian"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """In the cache and not in /tmp, because a node behind a runner must see it."""
        with self.cache_in_use(), files.scratch_in(self.cache_dir / "scratch") as folder:
            yield folder

    @property
    def cache_lock(self) -> Path:
        return self.cache_dir / "in-use.lock"

    @contextmanager
    def cache_in_use(self) -> Iterator[None]:
        """Keep `cache prune` from what a build may need. A read-only cache needs no lock."""
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(files.locked(self.cache_lock, None, shared=True))
            yield

    @property
    def memo(self) -> Memo:
        return Memo(self.cache_dir / "memo")


NAMES = tuple(name for name in _Layer.__struct_fields__ if name != "schema")

_FOLDERS = {"cache_dir", "compiler_cache", "toolchain_dir"}
_FOLDER_LISTS = {"shared_toolchain_dirs", "recipe_dirs"}
_NAME_OR_PATH = {"python", "rocm", "host_compiler"}
_URL_OR_FOLDER = {"remote_cache", "index_url", "rocm_index", "debian_mirror", "debian_snapshot"}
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
            table, _Layer, origin=origin, code="bad-setting", page="docs/settings.md"
        )
        for name in NAMES:
            if (value := getattr(layer, name)) is not None:
                values[name] = _anchored(name, value, base)
    values.setdefault("compiler_cache", values["cache_dir"] / "ccache")
    settings = Settings(project_dir=project_dir, **values)
    _check_runtime_paths(settings)
    return settings


def absolute(path: str | Path, base: Path) -> Path:
    """`path` from `base`, with `~` expanded. Links stay: a venv's Python is one."""
    joined = base / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)
    if ".." not in joined.parts:
        return joined
    return joined.resolve() if joined.name == ".." else joined.parent.resolve() / joined.name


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
        if text := os.environ.get(variable := f"HIPBUILD_{name.upper()}"):
            yield variable, Path.cwd(), {name.replace("_", "-"): _from_variable(name, text)}
    yield "the arguments", Path.cwd(), {name.replace("_", "-"): flags[name] for name in flags}


def _from_variable(name: str, text: str) -> object:
    if name in _FOLDER_LISTS or name == "runtime_paths":
        return [part for part in text.split(os.pathsep) if part]
    if name == "pass_env":
        return re.findall(r"[^\s,;:]+", text)
    if name in ("jobs", "check_timeout") and text.isdecimal():
        return int(text)
    if name in ("offline", "launcher", "compress"):
        return BOOLEANS.get(text.lower(), text)
    return text


def folder_or_url(text: str, base: Path) -> Path | str:
    if text.startswith("file:"):
        return Path(unquote(urlsplit(text).path))
    if re.match(r"https?://", text):
        return text
    if "://" in text:
        raise InputError(
            "bad-setting",
            f"the wheelhouse {text} is neither a folder nor an HTTP address",
            hint="name the folder where it is mounted, or its https:// address",
        )
    return absolute(text, base)


def _anchored(name: str, value: Any, base: Path) -> object:
    if name == "wheelhouse":
        return folder_or_url(value, base)
    if name in _FOLDERS:
        return absolute(value, base)
    if name in _FOLDER_LISTS:
        return tuple(absolute(folder, base) for folder in value)
    if name in _NAME_OR_PATH and ("/" in value or (base / value).is_dir()):
        return str(absolute(value, base))
    if name in _URL_OR_FOLDER and "://" not in value and not value.startswith("file:"):
        return absolute(value, base).as_uri()
    if name == "arch" and isinstance(value, str):
        return (value,)
    if name == "runner" and isinstance(value, str):
        return _words_of_runner(value)
    return value


def _words_of_runner(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(
            "bad-setting",
            f"runner: {text} cannot be split into words: {str(error).lower()}",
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
