"""Determine which torch versions a compiled extension is compatible with."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from packaging.version import Version

_TORCH_CPP_SYMBOL = re.compile(r"_Z.*(2at|3c10|5torch|6caffe2)\d|_Z.*THP|THP")
_STABLE_SHIM = re.compile(r"(aoti_)?torch_\w+")
_TARGET_VERSION = re.compile(r"TORCH_TARGET_VERSION=\W{0,2}(0[xX][0-9a-fA-F]{15,16})")
_FIRST_WITH_A_STABLE_ABI = Version("2.9")


@dataclass(frozen=True)
class TorchAbi:
    """The release of torch that an extension needs."""

    release: Version
    """The major and minor version of torch, such as 2.9."""
    is_stable: bool
    """Whether the extension uses the stable ABI, and so also works with later versions."""

    @property
    def requirement(self) -> str:
        """The requirement on torch for the wheel's metadata, such as `torch==2.9.*`."""
        return f"torch>={self.release}" if self.is_stable else f"torch=={self.release}.*"


def abi_of(built_with: Version, imported: Collection[str], commands: Iterable[str]) -> TorchAbi:
    """Determine which torch versions an extension works with, from its symbols and commands.

    `built_with` is the torch version that it was compiled against. torch's C++ ABI changes in each
    minor release, so usually only that version works. An extension that imports only torch's stable
    C functions works from the TORCH_TARGET_VERSION in its compile commands onwards.
    """
    uses_shims = any(map(_STABLE_SHIM.fullmatch, imported))
    uses_cpp = any(map(_TORCH_CPP_SYMBOL.match, imported))
    if uses_cpp or not uses_shims or built_with < _FIRST_WITH_A_STABLE_ABI:
        return TorchAbi(built_with, is_stable=False)
    numbers = {int(found, 16) for text in commands for found in _TARGET_VERSION.findall(text)}
    targets = (Version(f"{number >> 56}.{number >> 48 & 0xFF}") for number in numbers)
    return TorchAbi(min(max(targets, default=built_with), built_with), is_stable=True)
