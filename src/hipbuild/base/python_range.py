"""The `requires-python` of a package."""

from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet


def allows_python(specifier: str | None, version: tuple[int, int]) -> bool:
    """Return whether some release of `version` meets `specifier`. All meet an unreadable one."""
    with suppress(InvalidSpecifier):
        bounds = SpecifierSet(specifier or "")
        return any("{}.{}.{}".format(*version, micro) in bounds for micro in range(40))
    return True
