"""Create and cache a venv for each torch release that a build requests."""

import re
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import find_indexes
from hipbuild.base.network.uv import Uv
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import for_display, without_credentials
from hipbuild.base.settings.cache_directories import private_path
from hipbuild.base.settings.model import Settings
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.torch.packages import pytorch_index


def python_with_torch(release: str, settings: Settings, *, dry_run: bool) -> Path:
    """Return the Python of a cached venv with this torch release, creating the venv if needed."""
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", release):
        hint = 'specify a release such as "2.13", or use --python to select an installed torch'
        raise InputError("bad-usage", f"{release!r} is not a valid torch release", hint=hint)
    if settings.image:
        hint = "use --python to specify the Python in the image that has torch"
        message = "a torch release cannot be selected for a build in an image"
        raise InputError("bad-usage", message, hint=hint)
    python = find_interpreter(settings.python, settings.project_dir).base_executable
    index = settings.torch_index or pytorch_index(candidates_for(settings, None)[0].rocm)
    name = digest_of([release, without_credentials(index), ascii(python)])[:16]
    venv = private_path(settings.cache_dir) / "torches" / name
    if venv.exists():
        return venv / "bin/python"
    if dry_run:
        message = f"torch {release} is not in the cache yet, and a dry run cannot plan without it"
        hint = "run `hipbuild fetch` with the same options first"
        raise MissingError("missing-torch", message, hint=hint)
    with settings.cache_in_use(), files.locked(venv.with_suffix(".lock"), f"torch {release}"):
        if not venv.exists():
            _install(f"torch=={release}.*", index, python, venv, settings)
    return venv / "bin/python"


def _install(requirement: str, index: str, python: Path, venv: Path, settings: Settings) -> None:
    # uv selects a package from the first index that has it, so PyPI's torch is never considered.
    user_indexes = find_indexes(settings)
    uv = Uv(
        replace(user_indexes, extra=(index,), find_links=(), no_index=False, merged=False),
        settings.cache_dir,
        settings.offline,
    )
    with files.temporary_path_for(venv) as temporary, events.task(f"installing {requirement}"):
        result = uv.run("pip", "install", "--python", uv.make_venv(temporary, python), requirement)
        torch = find_interpreter(str(temporary), temporary).torch if result.ok else None
        if not (torch and torch.hip):
            raise MissingError(
                "missing-torch",
                f"failed to install a ROCm build of {requirement} from {for_display(index)}",
                detail=result.stderr,
                hint="set torch-index to an index that provides it",
            )
        temporary.rename(venv)
