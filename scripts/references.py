"""The parts of the manual that are generated from the code.

A page calls one of these functions in a cog comment, and `make references` inserts its output
after that comment.
"""

import ast
import dataclasses
import inspect
import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import click

import hipbuild
from hipbuild.base.settings.model import FORMS, Settings
from hipbuild.base.wording import format_size
from hipbuild.checks.table import CheckRow
from hipbuild.cli.app import app
from hipbuild.gpu.targets.catalog import processors
from hipbuild.recipe.lookup import load_recipe
from hipbuild.recipe.model import Recipe, Source
from hipbuild.rocm.explain.tables import load_tables
from hipbuild.rocm.toolchain.debian.pins import load_pins

_PUBLIC_NAMES: list[str] = vars(hipbuild)["__all__"]
_AFTER_A_FAILURE = {
    "refuse": "rejected",
    "refuse any": "rejected",
    "withdraw": "withdrawn",
    "report": "held",
    "warn": "warning",
}
_SHARED_BY = 3  # An option that this many commands have in common is described only once.


class _Option(NamedTuple):
    flag: str
    usage: str
    help: str


def commands() -> None:
    """Print the options that several commands share, and then the help of each command."""
    found = dict(_commands_in(app, "hipbuild"))
    uses = Counter(option for command in found.values() for option in _options_of(command))
    shared: dict[str, _Option] = {}
    for option, count in uses.most_common():
        if count >= _SHARED_BY:
            shared.setdefault(option.flag, option)

    print("## Shared options\n")
    _print_options(option for _, option in sorted(shared.items()))
    for name, command in found.items():
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        example = str(command.epilog).removeprefix("Example: ")
        print(f"## {name}\n")
        if arguments:
            print(f"`{' '.join([name, *arguments])}`\n")
        print(_with_code_marked(inspect.cleandoc(command.help or "")), end="\n\n")
        print(f"```text\n{example}\n```\n")
        options = _options_of(command)
        _print_options(option for option in options if option not in shared.values())
        if flags := [option.flag for option in options if option in shared.values()]:
            print(f"[Shared options](#shared-options): {_code_list(flags)}.\n")


def settings() -> None:
    """Print each setting with its docstring, which must not be missing."""
    docstrings = _docstrings_of_fields(Settings)
    defaults = {field.name: field.default for field in dataclasses.fields(Settings)}
    for name, form in FORMS.items():
        if name not in docstrings:
            raise SystemExit(f"give the setting {name} a docstring in base/settings/model.py")
        sentences = [docstrings[name]]
        if defaults[name] not in (None, (), dataclasses.MISSING):
            sentences.append(f"Default: `{json.dumps(defaults[name])}`.")
        if not form.from_variable:
            sentences.append("It has no environment variable.")
        _print_item(f"`{name.replace('_', '-')}`", " ".join(sentences))


def checks(table: str) -> None:
    """Print the checks of one list in checks/table.py, each with its docstring's summary."""
    listed: list[CheckRow[Any]] = getattr(inspect.getmodule(CheckRow), table)
    rows = [
        (f"`{row.name}`", _summary_of(row.run), _AFTER_A_FAILURE[row.on_failure]) for row in listed
    ]
    _print_table(("Check", "What it does", "On failure"), rows)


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
    _print_table(("Target", "GPUs", "Wavefront", "Features", "Generic target", "Sibling"), rows)


def components() -> None:
    """Print what each component of the managed ROCm adds to the download."""
    pins = load_pins()
    compiler = set(pins.compiler)

    def size(names: Iterable[str]) -> str:
        return format_size(sum(pins.packages[name].size for name in names))

    sizes = (
        f"`{name}` ({size(set(pins.packages_for([name])) - compiler)})" for name in pins.components
    )
    print(",\n".join(sizes) + ".")


def failures() -> None:
    """Print the kinds of failure that `explain` knows, by the stage at which they happen."""
    stages = groupby(load_tables().failure, key=lambda failure: failure.stage)
    rows = [(stage, _code_list(each.kind for each in kinds)) for stage, kinds in stages]
    _print_table(("Stage", "Kinds"), rows)


def recipe(name: str) -> None:
    """Print a built-in recipe's description, sources, requirements and options."""
    model = load_recipe(name).recipe
    facts = {
        "Aliases": _code_list(model.aliases),
        "Source": _source_of(model.source),
        "Versions": _code_list([model.source.version, *model.versions]),
        "Requires": ", ".join(_needs_of(model)),
        "Checks": _code_list(check.name for check in model.check),
    }
    print(f"{model.description}.\n")
    for label, text in facts.items():
        if text:
            _print_item(label, text)
    for key, option in model.options.items():
        _print_item(f"`-o {key}={json.dumps(option.default)}`", option.help)


def functions() -> None:
    """Print the signature and the docstring of each function of the Python API."""
    for name in _PUBLIC_NAMES:
        if inspect.isfunction(function := getattr(hipbuild, name)):
            signature = inspect.signature(function)
            plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
            call = textwrap.fill(f"{name}{inspect.Signature(plain)}", 100, subsequent_indent="    ")
            print(f"```text\n{call}\n```\n")
            print(inspect.getdoc(function), end="\n\n")


def results() -> None:
    """Print the attributes of each class that the Python API returns."""
    classes = [getattr(hipbuild, name) for name in _PUBLIC_NAMES]
    rows = [
        (f"`{each.__name__}`", _code_list(_attributes_of(each)))
        for each in classes
        if inspect.isclass(each) and not issubclass(each, Exception)
    ]
    _print_table(("Class", "Attributes"), rows)


def _commands_in(command: click.Command, name: str) -> Iterator[tuple[str, click.Command]]:
    if isinstance(command, click.Group):
        for word, child in command.commands.items():
            yield from _commands_in(child, f"{name} {word}")
    elif not command.hidden:
        yield name, command


def _summary_of(function: object) -> str:
    return str(inspect.getdoc(function)).partition("\n\n")[0]


def _options_of(command: click.Command) -> list[_Option]:
    """Return a command's options, without the two that every command has."""
    context = click.Context(command)
    options = []
    for parameter in command.params:
        if not isinstance(parameter, click.Option) or parameter.name in ("json", "verbose"):
            continue
        if record := parameter.get_help_record(context):
            usage, text = record
            flag = max(parameter.opts, key=len)
            options.append(_Option(flag, usage, text))
    return options


def _print_options(options: Iterable[_Option]) -> None:
    listed = list(options)
    for option in listed:
        _print_item(f"`{option.usage}`", _with_code_marked(option.help))
    if listed:
        print()


def _with_code_marked(help_text: str) -> str:
    """Turn the plain text of --help into Markdown."""
    text = re.sub(r"\s*\[default: (.*?)\]", r" Default: \1.", help_text)
    text = re.sub(r"\s*\[required\]", " Required.", text)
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
        return f"`pypi:{source.pypi}`"
    if source.git:
        return f"<{source.git}>"
    return f"`{Path(str(source.path)).relative_to('..')}` in hipbuild"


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


def _print_item(term: str, text: str) -> None:
    print(f"- {term}: {' '.join(text.split())}")


def _print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for row in rows:
        print(f"| {' | '.join(' '.join(cell.split()) for cell in row)} |")
