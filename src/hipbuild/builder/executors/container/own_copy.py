"""Copy hipbuild and its dependencies for an image's Python, so the image needs only Python."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

from hipbuild.base import events, files, process
from hipbuild.base.errors import MissingError
from hipbuild.base.network.indexes import find_indexes
from hipbuild.base.network.uv import Uv
from hipbuild.base.records import digest_of
from hipbuild.base.settings.cache_directories import private_cache
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.container.engines import Image
from hipbuild.recipe.lookup import built_in_dir

PYTHON = "python3"

_PRINT_VERSION_AND_CPU = (
    "import platform, sys; print('%d.%d' % sys.version_info[:2], platform.machine())"
)
_MIN_PYTHON = (3, 10)
_DATA_DIRECTORIES = ("recipes", "patches", "csrc")
# Only commands that never run in a container need these.
_SKIPPED_DEPENDENCIES = ("aiohttp", "tomlkit")


def own_copy_for(image: Image, reference: str, settings: Settings) -> list[Path]:
    """Return the sys.path entries that let an image's Python import hipbuild.

    These are two cache directories: a copy of hipbuild, and its dependencies installed for that
    Python. Each is created on first use, and never changes.
    """
    store = private_cache(settings.cache_dir) / "images"
    version, cpu = _python_of(image, reference, settings)
    with files.locked(store / "runtimes.lock", "the images' runtime"):
        return [_copy_hipbuild(store), _install_dependencies(store, version, cpu, settings)]


def _python_of(image: Image, reference: str, settings: Settings) -> list[str]:
    answer = settings.value_cache.get("python", image.identity)
    if not answer:
        with image.running({}, PYTHON) as start:
            result = process.run([*start, "-c", _PRINT_VERSION_AND_CPU])
        answer = result.stdout.strip().rpartition("\n")[2]
        version = tuple(int(part) for part in answer.split(" ")[0].split(".") if part.isdecimal())
        if version < _MIN_PYTHON:
            raise MissingError(
                "unfit-image",
                f"failed to run Python 3.10 or later in the image {reference}",
                detail=f"{answer}\n{result.stderr[-2000:]}",
                hint="use an image with python3 (3.10 or later) on its PATH, "
                "and check that containers can start on this machine",
            )
        settings.value_cache.put("python", image.identity, value=answer)
    return answer.split()


def _copy_hipbuild(store: Path) -> Path:
    package = Path(__file__).parents[3]
    roots = {Path(): package}
    roots |= {Path(name): built_in_dir().with_name(name) for name in _DATA_DIRECTORIES}
    sources = {
        destination / path.relative_to(root): path
        for destination, root in roots.items()
        for path in files.files_below(root, lambda child: child.name in ("__pycache__", "build"))
    }
    hashes = {str(name): files.sha256_of(path) for name, path in sources.items()}
    directory = store / f"hipbuild-{digest_of(hashes)[:16]}"
    if not directory.exists():
        with files.temporary_path_for(directory) as temporary:
            for name, path in sources.items():
                copy = temporary / "hipbuild" / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
            temporary.rename(directory)
    return directory


def _install_dependencies(store: Path, version: str, cpu: str, settings: Settings) -> Path:
    required = metadata.requires("hipbuild") or ()
    wanted = [text for text in required if not text.startswith(_SKIPPED_DEPENDENCIES)]
    directory = store / f"python{version}-{cpu}-{digest_of(wanted)[:16]}"
    if directory.exists():
        return directory
    with (
        files.temporary_path_for(directory) as temporary,
        events.task("installing hipbuild for the image's Python"),
    ):
        result = Uv(find_indexes(settings), settings.cache_dir, settings.offline).run(
            *("pip", "install", "-r", "-", "--target", temporary, "--only-binary=:all:"),
            *("--python", sys.executable, f"--python-version={version}"),
            f"--python-platform={cpu}-manylinux_2_28",
            stdin="\n".join(wanted),
        )
        if not result.ok:
            raise MissingError(
                "requirements-unavailable",
                f"failed to install hipbuild's own dependencies for the image's Python {version}",
                detail=result.stderr,
                hint="run `hipbuild fetch` on a machine that can reach a package index",
            )
        temporary.rename(directory)
    return directory
