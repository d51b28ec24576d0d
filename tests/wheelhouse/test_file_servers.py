"""A wheelhouse on a network share: system files, restrictive umasks and corrupt records."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.compiled import wheel_of
from support.wheels import current, file_name

pytestmark = pytest.mark.heavy

SYSTEM_FILES = (
    *("@eaDir/index.html/SYNOINDEX_MEDIA_INFO", ".DS_Store", "._index.html", ".nfs000000000001"),
    *("lost+found/#1234", ".snapshot/hourly.0/index.html", "#recycle/a.json", "Thumbs.db"),
)


def test_system_files_are_ignored_in_every_directory(hipbuild, plain, wheelhouse):
    first = hipbuild.wheel(plain.recipe())
    hipbuild.ok("verify", first["path"])
    pages = {path: path.read_bytes() for path in wheelhouse.rglob("*") if path.is_file()}
    directories = [wheelhouse, *filter(Path.is_dir, wheelhouse.rglob("*"))]
    for path in (directory / name for directory in directories for name in SYSTEM_FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("litter")
    assert hipbuild.ok("index", "check", "--repair")["faults"] == []
    assert {path: path.read_bytes() for path in pages} == pages
    plain.greet("again")
    second = hipbuild.wheel(plain.recipe())
    assert current(wheelhouse / "any/gfx90a/simple") == [file_name(second)]
    assert list(json.loads((wheelhouse / "catalog.json").read_text())["projects"]) == ["tiny"]
    assert len(hipbuild.ok("index", "list")["artifacts"]) == 2
    assert hipbuild.ok("index", "check")["faults"] == []


@pytest.mark.parametrize(
    ("root", "directories", "files", "lock"),
    [(0o2775, 0o2775, 0o644, 0o664), (0o2770, 0o2770, 0o640, 0o660), (0o700, 0o700, 0o600, 0o600)],
)
def test_new_files_inherit_the_wheelhouse_permissions(
    hipbuild, plain, wheelhouse, cache, root, directories, files, lock
):
    wheelhouse.mkdir()
    wheelhouse.chmod(root)
    umask = os.umask(0o077)
    try:
        wheel = hipbuild.wheel(plain.recipe())["path"]
        hipbuild.ok("verify", wheel)
        hipbuild.ok("index", "yank", wheel)
        shutil.rmtree(wheelhouse / "any")
        hipbuild.ok("index", "check", "--repair")
    finally:
        os.umask(umask)
    for path in wheelhouse.rglob("*"):
        wanted = directories if path.is_dir() else lock if path.name == ".lock" else files
        assert path.stat().st_mode & 0o777 == wanted & 0o777, path


def corruptions(value):
    """Yield copies of a JSON value, each with one part removed or replaced by nonsense."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield {name: each for name, each in value.items() if name != key}
            yield from (value | {key: corrupted} for corrupted in corruptions(part))
    elif isinstance(value, list) and value:
        yield from ([corrupted, *value[1:]] for corrupted in corruptions(value[0]))
    elif isinstance(value, list):
        yield ["9?#/ {"]
    elif isinstance(value, str | None):
        yield "9?#/ {"


@pytest.mark.parametrize(
    "record", ["files/*/*.whl.json", "files/*/*.listing", "catalog/*.json", "catalog.json"]
)
def test_a_corrupt_record_gives_no_traceback(hipbuild, plain, wheelhouse, tmp_path, record):
    wheel = hipbuild.wheel(plain.recipe())["path"]
    other = wheel_of(Path("other-1-py3-none-any.whl"), {"other.py": ""})
    (path,) = wheelhouse.glob(record)
    shutil.copytree(wheelhouse, tmp_path / "intact")
    codes = set()
    for corrupted in corruptions(json.loads(path.read_text())):
        shutil.rmtree(wheelhouse)
        shutil.copytree(tmp_path / "intact", wheelhouse)
        path.write_text(json.dumps(corrupted))
        for command in (["list"], ["yank", wheel], ["add", other, "--arch=gfx90a"], ["check"]):
            codes |= {
                error["code"]
                for error in hipbuild("index", *command, "--json").json.get("errors", ())
            }
    assert codes <= {"damaged-record", "damaged-wheelhouse", "foreign-file"}
    # The next command that publishes regenerates a corrupt catalog from the records.
    assert ("damaged-wheelhouse" in codes) == record.startswith("files/")


@pytest.mark.parametrize(
    "damage",
    [{"inputs": {"recipe": {}}}, {"version": "1.0#"}, {"targets": ["gfx9?a"]}, {"name": "../up"}],
)
def test_every_command_reports_a_corrupt_manifest(hipbuild, plain, damage):
    wheel = hipbuild.wheel(plain.recipe())["path"]
    path = Path(f"{wheel}.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    for command in (["verify", wheel], ["index", "list"], ["wheel", "tiny.toml", "--arch=gfx90a"]):
        assert hipbuild.fails(3, *command)["message"].startswith(f"{path} is damaged")
