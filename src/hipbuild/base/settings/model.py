"""The settings. Each is declared here, once. Its docstring is its entry in the manual."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, get_args

from hipbuild.base import files
from hipbuild.base.memo import Memo
from hipbuild.base.settings import forms
from hipbuild.base.settings.cache_folders import CACHE_LOCK, prepare_caches, restrict_pip_sdks

_SIZE = forms.matching(r"[0-9]+(\.[0-9]+)?[kMGT]B?", 'a size, as in "20G"')
# As a number, 2.30 would be 2.3.
_RELEASE = forms.matching(r"[0-9]+\.[0-9]+", 'a version in quotes, as in "2.28"')


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that are in force. A field with a form is one that users can set."""

    arch: Annotated[tuple[str, ...], forms.ONE_OR_MORE] = ()
    """The GPUs to build for, as `--arch` takes them. By default, the GPUs of this machine."""
    python: Annotated[str | None, forms.NAME_OR_PATH] = None
    """The Python to build for: a version such as `3.12`, a program, or the directory of a venv.

    A version is found as `uv python find` finds it, with no download. Its torch is used too.

    By default it is that of the active venv, else of the project's `.venv`, else `python3`. It must
    be CPython 3.9 or later.
    """
    rocm: Annotated[str | None, forms.NAME_OR_PATH] = None
    """The ROCm to build with, as a folder or a version. By default it follows torch."""
    jobs: Annotated[int | None, forms.number(4096)] = None
    """How many compilers run at a time. By default, as many as the CPUs and the memory allow."""
    offline: Annotated[bool, forms.SWITCH] = False
    """Download nothing, and use only what is already on this machine."""
    wheelhouse: Annotated[Path | str, forms.FOLDER_OR_URL]
    """The folder that builds are published in. By default it is `wheels/` in the project.

    Outside a project it is `wheels/` in the current folder. `use`, `install` and `index list`
    also take a URL.
    """
    cache_dir: Annotated[Path, forms.FOLDER]
    """The folder of the cache. By default it is `~/.cache/hipbuild`."""
    compiler_cache: Annotated[Path, forms.FOLDER]
    """The directory for compiled code. Set it to share that code with a group.

    By default it is `private/ccache/` in the cache, which only you can read.
    """
    compiler_cache_size: Annotated[str, _SIZE] = "20G"
    """How large the compiler cache may grow."""
    remote_cache: Annotated[str | None, forms.URL_OR_FOLDER] = None
    """A second compiler cache, as a folder or a URL that ccache takes for its remote storage.

    By default it is the value of `CCACHE_REMOTE_STORAGE`.
    """
    launcher: Annotated[bool, forms.SWITCH] = True
    """Run each pass of a compile separately, so that it can be cached and shared."""
    compress: Annotated[bool, forms.SWITCH] = True
    """Compress device code, if the ROCm that will load it can read that."""
    toolchain_dir: Annotated[Path, forms.FOLDER]
    """The folder that hipbuild installs ROCm into.

    By default it is `~/.local/share/hipbuild/toolchains`, or `toolchains/` in the cache if only
    that has a toolchain.
    """
    shared_toolchain_dirs: Annotated[tuple[Path, ...], forms.FOLDERS] = ()
    """Folders with toolchains that a site has installed. hipbuild never writes to them."""
    recipe_dirs: Annotated[tuple[Path, ...], forms.FOLDERS] = ()
    """Folders with your own recipes. They are searched before the built-in recipes."""
    host_compiler: Annotated[str | None, forms.NAME_OR_PATH] = None
    """The C++ compiler for host code. The C compiler beside it is used too.

    By default it is the first of `g++`, `c++` and `clang++` that is found.
    """
    pass_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    """The names of environment variables that builds may see."""
    secret_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    """The names of variables that builds may see, and whose values are secrets."""
    plain_env: Annotated[tuple[str, ...], forms.VARIABLE_NAMES] = ()
    """The names of variables that builds may see, and that only look like secrets.

    `MAX_TOKENS` is an example.
    """
    runtime_paths: Annotated[tuple[str, ...], forms.SEARCH_PATH] = ("/opt/rocm/lib",)
    """The folders where an artifact looks for ROCm's libraries when it runs."""
    max_glibc: Annotated[str | None, _RELEASE] = None
    """Refuse a build that needs a newer glibc than this. Write it in quotes, as in `"2.28"`."""
    runner: Annotated[tuple[str, ...], forms.WORDS] = ()
    """A command through which the checks reach a GPU, such as `srun --gres=gpu:1`."""
    virtual_gpu: Annotated[bool, forms.SWITCH] = True
    """Have AMD's runtime load each artifact on a virtual GPU."""
    check_timeout: Annotated[int, forms.number(10**6)] = 300
    """How many seconds each step of a check may take."""
    index_url: Annotated[str | None, forms.URL_OR_FOLDER] = None
    """The package index for sdists and build requirements. By default, that of uv or pip."""
    rocm_index: Annotated[str | None, forms.URL_OR_FOLDER] = None
    """The index that AMD's pip SDK is installed from, as with `toolchain install --index`."""
    torch_index: Annotated[str | None, forms.URL_OR_FOLDER] = None
    """The index that `--torch` installs from. By default, PyTorch's index for the ROCm at hand."""
    debian_mirror: Annotated[str | None, forms.URL_OR_FOLDER] = None
    """A Debian archive that the managed ROCm can be downloaded from, as a URL or a folder."""
    debian_snapshot: Annotated[str, forms.URL_OR_FOLDER] = (
        "https://snapshot.debian.org/archive/debian"
    )
    """Debian's snapshot archive, without a timestamp. It is tried after all other sources."""
    build: Annotated[tuple[forms.MatrixEntry, ...], forms.MATRIX] = ()
    """The matrix that `hipbuild build` builds, as `[[build]]` tables."""
    build_dir: Annotated[str | None, forms.FOLDER_WITH_VARIABLES] = None
    """The folder for build trees. Each user gets a folder inside it.

    By default they are in `builds/` in the cache. `$NAME` stands for that variable on the machine
    that builds. If it is not set there, the temporary folder is used.
    """
    build_network: Annotated[bool, forms.SWITCH] = False
    """Let build steps reach the network."""
    image: Annotated[str | None, forms.IMAGE] = None
    """The container image to build in."""
    container_engine: Annotated[str | None, forms.NAME_OR_PATH] = None
    """The program that runs containers. By default, podman, else docker, else apptainer."""
    container_args: Annotated[tuple[str, ...], forms.WORDS] = ()
    """More arguments for the container engine's `run` or `exec`."""
    slurm_partition: Annotated[str | None, forms.TEXT] = None
    """The partition for Slurm jobs."""
    slurm_account: Annotated[str | None, forms.TEXT] = None
    """The account for Slurm jobs."""
    slurm_time: Annotated[str | int | None, forms.TEXT_OR_NUMBER] = None
    """The time limit of each Slurm job, as `sbatch --time` takes it."""
    slurm_memory: Annotated[str | None, forms.TEXT] = None
    """The memory of each Slurm job, as `sbatch --mem` takes it."""
    slurm_cpus: Annotated[int | None, forms.number(10**6)] = None
    """How many CPUs each build job asks for, unless `-j` is given. By default, 4."""
    slurm_args: Annotated[tuple[str, ...], forms.WORDS] = ()
    """More arguments for `sbatch`."""
    slurm_poll: Annotated[int, forms.number(3600)] = 10
    """The fewest seconds between two calls of `squeue`, while hipbuild waits for jobs."""
    slurm_gpus: Annotated[dict[str, tuple[str, ...]], forms.WORDS_BY_NAME] = field(
        default_factory=dict
    )
    """For each target, the `sbatch` arguments that get a node with that GPU."""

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
            prepare_caches(self.cache_dir, self.compiler_cache)
            restrict_pip_sdks(self.cache_dir, self.shared_toolchain_dirs)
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
