"""A venv for each release of torch that a build asks for, and that the user need not make."""

import re
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import find_indexes
from hipbuild.base.network.uv import Uv
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import for_display, without_credentials
from hipbuild.base.settings.cache_folders import private_path
from hipbuild.base.settings.model import Settings
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.torch.packages import pytorch_index


def python_with_torch(release: str, settings: Settings, *, dry_run: bool) -> Path:
    """Return a Python like that of the settings, with this torch. It is installed only once."""
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", release):
        hint = 'write one such as "2.13"; a torch that you have already is named by --python'
        raise InputError("bad-usage", f"{release!r} is not a release of torch", hint=hint)
    if settings.image:
        hint = "name the image's Python that has torch with --python"
        raise InputError("bad-usage", "a build in an image takes the image's torch", hint=hint)
    python = find_interpreter(settings.python, settings.project_dir).base_executable
    index = settings.torch_index or pytorch_index(candidates_for(settings, None)[0].rocm)
    name = digest_of([release, without_credentials(index), ascii(python)])[:16]
    venv = private_path(settings.cache_dir) / "torches" / name
    if venv.exists():
        return venv / "bin/python"
    if dry_run:
        message = f"torch {release} is not in the cache yet, and a dry run cannot plan without it"
        raise MissingError(
            "missing-torch", message, hint="run the same with `hipbuild fetch` first"
        )
    with settings.cache_in_use(), files.locked(venv.with_suffix(".lock"), f"torch {release}"):
        if not venv.exists():
            _install(f"torch=={release}.*", index, python, venv, settings)
    return venv / "bin/python"


def _install(requirement: str, index: str, python: Path, venv: Path, settings: Settings) -> None:
    # uv takes a name from the first index that has it, so PyPI's torch is never considered.
    users = find_indexes(settings)
    uv = Uv(
        replace(users, extra=(index,), find_links=(), no_index=False, merged=False),
        settings.cache_dir,
        settings.offline,
    )
    with files.draft_of(venv) as draft, events.task(f"installing {requirement}"):
        result = uv.run("pip", "install", "--python", uv.make_venv(draft, python), requirement)
        torch = find_interpreter(str(draft), draft).torch if result.ok else None
        if not (torch and torch.hip):
            raise MissingError(
                "missing-torch",
                f"{for_display(index)} gave no ROCm build of {requirement}",
                detail=result.stderr,
                hint="name an index that has it in the setting torch-index",
            )
        draft.rename(venv)
