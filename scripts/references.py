"""The parts of docs/reference/ that are made from the code.

A page calls one of these functions in a cog comment, and `make references` puts what it prints
after that comment.
"""

import ast
import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import click

import hipbuild
from hipbuild.base.settings.model import FORMS, Settings
from hipbuild.base.wording import size_text
from hipbuild.checks.table import CheckRow
from hipbuild.cli.app import app
from hipbuild.gpu.targets.catalog import processors
from hipbuild.recipe.lookup import load_recipe, recipe_paths
from hipbuild.recipe.model import Recipe, Source
from hipbuild.rocm.explain.tables import load_tables
from hipbuild.rocm.toolchain.debian.pins import load_pins

_PUBLIC_NAMES: list[str] = vars(hipbuild)["__all__"]
_AFTER_A_FAILURE = {
    "refuse": "refused",
    "refuse any": "refused, by `index add` too",
    "withdraw": "withdrawn",
    "report": "held",
    "warn": "published, with a warning",
}


def commands() -> None:
    """Print a list of all commands, and then each one's help."""
    found = dict(_commands_in(app, "hipbuild"))
    rows = [
        (f"[`{name.partition(' ')[2]}`](#{name.replace(' ', '-')})", _first_sentence(command))
        for name, command in found.items()
    ]
    _print_table(("command", "what it does"), rows)
    for name, command in found.items():
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        print(f"\n## {name}\n\n```text\n{' '.join([name, *arguments])}\n```\n")
        print(_with_code_marked(inspect.cleandoc(command.help or "")), end="\n\n")
        _print_flags(command)
        print(f"Example: `{str(command.epilog).removeprefix('Example: ')}`")


def settings() -> None:
    """Print each setting with its docstring, which must not be missing."""
    docstrings = _docstrings_of_fields(Settings)
    defaults = {field.name: field.default for field in dataclasses.fields(Settings)}
    rows = []
    for name, form in FORMS.items():
        if name not in docstrings:
            raise SystemExit(f"give the setting {name} a docstring in base/settings/model.py")
        sentences = [docstrings[name]]
        if defaults[name] not in (None, (), dataclasses.MISSING):
            sentences.append(f"The default is `{json.dumps(defaults[name])}`.")
        if not form.from_variable:
            sentences.append("It has no variable.")
        rows.append((f"`{name.replace('_', '-')}`", " ".join(sentences)))
    _print_table(("setting", "meaning"), rows)


def checks(table: str) -> None:
    """Print the checks of one list in checks/table.py."""
    listed: list[CheckRow[Any]] = getattr(inspect.getmodule(CheckRow), table)
    rows = [
        (f"`{row.name}`", str(inspect.getdoc(row.run)), _AFTER_A_FAILURE[row.on_failure])
        for row in listed
    ]
    _print_table(("check", "what it does", "a build that fails it is"), rows)


def gpus() -> None:
    """Print each processor with its products."""
    rows = [
        (
            f"`{name}`",
            ", ".join(entry.products),
            str(entry.wavefront),
            _code_list(entry.features),
            _code_list([entry.generic]),
            _code_list([entry.sibling]),
        )
        for name, entry in processors().items()
        if not name.endswith("-generic")
    ]
    _print_table(("target", "GPUs", "wavefront", "features", "generic target", "sibling"), rows)


def components() -> None:
    """Print what each component of the managed ROCm adds to the download."""
    pins = load_pins()
    compiler = set(pins.compiler)

    def size(names: Iterable[str]) -> str:
        return size_text(sum(pins.packages[name].size for name in names))

    rows = [
        (
            f"`{name}`",
            size(set(pins.packages_for([name])) - compiler),
            size(set(pins.packages_for([name], runtime=True)) - compiler),
        )
        for name in pins.components
    ]
    print(f"The compiler of ROCm {pins.rocm}, with ccache, is a download of {size(compiler)}.\n")
    _print_table(("component", "adds to the download", "with `--runtime`"), rows)


def failures() -> None:
    """Print the kinds of failure that `explain` knows, by the stage at which they happen."""
    stages = groupby(load_tables().failure, key=lambda failure: failure.stage)
    rows = [(stage, _code_list(each.kind for each in kinds)) for stage, kinds in stages]
    _print_table(("stage", "kinds"), rows)


def recipes() -> None:
    """Print a list of the built-in recipes."""
    rows = [
        (f"[{each.name}](#{each.name.replace('.', '')})", each.kind, each.description)
        for each in (load_recipe(str(path)).recipe for path in recipe_paths(()))
    ]
    _print_table(("recipe", "kind", "what it is"), rows)


def recipe(name: str) -> None:
    """Print what a built-in recipe states, and its options."""
    model = load_recipe(name).recipe
    versions = [model.source.version, *model.versions]
    facts = {
        "Other names": _code_list(model.aliases),
        "Source": _source_of(model.source),
        "Versions for `--ref`, the default first": _code_list(versions),
        "Needs": ", ".join(_needs_of(model)),
        "Its own checks": _code_list(check.name for check in model.check),
    }
    print("\n".join(f"- **{label}:** {text}" for label, text in facts.items() if text))
    if model.options:
        print()
        rows = [
            (f"`{key}`", f"`{json.dumps(option.default)}`", option.help)
            for key, option in model.options.items()
        ]
        _print_table(("option", "default", "meaning"), rows)


def functions() -> None:
    """Print the signature and the docstring of each function of the Python API."""
    for name in _PUBLIC_NAMES:
        if inspect.isfunction(function := getattr(hipbuild, name)):
            signature = inspect.signature(function)
            plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
            call = textwrap.fill(f"{name}{inspect.Signature(plain)}", 100, subsequent_indent="    ")
            print(f"### {name}\n\n```text\n{call}\n```\n")
            print(inspect.getdoc(function), end="\n\n")


def results() -> None:
    """Print the attributes of each class that the Python API returns."""
    classes = [getattr(hipbuild, name) for name in _PUBLIC_NAMES]
    rows = [
        (f"`{each.__name__}`", _code_list(_attributes_of(each)))
        for each in classes
        if inspect.isclass(each) and not issubclass(each, Exception)
    ]
    _print_table(("class", "attributes"), rows)


def _commands_in(command: click.Command, name: str) -> Iterator[tuple[str, click.Command]]:
    if isinstance(command, click.Group):
        for word, child in command.commands.items():
            yield from _commands_in(child, f"{name} {word}")
    elif not command.hidden:
        yield name, command


def _first_sentence(command: click.Command) -> str:
    return _with_code_marked(command.get_short_help_str(limit=200))


def _print_flags(command: click.Command) -> None:
    """Print a command's flags. One that has most of `wheel`'s only names those."""
    flags, wheel = _flags_of(command), app.commands["wheel"]
    shared = [flag for flag in flags if flag in _flags_of(wheel)]
    is_like_wheel = command is not wheel and len(shared) > len(_flags_of(wheel)) / 2
    own = [flag for flag in flags if not (is_like_wheel and flag in shared)]
    if own:
        _print_table(("flag", "meaning"), own)
        print()
    if is_like_wheel:
        names = _code_list(re.findall(r"--[\w-]+", spelling)[0] for spelling, _ in shared)
        print(f"It takes these flags of [`wheel`](#hipbuild-wheel): {names}.\n")


def _flags_of(command: click.Command) -> list[tuple[str, str]]:
    context = click.Context(command)
    options = [each for each in command.params if isinstance(each, click.Option)]
    records = [
        each.get_help_record(context) for each in options if each.name not in ("json", "verbose")
    ]
    return [
        (_spelling_of(spelling), _with_code_marked(text))
        for spelling, text in filter(None, records)
    ]


def _spelling_of(spelling: str) -> str:
    """Spell out `--flag A|B`, since GitHub and MkDocs escape a bar in a table differently."""
    flag, _, choices = spelling.replace("INTEGER RANGE", "N").rpartition(" ")
    if "|" not in choices:
        return f"`{flag} {choices}`".replace("` ", "`")
    return " or ".join(f"`{flag} {choice}`" for choice in choices.strip("[]").split("|"))


def _with_code_marked(help_text: str) -> str:
    """Turn the plain text of --help into Markdown."""
    text = re.sub(r"; \d+<=x<=\d+", "", help_text)
    text = re.sub(r"\s*\[(\d+)<=x<=(\d+)\]", r" It is from \1 to \2.", text)
    text = re.sub(r"\s*\[default: (.*?)\]", r" Default: \1.", text)
    text = re.sub(r"\s*\[required\]", " It is required.", text)
    code = r"(`[^`]*`)|(?<!\w)'([^']+)'|(--[a-z][a-z-]*|(?:pypi:|git\+|\./)[^\s,]*[\w\]])"
    return re.sub(code, lambda found: found[1] or f"`{found[2] or found[3]}`", text)


def _docstrings_of_fields(model: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = text
    return docstrings


def _attributes_of(model: type) -> list[str]:
    properties = [name for name, value in vars(model).items() if isinstance(value, property)]
    return [name for name in (*inspect.get_annotations(model), *properties) if name[0] != "_"]


def _source_of(source: Source) -> str:
    if source.pypi:
        return f"the sdist of `{source.pypi}`, pinned by its sha256"
    if source.git:
        return f"<{source.git}>, pinned by its commit"
    return f"`{Path(str(source.path)).relative_to('..')}` in hipbuild itself"


def _needs_of(model: Recipe) -> Iterator[str]:
    requires = model.requires
    if requires.torch:
        yield "a ROCm torch"
    if requires.hip:
        yield f"HIP `{requires.hip}`"
    if requires.gcc:
        yield f"GCC {requires.gcc} or later"
    yield from (f"`{name}`" for name in requires.components)


def _code_list(words: Iterable[str | None]) -> str:
    return ", ".join(f"`{word}`" for word in words if word)


def _print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for row in rows:
        print(f"| {' | '.join(' '.join(cell.split()) for cell in row)} |")
