"""The settings. Each is declared here, once: its name, its type, its form and its default."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, get_args

from hipbuild.base import files
from hipbuild.base.memo import Memo
from hipbuild.settings import forms
from hipbuild.settings.cache_folders import CACHE_LOCK, mark_compiler_cache

_SIZE = forms.matching(r"[0-9]+(\.[0-9]+)?[kMGT]B?", 'a size, as in "20G"')
# As a number, 2.30 would be 2.3.
_RELEASE = forms.matching(r"[0-9]+\.[0-9]+", 'a version in quotes, as in "2.28"')


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that are in force. A field with a form is one that users can set."""

    arch: Annotated[tuple[str, ...], forms.ONE_OR_MORE] = ()
    python: Annotated[str | None, forms.NAME_OR_PATH] = None
    rocm: Annotated[str | None, forms.NAME_OR_PATH] = None
    jobs: Annotated[int | None, forms.number(4096)] = None
    offline: Annotated[bool, forms.SWITCH] = False
    wheelhouse: Annotated[Path | str, forms.FOLDER_OR_URL]
    cache_dir: Annotated[Path, forms.FOLDER]
    compiler_cache: Annotated[Path, forms.FOLDER]
    compiler_cache_size: Annotated[str, _SIZE] = "20G"
    remote_cache: Annotated[str | None, forms.URL_OR_FOLDER] = None
    launcher: Annotated[bool, forms.SWITCH] = True
    compress: Annotated[bool, forms.SWITCH] = True
    toolchain_dir: Annotated[Path, forms.FOLDER]
    shared_toolchain_dirs: Annotated[tuple[Path, ...], forms.FOLDERS] = ()
    recipe_dirs: Annotated[tuple[Path, ...], forms.FOLDERS] = ()
    host_compiler: Annotated[str | None, forms.NAME_OR_PATH] = None
    pass_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    secret_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    plain_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    runtime_paths: Annotated[tuple[str, ...], forms.SEARCH_PATH] = ("/opt/rocm/lib",)
    max_glibc: Annotated[str | None, _RELEASE] = None
    runner: Annotated[tuple[str, ...], forms.WORDS] = ()
    virtual_gpu: Annotated[bool, forms.SWITCH] = True
    check_timeout: Annotated[int, forms.number(10**6)] = 300
    index_url: Annotated[str | None, forms.URL_OR_FOLDER] = None
    rocm_index: Annotated[str | None, forms.URL_OR_FOLDER] = None
    torch_index: Annotated[str | None, forms.URL_OR_FOLDER] = None
    debian_mirror: Annotated[str | None, forms.URL_OR_FOLDER] = None
    debian_snapshot: Annotated[str, forms.URL_OR_FOLDER] = (
        "https://snapshot.debian.org/archive/debian"
    )
    build: Annotated[tuple[forms.MatrixEntry, ...], forms.MATRIX] = ()
    build_dir: Annotated[str | None, forms.FOLDER_WITH_VARIABLES] = None
    build_network: Annotated[bool, forms.SWITCH] = False
    image: Annotated[str | None, forms.IMAGE] = None
    container_engine: Annotated[str | None, forms.NAME_OR_PATH] = None
    container_args: Annotated[tuple[str, ...], forms.WORDS] = ()
    slurm_partition: Annotated[str | None, forms.TEXT] = None
    slurm_account: Annotated[str | None, forms.TEXT] = None
    slurm_time: Annotated[str | int | None, forms.TEXT_OR_NUMBER] = None
    slurm_memory: Annotated[str | None, forms.TEXT] = None
    slurm_cpus: Annotated[int | None, forms.number(10**6)] = None
    slurm_args: Annotated[tuple[str, ...], forms.WORDS] = ()
    slurm_poll: Annotated[int, forms.number(3600)] = 10
    slurm_gpus: Annotated[dict[str, tuple[str, ...]], forms.WORDS_BY_NAME] = field(
        default_factory=dict
    )

    project_dir: Path
    coming_torch: str | None = None
    """The version of the torch that a project is about to install, if `use` builds for it."""
    image_identity: str | None = None
    """In a container, the image that it was started from."""
    indexes: dict[str, Any] | None = None
    """In a container, the package indexes that were found outside."""

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder, in the cache if possible, where a runner's node can see it."""
        parent = self.cache_dir / "scratch"
        if not (self.runner or files.is_writable(parent)):
            parent = Path(tempfile.gettempdir())
        with self.cache_in_use(), files.scratch_in(parent) as folder:
            yield folder

    @property
    def cache_lock(self) -> Path:
        """The file that is locked while the cache is in use."""
        return self.cache_dir / CACHE_LOCK

    @contextmanager
    def cache_in_use(self) -> Iterator[None]:
        """Mark the caches as hipbuild's, and keep `cache prune` from what a build may need."""
        with files.in_use(self.cache_lock):
            mark_compiler_cache(self.compiler_cache)
            yield

    @property
    def build_trees(self) -> Path:
        """The folder that builds run in, with this machine's variables, such as a job's TMPDIR."""
        if not self.build_dir:
            return self.cache_dir / "builds"
        folder = os.path.expandvars(self.build_dir)
        if "$" in folder:
            folder = tempfile.gettempdir()
        return Path(folder, f"hipbuild-{os.getuid()}")

    @property
    def memo(self) -> Memo:
        """The answers that are kept in the cache."""
        return Memo(self.cache_dir / "memo")


FORMS: dict[str, forms.Form] = {
    setting.name: get_args(setting.type)[1]
    for setting in fields(Settings)
    if hasattr(setting.type, "__metadata__")
}
