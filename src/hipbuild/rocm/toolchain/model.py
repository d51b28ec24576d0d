"""A ROCm on disk, and how to compile and run with it."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from hipbuild.rocm.toolchain.host import Host

LOADER_NAME = "ld-linux-x86-64.so.2"
RUN_DIR = "run"
# A program's DT_RPATH is searched before any path given to the loader. conda's Python has a
# DT_RPATH with a C++ runtime that is too old for ROCm. So ROCm's C++ runtime is preloaded, under
# aliases that exist only in RUN_DIR. Full paths would not work, because the loader splits them at
# spaces.
PRELOAD_ALIASES = {
    "libstdc++.so.6": "hipbuild-libstdc++.so",
    "libgcc_s.so.1": "hipbuild-libgcc_s.so",
}


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """The locations and versions of an installed ROCm's compiler and libraries."""

    root: Path
    rocm: Version
    hip: Version
    """The HIP version, which can differ from the ROCm version: ROCm 10.1 ships HIP 7.16."""
    clang: Path
    device_libs: Path
    library_dir: Path
    prefixes: tuple[Path, ...]
    """The install prefixes of ROCm's libraries: `root` and, with Spack, one per package."""
    private_dir: Path | None = None
    """The directory of a bundled glibc, if ROCm's libraries need a newer one than the host's."""
    linked_root: Path | None = None
    """If `root` is a per-build tree of symlinks, the root of the installation they point to."""

    @property
    def roots(self) -> list[Path]:
        """Every path that a compiler may print for the ROCm root, through symlinks or not."""
        paths = (self.root, self.linked_root or self.root)
        return list(dict.fromkeys(path for root in paths for path in (root, root.resolve())))

    def compile_flags(self, host: Host) -> list[str]:
        """Return the flags that make clang use this ROCm and match the host compiler."""
        flags = [f"--rocm-path={self.root}", f"--rocm-device-lib-path={self.device_libs}"]
        if self.root != Path("/usr"):
            # Otherwise a distribution's older /usr/include/hip comes first.
            flags += ["-isystem", str(self.root / "include")]
        if host.gcc_dir:
            # Otherwise clang uses the newest GCC directory, which often has no libstdc++ headers.
            flags.append(f"--gcc-install-dir={host.gcc_dir}")
        if not host.links_pie:
            # Otherwise clang cannot link the host compiler's objects into a program.
            flags.append("-no-pie")
        return flags

    def link_flags(self) -> list[str]:
        """Return the flags that link against this ROCm's libraries."""
        # ROCm's libraries may need a newer libc than the linker sees. The loader supplies it.
        flags = ["-Wl,--allow-shlib-undefined"]
        return flags if self.root == Path("/usr") else [f"-L{self.library_dir}", *flags]

    def hip_flags(self, host: Host) -> list[str]:
        """Return the flags to compile and link HIP code, without warnings about unused flags."""
        flags = self.compile_flags(host) + self.link_flags()
        return ["--start-no-unused-arguments", *flags, "--end-no-unused-arguments"]

    def configure_own_clang(self, host: Host, more_flags: Sequence[str]) -> None:
        """Write this ROCm's flags to clang.cfg, so that they apply however a build invokes clang.

        Do nothing unless the toolchain is a per-build tree of symlinks, which is safe to modify.
        """
        if self.linked_root:
            flags = shlex.join([*self.compile_flags(host), f"-L{self.library_dir}", *more_flags])
            for name in ("clang.cfg", "clang++.cfg"):
                self.clang.with_name(name).write_text(f"{flags}\n")

    def environment(self) -> dict[str, str]:
        """Return the environment variables that point CMake, hipcc and projects to this ROCm."""
        # CMake searches Debian's multiarch directory only on a multiarch host.
        prefixes = (*self.prefixes, self.library_dir / "cmake")
        return dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), str(self.root)) | {
            "HIP_PLATFORM": "amd",
            "HIP_CLANG_PATH": str(self.clang.parent),
            "HIP_DEVICE_LIB_PATH": str(self.device_libs),
            "HIPCXX": str(self.clang),
            # Passing this with -D would hide the prefixes of the build requirements.
            "CMAKE_PREFIX_PATH": os.pathsep.join(map(str, prefixes)),
        }

    @property
    def run_dir(self) -> Path | None:
        """The directory from which users' programs load the bundled glibc, or None without one."""
        if not self.private_dir:
            return None
        # A read-only toolchain has no RUN_DIR until its owner uses it with this version.
        return self.private_dir / RUN_DIR if self._has_run_dir() else self.private_dir

    def run_prefix(self, others: Sequence[str] = ()) -> list[str]:
        """Return a command prefix that runs a program with this ROCm's libraries.

        `others` are more library directories, searched after ROCm's. The system's directories are
        not listed, since they would then precede a program's RUNPATH. The dynamic loader searches
        them last by itself.
        """
        if not self.private_dir:
            return ["env", f"LD_LIBRARY_PATH={':'.join([str(self.library_dir), *others])}"]
        search = os.pathsep.join(map(str, [self.run_dir, self.library_dir, *others]))
        if self._has_run_dir():
            preloaded = list(PRELOAD_ALIASES.values())
        else:
            paths = {name: str(self.private_dir / name) for name in PRELOAD_ALIASES}
            preloaded = [name if " " in path else path for name, path in paths.items()]
        loader = self.private_dir / LOADER_NAME
        return [str(loader), "--library-path", search, "--preload", ":".join(preloaded)]

    def _has_run_dir(self) -> bool:
        return bool(self.private_dir and (self.private_dir / RUN_DIR).is_dir())
