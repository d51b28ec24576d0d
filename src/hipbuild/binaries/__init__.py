"""Readers for archives, ELF files, offload bundles and code objects. They need no ROCm."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.binaries.archive import is_archive
    from hipbuild.binaries.binary import Binary, read_binary
    from hipbuild.binaries.bundle import SPIRV
    from hipbuild.binaries.elf import Linkage, read_linkage
    from hipbuild.binaries.fit import Fit, fit_of_all
    from hipbuild.binaries.host_kernels import HostKernels, read_host_kernels
    from hipbuild.binaries.inspection import (
        InspectedFile,
        InspectedKernel,
        Inspection,
        artifacts_at,
        check_can_be_opened,
        errors_of,
        inspect_path,
        of_unknown_kind,
        unreadable,
    )
    from hipbuild.binaries.needs import Needs, belongs_to, highest_version, needs_of
    from hipbuild.binaries.scan import scan_folder
    from hipbuild.binaries.tables import read_symbols
    from hipbuild.binaries.unpack import refuse_links_out_of, top_folder, unpack_archive
    from hipbuild.binaries.window import MalformedError, opened
else:
    __getattr__ = lazy.imports_of(__file__)

__all__ = [
    "SPIRV",
    "Binary",
    "Fit",
    "HostKernels",
    "InspectedFile",
    "InspectedKernel",
    "Inspection",
    "Linkage",
    "MalformedError",
    "Needs",
    "artifacts_at",
    "belongs_to",
    "check_can_be_opened",
    "errors_of",
    "fit_of_all",
    "highest_version",
    "inspect_path",
    "is_archive",
    "needs_of",
    "of_unknown_kind",
    "opened",
    "read_binary",
    "read_host_kernels",
    "read_linkage",
    "read_symbols",
    "refuse_links_out_of",
    "scan_folder",
    "top_folder",
    "unpack_archive",
    "unreadable",
]
