"""Draft a recipe for one build, or write it for the user to keep."""

import os
import shlex
from pathlib import Path

import msgspec

from hipbuild.base import events, files
from hipbuild.base.errors import InputError
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import for_display, redact, without_passwords
from hipbuild.base.settings.model import Settings
from hipbuild.base.toml import convert_strictly, parse_toml
from hipbuild.builder.draft.project import surveyed
from hipbuild.builder.draft.survey import Survey
from hipbuild.builder.draft.text import assumptions_in, draft_tables, text_of
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.recipe.lookup import RecipeFile
from hipbuild.recipe.model import Kind, Recipe
from hipbuild.recipe.validate import validate


def recipe_for_project(
    asked: str, kind: Kind | None, settings: Settings, fetching: FetchOptions
) -> RecipeFile:
    """Draft the recipe for a build that has none, and say what it assumes. No file is written."""
    shown = for_display(asked)
    with surveyed(asked, settings, fetching) as project:
        _refuse_without_hip(project.survey, shown)
        tables = draft_tables(
            project.survey, _kind_for(project.survey, kind, shown), project.source
        )
    name = tables["name"]
    # The path tells one project's failed builds from another's.
    path = fetching.cache_dir / "drafts" / digest_of(ascii(asked))[:12] / f"{name}.toml"
    table = parse_toml(text_of(tables))
    recipe = convert_strictly(
        table, Recipe, origin=path, code="bad-recipe", page="docs/reference/recipe-format.md"
    )
    validate(recipe)
    events.note(f"{shown} has no recipe, so hipbuild assumes: {'; '.join(assumptions_in(tables))}")
    keep = ["hipbuild", "recipe", "new", shown]
    if recipe.kind != _kind_for(project.survey, None, shown):
        keep += ["--kind", recipe.kind]
    if settings.python:
        keep += ["--python", settings.python]
    events.note(f"to keep this draft as {name}.toml, or to change it: {shlex.join(keep)}")
    return RecipeFile(path, recipe)


def write_draft(
    asked: str,
    output: Path | None,
    settings: Settings,
    fetching: FetchOptions,
    *,
    kind: Kind | None,
    index: str | None,
) -> tuple[Path, str]:
    """Write a first recipe for a project. Return where it is, or would be, and its text."""
    with surveyed(asked, settings, fetching) as project:
        survey, source = project.survey, project.source
        path = output or Path.cwd() / f"{survey.name}.toml"
        if os.path.lexists(path):
            message = f"{path} is there already"
            raise InputError("name-clash", message, hint="name another with --output")
        if source.path:
            relative = os.path.relpath(Path(source.path).resolve(), path.parent.resolve())
            source = msgspec.structs.replace(source, path=relative)
        elif source.git:
            source = msgspec.structs.replace(source, git=without_passwords(source.git))
        tables = draft_tables(survey, _kind_for(survey, kind, for_display(asked)), source)
    if index and tables["kind"] != "wheel":
        raise InputError("bad-usage", f"{asked} is no Python package", hint="leave out --index")
    if index:
        is_folder = "/" in index and "://" not in index
        location = f"./{os.path.relpath(index, path.parent)}" if is_folder else redact(index)
        tables["wheel"]["index"] = location
    text = text_of(tables)
    if not fetching.dry_run:
        files.write_atomically(path, text.encode())
    return path, text


def _kind_for(survey: Survey, asked: Kind | None, shown: str) -> Kind:
    has_own_build = bool(survey.cmake_lists or survey.makefile)
    if not (survey.is_python_package or has_own_build):
        raise InputError(
            "unknown-project",
            f"{shown} has no setup.py, CMakeLists.txt or Makefile, "
            "and no pyproject.toml with [build-system] or [project]",
            hint="name the folder that has one; in a repository, add #subdirectory=FOLDER",
        )
    if asked == "wheel" and not survey.is_python_package:
        hint = f"build its programs with: hipbuild binary {shlex.quote(shown)}"
        raise InputError("wrong-kind", f"{shown} is no Python package", hint=hint)
    if asked == "binary" and not has_own_build:
        hint = f"build it with: hipbuild wheel {shlex.quote(shown)}"
        raise InputError("wrong-kind", f"{shown} is a Python package, with no programs", hint=hint)
    return asked or ("wheel" if survey.is_python_package else "binary")


def _refuse_without_hip(survey: Survey, shown: str) -> None:
    if survey.may_have_hip:
        return
    own = f"if that is wrong, give it a recipe: hipbuild recipe new {shlex.quote(shown)}"
    if survey.has_cuda:
        raise InputError(
            "cuda-only",
            f"{shown} is for CUDA only: none of its files names HIP or ROCm",
            hint=f"look for a fork for ROCm, or port it with hipify-perl; {own}",
        )
    raise InputError(
        "no-gpu-code",
        f"{shown} has no GPU code to compile: no HIP or CUDA source, and no build rule for one",
        hint=f"install it as it is, with pip or uv; {own}",
    )
