"""Find, test and install ROCm. All that is known of its layouts is here."""

from hipbuild.toolchain.candidate import Candidate
from hipbuild.toolchain.choose import Choice, Needs, choose_toolchain
from hipbuild.toolchain.host import Host, find_host
from hipbuild.toolchain.inventory import Entry, list_toolchains
from hipbuild.toolchain.managed import install_toolchain, remove_toolchain
from hipbuild.toolchain.model import Toolchain
from hipbuild.toolchain.torch_hip import TorchHip, find_torch_hip
from hipbuild.toolchain.trial import try_kernel

__all__ = [
    "Candidate",
    "Choice",
    "Entry",
    "Host",
    "Needs",
    "Toolchain",
    "TorchHip",
    "choose_toolchain",
    "find_host",
    "find_torch_hip",
    "install_toolchain",
    "list_toolchains",
    "remove_toolchain",
    "try_kernel",
]
