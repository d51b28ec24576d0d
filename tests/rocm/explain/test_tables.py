"""The tables are sound, and each command in them can be pasted."""

import re
import shlex
import subprocess
from string import Formatter

import click
import pytest

from hipbuild.cli.app import app
from hipbuild.recipe.lookup import load_recipe
from hipbuild.rocm.explain.clues import with_clues
from hipbuild.rocm.explain.explanation import explain_text
from hipbuild.rocm.explain.failures import knowledge, signs_of
from hipbuild.rocm.explain.wording import most_telling

KINDS = knowledge().failure
ALWAYS_KNOWN = with_clues({}).keys()
# Between them, these give every clue.
SITUATIONS = [
    {"target": "gfx1036", "package": "flash_attn", "library": "libhipblas.so.3", "asked": "gfx950"},
    {"package": "llama.cpp", "installer": "uv", "library": "libcuda.so", "asked": "gfx90a;gfx942"},
    {"package": "other", "sdist": "other", "library": "libc10.so", "asked": "gfx1170"},
    {"asked": "gfx1100:xnack+", "component": "hipfft"},
]
FACTS = {fact.name for fact in knowledge().fact} | {"beside", "card_index"}


def names_in(wording):
    return {name for _, name, _, _ in Formatter().parse(wording) if name}


def values_in(sign):
    return {name.partition("_of_")[0] for name in sign.pattern.groupindex}


def signs_for(kind):
    return signs_of(kind.signs + kind.rocm_signs)


def test_no_kind_follows_from_itself():
    order = {kind.kind: kind.follows for kind in KINDS}
    assert len(order) == len(KINDS)

    def depth(kind):  # It would not end if two kinds followed each other.
        return 1 + max(map(depth, order[kind]), default=0)

    assert max(map(depth, order)) > 2


def test_each_name_in_a_wording_or_a_condition_can_be_known():
    derived = {name for situation in SITUATIONS for name in with_clues(situation)}
    for kind in KINDS:
        own = [values_in(sign) for sign in signs_for(kind)]
        possible = derived | FACTS | set().union(*own)
        guards = re.findall(
            r"^if (\w+)(?:=[\w.-]+)?: ", "\n".join(kind.cause + kind.cure), re.MULTILINE
        )
        conditions = {each.partition("=")[0] for each in (*kind.when, *kind.ruled_out_by, *guards)}
        assert conditions - {each.kind for each in KINDS} <= possible, kind.kind
        for wordings in (kind.cause, kind.cure):
            assert set().union(*map(names_in, wordings)) <= possible, kind.kind
            assert names_in(wordings[-1]) <= ALWAYS_KNOWN | set.intersection(*own), kind.kind


def test_each_fact_is_in_its_signs():
    for fact in knowledge().fact:
        for sign in signs_of(fact.signs):
            assert fact.value or (fact.takes or fact.name) in values_in(sign), sign.text


def test_no_pattern_can_take_more_than_linear_time():
    for name, pattern in knowledge().values.items():
        assert not re.search(r"[*+]|,\}", re.sub(r"\\.|\[.*?\]", "", pattern)), name
    signs = [sign for kind in KINDS for sign in signs_for(kind)]
    assert [sign.text for sign in signs if sign.text.count("…") > 2] == []


def commands():
    situations = list(map(with_clues, SITUATIONS))
    for kind in KINDS:
        for wording in kind.cure:
            text = re.sub(r"^if [\w=.-]+: ", "", wording)
            for situation in situations:
                clues = dict.fromkeys(names_in(text), "x") | situation
                if names_in(text) & {"build", "torch_index"} <= situation.keys():
                    yield from most_telling([text], clues).split("`")[1::2]


def test_each_command_is_one_for_the_shell():
    script = "\n".join(set(commands()))
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert re.findall(r"\b(?:URL|FOLDER|NAME|RECIPE|EXE)\b|<[a-z]+>", script) == []


def test_each_command_of_hipbuilds_own_parses():
    lines = {part for command in commands() for part in command.split(" && ")}
    own = [shlex.split(line)[1:] for line in lines if line.startswith("hipbuild")]
    assert ["binary", "llama.cpp"] in own
    for words in own:
        command = app
        while isinstance(command, click.Group):
            command, words = command.commands[words[0]], words[1:]
        command.make_context("hipbuild", list(words))
        if command.name in ("wheel", "binary") and not words[0].startswith(("pypi:", ".")):
            assert load_recipe(words[0]).recipe.kind == command.name


@pytest.mark.parametrize("value", ["a b", "$(touch x)", "a;touch x", "a'b\"c"])
def test_a_value_stays_one_word_in_a_command(value):
    cure = most_telling(["see {package}: `printf %s {package}`"], {"package": value})
    assert subprocess.check_output(["bash", "-c", cure.split("`")[1]], text=True) == value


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
