"""The references are up to date, name all that the code has, and have valid examples."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import click
import msgspec
import pytest
from support.command import REPOSITORY, call

from hipbuild import Fit, InspectedFile, InspectedKernel
from hipbuild.base.settings.forms import MatrixEntry
from hipbuild.base.settings.load import load_settings
from hipbuild.base.toml import parse_toml
from hipbuild.builder.matrix.expand import specs_of_matrix
from hipbuild.cli.app import app
from hipbuild.recipe.lookup import load_recipe
from hipbuild.recipe.model import Recipe
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.status import Listing

DOCTORS_SOURCE = "".join(path.read_text() for path in REPOSITORY.glob("src/*/tools/doctor/*.py"))
FINDINGS = re.findall(r'Finding\(\s*"([\w-]+)"', DOCTORS_SOURCE)
JSON_KEYS = json.loads((REPOSITORY / "tests/pinned/json_keys.json").read_text())
TOOLS = parse_toml((REPOSITORY / "pyproject.toml").read_text())["tool"]
LAYERS = TOOLS["importlinter"]["contracts"][0]["layers"]


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def toml_examples(name):
    return re.findall(r"```toml\n(.*?)```", page(name), re.DOTALL)


def keys_of(*models):
    schemas = msgspec.json.schema_components(models)[1].values()
    return [key for schema in schemas for key in schema.get("properties", ())]


def code_in(text):
    """Return the names that appear between backticks, or as keys in an example."""
    examples = "".join(re.findall(r"```toml\n(.*?)```", text, re.DOTALL))
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    keys = re.findall(r"(?m)^\[*([\w.-]+)", examples)
    return set(re.findall(r"[\w-]+", " ".join([*spans, *keys])))


def section(name, heading):
    return page(name).partition(f"\n## {heading}")[2].partition("\n## ")[0]


def table_rows(text):
    return "\n".join(line for line in text.splitlines() if line.startswith("|"))


def test_the_generated_references_are_up_to_date():
    """If this fails, run `make references`."""
    cog = [sys.executable, "-m", "cogapp", "--check", "--diff", "-P", "-I", REPOSITORY / "scripts"]
    pages = sorted(REPOSITORY.glob("docs/*/*.md"))
    assert "commands.md" in call(*cog, "-p", "from references import *", *pages)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            section("reference/api.md", "JSON"),
            [*InspectedFile.__annotations__, *Fit.__annotations__],
        ),
        (section("reference/api.md", "JSON"), InspectedKernel.__annotations__),
        (table_rows(page("guides/troubleshooting.md")), FINDINGS),
        (table_rows(page("architecture.md")), re.findall(r"\w+", " ".join(LAYERS))),
        (page("guides/matrix.md"), MatrixEntry.__struct_fields__),
        (page("reference/recipe-format.md"), keys_of(Recipe)),
        (section("reference/wheelhouse-format.md", "Manifests"), Manifest.__struct_fields__),
        (section("reference/wheelhouse-format.md", "Listings"), Listing.__struct_fields__),
    ],
    ids=lambda value: "page" if isinstance(value, str) else next(iter(value)),
)
def test_a_reference_names_each(text, words):
    assert set(words) - code_in(text) == set()


@pytest.mark.parametrize("table", ["requires", "cmake", "make", "wheel", "binary", "verify"])
def test_each_key_of_a_recipes_table_is_documented(table):
    properties = msgspec.json.schema(Recipe)["$defs"]
    model = re.search(r"\$defs/(\w+)", json.dumps(properties["Recipe"]["properties"][table]))[1]
    terms = defined_terms(section("reference/recipe-format.md", "Keys"))
    assert [key for key in properties[model]["properties"] if f"{table}.{key}" not in terms] == []


@pytest.mark.parametrize("command", JSON_KEYS)
def test_each_json_key_is_documented(command):
    keys = {key.rpartition(".")[2] for key in JSON_KEYS[command]}
    assert keys - code_in(section("reference/api.md", "JSON")) - {"schema"} == set()


def defined_terms(text):
    return re.findall(r"`([^`]+)`", " ".join(re.findall(r"(?m)^- (.*?`):", text)))


def test_each_item_of_the_recipe_format_names_a_key():
    terms = defined_terms(section("reference/recipe-format.md", "Keys"))
    assert {part for key in terms for part in key.split(".")} <= {*keys_of(Recipe), "NAME"}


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


def test_the_code_names_only_pages_that_exist():
    files = [*REPOSITORY.glob("src/**/*.py"), *REPOSITORY.glob("*/README.md")]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (REPOSITORY / name).exists()] == []


def test_the_recipe_examples_make_one_valid_recipe():
    Path("example.toml").write_text("\n".join(toml_examples("reference/recipe-format.md")))
    recipe = load_recipe("example.toml").recipe
    assert (len(recipe.patch), len(recipe.override), list(recipe.versions)) == (2, 1, ["0.9"])


def test_the_examples_for_programs_and_extensions_are_valid():
    _draft, program, extension = toml_examples("guides/other-projects.md")
    Path("program.toml").write_text(program)
    Path("extension.toml").write_text(extension)
    assert load_recipe("program.toml").recipe.make.variables["GPU_ARCH"] == "{targets:space}"
    assert load_recipe("extension.toml").recipe.cmake.define["COMPUTE_BACKEND"] == "hip"


@pytest.mark.parametrize("name", sorted(path.stem for path in REPOSITORY.glob("recipes/*.toml")))
def test_each_built_in_recipe_has_its_entry(name):
    entry = section("reference/built-in-recipes.md", f"{name}\n")
    assert f'recipe("{name}")' in entry


def test_the_settings_examples_are_valid():
    examples = toml_examples("reference/settings.md") + toml_examples("concepts/toolchains.md")
    Path("hipbuild.toml").write_text("\n".join(examples))
    assert load_settings().shared_toolchain_dirs == (Path("/apps/hipbuild"),)


@pytest.mark.parametrize(
    ("name", "builds"), [("guides/matrix.md", 3), ("guides/slurm-cluster.md", 2)]
)
def test_the_matrix_examples_are_valid(name, builds):
    shutil.copytree(REPOSITORY / "examples", ".", dirs_exist_ok=True)
    Path("hipbuild.toml").write_text(toml_examples(name)[0])
    assert len(specs_of_matrix(load_settings())) == builds


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "examples/README.md",
        "patches/README.md",
        "wheels/README.md",
    ],
)
def test_links_into_the_manual_lead_somewhere(name):
    """`make docs` checks the links inside the manual."""
    path = REPOSITORY / name
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
        text = (path.parent / (file or path.name)).read_text()
        headings = [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-")
            for h in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert anchor in ("", *headings)
