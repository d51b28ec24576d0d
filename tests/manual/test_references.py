"""The references name all that the code has, and their examples are valid."""

import re
import shlex
from pathlib import Path

import click
import msgspec
import pytest
from support.command import REPOSITORY

from hipbuild import Check, Fit, InspectedFile, InspectedKernel, Verified
from hipbuild.authoring import RecipeEntry
from hipbuild.checks import Gpu
from hipbuild.cli.app import app
from hipbuild.config import NAMES, MatrixEntry, load_settings
from hipbuild.consume import Installed
from hipbuild.consume.project import Use, Used
from hipbuild.diagnose import Card, Compiler, Finding
from hipbuild.documents import parse_toml
from hipbuild.jobs import Added, Artifact, CachePart, Planned, Row, orders_of_matrix
from hipbuild.logs import Cause
from hipbuild.logs.failures import knowledge
from hipbuild.recipe import Recipe, load_recipe
from hipbuild.recipe.validate import BUILT_IN_CHECKS
from hipbuild.toolchain import Entry
from hipbuild.toolchain.debian import load_pins
from hipbuild.wheelhouse import Fault, Listed, Manifest

PAGES = sorted([REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")])
DOCTORS_SOURCE = "".join(path.read_text() for path in REPOSITORY.glob("src/*/diagnose/*.py"))
TOOLS = parse_toml((REPOSITORY / "pyproject.toml").read_text())["tool"]
LAYERS = TOOLS["importlinter"]["contracts"][0]["layers"]


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def toml_examples(name):
    return re.findall(r"```toml\n(.*?)```", page(name), re.DOTALL)


def flags_of(command):
    if isinstance(command, click.Group):
        return [flag for child in command.commands.values() for flag in flags_of(child)]
    return [
        flag
        for option in command.params
        for flag in option.opts + option.secondary_opts
        if flag.startswith("-")
    ]


def keys_of(*models):
    schemas = msgspec.json.schema_components(models)[1].values()
    return [key for schema in schemas for key in schema.get("properties", ())]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("commands.md", flags_of(app)),
        (
            "commands.md",
            [
                key
                for model in (
                    Artifact,
                    Planned,
                    Entry,
                    Verified,
                    Listed,
                    Check,
                    Gpu,
                    Installed,
                    RecipeEntry,
                    *(Added, CachePart, Card, Cause, Compiler, Fault, Finding, Row, Use, Used),
                )
                for key in model.__annotations__
            ],
        ),
        (
            "inspect.md",
            [k for m in (InspectedFile, InspectedKernel, Fit) for k in m.__annotations__],
        ),
        ("troubleshooting.md", [failure.kind for failure in knowledge().failure]),
        ("troubleshooting.md", re.findall(r'Finding\(\s*"([\w-]+)"', DOCTORS_SOURCE)),
        ("architecture.md", re.findall(r"\w+", " ".join(LAYERS))),
        ("checks.md", BUILT_IN_CHECKS),
        ("settings.md", [name.replace("_", "-") for name in NAMES]),
        ("matrix.md", MatrixEntry.__struct_fields__),
        ("recipes.md", keys_of(Recipe)),
        ("wheelhouse.md", Manifest.__struct_fields__),
        ("toolchains.md", list(load_pins().components)),
    ],
)
def test_a_reference_is_complete(name, words):
    assert set(words) - set(re.findall(r"[\w-]+", page(name))) == set()


def first_column(text):
    return re.findall(r"`([^`]+)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", text)))


def test_the_references_name_nothing_that_is_gone():
    settings = page("settings.md").partition("\n## ")[0]
    assert set(first_column(settings)) == {name.replace("_", "-") for name in NAMES}
    assert set(re.findall(r"(?<=`)--[a-z-]+", page("commands.md"))) <= set(flags_of(app))
    keys = page("recipes.md").partition("## Keys")[2].partition("\n## ")[0]
    assert {part for key in first_column(keys) for part in key.split(".")} <= {
        *keys_of(Recipe),
        "NAME",
    }


def commands_in(command, path=()):
    yield pytest.param(path, command, id=" ".join(path))
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from commands_in(child, (*path, name))


@pytest.mark.parametrize(("path", "command"), list(commands_in(app)))
def test_each_help_has_an_example_that_parses(hipbuild, path, command):
    assert "Example: " in hipbuild(*path, "--help").out
    words = shlex.split(command.epilog.partition("hipbuild ")[2].partition(" > ")[0])
    assert tuple(words[: len(path)]) == path
    meant = app
    while isinstance(meant, click.Group):
        meant = meant.commands[words.pop(0)]
    meant.make_context("example", words)
    assert path == () or path[-1] in page("commands.md")


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)\)", (REPOSITORY / "README.md").read_text()))
    assert linked == {path.name for path in REPOSITORY.glob("docs/*.md")}


def test_the_recipe_examples_make_one_valid_recipe():
    Path("example.toml").write_text("\n".join(toml_examples("recipes.md")))
    recipe = load_recipe("example.toml").recipe
    assert (len(recipe.patch), len(recipe.override), list(recipe.versions)) == (2, 1, ["0.9"])


def test_the_examples_for_programs_and_extensions_are_valid():
    program, extension = toml_examples("own-recipes.md")
    Path("program.toml").write_text(program)
    Path("extension.toml").write_text(extension)
    assert load_recipe("program.toml").recipe.make.variables["GPU_ARCH"] == "{targets:space}"
    assert load_recipe("extension.toml").recipe.cmake.define["COMPUTE_BACKEND"] == "hip"


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY.glob("recipes/*.toml")), ids=lambda path: path.stem
)
def test_each_built_in_recipe_has_its_entry(path):
    recipe = load_recipe(str(path)).recipe
    entry = page("built-in-recipes.md").partition(f"\n## {recipe.name}\n")[2].partition("\n## ")[0]
    names = [*recipe.aliases, *recipe.options, *recipe.versions, *(c.name for c in recipe.check)]
    assert "**What was tested.**" in entry
    assert [name for name in names if f"`{name}`" not in entry] == []


def test_the_settings_examples_are_valid():
    examples = toml_examples("settings.md") + toml_examples("toolchains.md")
    Path("hipbuild.toml").write_text("\n".join(examples))
    assert load_settings().shared_toolchain_dirs == (Path("/apps/hipbuild"),)


@pytest.mark.parametrize(("name", "builds"), [("matrix.md", 6), ("clusters.md", 2)])
def test_the_matrix_examples_are_valid(name, builds):
    Path("hipbuild.toml").write_text(toml_examples(name)[0])
    assert len(orders_of_matrix(load_settings())) == builds


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
        text = (path.parent / (file or path.name)).read_text()
        headings = [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-")
            for h in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert anchor in ("", *headings)
