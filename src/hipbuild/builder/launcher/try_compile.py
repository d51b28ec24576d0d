"""Make CMake's try_compile() checks cacheable.

These checks are the same in every build, except for the random names of a directory and a target.
"""

import re
from pathlib import Path

from hipbuild.builder.launcher.setup import Setup


def setup_for_try_compile(setup: Setup, arguments: list[str]) -> Setup:
    """Adjust the launcher's settings so that a CMake try_compile() command can be cached.

    The new settings keep CMake's random directory and target names out of the object and the cache
    key. For any other command, `setup` is returned unchanged.
    """
    directory = Path.cwd()
    target = re.search(r"\bcmTC_\w+", " ".join(arguments))
    if not (target and directory.name.startswith("TryCompile-")):
        return setup
    maps = [f"-ffile-prefix-map={path}=trial" for path in _paths_of_directory(arguments)]
    return setup._replace(
        headers=[],  # Precompiling does not pay off for a single file.
        shared_includes=((), ()),
        places=[(directory.name, "trial"), (target[0], "program"), *setup.places],
        flags=[*setup.flags, *maps],
    )


def _paths_of_directory(arguments: list[str]) -> list[str]:
    """Return the current directory's real path, and any other path that the command uses for it."""
    directory = Path.cwd()
    parents = (path.rpartition("/")[0] for path in arguments if f"/{directory.name}/" in path)
    absolute = (parent for parent in parents if parent.startswith("/"))
    return list(dict.fromkeys([str(directory), *absolute]))
