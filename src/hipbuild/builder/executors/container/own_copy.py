"""hipbuild itself, as folders that an image's Python can run. The image needs nothing else."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

from hipbuild.base import events, files, process
from hipbuild.base.errors import MissingError
from hipbuild.base.network.indexes import find_indexes
from hipbuild.base.network.uv import Uv
from hipbuild.base.records import digest_of
from hipbuild.base.settings.cache_folders import private_cache
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.container.engines import Image
from hipbuild.recipe.lookup import built_in_dir

PYTHON = "python3"

_QUESTION = "import platform, sys; print('%d.%d' % sys.version_info[:2], platform.machine())"
_OLDEST = (3, 10)
_DATA = ("recipes", "patches", "csrc")
# Only commands that never run in a container need these.
_LEFT_OUT = ("aiohttp", "tomlkit")


def own_copy_for(image: Image, reference: str, settings: Settings) -> list[Path]:
    """Return the folders for the image's sys.path. Each is made once, and never changes."""
    store = private_cache(settings.cache_dir) / "images"
    version, cpu = _python_of(image, reference, settings)
    with files.locked(store / "runtimes.lock", "the images' runtime"):
        return [_own_files(store), _dependencies(store, version, cpu, settings)]


def _python_of(image: Image, reference: str, settings: Settings) -> list[str]:
    answer = settings.memo.get("python", image.identity)
    if not answer:
        with image.running({}, PYTHON) as start:
            result = process.run([*start, "-c", _QUESTION])
        answer = result.stdout.strip().rpartition("\n")[2]
        version = tuple(int(part) for part in answer.split(" ")[0].split(".") if part.isdecimal())
        if version < _OLDEST:
            raise MissingError(
                "unfit-image",
                f"no python3 of version 3.10 or later runs in the image {reference}",
                detail=f"{answer}\n{result.stderr[-2000:]}",
                hint="name an image that has one on its PATH; if no container starts, mend that",
            )
        settings.memo.put("python", image.identity, answer=answer)
    return answer.split()


def _own_files(store: Path) -> Path:
    package = Path(__file__).parents[3]
    tops = {Path(): package} | {Path(name): built_in_dir().with_name(name) for name in _DATA}
    own = {
        place / path.relative_to(top): path
        for place, top in tops.items()
        for path in files.files_below(top, lambda folder: folder.name in ("__pycache__", "build"))
    }
    hashes = {str(name): files.sha256_of(path) for name, path in own.items()}
    folder = store / f"hipbuild-{digest_of(hashes)[:16]}"
    if not folder.exists():
        with files.draft_of(folder) as draft:
            for name, path in own.items():
                copy = draft / "hipbuild" / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
            draft.rename(folder)
    return folder


def _dependencies(store: Path, version: str, cpu: str, settings: Settings) -> Path:
    required = metadata.requires("hipbuild") or ()
    wanted = [text for text in required if not text.startswith(_LEFT_OUT)]
    folder = store / f"python{version}-{cpu}-{digest_of(wanted)[:16]}"
    if folder.exists():
        return folder
    with files.draft_of(folder) as draft, events.task("installing hipbuild for the image's Python"):
        result = Uv(find_indexes(settings), settings.cache_dir, settings.offline).run(
            *("pip", "install", "-r", "-", "--target", draft, "--only-binary=:all:"),
            *("--python", sys.executable, f"--python-version={version}"),
            f"--python-platform={cpu}-manylinux_2_28",
            stdin="\n".join(wanted),
        )
        if not result.ok:
            raise MissingError(
                "requirements-unavailable",
                f"cannot get hipbuild's own requirements for the image's Python {version}",
                detail=result.stderr,
                hint="run `hipbuild fetch` where a package index can be reached",
            )
        draft.rename(folder)
    return folder
