"""Find the headers that several of a project's source files include.

Precompiling a header for a single file costs more than it saves, and the launcher sees only one
command at a time. So this estimate is made from the source, before the build starts.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from hipbuild.base import files
from hipbuild.builder.launcher.prefix import GPU_SUFFIXES

_CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".C")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh")
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*[<"]([^>"\n]+)')
_BYTES_READ = 8192  # Only the includes at the top of a file can be precompiled.
# How many files must use a header before it saves time. GCC gains less from one than clang does.
_MIN_GPU_USES = 2
_MIN_CXX_USES = 3


def shared_includes(project: Path) -> tuple[list[str], list[str]]:
    """Return the headers that several GPU sources include, and those that several C++ ones do.

    Includes are followed through the project's own headers, by file name. `#if` is ignored.
    """
    paths = list(files.files_below(project))
    headers = defaultdict(list)
    for path in paths:
        if path.suffix in _HEADER_SUFFIXES:
            headers[path.name].append(path)
    gpu = (path for path in paths if path.suffix in GPU_SUFFIXES)
    cxx = (path for path in paths if path.suffix in _CXX_SUFFIXES)
    return _common(gpu, headers, _MIN_GPU_USES), _common(cxx, headers, _MIN_CXX_USES)


def _common(sources: Iterable[Path], headers: dict[str, list[Path]], minimum: int) -> list[str]:
    """Return the header names that at least `minimum` of `sources` include, even indirectly."""
    counts: Counter[str] = Counter()
    for source in sources:
        seen = set()
        pending = _included_by(source)
        while pending:
            name = pending.pop()
            # Everything that a common header includes is common too, so do not read it again.
            if name not in seen and counts[name] < minimum:
                seen.add(name)
                for header in headers.get(name.rpartition("/")[2], ()):
                    pending += _included_by(header)
        counts.update(seen)
    # Skip the standard library's headers, which have no suffix: each file includes a different set.
    return sorted(name for name, count in counts.items() if count == minimum and "." in name)


def _included_by(path: Path) -> list[str]:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return []
    with path.open("rb") as file:
        return [os.fsdecode(name) for name in _INCLUDE.findall(file.read(_BYTES_READ))]
