"""Find a recipe by name, alias or path, load it, and select the version that was requested."""

import difflib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hipbuild.base import events
from hipbuild.base.errors import InputError, suggest
from hipbuild.base.paths import absolute
from hipbuild.base.toml import as_utf8, convert_strictly, read_toml
from hipbuild.recipe.extend import extended, including
from hipbuild.recipe.model import Recipe, RecipePart, Source
from hipbuild.recipe.validate import validate

_Model = TypeVar("_Model", Recipe, RecipePart)
_NAME_AND_VERSION = re.compile(r"([\w.-]+)\s*(?:\[[^]]*\])?\s*([<>=!~]=.*|[<>].*)")


@dataclass(frozen=True)
class RecipeFile:
    """A valid recipe, and the file that it came from."""

    path: Path
    recipe: Recipe
    requested_as: str | None = None
    """The `NAME==VERSION` or `pypi:NAME` argument that selected the recipe's source, if any."""

    @property
    def identity(self) -> tuple[Path, Source]:
        """A key that distinguishes recipes in a run: the file's path and the package's source."""
        return self.path, self.recipe.source

    def locate(self, relative: str) -> Path:
        """Return the absolute path for a path that is relative to the recipe."""
        return absolute(relative, self.path.parent)


def built_in_dir() -> Path:
    """Return the directory of built-in recipes, in the package or at the top of a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "recipes"
    return installed if installed.is_dir() else package.parents[1] / "recipes"


def is_recipe_path(argument: str) -> bool:
    """Return whether an argument is the path of a recipe, rather than its name."""
    return "/" in argument or argument.lower().endswith(".toml")


def is_project_argument(argument: str) -> bool:
    """Return whether a command's argument names source code to build, rather than a recipe.

    That means `pypi:NAME`, `git+URL`, or the path of a directory or an archive.
    """
    if argument.startswith(("pypi:", "git+")) or argument in (".", ".."):
        return True
    is_archive = re.search(r"\.(tar(\.\w+)?|tgz|zip)$", argument)
    return "/" in argument and bool(is_archive or absolute(argument, Path.cwd()).is_dir())


def parse_pypi_argument(argument: str) -> Requirement:
    """Parse `pypi:NAME`, which may have a version or a range. Extras are dropped."""
    hint = "write pypi:NAME, or pypi:NAME==VERSION"
    try:
        requirement = Requirement(argument.removeprefix("pypi:"))
    except InvalidRequirement as error:
        raise InputError(
            "bad-usage", f"{argument} is not a valid package name", hint=hint
        ) from error
    if requirement.url or requirement.marker:
        raise InputError("bad-usage", f"{argument} must not have a URL or a marker", hint=hint)
    return Requirement(f"{requirement.name}{requirement.specifier}")


def split_version(argument: str) -> tuple[str, str]:
    """Split `[pypi:]NAME[==VERSION]` into the name and the specifier, which may be empty."""
    if argument.startswith("pypi:"):
        requirement = parse_pypi_argument(argument)
        return requirement.name, str(requirement.specifier)
    match = None if is_recipe_path(argument) else _NAME_AND_VERSION.fullmatch(argument)
    return (match[1], match[2].replace(" ", "")) if match else (argument, "")


def parse_specifier(specifier: str) -> SpecifierSet:
    """Parse a version specifier from the command line, such as `==1.0`, allowing pre-releases."""
    try:
        return SpecifierSet(specifier, prereleases=True)
    except InvalidSpecifier as error:
        hint = "write NAME==VERSION; to build a git tag or a branch, write NAME --ref REF"
        raise InputError("bad-usage", f"invalid version: {specifier}", hint=hint) from error


def load_recipe(argument: str, user_dirs: Sequence[Path] = ()) -> RecipeFile:
    """Load the recipe for a name, an alias, a path, `NAME==VERSION` or `pypi:NAME[==VERSION]`."""
    if argument.startswith("pypi:"):
        if file := recipe_for_argument(argument, user_dirs):
            return file
        hint = f"create one with: hipbuild recipe new {shlex.quote(argument)}"
        raise InputError("unknown-recipe", f"there is no recipe for {argument}", hint=hint)
    name, specifier = split_version(argument)
    file = _load(_find(name, Path.cwd(), user_dirs, specifier=specifier), user_dirs)
    return _with_version(file, argument, specifier) if specifier else file


def recipe_for_argument(argument: str, user_dirs: Sequence[Path]) -> RecipeFile | None:
    """Load the recipe for a build command's argument, such as a recipe name or `pypi:NAME`.

    Return None if the argument names source code that has no recipe.
    """
    if not is_project_argument(argument):
        return load_recipe(argument, user_dirs)
    if not argument.startswith("pypi:"):
        return None
    name, specifier = split_version(argument)
    file = recipe_named(name, user_dirs)
    if not file or file.recipe.kind != "wheel":
        return None
    # On an index, a recipe's alias may be the name of an unrelated package.
    if _package_of(file.recipe) != canonicalize_name(name):
        return None
    return _with_version(file, argument, specifier)


def recipe_named(name: str, user_dirs: Sequence[Path]) -> RecipeFile | None:
    """Load a recipe, or return None if no recipe has that name."""
    try:
        return load_recipe(name, user_dirs)
    except InputError as error:
        if error.code != "unknown-recipe":
            raise
        return None


def known_version(recipe: Recipe, ref: str) -> Source | None:
    """Return the source that a recipe lists for `ref` (a version, tag or commit), or None."""
    for source in _known_sources(recipe):
        version = source.version or recipe.version or ""
        if ref in (version, f"v{version}", source.ref, source.commit):
            return source
    return None


def _known_sources(recipe: Recipe) -> list[Source]:
    """Return a recipe's `[source]`, then each `[versions]` entry with its inherited keys added."""
    default = recipe.source
    known = [default]
    for version, source in recipe.versions.items():
        inherited = () if source.kinds else ("git", "url", "path", "subdirectory")
        changes = {key: getattr(source, key) or getattr(default, key) for key in inherited}
        if inherited and default.pypi:
            changes["pypi"] = Requirement(default.pypi).name
        known.append(msgspec.structs.replace(source, version=version, **changes))
    return known


def _with_version(file: RecipeFile, argument: str, specifier: str) -> RecipeFile:
    """Return a copy of a recipe whose only source is the version that matches `specifier`.

    A version that the recipe lists keeps its pinned source. Any other version is taken from the
    package index, but only if the recipe builds sdists or the user wrote `pypi:`. Otherwise a
    private project's recipe could build whatever a stranger has published under the same name.
    """
    recipe, is_from_index = file.recipe, argument.startswith("pypi:")
    source = _listed_source(recipe, specifier)
    if source and not (is_from_index and source.path):
        version = recipe.version
    elif is_from_index or (recipe.source.pypi and recipe.kind == "wheel"):
        version = None
        source = _sdist_source(recipe, specifier)
    else:
        versions = filter(None, (_version_of(each, recipe) for each in _known_sources(recipe)))
        raise InputError(
            "bad-ref",
            f"the recipe {recipe.name} has no version that matches {specifier}",
            hint=f"known versions: {', '.join(versions) or 'none'}; to build another, "
            f"write {recipe.name} with --ref TAG or --source PATH",
        )
    selected = msgspec.structs.replace(recipe, source=source, versions={}, version=version)
    return RecipeFile(file.path, selected, requested_as=argument)


def _listed_source(recipe: Recipe, specifier: str) -> Source | None:
    """Return the first of the recipe's sources whose version satisfies the specifier."""
    if not specifier:
        return recipe.source
    if specifier.startswith("==") and (source := known_version(recipe, specifier[2:])):
        return source  # This also finds tags that are not valid versions, such as b6789.
    allowed = parse_specifier(specifier)
    for source in _known_sources(recipe):
        with suppress(InvalidVersion):
            if allowed.contains(Version(_version_of(source, recipe) or "")):
                return source
    return None


def _sdist_source(recipe: Recipe, specifier: str) -> Source:
    """Return a source that fetches the sdist matching `specifier` from the package index."""
    exact = re.fullmatch(r"==([^=*,]+)", specifier)
    return Source(
        pypi=_package_of(recipe) + ("" if exact else specifier),
        version=exact[1] if exact else None,
        subdirectory=recipe.source.subdirectory if recipe.source.pypi else None,
    )


def _version_of(source: Source, recipe: Recipe) -> str | None:
    """Return the version that a recipe states for a source, possibly as `pypi = "NAME==1.0"`."""
    clauses = Requirement(source.pypi).specifier if source.pypi and recipe.kind == "wheel" else ()
    pinned = next((clause.version for clause in clauses if clause.operator == "=="), None)
    return source.version or pinned or recipe.version


def _package_of(recipe: Recipe) -> str:
    """Return the name that a recipe's project has on a package index."""
    pypi = recipe.source.pypi
    return canonicalize_name(Requirement(pypi).name if pypi else recipe.name)


def recipe_paths(user_dirs: Sequence[Path]) -> list[Path]:
    """Return the file of every recipe, in the order in which they are searched."""
    directories = (*user_dirs, built_in_dir())
    return [path for directory in directories for path in _recipes_in(directory)]


def _find(
    argument: str,
    base: Path,
    user_dirs: Sequence[Path],
    *,
    skip: Sequence[Path] = (),
    specifier: str = "",
) -> Path:
    """Return the path of the recipe file for a name, an alias, or a path relative to `base`.

    Files in `skip` are ignored. `specifier` is only used in the hint if there is no such recipe.
    """
    if is_recipe_path(argument):
        return absolute(argument, base)
    known = []
    for directory in (*user_dirs, built_in_dir()):
        paths = [path for path in _recipes_in(directory) if path.resolve() not in skip]
        for name, path in _names_in(paths):
            if canonicalize_name(name) == canonicalize_name(argument):
                # A user's recipe also replaces the built-in one under its aliases.
                own = (each / path.name for each in user_dirs if directory not in user_dirs)
                return next((p for p in own if p.is_file() and p.resolve() not in skip), path)
            known.append(name)
    if (base / f"{argument}.toml").is_file():
        known = [f"{argument}.toml"]
    elif "." in argument and (file := _similar_file(argument, base)):
        hint = f"did you mean {file}?"
        raise InputError("unknown-recipe", f"there is no recipe {argument}", hint=hint)
    is_directory = os.path.isdir(base / argument) and not specifier  # noqa: PTH112
    project = shlex.quote(f"./{argument}" if is_directory else f"pypi:{argument}{specifier}")
    raise InputError(
        "unknown-recipe",
        f"there is no recipe {argument}",
        hint=f"{suggest(argument, set(known))} (specify your own recipe by the path of its "
        f".toml file; to build without a recipe, write {project})",
    )


def _similar_file(argument: str, directory: Path) -> str | None:
    names = [path.name for path in directory.glob("[!.]*.toml")]
    return next(iter(difflib.get_close_matches(argument, names, n=1, cutoff=0.8)), None)


def _recipes_in(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise InputError(
            "bad-setting",
            f"recipe-dirs: {directory} is not a directory",
            hint="create it, or remove it from the setting",
        )
    return sorted(directory.glob("[!.]*.toml"))


def _names_in(paths: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    # File names first: they are known without reading anything.
    yield from ((path.stem, path) for path in paths)
    for path in paths:
        try:
            table = read_toml(path, code="bad-recipe")
        except InputError as error:
            # A typo must not make hipbuild use a built-in recipe instead of the user's.
            yield from ((name, path) for name in _names_in_broken(path))
            events.warn(f"skipping a recipe: {error.message}")
            continue
        aliases = table.get("aliases")
        for name in (table.get("name"), *(aliases if isinstance(aliases, list) else ())):
            if isinstance(name, str):
                yield name, path


def _names_in_broken(path: Path) -> list[str]:
    """Guess the name and aliases of a recipe whose file is not valid TOML."""
    try:
        text = as_utf8(path.read_bytes()).decode(errors="replace")
    except OSError:
        return []
    top = re.split(r"(?m)^\s*\[", text)[0]
    values = re.findall(r"(?m)^\s*(?:name|aliases)\s*=\s*(\[[^]]*|[^#\n]*)", top)
    return re.findall(r"[\w.-]+", " ".join(values))


def _load(path: Path, user_dirs: Sequence[Path], extending: Sequence[Path] = ()) -> RecipeFile:
    if path.resolve() in extending:
        raise InputError("bad-recipe", f"{path} extends itself", hint="remove one `extends`")
    table = read_toml(path, code="bad-recipe")
    name = table.get("extends")
    if isinstance(name, str):
        # A recipe of the user's may have the name of the built-in one that it extends.
        chain = (*extending, path.resolve())
        base = _load(_find(name, path.parent, user_dirs, skip=chain), user_dirs, chain)
        table = extended(base.recipe, base.locate, table)
    for included in _converted(table, Recipe, path).include:
        file = absolute(included, path.parent)
        table = including(_converted(read_toml(file, code="bad-recipe"), RecipePart, file), table)
    table.pop("include", None)
    recipe = _converted(table, Recipe, path)
    try:
        validate(recipe)
    except InputError as error:
        raise InputError("bad-recipe", f"{path}: {error.message}", hint=error.hint) from error
    return RecipeFile(path, recipe)


def _converted(table: dict[str, Any], model: type[_Model], path: Path) -> _Model:
    return convert_strictly(
        table, model, origin=path, code="bad-recipe", page="docs/reference/recipe-format.md"
    )
