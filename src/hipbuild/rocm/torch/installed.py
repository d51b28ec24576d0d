"""Inspect an installed torch without importing it."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

_ASSIGNMENT = re.compile(r"""^(\w+)\s*(?::[^=\n]*)?=\s*['"]([^'"]*)['"]""", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Torch:
    """An installed torch package."""

    version: str
    hip: tuple[int, int] | None
    """The HIP version that torch was built with, or None if it is not a ROCm build."""
    directory: Path

    @classmethod
    def read(cls, package: Path) -> "Torch | None":
        """Return the torch in the directory `package`, if there is one."""
        try:
            text = (package / "version.py").read_text(errors="replace")
        except OSError:
            return None
        values = dict(_ASSIGNMENT.findall(text))
        hip = re.match(r"(\d+)\.(\d+)", values.get("hip", ""))
        return cls(
            version=values.get("__version__", "of unknown version"),
            hip=(int(hip[1]), int(hip[2])) if hip else None,
            directory=package,
        )

    @property
    def library_dir(self) -> Path:
        """The directory of torch's shared libraries."""
        return self.directory / "lib"

    @property
    def sdk_packages(self) -> list[Path]:
        """The directories of AMD's `_rocm_sdk_*` packages that are installed next to torch."""
        return sorted(self.directory.parent.glob("_rocm_sdk_*"))

    @property
    def rocm_dirs(self) -> tuple[Path, ...]:
        """The directories that may have torch's ROCm libraries: torch/lib, or AMD's pip SDK."""
        patterns = ("lib", "lib/rocm_sysdeps/lib", "lib/host-math/lib")
        in_sdk = (
            path for top in self.sdk_packages for pattern in patterns for path in top.glob(pattern)
        )
        return (self.library_dir, *in_sdk)

    @property
    def packed_processors(self) -> set[str]:
        """The GPU architectures for which torch has separately installed code (.kpack files).

        The set is empty for a torch that has its GPU code inside its libraries.
        """
        names = (path.stem for path in self.directory.glob(".kpack/torch_*.kpack"))
        return {name.removeprefix("torch_").partition(":")[0] for name in names}

    @property
    def release(self) -> Version | None:
        """The major and minor version of torch, such as 2.9."""
        return release_in(self.version)


def release_in(version: str) -> Version | None:
    """Return the major and minor version from a torch version string."""
    found = re.match(r"\d+\.\d+", version)
    return Version(found[0]) if found else None
