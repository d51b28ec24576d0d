"""A release goes live when its whole matrix has passed, whichever runs built it."""

import shutil
import sys
from pathlib import Path

import pytest
from support.releases import TARGETS, recipe_of, states

from hipbuild.base.records import now
from hipbuild.base.settings.load import load_settings
from hipbuild.builder.matrix.cells import cells_for
from hipbuild.builder.matrix.expand import specs_of_matrix
from hipbuild.checks.result import Check
from hipbuild.wheelhouse.index import apply_results
from hipbuild.wheelhouse.results import Verification
from hipbuild.wheelhouse.store import LocalWheelhouse

pytestmark = pytest.mark.heavy

MATRIX = '[[build]]\nrecipe = "tiny.toml"\narch = ["gfx90a", "gfx942"]\n'
HELD, LIVE = [("1.2", "held")], [("1.2", "current")]


@pytest.fixture(autouse=True)
def matrix(plain):
    recipe_of(plain, "1.2")
    Path("hipbuild.toml").write_text(MATRIX)


def of_both(hipbuild, *flags):
    return [states(hipbuild, *flags, arch=target) for target in TARGETS]


def test_no_run_releases_half_of_a_held_release(hipbuild, plain):
    recipe = recipe_of(plain, "1.2", fails_on="gfx942")
    hipbuild.fails(4, "build")
    hipbuild.ok("build", "tiny", "--arch=gfx90a", "--locked")
    assert "run the remaining builds for gfx942" in hipbuild.last.err
    assert hipbuild.wheel(recipe)["held"]
    assert of_both(hipbuild) == [HELD, []]
    Path("broken").unlink()
    hipbuild.wheel(recipe, arch="gfx942")
    assert of_both(hipbuild) == [LIVE, LIVE]


def test_shards_of_different_sources_do_not_form_a_release(hipbuild, plain):
    hipbuild.ok("build", "--arch=gfx90a")
    plain.greet("another commit")
    hipbuild.ok("build", "--arch=gfx942")
    assert of_both(hipbuild) == [HELD, HELD]
    hipbuild.ok("build", "--arch=gfx90a")
    assert of_both(hipbuild) == [LIVE + HELD, LIVE]


def test_shards_in_separate_checkouts_are_released_by_the_last_push(hipbuild, monkeypatch):
    top, production = Path.cwd(), Path("production").absolute()
    for target, expected in zip(TARGETS, ([HELD, []], [LIVE, LIVE]), strict=True):
        shutil.copytree(top / "tiny", top / target / "tiny")
        for name in ("tiny.toml", "hipbuild.toml"):
            shutil.copy(top / name, top / target)
        monkeypatch.chdir(top / target)
        hipbuild.ok("build", "--arch", target)
        for _ in range(2):
            hipbuild.ok("index", "push", production)
            assert of_both(hipbuild, "--wheelhouse", production) == expected
    hipbuild.ok("index", "check", "--wheelhouse", production)


def test_a_failed_check_in_the_destination_holds_a_waiting_shard(hipbuild):
    hipbuild.ok("build", "--arch=gfx90a")
    hipbuild.ok("index", "push", "production")
    house = LocalWheelhouse.open(Path("production").absolute())
    manifest = house.published(*house.files_of("tiny"))
    crash = Check("sums", "failed", "crashed", target="gfx90a")
    fields = {"check_scripts": (), "checked_torch": None, "context": None, "created": now()}
    run = Verification(sha256=manifest.sha256, checks=(crash,), hipbuild="0", **fields)
    house.add_verification(manifest, run)
    apply_results(house, manifest)
    hipbuild.ok("build", "--arch=gfx942", "--wheelhouse=second")
    for source in ("wheels", "second"):
        hipbuild.ok("index", "push", "production", "--wheelhouse", source)
    assert of_both(hipbuild, "--wheelhouse=production") == [HELD, HELD]


def test_a_shard_that_finds_its_builds_live_leaves_them_live(hipbuild):
    hipbuild.wheel("tiny.toml")
    hipbuild.ok("build", "--arch=gfx90a")
    hipbuild.ok("index", "push", "production")
    assert of_both(hipbuild, "--wheelhouse=production") == [LIVE, []]


def test_a_build_for_another_python_is_not_the_missing_cell(hipbuild):
    hipbuild.ok("build", "--arch=gfx90a")
    hipbuild.wheel(
        "tiny.toml", "--python", Path(sys.executable).with_name("python3"), arch="gfx942"
    )
    assert states(hipbuild) == HELD


def test_separate_entries_form_one_release(hipbuild, plain):
    recipe_of(plain, "1.2", more="[options.mpi]\ndefault = false")
    entry = '[[build]]\nrecipe = "./tiny.toml"\narch = "gfx1100"\noptions.mpi = true\n'
    Path("hipbuild.toml").write_text(MATRIX + entry)
    hipbuild.ok("build", "--arch=gfx90a,gfx942")
    assert of_both(hipbuild) == [HELD, HELD]
    hipbuild.ok("build", "--arch=gfx1100")
    assert of_both(hipbuild) == [LIVE, LIVE]


def test_a_project_without_a_recipe_is_matched_to_its_cells():
    Path("kernel").mkdir()
    Path("kernel/a.hip").write_text("__global__ void a() {}\nint main() {}\n")
    Path("kernel/CMakeLists.txt").write_text("project(kernel HIP)\nadd_executable(a a.hip)\n")
    Path("hipbuild.toml").write_text(MATRIX + MATRIX.replace("tiny.toml", "./kernel"))
    settings = load_settings()
    spec = specs_of_matrix(settings)[-1]
    assert [cell.is_built_by(spec) for cell in cells_for(spec, settings)] == [False, True]
