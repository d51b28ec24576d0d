"""What can be set, and the settings that are in force."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from hipbuild import files
from hipbuild.config.cache_folders import CACHE_LOCK, mark_compiler_cache
from hipbuild.documents import Memo, Table

_Text = Annotated[str, msgspec.Meta(min_length=1, pattern=r"^[^\x00]*$")]
# As a number, 2.30 would be 2.3.
_Release = Annotated[
    str, msgspec.Meta(pattern=r"^[0-9]+\.[0-9]+\Z", description='a version in quotes, as in "2.28"')
]
_Size = Annotated[
    str, msgspec.Meta(pattern=r"^[0-9]+(\.[0-9]+)?[kMGT]B?\Z", description='a size, as in "20G"')
]
_Texts = _Text | tuple[_Text, ...]
_Option = bool | int | str


class MatrixEntry(Table, frozen=True):
    """A [[build]] table. Each list is an axis."""

    recipe: _Text | Annotated[tuple[_Text, ...], msgspec.Meta(min_length=1)]
    arch: _Texts = ()
    fat: bool = False
    ref: _Texts = ()
    source: _Text | None = None
    options: dict[str, _Option | Annotated[tuple[_Option, ...], msgspec.Meta(min_length=1)]] = {}
    rocm: _Texts = ()
    python: _Texts = ()
    image: _Texts = ()


class Layer(Table, frozen=True):
    """What one file or variable may set."""

    schema: Literal[1] = 1
    arch: _Text | tuple[_Text, ...] | None = None
    python: _Text | None = None
    rocm: _Text | None = None
    jobs: Annotated[int, msgspec.Meta(ge=1, le=4096)] | None = None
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
    secret_env: tuple[_Text, ...] | None = None
    plain_env: tuple[_Text, ...] | None = None
    runtime_paths: tuple[_Text, ...] | None = None
    max_glibc: _Release | None = None
    runner: _Text | tuple[_Text, ...] | None = None
    check_timeout: Annotated[int, msgspec.Meta(ge=1, le=10**6)] | None = None
    index_url: _Text | None = None
    rocm_index: _Text | None = None
    debian_mirror: _Text | None = None
    debian_snapshot: _Text | None = None
    build: tuple[MatrixEntry, ...] | None = None
    build_dir: _Text | None = None
    build_network: bool | None = None
    image: _Text | None = None
    container_engine: _Text | None = None
    container_args: _Texts | None = None
    slurm_partition: _Text | None = None
    slurm_account: _Text | None = None
    slurm_time: _Text | int | None = None
    slurm_memory: _Text | None = None
    slurm_cpus: Annotated[int, msgspec.Meta(ge=1)] | None = None
    slurm_args: _Texts | None = None
    slurm_gpus: dict[str, _Texts] | None = None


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
    secret_env: tuple[str, ...] = ()
    plain_env: tuple[str, ...] = ()
    runtime_paths: tuple[str, ...] = ("/opt/rocm/lib",)
    max_glibc: str | None = None
    runner: tuple[str, ...] = ()
    check_timeout: int = 300
    index_url: str | None = None
    rocm_index: str | None = None
    debian_mirror: str | None = None
    debian_snapshot: str = "https://snapshot.debian.org/archive/debian"
    build: tuple[MatrixEntry, ...] = ()
    build_dir: str | None = None
    build_network: bool = False
    image: str | None = None
    container_engine: str | None = None
    container_args: tuple[str, ...] = ()
    slurm_partition: str | None = None
    slurm_account: str | None = None
    slurm_time: str | int | None = None
    slurm_memory: str | None = None
    slurm_cpus: int | None = None
    slurm_args: tuple[str, ...] = ()
    slurm_gpus: dict[str, tuple[str, ...]] = field(default_factory=dict)
    image_identity: str | None = None
    """Set in a container, as is the next. Users set neither."""
    indexes: dict[str, Any] | None = None

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """In the cache if it can be, because a node behind a runner must see it."""
        parent = self.cache_dir / "scratch"
        if not (self.runner or files.is_writable(parent)):
            parent = Path(tempfile.gettempdir())
        with self.cache_in_use(), files.scratch_in(parent) as folder:
            yield folder

    @property
    def cache_lock(self) -> Path:
        return self.cache_dir / CACHE_LOCK

    @contextmanager
    def cache_in_use(self) -> Iterator[None]:
        """Mark the caches as hipbuild's, and keep `cache prune` from what a build may need."""
        with files.in_use(self.cache_lock):
            mark_compiler_cache(self.compiler_cache)
            yield

    @property
    def build_trees(self) -> Path:
        """Its variables are those of the machine that builds, as a Slurm job's TMPDIR is."""
        if not self.build_dir:
            return self.cache_dir / "builds"
        if "$" in (folder := os.path.expandvars(self.build_dir)):
            return Path(tempfile.gettempdir(), f"hipbuild-{os.getuid()}")
        return Path(folder, f"hipbuild-{os.getuid()}")

    def as_table(self) -> dict[str, Any]:
        """For another machine, which is to use these and read none of its own."""
        return dict(msgspec.to_builtins(replace(self, build=()), enc_hook=os.fspath))

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> "Settings":
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in table.items()
        }
        values |= {name: Path(table[name]) for name in (*FOLDERS, "project_dir", "wheelhouse")}
        values |= {name: tuple(map(Path, table[name])) for name in FOLDER_LISTS}
        return cls(**values)

    @property
    def memo(self) -> Memo:
        return Memo(self.cache_dir / "memo")


NAMES = tuple(name for name in Layer.__struct_fields__ if name != "schema")

FOLDERS = {"cache_dir", "compiler_cache", "toolchain_dir"}
FOLDER_LISTS = {"shared_toolchain_dirs", "recipe_dirs"}
