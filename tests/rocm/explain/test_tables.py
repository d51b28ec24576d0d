"""The tables are consistent, and every command in them can be pasted into a shell."""

import re
import shlex
import subprocess
from string import Formatter

import click
import pytest

from hipbuild.cli.app import app
from hipbuild.recipe.lookup import load_recipe
from hipbuild.rocm.explain.explanation import explain_text
from hipbuild.rocm.explain.tables import load_tables, parse_patterns
from hipbuild.rocm.explain.templates import render
from hipbuild.rocm.explain.variables import with_derived

KINDS = load_tables().failure
ALWAYS_KNOWN = with_derived({}).keys()
# Together, these cases derive every variable.
SITUATIONS = [
    {"target": "gfx1036", "package": "flash_attn", "library": "libhipblas.so.3", "asked": "gfx950"},
    {"package": "llama.cpp", "installer": "uv", "library": "libcuda.so", "asked": "gfx90a;gfx942"},
    {"package": "other", "sdist": "other", "library": "libc10.so", "asked": "gfx1170"},
    {"asked": "gfx1100:xnack+", "component": "hipfft", "module": "yaml"},
]
FACTS = {fact.name for fact in load_tables().fact} | {"beside", "card_index"}


def names_in(template):
    return {name for _, name, _, _ in Formatter().parse(template) if name}


def values_in(pattern):
    return {name.partition("_of_")[0] for name in pattern.regex.groupindex}


def patterns_for(kind):
    return parse_patterns(kind.patterns + kind.rocm_patterns)


def test_no_kind_follows_from_itself():
    order = {kind.kind: kind.follows for kind in KINDS}
    assert len(order) == len(KINDS)

    def depth(kind):  # This would recurse forever if two kinds followed each other.
        return 1 + max(map(depth, order[kind]), default=0)

    assert max(map(depth, order)) > 2


def test_templates_and_conditions_use_only_variables_that_can_be_set():
    derived = {name for situation in SITUATIONS for name in with_derived(situation)}
    for kind in KINDS:
        own = [values_in(pattern) for pattern in patterns_for(kind)]
        possible = derived | FACTS | set().union(*own)
        guards = re.findall(
            r"^if (\w+)(?:=[\w.-]+)?: ", "\n".join(kind.cause + kind.fix), re.MULTILINE
        )
        conditions = {each.partition("=")[0] for each in (*kind.when, *kind.ruled_out_by, *guards)}
        assert conditions - {each.kind for each in KINDS} <= possible, kind.kind
        for templates in (kind.cause, kind.fix):
            assert set().union(*map(names_in, templates)) <= possible, kind.kind
            assert names_in(templates[-1]) <= ALWAYS_KNOWN | set.intersection(*own), kind.kind


def test_each_pattern_of_a_fact_captures_its_value():
    for fact in load_tables().fact:
        for pattern in parse_patterns(fact.patterns):
            assert fact.value or (fact.capture or fact.name) in values_in(pattern), pattern.text


def test_no_pattern_can_take_more_than_linear_time():
    for name, regex in load_tables().values.items():
        assert not re.search(r"[*+]|,\}", re.sub(r"\\.|\[.*?\]", "", regex)), name
    patterns = [pattern for kind in KINDS for pattern in patterns_for(kind)]
    assert [pattern.text for pattern in patterns if pattern.text.count("…") > 2] == []


def commands():
    situations = list(map(with_derived, SITUATIONS))
    for kind in KINDS:
        for template in kind.fix:
            text = re.sub(r"^if [\w=.-]+: ", "", template)
            for situation in situations:
                variables = dict.fromkeys(names_in(text), "x") | situation
                if names_in(text) & {"build", "torch_index"} <= situation.keys():
                    yield from render([text], variables).split("`")[1::2]


def test_each_command_is_valid_shell_without_placeholders():
    script = "\n".join(set(commands()))
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert re.findall(r"\b(?:URL|DIR|NAME|RECIPE|EXE)\b|<[a-z]+>", script) == []


def test_each_hipbuild_command_parses():
    lines = {part for command in commands() for part in command.split(" && ")}
    own = [shlex.split(line)[1:] for line in lines if line.startswith("hipbuild")]
    assert ["binary", "llama.cpp"] in own
    for arguments in own:
        command = app
        while isinstance(command, click.Group):
            command, arguments = command.commands[arguments[0]], arguments[1:]
        command.make_context("hipbuild", list(arguments))
        if command.name in ("wheel", "binary") and not arguments[0].startswith(("pypi:", ".")):
            assert load_recipe(arguments[0]).recipe.kind == command.name


@pytest.mark.parametrize("value", ["a b", "$(touch x)", "a;touch x", "a'b\"c"])
def test_a_value_stays_one_word_in_a_command(value):
    fix = render(["see {package}: `printf %s {package}`"], {"package": value})
    assert subprocess.check_output(["bash", "-c", fix.split("`")[1]], text=True) == value


@pytest.mark.parametrize(
    "index",
    [
        "https://a.org/rocm/$(id)",
        "https://a.org/rocm;id",
        "https://me:key@a.org/rocm",
        "https://a.org/rocm?key=1",
    ],
)
def test_an_index_with_a_secret_or_a_command_in_it_is_not_repeated(index):
    log = f"Looking in indexes: {index}\nERROR: No matching distribution found for torch==2+rocm6.4"
    (cause,) = explain_text(log).causes
    assert "a.org" not in f"{cause.cause} {cause.cure}"


def test_only_a_package_that_came_from_the_index_is_built_from_there():
    error = "a/_C.so: undefined symbol: _ZN3c105ErrorC2E\nERROR: Failed building wheel for my_ops\n"
    assert explain_text(error).causes[0].command is None
    log = f"  Downloading my_ops-1.2.tar.gz\n  Device 0: AMD Instinct MI210\n{error}"
    assert explain_text(log).causes[0].command == "hipbuild wheel pypi:my-ops --arch gfx90a"
