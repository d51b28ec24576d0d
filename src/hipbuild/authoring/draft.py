"""`recipe new`: a first recipe for a checkout."""

import os
from pathlib import Path
from typing import Any

import tomlkit

from hipbuild.authoring.survey import Survey
from hipbuild.base import events, files
from hipbuild.base.errors import InputError
from hipbuild.base.redaction import redact

_Tables = dict[str, dict[str, Any]]

_COMMENTS = {
    "source": "To share the recipe, replace path by git and ref.",
    "requires": "Guessed from the names in its build files and includes.",
    "verify": "Each pattern must match a file with device code. Narrow it once you have a build.",
}


def write_draft(
    checkout: Path, output: Path | None, *, index: str | None, dry_run: bool
) -> tuple[Path, str]:
    """Write a first recipe for `checkout`. Return where it is, or would be, and its text."""
    if not checkout.is_dir():
        raise InputError(
            "bad-path", f"{checkout} is not a folder", hint="name a project's checkout"
        )
    survey = Survey(checkout)
    path = output or Path.cwd() / f"{survey.name}.toml"
    if os.path.lexists(path):
        raise InputError(
            "name-clash", f"{path} is there already", hint="name another with --output"
        )
    kind = "wheel" if survey.is_python_package else "binary"
    tables = _for_wheel(survey) if kind == "wheel" else _for_binary(survey)
    if index and kind != "wheel":
        raise InputError("bad-usage", f"{checkout} is no Python package", hint="leave out --index")
    if index:
        is_folder = "/" in index and "://" not in index
        location = f"./{os.path.relpath(index, path.parent)}" if is_folder else redact(index)
        tables["wheel"]["index"] = location
    document = tomlkit.document()
    document.update({"schema": 1, "name": survey.name, "kind": kind})
    source = {"path": os.path.relpath(checkout.resolve(), path.parent.resolve())}
    requires = {"components": survey.components, "torch": kind == "wheel" and survey.uses_torch}
    tables = {"source": source, "requires": requires, **tables}
    for name, table in tables.items():
        filled = {key: value for key, value in table.items() if value}
        # An empty [cmake] or [make] still means that the step runs.
        if filled or name in ("cmake", "make"):
            document[name] = _section(filled, _COMMENTS.get(name))
    text = document.as_string()
    if text != text.encode(errors="replace").decode():
        message = "a recipe is UTF-8, and the checkout's path or --index is not"
        raise InputError("bad-path", message, hint="rename that, or name a link to it")
    if not dry_run:
        files.write_atomically(path, text.encode())
    return path, text


def _section(values: dict[str, Any], comment: str | None) -> Any:
    section = tomlkit.table()
    if comment:
        section.add(tomlkit.comment(comment))
    for key, value in values.items():
        if isinstance(value, dict):
            inline = tomlkit.inline_table()
            inline.update(value)
            section[key] = inline
        else:
            section[key] = value
    return section


def _for_wheel(survey: Survey) -> _Tables:
    return {"wheel": {"define": survey.cmake_defines()}, "verify": {"device-code": ["*.so*"]}}


def _for_binary(survey: Survey) -> _Tables:
    steps: _Tables
    if survey.cmake_lists:
        steps = {"cmake": {"define": survey.cmake_defines()}}
        installs = survey.cmake_installs
        programs = [f"{{build}}/**/{name}" for name in survey.cmake_programs]
    elif survey.makefile:
        variables, installs = survey.make_variables(), False
        if name := survey.make_prefix_name:
            variables[name], installs = "{prefix}", True
        steps = {"make": {"goals": ["install"] if installs else [], "variables": variables}}
        programs = survey.make_programs
    else:
        raise InputError(
            "unknown-project",
            f"{survey.folder} has no setup.py, CMakeLists.txt or Makefile, "
            "and no pyproject.toml with [build-system] or [project]",
            hint="name the folder that has one",
        )
    if not (installs or programs):
        events.warn("it has no install step, and its programs cannot be told: fill in binary.files")
    listed = {} if installs else {"bin": programs or ["the-program"]}
    return {**steps, "binary": {"files": listed}, "verify": {"device-code": ["*"]}}
