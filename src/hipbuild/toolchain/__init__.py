"""Find, test and install ROCm. All that is known of its layouts is here."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.toolchain.candidate import Candidate, describe
    from hipbuild.toolchain.choose import Choice, Demands, choose_toolchain
    from hipbuild.toolchain.dependents import note_dependent
    from hipbuild.toolchain.host import Host, find_host, glibc_version, identify_library
    from hipbuild.toolchain.inventory import Entry, candidates_for, component_names, list_toolchains
    from hipbuild.toolchain.managed import install_toolchain, remove_toolchain
    from hipbuild.toolchain.model import Toolchain
    from hipbuild.toolchain.record import toolchain_in_use
    from hipbuild.toolchain.runtime import (
        Runtime,
        components_of,
        machine_runtime,
        toolchain_runtime,
        torch_runtime,
    )
    from hipbuild.toolchain.runtime_choice import complete_for_loading, runtimes_for
    from hipbuild.toolchain.torch_hip import (
        TorchHip,
        declared_torch_hip,
        find_torch_hip,
        hip_in_label,
        hip_major_of,
        installed_torch_hip,
    )
    from hipbuild.toolchain.trial import try_kernel
else:
    __getattr__ = lazy.imports_of(__file__)

__all__ = [
    "Candidate",
    "Choice",
    "Demands",
    "Entry",
    "Host",
    "Runtime",
    "Toolchain",
    "TorchHip",
    "candidates_for",
    "choose_toolchain",
    "complete_for_loading",
    "component_names",
    "components_of",
    "declared_torch_hip",
    "describe",
    "find_host",
    "find_torch_hip",
    "glibc_version",
    "hip_in_label",
    "hip_major_of",
    "identify_library",
    "install_toolchain",
    "installed_torch_hip",
    "list_toolchains",
    "machine_runtime",
    "note_dependent",
    "remove_toolchain",
    "runtimes_for",
    "toolchain_in_use",
    "toolchain_runtime",
    "torch_runtime",
    "try_kernel",
]
