"""Data from every past release still opens, and its interface is still supported."""

import json
import shutil
from pathlib import Path

import pytest
from support import interface
from support.command import call
from support.wheels import install

from hipbuild.base.settings.load import load_settings
from hipbuild.base.toml import parse_toml
from hipbuild.builder.matrix.expand import specs_of_matrix
from hipbuild.builder.matrix.lock import Lock
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/hipbuild.lock"))
PUSHED = [release for release in RELEASES if (release / "staging").exists()]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name, autouse=True)
def release(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


@pytest.fixture
def artifacts(release):
    """How many artifacts the release's wheelhouse has."""
    return len({row["path"] for row in json.loads(Path("listed.json").read_text())["artifacts"]})


def is_superset(new, old):
    """Return whether `new` contains everything in `old`. It may have additional keys."""
    if isinstance(old, dict):
        return all(key in new and is_superset(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(is_superset, new, old))
    return new == old


def test_nothing_was_removed_from_the_interface():
    now = interface.describe()
    old = json.loads(Path("interface.json").read_text())
    assert [(name, each) for name in old for each in old[name] if each not in now[name]] == []
    assert old.keys() <= now.keys()


def test_index_list_output_is_unchanged(hipbuild, artifacts):
    listed = hipbuild("index", "list", "--json").out.replace(f"{Path.cwd()}/", "")
    assert is_superset(json.loads(listed), json.loads(Path("listed.json").read_text()))
    # Only generated files may be out of date.
    faults = hipbuild("index", "check", "--json").json["faults"]
    assert [fault for fault in faults if "/files/" in fault["path"]] == []
    hipbuild.ok("index", "check", "--repair")
    assert hipbuild.ok("index", "check") == {"schema": 1, "checked": artifacts, "faults": []}
    relisted = hipbuild("index", "list", "--json").out.replace(f"{Path.cwd()}/", "")
    assert relisted == listed


def test_a_push_keeps_every_state(hipbuild):
    hipbuild.ok("index", "push", "production")
    here, there = (
        {
            (Path(row["path"]).name, row["state"])
            for row in hipbuild.ok("index", "list", "--wheelhouse", wheelhouse)["artifacts"]
        }
        for wheelhouse in ("wheelhouse", "production")
    )
    assert {row for row in here if row[1] == "current"} <= there <= here


@pytest.mark.parametrize("release", PUSHED, ids=lambda path: path.name, indirect=True)
def test_an_old_push_is_not_repeated(hipbuild):
    pushed = hipbuild.ok("index", "push", "wheelhouse", "--wheelhouse", "staging")
    assert (pushed["files"], pushed["changes"]) == ([], [])


def test_old_artifacts_verify_and_install(hipbuild, rocm, tmp_path, artifacts):
    assert len(hipbuild.ok("verify", "wheelhouse")["artifacts"]) == artifacts
    install("uv", Path("wheelhouse/rocm7.2/gfx90a/simple").absolute(), "tiny", tmp_path / "site")
    assert (tmp_path / "site/tiny/libkernel.so").exists()
    hipbuild.ok("install", "tool", "--arch", "gfx90a", "--prefix", tmp_path / "prefix")
    assert call(tmp_path / "prefix/bin/tool")


def test_a_new_build_can_be_added_to_an_old_wheelhouse(hipbuild, plain, artifacts):
    artifact = hipbuild.wheel(plain.recipe())
    assert Path(artifact["path"]).is_relative_to(Path("wheelhouse").absolute())
    assert hipbuild.ok("index", "check")["checked"] == artifacts + 1


def test_the_lock_still_pins_every_build_of_its_matrix():
    settings, stored = load_settings(), parse_toml(Path("hipbuild.lock").read_text())
    builds = [
        (spec, choose_source(spec.file, FetchOptions.of(settings), ref=None, local=None))
        for spec in specs_of_matrix(settings)
    ]
    lock = Lock.open(Path.cwd(), builds, frozen=True, update=False)
    pins = [lock.pins_for(spec, source) for spec, source in builds]
    assert {each.source for each in pins} == {entry["identity"] for entry in stored["source"]}
    images = {entry["identity"] for entry in stored.get("image", ())}
    assert {each.image for each in pins} == {None, *images}
    assert {each.requirements.pins for each in pins if each.requirements} == {
        tuple(entry["pins"]) for entry in stored["requirements"]
    }
