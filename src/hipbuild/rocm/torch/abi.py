"""Which releases of torch a compiled extension runs with."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from packaging.version import Version

_CPP_OF_TORCH = re.compile(r"_Z.*(2at|3c10|5torch|6caffe2)\d|_Z.*THP|THP")
_STABLE_SHIM = re.compile(r"(aoti_)?torch_\w+")
_TARGET_VERSION = re.compile(r"TORCH_TARGET_VERSION=\W{0,2}(0[xX][0-9a-fA-F]{15,16})")
_FIRST_WITH_A_STABLE_ABI = Version("2.9")


@dataclass(frozen=True)
class TorchAbi:
    """The release of torch that an extension needs."""

    release: Version
    """Only its major and minor number."""
    is_stable: bool
    """It also runs with later releases."""

    @property
    def requirement(self) -> str:
        """What its wheel must require."""
        return f"torch>={self.release}" if self.is_stable else f"torch=={self.release}.*"


def abi_of(built_with: Version, imported: Collection[str], commands: Iterable[str]) -> TorchAbi:
    """Judge an extension by the symbols that it imports, and by the commands that compiled it.

    Each minor release changes torch's C++. Only its C functions stay.
    """
    uses_shims = any(map(_STABLE_SHIM.fullmatch, imported))
    uses_cpp = any(map(_CPP_OF_TORCH.match, imported))
    if uses_cpp or not uses_shims or built_with < _FIRST_WITH_A_STABLE_ABI:
        return TorchAbi(built_with, is_stable=False)
    numbers = {int(found, 16) for text in commands for found in _TARGET_VERSION.findall(text)}
    targets = (Version(f"{number >> 56}.{number >> 48 & 0xFF}") for number in numbers)
    return TorchAbi(min(max(targets, default=built_with), built_with), is_stable=True)
