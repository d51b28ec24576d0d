"""An installed torch. It is read, and never imported."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

_ASSIGNMENT = re.compile(r"""^(\w+)\s*(?::[^=\n]*)?=\s*['"]([^'"]*)['"]""", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Torch:
    """The torch in a Python's packages."""

    version: str
    hip: tuple[int, int] | None
    """The HIP that it was built with. Only a ROCm build has one."""
    folder: Path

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
            folder=package,
        )

    @property
    def library_folder(self) -> Path:
        """The directory of its own shared libraries."""
        return self.folder / "lib"

    @property
    def sdk_packages(self) -> list[Path]:
        """AMD's packages of ROCm that lie beside it."""
        return sorted(self.folder.parent.glob("_rocm_sdk_*"))

    @property
    def rocm_folders(self) -> tuple[Path, ...]:
        """The directories where it may bundle ROCm: inside it, or in AMD's packages beside it."""
        patterns = ("lib", "lib/rocm_sysdeps/lib", "lib/host-math/lib")
        beside = (path for top in self.sdk_packages for each in patterns for path in top.glob(each))
        return (self.library_folder, *beside)

    @property
    def packed_processors(self) -> set[str]:
        """The processors that it has device packages for, if its code comes in such."""
        names = (path.stem for path in self.folder.glob(".kpack/torch_*.kpack"))
        return {name.removeprefix("torch_").partition(":")[0] for name in names}

    @property
    def release(self) -> Version | None:
        """Its major and minor number."""
        return release_in(self.version)


def release_in(version: str) -> Version | None:
    """Return the major and minor number that a version of torch begins with."""
    found = re.match(r"\d+\.\d+", version)
    return Version(found[0]) if found else None
