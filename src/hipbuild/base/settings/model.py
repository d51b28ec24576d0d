"""The settings model. Each field's docstring is its entry in the settings reference."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, get_args

from hipbuild.base import files
from hipbuild.base.settings import forms
from hipbuild.base.settings.cache_directories import CACHE_LOCK, prepare_caches, restrict_pip_sdks
from hipbuild.base.value_cache import ValueCache

_SIZE = forms.matching(r"[0-9]+(\.[0-9]+)?[kMGT]B?", 'a size, as in "20G"')
# Quotes are required because TOML would read the number 2.30 as 2.3.
_RELEASE = forms.matching(r"[0-9]+\.[0-9]+", 'a version in quotes, as in "2.28"')


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The effective settings. Fields annotated with a `Form` can be set by users."""

    arch: Annotated[tuple[str, ...], forms.ONE_OR_MORE] = ()
    """The GPUs to build for, in the same format as `--arch`. Defaults to this machine's GPUs."""
    python: Annotated[str | None, forms.NAME_OR_PATH] = None
    """The Python to build for: a version such as `3.12`, an executable, or a venv directory.

    A version is resolved as by `uv python find`, without downloading. Builds use the torch that is
    installed for this Python.

    Defaults to the active venv, then the project's `.venv`, then `python3`. Requires CPython 3.9
    or later.
    """
    rocm: Annotated[str | None, forms.NAME_OR_PATH] = None
    """The ROCm to build with, as a directory or a version. By default, it matches torch's ROCm."""
    jobs: Annotated[int | None, forms.number(4096)] = None
    """The number of parallel compile jobs. Defaults to as many as the CPUs and memory allow."""
    offline: Annotated[bool, forms.BOOLEAN] = False
    """Disable downloads, and use only local and cached files."""
    wheelhouse: Annotated[Path | str, forms.DIRECTORY_OR_URL]
    """The directory to publish builds to. Defaults to `wheels/` in the project.

    Outside a project, it defaults to `wheels/` in the current directory. `use`, `install` and
    `index list` also accept a URL.
    """
    cache_dir: Annotated[Path, forms.DIRECTORY]
    """The cache directory. Defaults to `~/.cache/hipbuild`."""
    compiler_cache: Annotated[Path, forms.DIRECTORY]
    """The compiler cache directory. Set it to share compiled code with a group.

    Defaults to `private/ccache/` in the cache, which only you can read.
    """
    compiler_cache_size: Annotated[str, _SIZE] = "20G"
    """How much compiled code to keep. Precompiled headers may take half as much again."""
    remote_cache: Annotated[str | None, forms.URL_OR_DIRECTORY] = None
    """A second compiler cache: a directory, or a URL that ccache supports as remote storage.

    Defaults to the value of `CCACHE_REMOTE_STORAGE`.
    """
    launcher: Annotated[bool, forms.BOOLEAN] = True
    """Run each compiler pass separately, so that it can be cached and shared."""
    compress: Annotated[bool, forms.BOOLEAN] = True
    """Compress device code, if the ROCm runtime that will load it supports compression."""
    toolchain_dir: Annotated[Path, forms.DIRECTORY]
    """The directory that hipbuild installs ROCm into.

    Defaults to `~/.local/share/hipbuild/toolchains`. If toolchains exist only in the cache's
    `toolchains/` directory, that directory is used instead.
    """
    shared_toolchain_dirs: Annotated[tuple[Path, ...], forms.DIRECTORIES] = ()
    """Directories of toolchains installed by an administrator. hipbuild never writes to them."""
    recipe_dirs: Annotated[tuple[Path, ...], forms.DIRECTORIES] = ()
    """Directories of your own recipes. They are searched before the built-in recipes."""
    host_compiler: Annotated[str | None, forms.NAME_OR_PATH] = None
    """The C++ compiler for host code. The C compiler in the same directory is also used.

    Defaults to the first of `g++`, `c++` and `clang++` that is found.
    """
    pass_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    """Environment variables to pass to builds."""
    secret_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    """Environment variables to pass to builds as secrets."""
    plain_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    """Environment variables to pass to builds that have secret-like names but are not secrets.

    `MAX_TOKENS` is an example.
    """
    runtime_paths: Annotated[tuple[str, ...], forms.SEARCH_PATH] = ("/opt/rocm/lib",)
    """The directories that an artifact searches for ROCm libraries at run time."""
    max_glibc: Annotated[str | None, _RELEASE] = None
    """Reject builds that require a newer glibc than this. Quote the version, as in `"2.28"`."""
    runner: Annotated[tuple[str, ...], forms.ARGUMENTS] = ()
    """A command prefix for running checks on a GPU, such as `srun --gres=gpu:1`."""
    virtual_gpu: Annotated[bool, forms.BOOLEAN] = True
    """Check that AMD's runtime can load each artifact on a virtual GPU."""
    check_timeout: Annotated[int, forms.number(10**6)] = 300
    """The timeout for each step of a check, in seconds."""
    index_url: Annotated[str | None, forms.URL_OR_DIRECTORY] = None
    """The package index for sdists and build requirements. Defaults to uv's or pip's index."""
    rocm_index: Annotated[str | None, forms.URL_OR_DIRECTORY] = None
    """The index that AMD's pip SDK is installed from, as with `toolchain install --index`."""
    torch_index: Annotated[str | None, forms.URL_OR_DIRECTORY] = None
    """The index that `--torch` installs from. Defaults to PyTorch's index for the selected ROCm."""
    debian_mirror: Annotated[str | None, forms.URL_OR_DIRECTORY] = None
    """A Debian mirror to download the managed ROCm from, as a URL or a directory."""
    debian_snapshot: Annotated[str, forms.URL_OR_DIRECTORY] = (
        "https://snapshot.debian.org/archive/debian"
    )
    """Debian's snapshot archive, without a timestamp. It is tried after all other sources."""
    build: Annotated[tuple[forms.MatrixEntry, ...], forms.MATRIX] = ()
    """The matrix that `hipbuild build` builds, as `[[build]]` tables."""
    build_dir: Annotated[str | None, forms.DIRECTORY_WITH_VARIABLES] = None
    """The directory for build trees, with a subdirectory for each user.

    Defaults to `builds/` in the cache. `$NAME` is expanded on the machine that runs the build. If
    the variable is not set there, the system's temporary directory is used.
    """
    build_network: Annotated[bool, forms.BOOLEAN] = False
    """Allow build steps to access the network."""
    image: Annotated[str | None, forms.IMAGE] = None
    """The container image to build in."""
    container_engine: Annotated[str | None, forms.NAME_OR_PATH] = None
    """The container engine. Defaults to the first of podman, docker and apptainer that is found."""
    container_args: Annotated[tuple[str, ...], forms.ARGUMENTS] = ()
    """Additional arguments for the container engine's `run` or `exec`."""
    slurm_partition: Annotated[str | None, forms.TEXT] = None
    """The partition for Slurm jobs."""
    slurm_account: Annotated[str | None, forms.TEXT] = None
    """The account for Slurm jobs."""
    slurm_time: Annotated[str | int | None, forms.TEXT_OR_NUMBER] = None
    """The time limit of each Slurm job, in the format of `sbatch --time`."""
    slurm_memory: Annotated[str | None, forms.TEXT] = None
    """The memory of each Slurm job, in the format of `sbatch --mem`."""
    slurm_cpus: Annotated[int | None, forms.number(10**6)] = None
    """The number of CPUs to request for each build job, unless `-j` is given. Defaults to 4."""
    slurm_args: Annotated[tuple[str, ...], forms.ARGUMENTS] = ()
    """Additional arguments for `sbatch`."""
    slurm_poll: Annotated[int, forms.number(3600)] = 10
    """The minimum interval between `squeue` calls while waiting for jobs, in seconds."""
    slurm_gpus: Annotated[dict[str, tuple[str, ...]], forms.ARGUMENTS_BY_NAME] = field(
        default_factory=dict
    )
    """For each target, the `sbatch` arguments that request a node with that GPU."""

    project_dir: Path
    coming_torch: str | None = None
    """The torch version that a project is about to install, when `use` builds for that project."""
    image_identity: str | None = None
    """Inside a container, the identity of the container's image."""
    indexes: dict[str, Any] | None = None
    """Inside a container, the package indexes that are configured on the host."""

    @contextmanager
    def temporary_directory(self) -> Iterator[Path]:
        """Yield a temporary directory, and remove it on exit.

        It is in the cache if possible, so that a GPU node reached through `runner` can also see it.
        """
        parent = self.cache_dir / "scratch"
        if not (self.runner or files.is_writable(parent)):
            parent = Path(tempfile.gettempdir())
        with self.cache_in_use(), files.temporary_directory_in(parent) as directory:
            yield directory

    @property
    def cache_lock(self) -> Path:
        """The file that is locked while the cache is in use."""
        return self.cache_dir / CACHE_LOCK

    @contextmanager
    def cache_in_use(self) -> Iterator[None]:
        """Create the cache directories if needed, and keep `cache prune` out during the block."""
        with files.in_use(self.cache_lock):
            prepare_caches(self.cache_dir, self.compiler_cache)
            restrict_pip_sdks(self.cache_dir, self.shared_toolchain_dirs)
            yield

    @property
    def build_trees(self) -> Path:
        """The directory for build trees, with variables such as a job's TMPDIR expanded."""
        if not self.build_dir:
            return self.cache_dir / "builds"
        directory = os.path.expandvars(self.build_dir)
        if "$" in directory:
            directory = tempfile.gettempdir()
        return Path(directory, f"hipbuild-{os.getuid()}")

    @property
    def value_cache(self) -> ValueCache:
        """The on-disk cache for values that are slow to compute."""
        return ValueCache(self.cache_dir / "memo")


FORMS: dict[str, forms.Form] = {
    setting.name: get_args(setting.type)[1]
    for setting in fields(Settings)
    if hasattr(setting.type, "__metadata__")
}
