"""Generate a recipe for a project: in memory for one build, or as a file for the user to keep."""

import json
import os
import shlex
from pathlib import Path

import msgspec

from hipbuild.base import events, files
from hipbuild.base.errors import InputError
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import for_display, redact, without_passwords
from hipbuild.base.settings.cache_directories import private_path
from hipbuild.base.settings.model import Settings
from hipbuild.base.toml import convert_strictly, parse_toml
from hipbuild.base.value_cache import ValueCache
from hipbuild.base.wording import format_list
from hipbuild.builder.draft.project import known_sdist, surveyed
from hipbuild.builder.draft.survey import Survey
from hipbuild.builder.draft.text import Tables, assumptions_in, draft_tables, text_of
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.recipe.lookup import RecipeFile
from hipbuild.recipe.model import Kind, Recipe
from hipbuild.recipe.origin import as_argument, build_command, nearby_recipes
from hipbuild.recipe.validate import validate


def recipe_for_project(
    asked: str, kind: Kind | None, settings: Settings, fetching: FetchOptions
) -> RecipeFile:
    """Generate an in-memory recipe for the project `asked`, and report what it assumes."""
    shown = for_display(asked)
    tables, default_kind = _draft_for_build(asked, kind, settings, fetching)
    name = tables["name"]
    # No file has this path. It only distinguishes the failed builds of different projects.
    path = fetching.cache_dir / "drafts" / digest_of(ascii(asked))[:12] / f"{name}.toml"
    table = parse_toml(text_of(tables))
    recipe = convert_strictly(
        table, Recipe, origin=path, code="bad-recipe", page="docs/reference/recipe-format.md"
    )
    validate(recipe)
    assumptions = "; ".join(assumptions_in(tables))
    events.note(f"building {shown} without a recipe, so hipbuild assumes: {assumptions}")
    if existing := _recipe_of_directory(asked, settings):
        argument = as_argument(existing.path)
        rebuild = build_command(existing.recipe.kind, argument, settings.arch)
        events.warn(f"{argument} is a recipe for {shown}, but is not used; to use it: {rebuild}")
        return RecipeFile(path, recipe)
    command = ["hipbuild", "recipe", "new", shown]
    if recipe.kind != default_kind:
        command += ["--kind", recipe.kind]
    if settings.python:
        command += ["--python", settings.python]
    output = f"{name}.toml"
    if os.path.lexists(output):
        output = f"{name}-draft.toml"
        command += ["--output", output]
    events.note(f"to keep this draft as {output}, or to change it: {shlex.join(command)}")
    return RecipeFile(path, recipe)


def _recipe_of_directory(asked: str, settings: Settings) -> RecipeFile | None:
    """Return a recipe in or near the directory `asked` that has that directory as its source."""
    if not os.path.isdir(asked):  # noqa: PTH112
        return None
    directory = Path(asked).resolve()
    for file in nearby_recipes(settings, directory, directory.parent):
        source = file.recipe.source.path
        if source and os.path.realpath(file.locate(source)) == str(directory):
            return file
    return None


def _draft_for_build(
    asked: str, kind: Kind | None, settings: Settings, fetching: FetchOptions
) -> tuple[Tables, Kind]:
    """Return a generated recipe's tables, and the kind that `recipe new` would default to.

    The result is cached for an sdist, so that a repeated build does not unpack the sdist again.
    """
    value_cache = ValueCache(private_path(fetching.cache_dir) / "memo", read_only=fetching.dry_run)
    # A new installation of hipbuild may draft differently.
    own_times = sorted(path.stat().st_mtime_ns for path in Path(__file__).parent.glob("*.*"))
    key = ("draft", asked, kind, own_times)
    sha256 = known_sdist(asked, settings, fetching)
    if cached := sha256 and value_cache.get(*key, sha256):
        tables, default_kind = json.loads(cached)
        return tables, default_kind
    shown = for_display(asked)
    with surveyed(asked, settings, fetching) as project:
        survey = project.survey
        default_kind = _choose_kind(survey, None, shown)
        kind = _choose_kind(survey, kind, shown)
        _check_has_gpu_code(survey, kind, shown)
        tables = draft_tables(survey, kind, project.source)
    if project.source.pypi:
        value_cache.put(*key, project.source.sha256, value=json.dumps([tables, default_kind]))
    return tables, default_kind


def write_draft(
    asked: str,
    output: Path | None,
    settings: Settings,
    fetching: FetchOptions,
    *,
    kind: Kind | None,
    index: str | None,
) -> tuple[Path, str]:
    """Generate a recipe and write it to a file, except in a dry run. Return its path and text."""
    with surveyed(asked, settings, fetching) as project:
        survey, source = project.survey, project.source
        path = output or Path.cwd() / f"{survey.name}.toml"
        if os.path.lexists(path):
            hint = "specify another file with --output"
            raise InputError("name-clash", f"{path} already exists", hint=hint)
        if source.path:
            relative = os.path.relpath(Path(source.path).resolve(), path.parent.resolve())
            source = msgspec.structs.replace(source, path=relative)
        elif source.git:
            source = msgspec.structs.replace(source, git=without_passwords(source.git))
        tables = draft_tables(survey, _choose_kind(survey, kind, for_display(asked)), source)
    if index and tables["kind"] != "wheel":
        raise InputError("bad-usage", f"{asked} is not a Python package", hint="leave out --index")
    if index:
        is_directory = "/" in index and "://" not in index
        location = f"./{os.path.relpath(index, path.parent)}" if is_directory else redact(index)
        tables["wheel"]["index"] = location
    text = text_of(tables)
    if not fetching.dry_run:
        files.write_atomically(path, text.encode())
    return path, text


def _choose_kind(survey: Survey, requested: Kind | None, shown: str) -> Kind:
    """Return the kind of artifact to build, or raise if the project cannot produce it."""
    if not (survey.is_python_package or survey.has_native_build):
        raise _unknown_project_error(survey, shown)
    if requested == "wheel" and not survey.is_python_package:
        hint = f"build its programs with: hipbuild binary {shlex.quote(shown)}"
        raise InputError("wrong-kind", f"{shown} is not a Python package", hint=hint)
    if requested == "binary" and not survey.has_native_build:
        message = f"{shown} is a Python package, and has no CMakeLists.txt or Makefile"
        hint = f"build it with: hipbuild wheel {shlex.quote(shown)}"
        raise InputError("wrong-kind", message, hint=hint)
    return requested or ("wheel" if survey.is_python_package else "binary")


def _unknown_project_error(survey: Survey, shown: str) -> InputError:
    if system := survey.unsupported_build_system:
        message = f"{shown} is built with {system}, which hipbuild does not support"
        hint = (
            "hipbuild runs CMake, make and Python build backends. Add a Makefile that runs the "
            f"project's build, and then draft a recipe: hipbuild recipe new {shlex.quote(shown)}"
        )
        return InputError("unknown-project", message, hint=hint)
    message = (
        f"{shown} has no setup.py, CMakeLists.txt or Makefile, "
        "and no pyproject.toml with [build-system] or [project]"
    )
    hint = "specify the directory that has one; in a repository, add #subdirectory=DIRECTORY"
    if survey.subprojects:
        hint += f". These have one: {format_list(survey.subprojects)}"
    return InputError("unknown-project", message, hint=hint)


def _check_has_gpu_code(survey: Survey, kind: Kind, shown: str) -> None:
    """Raise if building the project certainly cannot produce code for an AMD GPU."""
    override = f"if that is wrong, write a recipe: hipbuild recipe new {shlex.quote(shown)}"
    install = f"install it with pip or uv; {override}"
    if kind == "wheel" and survey.python.is_pure:
        message = f"{shown} has nothing to compile: its build makes a pure Python wheel"
        if survey.has_cuda or survey.may_have_hip:
            message += ", and only copies the GPU sources"
        raise InputError("no-gpu-code", message, hint=install)
    if survey.may_have_hip:
        return
    if survey.has_cuda:
        raise InputError(
            "cuda-only",
            f"{shown} supports only CUDA: none of its files mention HIP or ROCm",
            hint=f"look for a ROCm fork, or port it with hipify-perl; {override}",
        )
    if "CUDAExtension" in survey.python.text and not survey.has_sources:
        raise InputError(
            "no-gpu-code",
            f"{shown} is incomplete: the sources of its extension are missing",
            hint="build it from the project's repository: hipbuild wheel git+URL@REF",
        )
    message = f"{shown} has no GPU code to compile: no HIP or CUDA source, and no rule to build one"
    raise InputError("no-gpu-code", message, hint=install)
