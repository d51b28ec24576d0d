"""Find the headers that several of a project's source files include.

Precompiling a header for a single file costs more than it saves, and the launcher sees only one
command at a time. So this estimate is made from the source, before the build starts.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hipbuild.base import files
from hipbuild.builder.launcher.prefix import GPU_SUFFIXES

_CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".C")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh")
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*[<"]([^>"\n]+)')
_BYTES_READ = 8192  # Only the includes at the top of a file can be precompiled.
# How many files must use a header before it saves time. GCC gains less from one than clang does.
_MIN_GPU_USES = 2
_MIN_CXX_USES = 3
_TORCH = ("torch/", "ATen/")


class SharedIncludes(NamedTuple):
    """An estimate of which precompiled headers would be used often enough to save time."""

    of_gpu_sources: list[str]
    """The headers that several GPU sources include."""
    of_cxx_sources: list[str]
    """The headers that several C++ sources include."""
    unshared_sources: list[str]
    """The stems of the C++ sources that would need a precompiled header of their own."""


def survey_includes(project: Path) -> SharedIncludes:
    """Compare the #include lines at the top of a project's source files.

    Includes are followed through the project's own headers, by file name. `#if` is ignored.
    """
    paths = list(files.files_below(project))
    headers = defaultdict(list)
    for path in paths:
        if path.suffix in _HEADER_SUFFIXES:
            headers[path.name].append(path)
    gpu = (path for path in paths if path.suffix in GPU_SUFFIXES)
    cxx = [path for path in paths if path.suffix in _CXX_SUFFIXES]
    of_cxx = _common(cxx, headers, _MIN_CXX_USES)
    uses_torch = any(name.startswith(_TORCH) for name in of_cxx)
    unshared = _unshared(cxx, headers) if uses_torch else []
    return SharedIncludes(_common(gpu, headers, _MIN_GPU_USES), of_cxx, unshared)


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


def _unshared(sources: list[Path], headers: dict[str, list[Path]]) -> list[str]:
    """Return the stems of the sources that reach torch in a way that too few others do.

    For example, a file that includes <Python.h> and then <torch/torch.h> cannot share a precompiled
    header with files that include only <torch/torch.h>.
    """
    stems = defaultdict(list)
    for source in sources:
        if route := _route_to_torch(source, headers):
            stems[route].append(source.stem)
    rare = {stem for group in stems.values() if len(group) < _MIN_CXX_USES for stem in group}
    common = (group for group in stems.values() if len(group) >= _MIN_CXX_USES)
    return sorted(rare.difference(*common))


def _route_to_torch(source: Path, headers: dict[str, list[Path]]) -> tuple[str, ...]:
    """Return the library headers of `source` up to the first of torch's, or () if it has none."""
    route: list[str] = []
    seen = set()
    pending = _included_by(source)
    while pending:
        name = pending.pop(0)
        if name.startswith(_TORCH):
            return (*route, name)
        if name not in seen:
            seen.add(name)
            if own := headers.get(name.rpartition("/")[2]):
                pending[:0] = _included_by(own[0])
            else:
                route.append(name)
    return ()


def _included_by(path: Path) -> list[str]:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return []
    with path.open("rb") as file:
        return [os.fsdecode(name) for name in _INCLUDE.findall(file.read(_BYTES_READ))]
