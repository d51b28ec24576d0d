"""`recipe list`, `show`, `check` and `schema`, and recipes that extend others."""

import json
from pathlib import Path

import jsonschema
import pytest
from support.command import REPOSITORY, commit_all
from support.stand_ins import python_with_torch
from support.wheels import build_environment, greeting

from hipbuild.base.toml import parse_toml
from hipbuild.recipe.lookup import load_recipe
from hipbuild.recipe.schema import json_schema

BUILT_IN = sorted(REPOSITORY.glob("recipes/*.toml"))


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"schema = 1\n{text}")
    return name


def test_user_recipes_are_listed_first_and_shadow_built_in_ones(hipbuild, monkeypatch):
    write("mine/bitsandbytes.toml", 'extends = "bitsandbytes"\ndescription = "ours"')
    write("mine/broken.toml", "nmae = 1")
    monkeypatch.setenv("HIPBUILD_RECIPE_DIRS", "mine")
    first, *others = hipbuild.ok("recipe", "list")["recipes"]
    assert (first["description"], first["versions"]) == ("ours", ["0.50.1", "0.50.0", "0.49.2"])
    assert len(others) == len(BUILT_IN) - 1
    assert "unknown key nmae" in hipbuild.last.err
    Path("mine/broken.toml").unlink()
    assert load_recipe("bnb", [Path("mine").absolute()]).recipe.description == "ours"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_extension_saved_on_windows_adds_a_patch_and_a_flag(hipbuild, plain, encoding):
    plain.recipe(
        plain.patch("hi") + '[options.level]\ndefault = 1\n[wheel]\nenv.A = "{option.level}"'
    )
    (directory := Path("mes recettes é")).mkdir()
    patch = "--- /dev/null\n+++ b/tiny/more.py\n@@ -0,0 +1 @@\n+MORE = 1\n"
    (directory / "à moi.patch").write_text(patch, encoding, newline="\r\n")
    text = (
        'schema = 1\nextends = "../tiny.toml"\noptions.level.default = 2\nwheel.env.B = "é"\n'
        '[[patch]]\nfile = "à moi.patch"\n'
    )
    (directory / "ma recette.toml").write_text(text, encoding, newline="\r\n")
    assert hipbuild.ok("recipe", "check", directory / "ma recette.toml")["checks"][1][
        "detail"
    ].endswith("2 patches applied")
    artifact = hipbuild.wheel(directory / "ma recette.toml")
    seen = build_environment(artifact)
    assert (greeting(artifact), seen["A"], seen["B"]) == ("hi", "2", "é")


def test_an_extension_is_merged_with_its_base():
    def extension(text, base="bitsandbytes"):
        return load_recipe(write("own.toml", f'extends = "{base}"\n{text}')).recipe

    base = load_recipe("bitsandbytes").recipe
    fork = extension('source.git = "https://example.org/fork"')
    assert (fork.source.commit, fork.versions) == (None, {})
    newer = extension('source.ref = "main"').source
    assert (newer.git, newer.ref, newer.commit) == (base.source.git, "main", None)
    assert extension('requires.components = ["rccl", "hipblas"]').requires.components == (
        *base.requires.components,
        "rccl",
    )
    assert extension('verify.device-code = ["x"]').verify.patterns == ("x",)
    (check,) = extension('[[check]]\nname = "4-bit"\nscript = "own.py"').check
    assert (check.script, check.imports) == ("own.py", ())
    assert Path(extension("", "hip-probe").source.path) == REPOSITORY / "csrc/probe"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "own.toml"', "extends itself"),
        ('extends = "bitsandbites"', "there is no recipe bitsandbites"),
        ('extends = "bnb"\ncmake.defines.A = 1', "own.toml: unknown key cmake.defines"),
        ('extends = "bnb"\npatch = "x.patch"', "in `patch`"),
        ('extends = "bnb"\nbinary.exclude = ["x"]', "[binary] is not allowed"),
        ('extends = "llama.cpp"\nwheel.tag = "py3-none"', "not allowed in a binary"),
        ('extends = "llama.cpp"\nmake.goals = ["--eval=x"]', "make.goals"),
        ('extends = "llama.cpp"\nbinary.files."../x" = ["x"]', "outside"),
        ('extends = "bnb"\nwheel.requires = ["-e ."]', "not a valid requirement"),
        ('extends = "bnb"\n[[check]]\nname = "c"', "needs a script or a command"),
        (
            'extends = "bnb"\n[[check]]\nname = "c"\ncommand = ["x"]\nfind = "a"\nexpect = "0"',
            "has no group",
        ),
        ('extends = "bnb"\n[[check]]\nname = "load"\ncommand = ["x"]', "is already in use"),
        (
            'extends = "bnb"\n[[check]]\nname = "c"\nscript = "own.toml"\n[cmake.define]\n1a = 1',
            "is not valid Python",
        ),
        (
            'extends = "bnb"\n[[refuse]]\nfile = "f"\nhas = "("\nreason = "r"\nhint = "h"',
            "refuse is not a valid regular expression",
        ),
        ('extends = "bnb"\n[[patch]]\nfile = "gone.patch"', "gone.patch: No such file"),
    ],
)
def test_an_invalid_recipe_is_rejected(hipbuild, text, message):
    assert message in hipbuild.fails(2, "recipe", "check", write("own.toml", text))["message"]


def test_patches_are_tried_on_each_version_and_under_each_condition(hipbuild, plain):
    commit_all(plain.folder, tag="v1")
    plain.greet("changed")
    commit_all(plain.folder, tag="v2")
    when = 'when = { target = "gfx11*", hip = "<6.2", option = { fast = true } }'
    versions = '[versions."2"]\nref = "v2"\n[options.fast]\ndefault = false\n'
    recipe = plain.recipe(versions + plain.patch("hi") + when, source='git = "tiny"\nref = "v1"')
    assert "hunk 1 of tiny/__init__.py" in hipbuild.fails(4, "recipe", "check", recipe)["message"]
    assert [check["status"] for check in hipbuild.last.json["checks"]] == [
        "passed",
        "passed",
        "failed",
    ]

    recipe = plain.recipe(plain.patch("hi") + 'when.version = ">5"')
    assert hipbuild.ok("recipe", "check", recipe)["checks"][-1]["status"] == "not-run"
    recipe = plain.recipe(plain.patch("hi"), source='git = "https://example.invalid/tiny"')
    hipbuild.fails(3, "recipe", "check", recipe, "--offline")
    assert hipbuild.last.json["checks"][-1]["status"] == "not-run"


@pytest.mark.usefixtures("rocm")
@pytest.mark.parametrize("path", BUILT_IN, ids=lambda path: path.stem)
@pytest.mark.parametrize("flags", [(), ("--arch=gfx90a",)], ids=["whole", "decided"])
def test_the_output_of_show_is_a_valid_recipe(hipbuild, path, flags, tmp_path):
    python = python_with_torch(tmp_path / "venv", "7.2")
    ran = hipbuild("recipe", "show", path, *flags, f"--python={python}")
    assert ran.status == 0, ran.err
    Path("shown.toml").write_text(ran.out)
    shown = load_recipe("shown.toml").recipe
    patches = load_recipe(str(path)).recipe.patch
    # No built-in patch that has a condition is for gfx90a.
    expected = [patch for patch in patches if not (flags and patch.when.target)]
    assert (shown.name, len(shown.patch)) == (path.stem, len(expected))


@pytest.mark.usefixtures("rocm")
def test_show_applies_conditions_and_expands_placeholders(hipbuild):
    old = hipbuild.ok("recipe", "show", "bnb", "--arch=RX 7900 XTX", "--ref=0.49.2")["recipe"]
    assert (old["source"]["ref"], "hipsparse" in old["requires"]["components"]) == ("0.49.2", True)
    assert old["cmake"]["define"] == {"COMPUTE_BACKEND": "hip", "BNB_ROCM_ARCH": "gfx1100"}
    assert "override" not in old
    assert hipbuild.fails(2, "recipe", "show", "bnb", "--ref=0.49.2")["code"] == "no-target"
    write("own.toml", 'extends = "bnb"\nsource.git = "https://me:secret@example.org/x"')
    assert "secret" not in hipbuild("recipe", "show", "own.toml").out


def test_the_json_schema_validates_recipes(hipbuild):
    schema = json.loads((REPOSITORY / "recipes/recipe.schema.json").read_text())
    assert schema == json_schema() == json.loads(hipbuild("recipe", "schema").out), (
        "run `make references`"
    )
    jsonschema.Draft7Validator.check_schema(schema)
    accepts = jsonschema.Draft7Validator(schema).is_valid
    assert all(accepts(parse_toml(path.read_text())) for path in BUILT_IN)
    assert accepts({"schema": 1, "extends": "bnb", "verify": {"skip-load": ["x"]}})
    whole = parse_toml(BUILT_IN[0].read_text())
    for wrong in (
        {"nmae": "x"},
        {"kind": "egg"},
        {"verify": {}},
        {"cmake": {"defines": {}}},
        {"name": "a b"},
    ):
        assert not accepts(whole | wrong)


OVERRIDING = """\
name = "base"
kind = "binary"
source.path = "."
verify.device-code = "none"
make = { goals = ["install"], env = { CFLAGS = "-base", LDFLAGS = "-base", A = "base" } }
[[override]]
when.target = "gfx950"
make = { goals = ["check", "install"], env = { CFLAGS = "-over", A = "over", B = "over" } }
verify.device-code = "jit"
"""


def test_no_override_of_the_base_undoes_an_extensions_values(hipbuild):
    def shown(recipe, arch):
        return hipbuild.ok("recipe", "show", recipe, "--arch", arch)["recipe"]

    assert shown(write("base.toml", OVERRIDING), "gfx950")["make"]["goals"] == ["check", "install"]
    goals = ["clean", "all", "install"]
    own = write(
        "own.toml",
        f'extends = "base.toml"\nverify.skip-load = ["x"]\nmake.goals = {goals}\n'
        'make.env = { CFLAGS = "-own", LDFLAGS = "-own", A = "own" }',
    )
    env = {"CFLAGS": "-base -own", "LDFLAGS": "-base -own", "A": "own"}
    assert shown(own, "gfx90a")["make"] == {"goals": goals, "env": env}
    overridden = shown(own, "gfx950")
    env |= {"CFLAGS": "-over -own", "B": "over"}
    assert overridden["make"] == {"goals": goals, "env": env}
    assert overridden["verify"] == {"device-code": "jit", "skip-load": ["x"]}


def test_check_finds_a_wrong_component_or_subdirectory(hipbuild, plain):
    recipe = plain.recipe('[requires]\ncomponents = ["hipblas", "hipblass"]')
    assert hipbuild.fails(2, "recipe", "check", recipe)["hint"].startswith("did you mean hipblas?")
    commit_all(plain.folder)
    for kind in ("path", "git"):
        hipbuild.ok(
            "recipe", "check", plain.recipe(source=f'{kind} = "tiny"\nsubdirectory = "tiny"')
        )
        recipe = plain.recipe(source=f'{kind} = "tiny"\nsubdirectory = "nope"')
        assert "has no directory nope" in hipbuild.fails(2, "recipe", "check", recipe)["message"]


def test_show_warns_about_redacted_urls(hipbuild, plain):
    ran = hipbuild("recipe", "show", plain.recipe(source='url = "https://example.org/a?k=secret"'))
    assert "warning: https://example.org/a is shown without" in ran.err
    assert "secret" not in ran.out + ran.err
    assert not hipbuild("recipe", "show", plain.recipe()).err


def test_invalid_toml_does_not_affect_other_recipes(hipbuild, monkeypatch):
    write("mine/broken.toml", "= =")
    monkeypatch.setenv("HIPBUILD_RECIPE_DIRS", "mine")
    hipbuild.ok("recipe", "check", "llama.cpp")
    assert "broken.toml is not valid TOML" in hipbuild.last.err
    assert "not valid TOML" in hipbuild.fails(2, "recipe", "check", "broken")["message"]


@pytest.mark.parametrize(
    "names", ['name = "llama.cpp"', 'aliases = [\n"x",\n\u201cllama.cpp\u201d]']
)
def test_an_invalid_user_recipe_does_not_fall_back_to_the_built_in_one(
    hipbuild, monkeypatch, names
):
    write("mine/site.toml", f"schema = 1\n{names}\nkind = binary\n")
    monkeypatch.setenv("HIPBUILD_RECIPE_DIRS", "mine")
    assert "site.toml is not valid" in hipbuild.fails(2, "recipe", "show", "llama.cpp")["message"]
