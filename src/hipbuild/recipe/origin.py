"""Find the argument that builds a package again, for hints and for `use --build`.

A wheelhouse records only the name of a recipe, because local paths must not be published. That
name does not work as an argument if the package was built from a recipe file, a directory or a
repository, so each build also records its argument in the user's private cache.
"""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError
from hipbuild.base.paths import absolute
from hipbuild.base.redaction import redact, without_passwords
from hipbuild.base.settings.cache_directories import private_path
from hipbuild.base.settings.model import Settings
from hipbuild.base.value_cache import ValueCache
from hipbuild.recipe.lookup import RecipeFile, load_recipe, recipe_named

_REMOTE = ("pypi:", "git+")


def remember_argument(name: str, argument: str, settings: Settings) -> None:
    """Record that `argument`, a path, `pypi:NAME` or `git+URL`, built the package `name`."""
    if argument.startswith("git+ssh:"):
        value = without_passwords(argument)  # The user name is needed, and is never a token.
    elif argument.startswith(_REMOTE):
        value = redact(argument)
    else:
        value = str(absolute(argument, Path.cwd()))
    cache, key = _cache(settings), _key(name, settings)
    if cache.get(*key) != value:
        with suppress(OSError):
            cache.put(*key, value=value)


def find_argument(name: str, settings: Settings, *, recipe: str | None = None) -> str | None:
    """Return the argument of `hipbuild wheel` or `binary` that builds a package, if it is known.

    `recipe` is the name of the package's recipe, if that differs from the package's name.
    """
    recipe = recipe or name
    if recipe_named(recipe, settings.recipe_dirs):
        return recipe
    if remembered := _cache(settings).get(*_key(name, settings)):
        if remembered.startswith(_REMOTE):
            return remembered
        if Path(remembered).exists():
            return as_argument(Path(remembered))
    for file in nearby_recipes(settings):
        if canonicalize_name(file.recipe.name) == canonicalize_name(recipe):
            return as_argument(file.path)
    return None


def build_command(kind: str, argument: str, arch: Sequence[str]) -> str:
    """Return the shell command that builds `argument` for the GPUs that the user specified."""
    flags = [word for gpu in arch for word in ("--arch", gpu)]
    return shlex.join(["hipbuild", kind, argument, *flags])


def placeholder_for(name: str) -> str:
    """Return what a hint shows in place of a recipe that is not on this machine."""
    return f"PATH/TO/{name}.toml"


def nearby_recipes(settings: Settings, *others: Path) -> Iterator[RecipeFile]:
    """Yield the valid recipes in the current directory, the project's directory and `others`."""
    for directory in dict.fromkeys([Path.cwd(), settings.project_dir, *others]):
        for path in sorted(directory.glob("[!.]*.toml")):
            with suppress(InputError):
                yield load_recipe(str(path), settings.recipe_dirs)


def as_argument(path: Path) -> str:
    """Return a short form of a path that cannot be mistaken for the name of a recipe."""
    if not path.is_relative_to(Path.cwd()):
        return str(path)
    relative = os.path.relpath(path)
    return relative if relative == "." or path.suffix == ".toml" else f"./{relative}"


def _cache(settings: Settings) -> ValueCache:
    return ValueCache(private_path(settings.cache_dir) / "memo")


def _key(name: str, settings: Settings) -> tuple[str, ...]:
    return "build argument", str(settings.project_dir), canonicalize_name(name)
