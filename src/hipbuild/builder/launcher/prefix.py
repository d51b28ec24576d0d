"""Choose the headers at the start of a file that are worth precompiling.

The choice depends only on the file and on the project's source, never on what is cached or on the
order of the jobs: clang emits templates in another order when it is given a precompiled header.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher.scan import Scan, Section
from hipbuild.builder.launcher.setup import Setup

GPU_SUFFIXES = (".cu", ".hip")
# The fewest bytes of preprocessed text that are worth precompiling. <ATen/ATen.h> has 10 MB. Files
# combine lighter headers in so many ways that nearly each would need its own precompiled header.
HEAVY = 6 << 20
# Files differ most in their last, small includes. Includes below this share do not end a prefix.
_HEAVY_SHARE = 0.1
_SEARCH_LIST = re.compile(r'(?s)#include "\.\.\." search starts here:\n(.*)\nEnd of search list')
_STATEFUL_PRAGMA = re.compile(
    rb"\n#pragma (?:GCC )?(?:(visibility|pack)\b\W*(push|pop)?"
    rb"|(push|pop)_options|optimize|target|clang section|redefine_extname)"
)


class Include(NamedTuple):
    """One #include, with the preprocessed text of the file and of everything that it includes."""

    path: str
    sections: list[Section]

    @property
    def size(self) -> int:
        """The length of the preprocessed text in bytes."""
        return sum(len(section.text) for section in self.sections)


def choose_prefix(source: str, scanned: Scan, setup: Setup) -> list[str]:
    """Return the headers to precompile for `source`, as arguments for -include. There may be none.

    They are the library headers that come before the project's first declaration, even if the
    project's own headers include them. A header that the recipe lists counts as a library header.

    For example, if `source` starts with `#include "utils.h"`, and utils.h includes
    <torch/extension.h> before it declares anything, the result ends with "torch/extension.h".
    """
    listed = setup.headers if scanned.language == "hip" else []

    def is_listed(path: str) -> bool:
        return bool(listed) and os.path.realpath(path) in listed

    def is_library(path: str) -> bool:
        return not setup.is_in_project(path) or is_listed(path)

    includes = []
    for include in _leading_includes(scanned.sections, is_library):
        includes.append(include)
        if is_listed(include.path):
            return _include_names(includes, scanned, setup)

    # hipify appends _hip to the name of a C++ file that it changes.
    if scanned.is_gcc and Path(source).stem.removesuffix("_hip") in setup.unshared_sources:
        return []
    total = sum(include.size for include in includes)
    heavy = [include for include in includes if include.size > total * _HEAVY_SHARE]
    names = setup.shared_includes[0 if source.endswith(GPU_SUFFIXES) else 1]
    is_shared = any(include.path.endswith(f"/{name}") for include in heavy for name in names)
    # A recipe that lists headers has many HIP files, so even clang's implicit header pays off.
    if heavy and (listed or (is_shared and total >= HEAVY)):
        return _include_names(includes[: includes.index(heavy[-1]) + 1], scanned, setup)
    return []


def _leading_includes(
    sections: list[Section], is_library: Callable[[str], bool]
) -> Iterator[Include]:
    """Yield the library headers that come before the project's first declaration.

    A header that only defines macros, such as <float.h>, is skipped, so that files with and without
    it share a precompiled header. One from an -include flag is kept, since it may configure others.
    """
    is_in_command_line = True
    for part in outline(sections, is_library):
        if isinstance(part, Include):
            if is_in_command_line or any(section.text.strip() for section in part.sections):
                yield part
        elif part.text.strip():
            return
        else:
            is_in_command_line = part.is_builtin


def outline(
    sections: Iterable[Section], is_library: Callable[[str], bool]
) -> Iterator[Include | Section]:
    """Group preprocessor output by library header.

    Yields an `Include` for each outermost header whose path satisfies `is_library`, and each
    `Section` outside those headers as it is.
    """
    depth = 0
    inside: list[Section] = []
    for section in sections:
        if depth:
            depth += section.step
            if depth:
                inside.append(section)
                continue
            yield Include(inside[0].path, inside)
        if section.step == 1 and not section.is_builtin and is_library(section.path):
            depth = 1
            inside = [section]
        else:
            yield section


def leaves_pragma_open(text: bytes) -> bool:
    """Return whether a pragma such as `pack(push)` is still in effect at the end of `text`.

    A precompiled header does not preserve the state of every such pragma.
    """
    depths: Counter[bytes | None] = Counter()
    for pragma in _STATEFUL_PRAGMA.finditer(text):
        family = pragma[1]
        step = {b"push": 1, b"pop": -1}.get(pragma[2] or pragma[3], 0)
        if not (step or depths[family]):
            return True
        depths[family] += step
    return any(depths.values())


def _include_names(includes: list[Include], scanned: Scan, setup: Setup) -> list[str]:
    """Return the name to pass to -include for each header.

    A library header is named relative to its include directory, so that the compiler still treats a
    system header as one.
    """
    match = _SEARCH_LIST.search(os.fsdecode(scanned.report))
    lines = match[1].splitlines() if match else []
    directories = [line[1:].rstrip("/") for line in lines if line.startswith(" ")]
    names = []
    for path in (include.path for include in includes):
        # A project's directories often overlap, so a search could give the file another name.
        if path.startswith("/") and setup.is_in_project(path):
            names.append(path)
            continue
        relative = (path.removeprefix(f"{directory}/") for directory in (".", *directories))
        names.append(str(Path(min(relative, key=len))))
    return list(dict.fromkeys(names))
