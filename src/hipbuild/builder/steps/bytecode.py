"""Keep the bytecode of the build requirements between builds.

Each build has a new venv, in which Python would spend up to a second compiling the build backend
again. Python still checks every .pyc file against its source, so an outdated one is ignored.
"""

import zipfile
from contextlib import suppress
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.records import digest_of
from hipbuild.base.settings.cache_directories import private_cache
from hipbuild.builder.steps.environment import BuildEnvironment


def restore_bytecode(environment: BuildEnvironment) -> None:
    """Copy cached .pyc files for the pinned build requirements into the build's venv."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(_archive(environment)) as archive:
        files.mark_used(_archive(environment))
        for name in archive.namelist():
            path = environment.site_packages / name
            content = archive.read(name)  # This checks the CRC before anything is written.
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)


def save_bytecode(environment: BuildEnvironment) -> None:
    """Cache the .pyc files in the build's venv, unless they are cached for these pins already."""
    site_packages = environment.site_packages
    with suppress(OSError):
        path = _archive(environment)
        if not environment.output.requirements.pins or zipfile.is_zipfile(path):
            return
        with files.temporary_path_for(path) as temporary:
            with zipfile.ZipFile(temporary, "w", strict_timestamps=False) as archive:
                for file in files.files_below(site_packages):
                    if file.parent.name == "__pycache__":
                        archive.write(file, file.relative_to(site_packages))
            files.move_into_place(temporary, path)


def _archive(environment: BuildEnvironment) -> Path:
    key = [environment.output.requirements.redacted(), environment.plan.machine.python.abi]
    cache = private_cache(environment.resolver.settings.cache_dir)
    return cache / "requirements" / digest_of(key)[:16] / "bytecode.zip"
