"""The references name all that the code has, and their examples are valid."""

import json
import re
import shlex
from pathlib import Path

import click
import msgspec
import pytest
from support.command import REPOSITORY

from hipbuild import Fit, InspectedFile, InspectedKernel
from hipbuild.base.toml import parse_toml
from hipbuild.checks.table import CHECKS
from hipbuild.cli.app import app
from hipbuild.explain.failures import knowledge
from hipbuild.matrix.expand import specs_of_matrix
from hipbuild.recipe.lookup import load_recipe
from hipbuild.recipe.model import Recipe
from hipbuild.settings.forms import MatrixEntry
from hipbuild.settings.load import load_settings
from hipbuild.settings.model import FORMS
from hipbuild.toolchain.debian.pins import load_pins
from hipbuild.wheelhouse.manifest import Manifest

PAGES = sorted([REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")])
DOCTORS_SOURCE = "".join(path.read_text() for path in REPOSITORY.glob("src/*/doctor/*.py"))
FINDINGS = re.findall(r'Finding\(\s*"([\w-]+)"', DOCTORS_SOURCE)
JSON_KEYS = json.loads((REPOSITORY / "tests/pinned/json_keys.json").read_text())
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


def code_in(text):
    """The words that stand between backticks, or as keys in an example."""
    examples = "".join(re.findall(r"```toml\n(.*?)```", text, re.DOTALL))
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    keys = re.findall(r"(?m)^\[*([\w.-]+)", examples)
    return set(re.findall(r"[\w-]+", " ".join([*spans, *keys])))


def section(name, heading):
    return page(name).partition(f"\n## {heading}")[2].partition("\n## ")[0]


def table_rows(text):
    return "\n".join(line for line in text.splitlines() if line.startswith("|"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (section("inspect.md", "JSON"), [*InspectedFile.__annotations__, *Fit.__annotations__]),
        (section("inspect.md", "JSON"), InspectedKernel.__annotations__),
        (table_rows(page("troubleshooting.md")), [kind.kind for kind in knowledge().failure]),
        (table_rows(page("troubleshooting.md")), FINDINGS),
        (table_rows(page("architecture.md")), re.findall(r"\w+", " ".join(LAYERS))),
        (page("matrix.md"), MatrixEntry.__struct_fields__),
        (page("recipes.md"), keys_of(Recipe)),
        (table_rows(page("wheelhouse.md")), Manifest.__struct_fields__),
        (page("toolchains.md"), load_pins().components),
    ],
    ids=lambda value: "page" if isinstance(value, str) else next(iter(value)),
)
def test_a_reference_names_each(text, words):
    assert set(words) - code_in(text) == set()


@pytest.mark.parametrize("table", ["requires", "cmake", "make", "wheel", "binary", "verify"])
def test_each_key_of_a_recipes_table_has_its_row(table):
    properties = msgspec.json.schema(Recipe)["$defs"]
    model = re.search(r"\$defs/(\w+)", json.dumps(properties["Recipe"]["properties"][table]))[1]
    rows = first_column(section("recipes.md", "Keys"))
    assert [key for key in properties[model]["properties"] if f"{table}.{key}" not in rows] == []


def test_each_check_has_its_row():
    documented = first_column(page("checks.md"))
    assert [row.name for row in CHECKS if row.name not in documented] == []


@pytest.mark.parametrize("command", JSON_KEYS)
def test_each_json_key_is_in_the_table(command):
    keys = {key.rpartition(".")[2] for key in JSON_KEYS[command]}
    table = section("inspect.md" if command == "inspect" else "commands.md", "JSON")
    assert keys - code_in(table) - {"schema"} == set()


@pytest.mark.parametrize("name", [name for name in app.commands if not app.commands[name].hidden])
def test_each_flag_is_explained_with_its_command(name):
    sections = page("commands.md").split("\n## ")
    own = [text for text in sections[1:] if re.search(rf"\b{name}\b", text.partition("\n")[0])]
    assert own
    if "flags of `wheel`" in "".join(own):
        own.append(section("commands.md", "`hipbuild wheel").partition("\n")[2])
    assert set(flags_of(app.commands[name])) - code_in("\n".join([sections[0], *own])) == set()


def first_column(text):
    return re.findall(r"`([^`]+)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", text)))


def test_the_references_name_nothing_that_is_gone():
    settings = page("settings.md").partition("\n## ")[0]
    assert set(first_column(settings)) == {name.replace("_", "-") for name in FORMS}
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
    assert len(specs_of_matrix(load_settings())) == builds


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
        text = (path.parent / (file or path.name)).read_text()
        headings = [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-")
            for h in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert anchor in ("", *headings)
