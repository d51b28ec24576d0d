"""Compile one of the small C libraries in csrc/ that are loaded into users' programs."""

import platform
import shutil
from pathlib import Path

from hipbuild.base import files, process
from hipbuild.base.errors import MissingError
from hipbuild.base.records import digest_of
from hipbuild.recipe.lookup import built_in_dir
from hipbuild.rocm.toolchain.host import glibc_version


def compile_library(
    name: str, compiler: str | Path, flags: str, cache_dir: Path, temp_dir: Path | None
) -> Path:
    """Return the path of the library `name`, compiling it if it is not cached.

    If the cache is read-only, the library is compiled into `temp_dir`.
    """
    directory = built_in_dir().with_name("csrc") / name.replace("-", "_")
    hashes = [files.sha256_of(path) for path in sorted(directory.glob("*.[ch]"))]
    key = digest_of([hashes, flags, platform.machine(), glibc_version()])[:16]
    store = cache_dir / name
    library = store / key / f"libhipbuild-{name}.so"
    if library.exists():
        return library
    if temp_dir and not files.is_writable(store):
        library = temp_dir / key / library.name
    if not shutil.which(compiler):
        message = f"no C compiler found to build {library.name}"
        raise MissingError("missing-compiler", message, hint="install gcc")
    with files.temporary_path_for(library) as temporary:
        common = ["-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden"]
        # g++ compiles a .c file as C++, unless -x comes right before that file.
        sources = [arg for path in sorted(directory.glob("*.c")) for arg in ("-xc", str(path))]
        result = process.run([compiler, *common, *sources, *flags.split(), "-o", temporary])
        if not result.ok:
            raise MissingError(
                "missing-compiler",
                f"{compiler} failed to compile {library.name}",
                detail=result.stderr[-2000:],
                hint="install gcc and the C library's headers",
            )
        files.move_into_place(temporary, library)
    return library
