"""Take a library's code objects out with LLVM's own bundler."""

import io
import re
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from support.command import call


def section(content, name):
    found = ELFFile(io.BytesIO(content)).get_section_by_name(name)
    return found.data() if found else b""


def code_objects(rocm, library):
    """For each bundle, each target's. llvm-objdump 22 crashes on compressed bundles."""
    fatbin = section(library, ".hip_fatbin")
    magic = re.compile(b"CCOB|__CLANG_OFFLOAD_BUNDLE__")
    starts = [start for start in range(0, len(fatbin), 4096) if magic.match(fatbin, start)]
    found = []
    with tempfile.TemporaryDirectory() as folder:
        bundler = [rocm.clang.with_name("clang-offload-bundler"), "-type=o", "-input=bundle"]
        for start, end in zip(starts, [*starts[1:], None], strict=False):
            bundle = fatbin[start:end]
            size = int.from_bytes(bundle[8:12], "little") if bundle.startswith(b"CCOB") else None
            Path(folder, "bundle").write_bytes(bundle[:size])
            found.append({})
            for entry in sorted(re.findall(r"hip\S+", call(*bundler, "-list", cwd=folder))):
                call(*bundler, "-unbundle", f"-targets={entry}", "-output=code", cwd=folder)
                found[-1][entry.partition("--")[2]] = Path(folder, "code").read_bytes()
    return found
