"""Python versions, and the `requires-python` of a package."""

import functools
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

PYTHON_MINORS = range(9, 20)
"""The minor versions of Python 3 to consider when a decision has to apply to every Python."""


@functools.cache
def allows_python(specifier: str | None, version: tuple[int, int]) -> bool:
    """Return whether any patch release of `version` matches. An invalid specifier allows all."""
    with suppress(InvalidSpecifier):
        bounds = SpecifierSet(specifier or "")
        return any("{}.{}.{}".format(*version, micro) in bounds for micro in range(40))
    return True
