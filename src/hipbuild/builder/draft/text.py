"""Turn a project's `Survey` into a generated recipe, as TOML and as a list of assumptions."""

from collections.abc import Iterator
from typing import Any

import msgspec
import tomlkit

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.builder.draft.survey import Survey
from hipbuild.recipe.model import Kind, Source

Tables = dict[str, Any]

_COMMENTS = {
    "requires": "Guessed from the project's build files and includes.",
    "verify": "Each pattern must match a file with device code. Narrow it once you have a build.",
}
_FOR_A_PATH = "To share the recipe, replace path with git and ref."
_PASSED_AS = {"define": "CMake gets", "env": "the build gets", "variables": "make gets"}
# A recipe without any `requires` is built without ROCm, so hipRTC projects need this.
_ANY_HIP = ">=5"


def draft_tables(survey: Survey, kind: Kind, source: Source) -> Tables:
    """Return the contents of a generated recipe for the surveyed project, as nested dicts."""
    steps = _wheel_tables(survey) if kind == "wheel" else _binary_tables(survey)
    return {
        "schema": 1,
        "name": survey.name,
        "kind": kind,
        "source": msgspec.to_builtins(source),
        "requires": {
            "hip": _ANY_HIP if survey.compiles_at_run_time else "",
            "components": survey.components,
            "torch": kind == "wheel" and survey.uses_torch,
        },
        **steps,
        "verify": {"device-code": "jit" if survey.compiles_at_run_time else ["*"]},
    }


def text_of(tables: Tables) -> str:
    """Format a generated recipe as TOML, with comments for the person who will edit it."""
    document = tomlkit.document()
    comments = _COMMENTS | ({"source": _FOR_A_PATH} if "path" in tables["source"] else {})
    for name, value in tables.items():
        if not isinstance(value, dict):
            document[name] = value
            continue
        filled = {key: each for key, each in value.items() if each}
        if filled or name in ("cmake", "make"):  # Even an empty table enables the step.
            document[name] = _section(filled, comments.get(name))
    text = document.as_string()
    if text != text.encode(errors="replace").decode():
        message = "the project's path or --index is not valid UTF-8, which a recipe requires"
        raise InputError("bad-path", message, hint="rename it, or specify a symlink to it")
    return text


def assumptions_in(tables: Tables) -> Iterator[str]:
    """Yield a short phrase for each guess in a generated recipe, to show to the user."""
    requires, source = tables["requires"], tables["source"]
    if pin := source.get("pypi") or source.get("commit"):
        yield f"the source is {pin}"
    if "path" in source and "subdirectory" in source:
        yield f"the source is all of {source['path']}, since the build uses files from there"
    if tables["kind"] == "wheel":
        against = ", against your torch" if requires["torch"] else ""
        yield f"the project's build backend makes a wheel{against}"
        if undeclared := tables["wheel"]["requires"]:
            yield f"the build also requires {', '.join(undeclared)}"
        if tables["wheel"]["fake-cuda"]:
            yield "setup.py needs to see a CUDA toolkit, and gets a fake one"
    else:
        yield f"{'CMake' if 'cmake' in tables else 'make'} builds the project"
        programs = tables["binary"]["files"].get("bin")
        yield (
            f"the programs are {', '.join(programs)}"
            if programs
            else "the build installs the programs"
        )
    yield f"the project needs {', '.join(['HIP', *requires['components']])} from ROCm"
    if tables["verify"]["device-code"] == "jit":
        yield "the kernels are compiled at run time"
    for step in ("cmake", "make", "wheel"):
        for key, phrase in _PASSED_AS.items():
            if values := tables.get(step, {}).get(key):
                pairs = (f"{name}={tomlkit.item(x).as_string()}" for name, x in values.items())
                yield f"{phrase} {', '.join(pairs)}"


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


def _wheel_tables(survey: Survey) -> Tables:
    uses_torch = survey.uses_torch
    wheel = {
        "requires": survey.python.undeclared_requirements(),
        "define": survey.cmake.defines(uses_torch=uses_torch),
        "env": survey.python.variables(uses_torch=uses_torch),
        "fake-cuda": uses_torch and survey.python.requires_cuda_toolkit,
    }
    return {"wheel": wheel}


def _binary_tables(survey: Survey) -> Tables:
    steps: Tables
    if survey.cmake.top:
        steps = {"cmake": {"define": survey.cmake.defines(uses_torch=survey.uses_torch)}}
        installs = survey.cmake.has_install_step
        programs = [f"{{build}}/**/{name}" for name in survey.cmake.programs]
    else:
        variables = survey.makefile.variables()
        if name := survey.makefile.prefix_variable:
            variables[name] = "{prefix}"
        installs = bool(name)
        steps = {"make": {"goals": ["install"] if installs else [], "variables": variables}}
        programs = survey.makefile.programs
    if not (installs or programs):
        events.warn("found no install step and no programs in the project: fill in binary.files")
    files = {} if installs else {"bin": programs or ["the-program"]}
    return {**steps, "binary": {"files": files}}
