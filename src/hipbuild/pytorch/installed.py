"""An installed torch. It is read, and never imported."""

import re
from dataclasses import dataclass
from pathlib import Path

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
        """Return the torch in the folder `package`, if there is one."""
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
        """The folder of its own shared libraries."""
        return self.folder / "lib"

    @property
    def rocm_folders(self) -> tuple[Path, ...]:
        """The folders where it may bring a ROCm: inside it, or in AMD's packages beside it."""
        return (self.library_folder, *sorted(self.folder.parent.glob("_rocm_sdk_*/lib")))

    @property
    def requirement(self) -> str | None:
        """The requirement for a wheel that links it, since each minor version changes its C++."""
        minor = re.match(r"\d+\.\d+", self.version)
        return f"torch=={minor[0]}.*" if minor else None
