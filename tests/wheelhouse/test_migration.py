"""The first write to a wheelhouse from an older release migrates it without changing any state."""

import json
import shutil
from pathlib import Path

import pytest
from support.command import REPOSITORY
from support.releases import states

from hipbuild.wheelhouse.store import LocalWheelhouse
from hipbuild.wheelhouse.transaction import transact

RELEASED = REPOSITORY / "tests/released"


def installer_view(root):
    """The files that each page offers."""
    pages = sorted(Path(root).glob("*/*/simple/*/index.html"))
    return [
        line for page in pages for line in page.read_text().splitlines() if "yanked" not in line
    ]


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_every_build_keeps_its_state(hipbuild, version):
    shutil.copytree(RELEASED / version / "wheelhouse", "wheels")
    before = hipbuild.ok("index", "list"), installer_view("wheels")
    house = LocalWheelhouse.open(Path("wheels").absolute())
    for name in house.projects():
        transact(house, name, lambda project: project)
    listings = Path("wheels").glob("files/*/*.listing")
    assert {json.loads(path.read_text())["schema"] for path in listings} == {2}
    assert (hipbuild.ok("index", "list"), installer_view("wheels")) == before
    hipbuild.ok("index", "check")


def test_a_push_between_two_old_wheelhouses_changes_nothing(hipbuild):
    for name in ("wheels", "production"):
        shutil.copytree(RELEASED / "0.2.0/wheelhouse", name)
    pushed = hipbuild.ok("index", "push", "production")
    assert (pushed["files"], pushed["changes"]) == ([], [])


def test_old_recalls_can_be_undone(hipbuild):
    shutil.copytree(RELEASED / "0.2.0/wheelhouse", "wheels")
    hipbuild.ok("index", "promote", "pure==1.2")
    assert ("1.2", "current") in states(hipbuild, "pure", arch="gfx942")
    hipbuild.ok("index", "yank", "--undo", "pure==1.3")
    assert ("1.3", "current") in states(hipbuild, "pure", arch="gfx942")
