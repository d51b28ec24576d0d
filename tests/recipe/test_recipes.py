import codecs
from pathlib import Path

import pytest
from packaging.version import Version

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.recipe.lookup import built_in_dir, load_recipe
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.placeholders import expand, values_for
from hipbuild.recipe.resolve import Conditions, resolve

VALID = """\
schema = 1
name = "demo"
kind = "wheel"
[source]
path = "."
[verify]
device-code = ["*.so"]
"""
OPTIONS = """
[options.fast]
default = false
[options.size]
default = 64
choices = [64, 128]
[options.label]
default = ""
"""


def load(text):
    Path("demo.toml").write_text(text)
    return load_recipe("demo.toml").recipe


def resolved(recipe, arch="gfx90a", hip="7.2.53211", version="1.0", **options):
    given = Conditions(
        targets=parse_targets([arch]),
        options=choose_options(recipe, options),
        hip=Version(hip),
        version=lambda: Version(version),
    )
    return resolve(recipe, given)


def test_every_built_in_recipe_loads_under_its_file_name():
    names = [path.stem for path in sorted(built_in_dir().glob("*.toml"))]
    assert {"bitsandbytes", "hip-probe", "llama-cpp-python"} <= set(names)
    assert [load_recipe(name).recipe.name for name in names] == names


@pytest.mark.parametrize("asked", ["bnb", "BitsAndBytes"])
def test_recipes_are_found_by_alias_and_case_insensitively(asked):
    assert load_recipe(asked).recipe.name == "bitsandbytes"


def test_user_directories_are_searched_first(tmp_path):
    (tmp_path / "mine.toml").write_text(VALID.replace("demo", "hip-probe"))
    assert load_recipe("hip_probe", [tmp_path]).path == tmp_path / "mine.toml"


def test_an_unknown_recipe_gets_a_suggestion():
    with pytest.raises(InputError) as caught:
        load_recipe("bitsandbites")
    assert caught.value.hint.startswith("did you mean bitsandbytes?")


def test_a_recipe_saved_on_windows_loads_from_a_non_ascii_directory():
    path = Path("mes recettes é/démo.toml")
    path.parent.mkdir()
    path.write_bytes(codecs.BOM_UTF8 + VALID.replace("\n", "\r\n").encode())
    assert load_recipe(str(path)).recipe == load(VALID)


@pytest.mark.parametrize(
    ("old", "new", "message", "hint"),
    [
        ("[verify]", "[verfy]", "unknown key verfy", "did you mean verify?"),
        ("device-code", "device_code", "unknown key verify.device_code", "device-code?"),
        (
            '[verify]\ndevice-code = ["*.so"]',
            "",
            "required field `verify`",
            "docs/reference/recipe-format.md",
        ),
        ('["*.so"]', "[]", "length >= 1, .*device-code", "a list of patterns"),
        ('["*.so"]', '"*.so"', "Invalid .*device-code", "a list of patterns"),
        ("schema = 1", "schema = 2", "has schema 2", "upgrade"),
        ("schema = 1", "", "required field `schema`", "docs/reference/recipe-format.md"),
        ('"demo"', '"../demo"', "matching regex .*name", "letters, digits"),
        ("[source]", '[wheel]\ntag = "py3-none-any"\n[source]', "wheel.tag", "py3-none"),
        (
            "[source]",
            '[patch]\nfile = "x"\n[source]',
            "expected an array.*patch",
            "double brackets",
        ),
        ("[source]", 'clean = ["."]\n[source]', "not a valid glob", "*.so"),
        ("[source]", 'clean = ["**.so"]\n[source]', "not a valid glob", "*.so"),
        ('path = "."', 'url = "http://[bad/x.tgz"', "is not a URL", "https://"),
        ('["*.so"]', '["{source}/x.so"]', "unknown placeholder", "literal brace"),
        ('["*.so"]', '"none"\n[wheel]\nenv.A = "{rocm}"', "unknown placeholder", "literal brace"),
        ("[source]", '[requires]\nhip = ">=7.2.1"\n[source]', "build number", "7.2"),
        ('path = "."', "", "source has no location", "exactly one"),
        ('path = "."', 'path = "."\ngit = "x"', "source has git and path", "exactly one"),
        ('path = "."', 'path = "."\nref = "x"', "ref cannot be used with path", "needs git"),
        ('path = "."', 'path = "."\nsubdirectory = "../x"', "outside the source", "relative"),
        ('path = "."', 'pypi = "a b"', "not a valid requirement", "name==1.0"),
        ("[source]", 'clean = ["/etc/*"]\n[source]', "outside the source", "relative"),
        ("[source]", 'version = "latest"\n[source]', "is not a valid version", "1.0"),
        ("[source]", '[requires]\nhip = "6.1"\n[source]', "not a version range", ">=6.1"),
        (
            "[source]",
            '[cmake]\ndefine.A = "{target}"\n[source]',
            "unknown placeholder",
            "{targets}?",
        ),
        ("[source]", '[[patch]]\nfiel = "x"\n[source]', "unknown key patch.fiel", "file?"),
        ("[source]", "[[override]]\nwhen.option.x = 1\n[source]", "no option x", "none"),
        ("[source]", '[[override]]\nwhen.target = "MI210"\n[source]', "match any target", "gfx90a"),
    ],
)
def test_an_invalid_recipe_gets_an_error_and_a_hint(old, new, message, hint):
    with pytest.raises(InputError, match=message) as caught:
        load(VALID.replace(old, new))
    assert "demo.toml" in caught.value.message
    assert hint in caught.value.hint


def test_options_take_the_type_of_their_default():
    given = {"fast": "ON", "size": "128", "label": "true"}
    assert choose_options(load(VALID + OPTIONS), given) == {
        "fast": True,
        "size": 128,
        "label": "true",
    }


@pytest.mark.parametrize(
    ("given", "hint"),
    [({"fats": "1"}, "fast?"), ({"fast": "2"}, "true or false"), ({"size": "3"}, "64, 128")],
)
def test_an_invalid_option_is_rejected(given, hint):
    with pytest.raises(InputError) as caught:
        choose_options(load(VALID + OPTIONS), given)
    assert hint in caught.value.hint


@pytest.mark.parametrize(
    ("when", "holds", "fails"),
    [
        ('target = "gfx11*"', {"arch": "gfx90a gfx1101"}, {"arch": "gfx90a"}),
        ('target = ["gfx90a"]', {"arch": "gfx90a:xnack+"}, {"arch": "gfx942"}),
        ('hip = "<=7.2"', {"hip": "7.2.53211"}, {"hip": "7.14.0"}),
        ('version = ">=0.50"', {"version": "0.50.0.dev0"}, {"version": "0.49.2"}),
        ("option.fast = true", {"fast": "yes"}, {}),
        ('option.size = 128, hip = ">=7"', {"size": 128}, {"size": 128, "hip": "6.4"}),
    ],
)
def test_conditions_match_the_build(when, holds, fails):
    recipe = load(f'{VALID}{OPTIONS}[[patch]]\nfile = "a.patch"\nwhen = {{ {when} }}')
    assert [patch.file for patch in resolved(recipe, **holds).patches] == ["a.patch"]
    assert resolved(recipe, **fails).patches == ()


def test_an_override_adds_to_the_recipe():
    recipe = load(
        f"""{VALID}
        [requires]
        hip = ">=6"
        components = ["hipblas"]
        [cmake]
        define = {{ A = "1", B = "1" }}
        [[override]]
        when.target = "gfx90a"
        requires = {{ hip = "<8", components = ["rccl"] }}
        cmake.define.B = "2"
        """
    )
    result = resolved(recipe)
    assert result.cmake.define == {"A": "1", "B": "2"}
    assert (result.requires.hip, result.requires.components) == (">=6,<8", ("hipblas", "rccl"))


def test_placeholders_are_expanded():
    targets = parse_targets(["gfx90a gfx942"])
    values = values_for(
        targets, {"on": True, "text": "{hip}"}, Version("7.2.1"), Version("7.14"), None
    )
    assert expand("{targets}|{targets:space}", values) == "gfx90a;gfx942|gfx90a gfx942"
    assert expand("{hip} {runtime-hip:digits} {runtime-hip:tens}", values) == "7.2 714 84"
    assert expand("{option.on} {option.text} ${{HOME}}", values) == "ON {hip} ${HOME}"
