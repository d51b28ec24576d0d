"""Make the managed ROCm available to a program and all of its child processes.

The managed ROCm needs its own glibc and dynamic loader, called the private loader. Prefixing a
command with that loader affects only one process. So this module sets environment variables that
load csrc/private_loader/audit.c, which restarts each process that uses ROCm under that loader.
"""

from collections.abc import Mapping
from pathlib import Path

from hipbuild.gpu.binaries.needs import belongs_to
from hipbuild.rocm.runtime.c_library import compile_library
from hipbuild.rocm.runtime.model import Runtime

_FLAGS = "-std=c23 -ffreestanding -fno-stack-protector -nostdlib -fuse-ld=lld -Wl,-z,defs"
# With an audit library, glibc sizes the static TLS block before it has seen the program's
# libraries. The default reserve is too small for jemalloc's, for example.
_TLS_RESERVE = "glibc.rtld.optional_static_tls=8192"


def private_loader_variables(
    runtime: Runtime, inherited: Mapping[str, str], cache_dir: Path, temp_dir: Path | None = None
) -> dict[str, str]:
    """Return environment variables that make programs use the runtime's own dynamic loader.

    For a runtime without its own loader, the result only disables any such setup in `inherited`.
    """
    toolchain = runtime.toolchain
    if not (toolchain and toolchain.private_dir):
        # An enclosing `hipbuild run` must not override this runtime.
        return {"PRIVATE_LOADER": ""} if "PRIVATE_LOADER" in inherited else {}
    audit = compile_library("private-loader", toolchain.clang, _FLAGS, cache_dir, temp_dir)
    loader, _, search_path, _, preloads = toolchain.run_prefix()
    names = sorted(path.name for path in toolchain.library_dir.glob("*.so*"))
    libraries = [name for name in names if belongs_to("rocm", name)]
    return {
        "LD_AUDIT": _prepended(str(audit), inherited.get("LD_AUDIT", "")),
        "GLIBC_TUNABLES": _prepended(_TLS_RESERVE, inherited.get("GLIBC_TUNABLES", "")),
        "PRIVATE_LOADER": loader,
        "PRIVATE_LOADER_PATH": search_path,
        "PRIVATE_LOADER_PRELOAD": preloads,
        "PRIVATE_LOADER_ROCM": f"{toolchain.library_dir}/",
        "PRIVATE_LOADER_LIBRARIES": ":".join(["", *libraries, ""]),
    }


def _prepended(entry: str, entries: str) -> str:
    return ":".join(dict.fromkeys(filter(None, [entry, *entries.split(":")])))
