import errno
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from support.wheels import current, file_name, install, manifest

from hipbuild import open_wheelhouse
from hipbuild.base.files import sha256_of
from hipbuild.gpu.targets.target import Target
from hipbuild.wheelhouse.index import offer_all
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.status import index_for
from hipbuild.wheelhouse.store import LocalWheelhouse

pytestmark = pytest.mark.heavy

OPTION = "[options.trial]\ndefault = false\n"


def publish_as(artifact, name, label, **changes):
    """Republish an artifact as a third-party wheel, with `changes` applied to its manifest."""
    file = f"{name}-1.0+{label}-py3-none-any.whl"
    changes |= {"name": name, "file": file, "recipe": None, "inputs": {}}
    house = LocalWheelhouse.open(Path("wheels").absolute())
    other = msgspec.convert(manifest(artifact) | changes, Manifest)
    house.add_file(Path(shutil.copy(artifact["path"], other.file)))
    index = index_for(other.rocm, Target("gfx90a"))
    offer_all(house, name, [(house.add_manifest(other).file, index)])
    return house.root / index / "simple"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_yanked_build_is_installed_only_by_its_pin(hipbuild, plain, tmp_path, installer):
    def installed(requirement, directory):
        return install(installer, first["indexes"][0], requirement, tmp_path / directory)

    first, second = (hipbuild.wheel(plain.recipe(plain.patch(text))) for text in "ab")
    hipbuild.ok("index", "yank", second["path"], "--dry-run")
    assert current(first["indexes"][0]) == [file_name(second)]
    hipbuild.ok("index", "yank", second["path"], "--reason", "wrong\nsums")
    assert hipbuild.wheel(plain.recipe(plain.patch("b")))["cached"]
    assert re.search("is yanked in any/gfx90a .*: wrong sums.*yank --undo", hipbuild.last.err)
    assert hipbuild.fails(2, "index", "promote", second["path"])["code"] == "yanked"
    assert installed("tiny", "1") == first["version"]
    assert installed(f"tiny=={second['version']}", "2") == second["version"]
    rows = open_wheelhouse().artifacts("tiny", arch="MI210")
    assert [(row.state, row.reason) for row in rows] == [
        ("yanked", "wrong sums"),
        ("current", None),
    ]
    hipbuild.ok("index", "yank", "--undo", f"Tiny=={second['version']}")
    assert current(first["indexes"][0]) == [file_name(second)]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_most_recently_requested_build_is_installed(hipbuild, plain, tmp_path, installer):
    def build(greeting):
        return hipbuild.wheel(plain.recipe(plain.patch(greeting)))

    def installed(requirement, directory):
        return install(installer, first["indexes"][0], requirement, tmp_path / directory)

    first, second = build("a"), build("b")
    assert installed("tiny", "1") == second["version"]
    assert build("a")["cached"]
    assert installed("tiny", "2") == first["version"]
    assert installed(f"tiny=={second['version']}", "3") == second["version"]


def test_a_moved_wheelhouse_serves_over_http(hipbuild, plain, wheelhouse, server, tmp_path):
    artifact = hipbuild.wheel(plain.recipe())
    wheelhouse.rename(server.folder / "lab")
    index = f"{server.url}/lab/any/gfx90a/simple/"
    for installer in ("pip", "uv"):
        assert install(installer, index, "tiny", tmp_path / installer) == artifact["version"]


def test_a_page_has_the_hash_and_the_python_requirement(hipbuild, plain, wheelhouse):
    artifact = hipbuild.wheel(plain.recipe())
    link = f"../../../../files/tiny/{file_name(artifact).replace('+', '%2B')}"
    assert (
        f'<a href="{link}#sha256={sha256_of(Path(artifact["path"]))}" '
        'data-requires-python="&gt;=3.9" '
    ) in (wheelhouse / "any/gfx90a/simple/tiny/index.html").read_text()
    assert '<a href="tiny/">tiny</a>' in (wheelhouse / "any/gfx90a/simple/index.html").read_text()
    assert json.loads((wheelhouse / "wheelhouse.json").read_text()) == {"schema": 1}


def test_a_variant_is_not_current_until_it_is_promoted(hipbuild, plain):
    usual = hipbuild.wheel(plain.recipe(OPTION))
    trial = hipbuild.wheel(plain.recipe(OPTION), "-o", "trial=on")
    assert f"hipbuild index promote {file_name(trial)}" in hipbuild.last.err
    hipbuild.ok("index", "promote", trial["path"], "--dry-run")
    assert current(usual["indexes"][0]) == [file_name(usual)]
    hipbuild.ok("index", "promote", trial["path"])
    assert current(usual["indexes"][0]) == [file_name(trial)]
    assert hipbuild.fails(2, "index", "promote", "absent.whl")["code"] == "unknown-artifact"


def test_a_link_in_a_yanks_reason_keeps_its_query(hipbuild, plain):
    artifact, link = hipbuild.wheel(plain.recipe()), "bugs.example.org/show?id=7"
    hipbuild.ok("index", "yank", artifact["path"], "--reason", f"see https://me:pw@{link}")
    assert hipbuild.ok("index", "list")["artifacts"][0]["reason"] == f"see https://{link}"
    assert f"https://{link}" in Path(artifact["indexes"][0], "tiny/index.html").read_text()


def test_a_build_that_requires_a_newer_glibc_is_not_current(hipbuild, plain):
    artifact = hipbuild.wheel(plain.recipe())
    publish_as(artifact, "other", "a", needs={"glibc": "2.9"})
    index = publish_as(artifact, "other", "b", needs={"glibc": "2.34"})
    assert current(index, "other") == ["other-1.0+a-py3-none-any.whl"]


def test_a_wheel_without_device_code_is_in_every_index_of_its_target(hipbuild, plain):
    recipe = plain.recipe(device_code='"jit"')
    artifact = hipbuild.wheel(recipe, arch="gfx942")
    present = publish_as(artifact, "native", "a", rocm="6.4")
    assert not (present / "tiny").exists()
    assert hipbuild.wheel(recipe)["cached"]
    later = publish_as(artifact, "native", "b", rocm="7.2")
    assert current(present) == current(later) == [file_name(artifact)]
    assert re.findall('href="(.*?)"', (later / "index.html").read_text()) == ["native/", "tiny/"]


def test_a_wheel_need_not_be_named_as_its_recipe(hipbuild, plain):
    recipe = plain.recipe()
    recipe.write_text(recipe.read_text().replace('name = "tiny"', 'name = "other"'))
    assert "/files/tiny/" in hipbuild.wheel(recipe)["path"]
    assert hipbuild.wheel(recipe)["cached"]


def test_missing_pages_are_regenerated(hipbuild, plain, wheelhouse):
    artifact = hipbuild.wheel(plain.recipe())
    shutil.rmtree(wheelhouse / "any")
    hipbuild.wheel(plain.recipe())
    assert current(artifact["indexes"][0]) == [file_name(artifact)]


class TestANameNeverGetsNewBytes:
    UNREPEATABLE = '[wheel]\nenv.TINY_SCRIPT = "date +%N > tiny/stamp"'

    def test_a_file_without_a_manifest_is_not_replaced(self, hipbuild, plain):
        first = hipbuild.wheel(plain.recipe(self.UNREPEATABLE))
        Path(first["path"] + ".json").unlink()
        assert hipbuild.wheel(plain.recipe(self.UNREPEATABLE)) == first
        assert sha256_of(Path(first["path"])) == first["sha256"]

    def test_a_deleted_file_cannot_return_with_different_contents(self, hipbuild, plain):
        Path(hipbuild.wheel(plain.recipe(self.UNREPEATABLE))["path"]).unlink()
        assert hipbuild.wheel_fails(5, plain.recipe(self.UNREPEATABLE))["code"] == "name-taken"

    def test_a_deleted_file_can_return_with_the_same_contents(self, hipbuild, plain):
        first = hipbuild.wheel(plain.recipe())
        Path(first["path"]).unlink()
        assert hipbuild.wheel(plain.recipe()) == first


def test_a_damaged_file_is_not_reused(hipbuild, plain):
    Path(hipbuild.wheel(plain.recipe())["path"]).write_bytes(b"cut")
    assert hipbuild.wheel_fails(5, plain.recipe())["code"] == "damaged-artifact"


def test_unknown_keys_are_ignored_and_a_newer_schema_is_rejected(hipbuild, plain, wheelhouse):
    artifact = hipbuild.wheel(plain.recipe())
    record = Path(artifact["path"] + ".json")
    record.write_text(json.dumps(manifest(artifact) | {"from_the_future": 1}))
    assert hipbuild.wheel(plain.recipe())["cached"]
    for file in (record, wheelhouse / "wheelhouse.json"):
        file.write_text('{"schema": 2}')
        assert f"{file} has schema 2" in hipbuild.wheel_fails(2, plain.recipe())["message"]


def test_the_manifest_contains_no_local_paths(hipbuild, hip_project, rocm, tmp_path):
    recipe = hip_project.recipe('[wheel]\nenv.WHERE = "{rocm} {source}"\n' + hip_project.patch("x"))
    text = json.dumps(manifest(hipbuild.wheel(recipe)))
    for directory in (tmp_path.parent, rocm.root.parent, sys.prefix):
        assert str(directory) not in text


def test_the_same_key_is_built_once_by_several_processes(plain):
    recipe = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "sleep 1"')
    command = [sys.executable, "-m", "hipbuild", "wheel", recipe, "--arch=gfx90a", "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    artifacts = [json.loads(run.communicate()[0])["artifacts"][0] for run in runs]
    assert sorted(artifact["cached"] for artifact in artifacts) == [False, True, True]


def test_publishing_works_on_a_file_system_without_locks(hipbuild, plain, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    artifact = hipbuild.wheel(plain.recipe())
    assert "continuing without a lock" in hipbuild.last.err
    assert current(artifact["indexes"][0]) == [file_name(artifact)]


def test_another_projects_unreadable_record_does_not_block_a_build(hipbuild, plain, wheelhouse):
    (wheelhouse / "files/other").mkdir(parents=True)
    for name in ("other-1-py3-none-any.whl", "other-1-py3-none-any.whl.json"):
        (wheelhouse / "files/other" / name).write_text('{"schema": 2}')
    assert not hipbuild.wheel(plain.recipe())["cached"]
