"""The bytecode of build requirements is reused by later builds."""

from support.wheels import make_wheel, member

SCRIPT = "python -v -c 'import helper' 2>&1 | grep helper > tiny/imports.txt"


def test_a_second_build_reuses_bytecode_and_ignores_a_corrupt_cache(hipbuild, plain, index, cache):
    make_wheel(index, "helper", "1", {"helper/__init__.py": "VALUE = 1"})
    plain.require("helper")

    def compiles_helper(number):
        recipe = plain.recipe(f'[wheel.env]\nRUN = {number}\nTINY_SCRIPT = "{SCRIPT}"')
        return b"# created" in member(hipbuild.wheel(recipe), "imports.txt")

    assert [compiles_helper(1), compiles_helper(2)] == [True, False]
    (archive,) = cache.rglob("bytecode.zip")
    archive.write_bytes(archive.read_bytes().replace(b"VALUE", b"OTHER"))
    assert compiles_helper(3)
    hipbuild.ok("cache", "prune", "--all")
    assert not archive.exists()
