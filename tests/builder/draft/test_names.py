"""`NAME==VERSION` and `pypi:NAME[==VERSION]` select a recipe and a version of its source."""

from pathlib import Path

import pytest
from support.habits import WITHOUT_HIP, write
from support.wheels import member

from hipbuild.base.errors import InputError
from hipbuild.recipe.lookup import load_recipe, recipe_for_argument


@pytest.mark.parametrize(
    ("asked", "pypi", "version", "is_pinned"),
    [
        ("pypi:cupy", "cupy", "14.2.0", True),
        ("pypi:CuPy[all]==14.2", "cupy", "14.2.0", True),
        ("cupy>=14", "cupy", "14.2.0", True),
        ("cupy == 14.*", "cupy", "14.2.0", True),
        ("cupy==13.6.0", "cupy", "13.6.0", False),
        ("pypi:cupy==13.6.0", "cupy", "13.6.0", False),
        ("cupy<14", "cupy<14", None, False),
        ("flash-attention==2.0.0", "flash-attn", "2.0.0", False),
        ("pypi:flash_attn==2.0.0", "flash-attn", "2.0.0", False),
        ("bnb==0.49.2", None, "0.49.2", True),
        ("pypi:bitsandbytes<0.50", None, "0.49.2", True),
        ("pypi:bitsandbytes==0.42.0", "bitsandbytes", "0.42.0", False),
    ],
)
def test_an_argument_selects_the_recipes_source_or_an_sdist(asked, pypi, version, is_pinned):
    source = load_recipe(asked).recipe.source
    assert (source.pypi, source.version) == (pypi, version)
    assert bool(source.sha256 or source.commit) == is_pinned


@pytest.mark.parametrize("name", ["bnb", "flash-attention", "llama.cpp", "unheard-of"])
def test_a_recipe_is_not_used_for_another_package_with_its_name(name):
    assert recipe_for_argument(f"pypi:{name}", ()) is None


@pytest.mark.parametrize(
    ("asked", "code", "hint"),
    [
        ("bitsandbytes==0.1", "bad-ref", "0.50.1, 0.50.0, 0.49.2"),
        ("llama.cpp==0.3.36", "bad-ref", "--ref TAG"),
        ("cupy==main", "bad-usage", "--ref REF"),
        ("unheard-of==1", "unknown-recipe", "pypi:unheard-of==1"),
        ("pypi:unheard-of", "unknown-recipe", "hipbuild recipe new pypi:unheard-of"),
    ],
)
def test_a_version_that_cannot_be_selected_is_an_error(asked, code, hint):
    with pytest.raises(InputError) as error:
        load_recipe(asked)
    assert error.value.code == code
    assert hint in error.value.hint


@pytest.fixture
def patched_recipe(plain, index):
    """A user's recipe for tiny 2.0, with a patch for older versions. The index also has 1.0."""
    project = plain
    backend, links = project.folder / "backend.py", ""
    for version in ("1.0", "2.0"):
        backend.write_text(backend.read_text().replace('"1.0"', f'"{version}"'))
        write({"PKG-INFO": f"Name: tiny\nVersion: {version}\n"}, project.folder)
        sdist, sha256 = project.sdist(index / "tiny", version)
        links += f'<a href="{sdist.name}">{sdist.name}</a>'
    write({"tiny/index.html": links}, index)
    patch = project.patch("patched") + 'when = { version = "<2" }'
    recipe = project.recipe(patch, source=f'pypi = "tiny"\nversion = "2.0"\nsha256 = "{sha256}"')
    write({"recipes/tiny.toml": recipe.read_text(), "hipbuild.toml": 'recipe-dirs = ["recipes"]\n'})
    recipe.with_name("fix.patch").rename("recipes/fix.patch")


@pytest.mark.usefixtures("patched_recipe")
def test_one_run_builds_two_versions_with_the_recipes_patches(hipbuild):
    old, new = hipbuild.ok("wheel", "tiny==1.0", "pypi:tiny", "--arch=gfx90a")["artifacts"]
    assert "no recipe" not in hipbuild.last.err
    assert "not pinned" not in hipbuild.last.err
    assert (old["version"][:4], new["version"][:4]) == ("1.0+", "2.0+")
    assert b"patched" in member(old, "__init__.py")
    assert b"patched" not in member(new, "__init__.py")
    assert hipbuild.wheel("tiny") == new | {"cached": True}
    assert hipbuild.wheel("pypi:tiny==1.0", "--offline") == old | {"cached": True}
    assert hipbuild.wheel_fails(2, "tiny==1.0", "--ref=main")["code"] == "bad-usage"


@pytest.mark.usefixtures("patched_recipe")
def test_the_other_commands_accept_a_version(hipbuild):
    assert hipbuild.ok("recipe", "show", "tiny==1.0")["recipe"]["source"]["version"] == "1.0"
    patches = hipbuild.ok("recipe", "check", "pypi:tiny<2")["checks"][-1]
    assert "1 patch applied" in patches["detail"]
    Path("requirements.txt").touch()
    hipbuild.ok("use", "tiny==1.0", "--build", "--arch=gfx90a", "--project=requirements.txt")
    assert "tiny==1.0+" in Path("requirements.txt").read_text()
    hipbuild.ok("use", "pypi:tiny", "--arch=gfx90a", "--project=requirements.txt")
    with Path("hipbuild.toml").open("a") as settings:
        settings.write('[[build]]\nrecipe = ["tiny==1.0", "pypi:tiny"]\narch = "gfx90a"\n')
    assert [each["cached"] for each in hipbuild.ok("build")["artifacts"]] == [True, False]
    hipbuild.ok("build", "--locked")


def test_install_selects_the_requested_version(hipbuild):
    recipe = 'schema = 1\nname = "tiny"\nkind = "binary"\n' + WITHOUT_HIP
    recipe += 'source = { path = "../two", version = "2" }\nversions."1".path = "../one"\n'
    write({f"{name}/Makefile": f"all:\n\techo {name} > out\n" for name in ("one", "two")})
    write({"recipes/tiny.toml": recipe, "hipbuild.toml": 'recipe-dirs = ["recipes"]\n'})
    hipbuild.ok("binary", "tiny==1", "tiny==2", "--arch=gfx90a")
    hipbuild.ok("install", "tiny==1", "--arch=gfx90a", "--prefix=installed")
    assert {path.read_text() for path in Path("installed").rglob("out")} == {"one\n"}
