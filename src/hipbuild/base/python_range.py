"""Python versions, and the `requires-python` of a package."""

import functools
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

PYTHON_MINORS = range(9, 20)
"""The minor versions of Python 3 to consider when a decision has to apply to every Python."""


@functools.cache
def allows_python(specifier: str | None, version: tuple[int, int]) -> bool:
    """Return whether a `requires-python` specifier allows any patch release of Python `version`.

    A missing or invalid specifier allows every version.
    """
    with suppress(InvalidSpecifier):
        bounds = SpecifierSet(specifier or "")
        return any("{}.{}.{}".format(*version, micro) in bounds for micro in range(40))
    return True
