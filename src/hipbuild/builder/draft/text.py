"""A draft's tables, as guessed from a survey; their text; and what they assume, in words."""

from collections.abc import Iterator
from typing import Any

import msgspec
import tomlkit

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.builder.draft.survey import Survey
from hipbuild.recipe.model import Kind, Source

_Tables = dict[str, Any]

_COMMENTS = {
    "requires": "Guessed from the names in its build files and includes.",
    "verify": "Each pattern must match a file with device code. Narrow it once you have a build.",
}
_FOR_A_PATH = "To share the recipe, replace path by git and ref."
_PASSED_AS = {"define": "CMake gets", "env": "its build gets", "variables": "make gets"}


def draft_tables(survey: Survey, kind: Kind, source: Source) -> _Tables:
    """Return the keys and tables of a first recipe."""
    steps = _for_wheel(survey) if kind == "wheel" else _for_binary(survey)
    return {
        "schema": 1,
        "name": survey.name,
        "kind": kind,
        "source": msgspec.to_builtins(source),
        "requires": {
            "components": survey.components,
            "torch": kind == "wheel" and survey.uses_torch,
        },
        **steps,
        "verify": {"device-code": "jit" if survey.compiles_at_run_time else ["*"]},
    }


def text_of(tables: _Tables) -> str:
    """Return a draft as TOML, with comments for the person who takes it over."""
    document = tomlkit.document()
    comments = _COMMENTS | ({"source": _FOR_A_PATH} if "path" in tables["source"] else {})
    for name, value in tables.items():
        if not isinstance(value, dict):
            document[name] = value
            continue
        filled = {key: each for key, each in value.items() if each}
        if filled or name in ("cmake", "make"):  # Even an empty one means that the step runs.
            document[name] = _section(filled, comments.get(name))
    text = document.as_string()
    if text != text.encode(errors="replace").decode():
        message = "a recipe is UTF-8, and the project's path or --index is not"
        raise InputError("bad-path", message, hint="rename that, or name a link to it")
    return text


def assumptions_in(tables: _Tables) -> Iterator[str]:
    """Yield each guess of a draft, as a clause."""
    requires, source = tables["requires"], tables["source"]
    if pin := source.get("pypi") or source.get("commit"):
        yield f"the source is {pin}"
    if tables["kind"] == "wheel":
        against = ", against your torch" if requires["torch"] else ""
        yield f"its own backend builds a wheel{against}"
    else:
        yield f"{'CMake' if 'cmake' in tables else 'make'} builds it"
        programs = tables["binary"]["files"].get("bin")
        yield f"its programs are {', '.join(programs)}" if programs else "it installs its programs"
    yield f"of ROCm it needs {', '.join(['HIP', *requires['components']])}"
    if tables["verify"]["device-code"] == "jit":
        yield "its kernels are compiled when it runs"
    for step in ("cmake", "make", "wheel"):
        for key, words in _PASSED_AS.items():
            if values := tables.get(step, {}).get(key):
                pairs = (f"{name}={tomlkit.item(x).as_string()}" for name, x in values.items())
                yield f"{words} {', '.join(pairs)}"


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
    return {"wheel": {"define": survey.cmake_defines(), "env": survey.setup_variables()}}


def _for_binary(survey: Survey) -> _Tables:
    steps: _Tables
    if survey.cmake_lists:
        steps = {"cmake": {"define": survey.cmake_defines()}}
        installs = survey.cmake_installs
        programs = [f"{{build}}/**/{name}" for name in survey.cmake_programs]
    else:
        variables, installs = survey.make_variables(), False
        if name := survey.make_prefix_name:
            variables[name], installs = "{prefix}", True
        steps = {"make": {"goals": ["install"] if installs else [], "variables": variables}}
        programs = survey.make_programs
    if not (installs or programs):
        events.warn("it has no install step, and its programs cannot be told: fill in binary.files")
    listed = {} if installs else {"bin": programs or ["the-program"]}
    return {**steps, "binary": {"files": listed}}
