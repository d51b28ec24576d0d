"""`build NAME --arch TARGET` runs part of the matrix, with the full matrix's lock."""

from pathlib import Path

import pytest
from support.releases import recipe_of

MATRIX = """\
[[build]]
recipe = ["tiny.toml", "other.toml"]
arch = ["gfx90a", "gfx942"]

[[build]]
recipe = "other.toml"
arch = ["gfx1100", "gfx1201"]
fat = true
"""


@pytest.fixture(autouse=True)
def matrix(plain):
    other = recipe_of(plain, "1", more='env.TINY_NAME = "other"').rename("other.toml")
    other.write_text(other.read_text().replace('name = "tiny"', 'name = "other"'))
    recipe_of(plain, "1")
    Path("hipbuild.toml").write_text(MATRIX)


@pytest.mark.parametrize(
    ("arguments", "cells"),
    [
        (["tiny"], ["tiny gfx90a", "tiny gfx942"]),
        (["tiny.toml", "--arch=MI210"], ["tiny gfx90a"]),
        (["--arch=gfx942"], ["tiny gfx942", "other gfx942"]),
        (["other", "--arch=gfx1201"], ["other gfx1100 gfx1201"]),
    ],
)
def test_only_the_selected_cells_are_run(hipbuild, arguments, cells):
    rows = hipbuild.ok("build", "--dry-run", *arguments)["builds"]
    assert [" ".join([row["recipe"], *row["targets"]]) for row in rows] == cells


def test_the_lock_keeps_the_other_cells(hipbuild):
    hipbuild.ok("fetch")
    lock = Path("hipbuild.lock").read_text()
    for flags in (["--locked"], [], ["--update"]):
        assert len(hipbuild.ok("build", "tiny", "--arch=gfx90a", *flags)["artifacts"]) == 1
        assert Path("hipbuild.lock").read_text() == lock
    assert 'recipe = "other"' in lock


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tiny", "tinny"], "no build of tinny"),
        (["tiny", "--arch=gfx1100"], "no build of tiny for gfx1100"),
        (["--arch=gfx90a,gfx906"], "no build for gfx906"),
    ],
)
def test_selecting_a_cell_outside_the_matrix_is_an_error(hipbuild, arguments, message):
    assert hipbuild.fails(2, "build", *arguments)["message"].endswith(message)
