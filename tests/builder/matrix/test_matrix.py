"""`hipbuild build`, its lock, and `hipbuild fetch`."""

import codecs
import json
import shutil
import sys
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.needs import need_network_namespace
from support.project import PROJECTS
from support.wheels import build_environment, greeting, llvm_targets, make_wheel, manifest, member

pytestmark = pytest.mark.heavy

OPTIONS = '[options.level]\ndefault = 1\n[wheel]\nenv.TINY_SCRIPT = "test {option.level} != 2"'
ONE = '[[build]]\nrecipe = "tiny.toml"\narch = "gfx90a"\n'


def test_each_build_runs_once_and_a_failure_does_not_stop_the_rest(
    hipbuild, plain, matrix, monkeypatch
):
    plain.recipe(OPTIONS)
    matrix(
        'arch = ["MI210", "gfx1100"]\n[[build]]\nrecipe = "tiny.toml"\noptions.level = [1, 2, 3]\n'
        f'{ONE}{ONE}python = "nowhere"\n'
    )
    Path("below").mkdir()
    monkeypatch.chdir("below")
    planned = hipbuild("build", "--dry-run", "--json").json["builds"]
    monkeypatch.chdir("..")
    assert [row["state"] for row in planned] == ["would build"] * 6 + ["failed"]
    assert not Path("hipbuild.lock").exists()

    ran = hipbuild("build")
    rows = [line.split()[1:] for line in ran.out.partition("\n\n")[0].splitlines()[1:]]
    assert ran.status == 4
    assert ["failed" in row for row in rows] == [False, False, True, True, False, False, True]
    assert ["already" in row for row in rows] == [False, True, False, False, False, True, False]
    assert ("level=3" in rows[4], len(list(Path("wheels").rglob("*.whl")))) == (True, 2)


class TestTheLock:
    @pytest.fixture(autouse=True)
    def _upstream(self, plain, index, matrix):
        make_wheel(index, "helper", "1.0", {})
        make_wheel(index, "late", "1.0", {})
        plain.require("helper")
        self.commit = commit_all(plain.folder)
        plain.recipe('[wheel]\nenv.TINY_REQUIRES = "late"', source='git = "tiny"\nref = "main"')
        matrix(ONE)

    def elsewhere(self, cache):
        for directory in (cache, "wheels"):
            shutil.rmtree(directory, ignore_errors=True)

    def test_pins_apply_until_the_lock_is_updated(self, hipbuild, plain, index, cache, tmp_path):
        (first,) = hipbuild.ok("build")["artifacts"]
        lock = Path("hipbuild.lock").read_text()
        assert all(text in lock for text in (self.commit, "helper==1.0", "late==1.0", "schema = 2"))
        assert str(tmp_path) not in lock
        plain.greet("moved on")
        commit_all(plain.folder)
        make_wheel(index, "helper", "2.0", {})
        saved = codecs.BOM_UTF8 + lock.replace("\n", "\r\n").encode()
        Path("hipbuild.lock").write_bytes(saved)
        for flags in (["--locked"], []):
            self.elsewhere(cache)
            assert hipbuild.ok("build", *flags)["artifacts"][0]["version"] == first["version"]
            assert Path("hipbuild.lock").read_bytes() == saved

        (new,) = hipbuild.ok("build", "--update")["artifacts"]
        assert greeting(new) == "moved on"
        assert "helper==2.0" in build_environment(new)["installed"]
        assert self.commit not in Path("hipbuild.lock").read_text()
        assert hipbuild.ok("build", "--locked")["artifacts"][0]["path"] == new["path"]

    def test_schema_1_is_rewritten_only_when_an_entry_changes(self, hipbuild, matrix):
        hipbuild.ok("fetch")
        lock = Path("hipbuild.lock")
        old = lock.read_text().replace("schema = 2", "schema = 1")
        lock.write_text(old)
        hipbuild.ok("fetch", "--locked")
        hipbuild.ok("fetch")
        assert lock.read_text() == old
        matrix(f'{ONE}ref = "{self.commit}"')
        hipbuild.ok("build", "--arch=gfx90a")  # A shard cannot migrate the other shards' entries.
        assert "schema = 1" in lock.read_text()
        assert lock.read_text().count("[[source]]") == 2
        hipbuild.ok("fetch")
        assert "schema = 2" in lock.read_text()

    def test_locked_refuses_any_change(self, hipbuild, plain, matrix):
        assert "does not exist" in hipbuild.fails(2, "build", "--locked")["message"]
        hipbuild.ok("fetch")
        lock = Path("hipbuild.lock").read_text()
        assert hipbuild.ok("build", "--locked")["artifacts"]
        plain.recipe('[wheel]\nenv.TINY_REQUIRES = "other"', source='git = "tiny"\nref = "main"')
        assert "does not pin other" in hipbuild.fails(2, "build", "--locked")["message"]
        matrix(f'{ONE}ref = "{self.commit}"')
        assert "does not pin the source" in hipbuild.fails(2, "build", "--locked")["message"]
        assert hipbuild.fails(2, "build", "--locked", "--update")["code"] == "bad-usage"
        assert Path("hipbuild.lock").read_text() == lock

    def test_two_checkouts_are_pinned_separately(self, hipbuild, plain, matrix):
        call("git", "clone", "tiny", "fork")
        plain.greet("moved on")
        commit_all(plain.folder)
        matrix("".join(f'{ONE}source = "{name}"\nref = "main"\n' for name in ("tiny", "fork")))
        for flags in ([], ["--locked"]):
            artifacts = hipbuild.ok("build", *flags)["artifacts"]
            assert list(map(greeting, artifacts)) == ["moved on", "hello"]

    def test_a_requirements_password_is_used_but_not_stored(self, hipbuild, plain, server, cache):
        url = f"{server.url}/simple/late/late-1.0-py3-none-any.whl".replace("//", "//me:hunter@")
        (plain.folder / "pyproject.toml").write_text((PROJECTS / "tiny/pyproject.toml").read_text())
        plain.recipe(f'[wheel]\nrequires = ["late @ {url}"]')
        hipbuild.ok("fetch")
        assert "hunter" not in Path("hipbuild.lock").read_text()
        self.elsewhere(cache)
        server.credentials = "me:hunter"
        hipbuild.ok("build", "--locked")

    def test_a_failed_update_loses_no_pin(self, hipbuild, plain):
        hipbuild.ok("fetch")
        lock = Path("hipbuild.lock").read_text()
        plain.folder.rename("gone")
        hipbuild.fails(3, "build", "--update")
        assert Path("hipbuild.lock").read_text() == lock

    @pytest.mark.parametrize(
        ("text", "code"),
        [("<<<<<<< HEAD", "bad-lock"), ("source = 1", "bad-lock"), ("schema = 3", "newer-schema")],
    )
    def test_an_unreadable_lock_is_an_error(self, hipbuild, text, code):
        Path("hipbuild.lock").write_text(text)
        assert hipbuild.fails(2, "build")["code"] == code
        assert hipbuild("fetch", "--update").status == (0 if code == "bad-lock" else 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists nothing to build"),
        ('[build]\nrecipe = "x"', "expected an array, got a table, in `build`"),
        ('[[build]]\nrecipes = "x"', "unknown key build.recipes"),
        (f'{ONE}[[build]]\nrecipe = "absent"\narch = "gfx90a"', "no recipe absent"),
        (f"{ONE}options.absent = 1", "absent"),
    ],
)
def test_an_invalid_matrix_builds_nothing(hipbuild, plain, matrix, wheelhouse, text, cause):
    plain.recipe()
    matrix(text)
    assert cause in hipbuild.fails(2, "build")["message"]
    assert not wheelhouse.exists()


def test_build_without_a_matrix_suggests_the_wheel_command(hipbuild):
    Path("hipbuild.toml").unlink()
    error = hipbuild.fails(2, "build", "tiny.toml", "--arch=MI210")
    assert error["message"].startswith("there is no hipbuild.toml in ")
    assert error["hint"].endswith("hipbuild wheel tiny.toml --arch gfx90a")


def test_after_fetch_a_copied_cache_builds_with_no_network(
    hipbuild, hip_project, index, cache, rocm, matrix, monkeypatch, tmp_path
):
    need_network_namespace()
    for name in ("helper", "late"):
        make_wheel(index, name, "1.0", {})
    hip_project.require("helper")
    (module := tmp_path / "upstream/module").mkdir(parents=True)
    (module / "note.txt").write_text("from the submodule")
    commit_all(module)
    call("git", "config", "--global", f"url.{tmp_path}/upstream/.insteadOf", "https://git.invalid/")
    call("git", "config", "--global", "protocol.file.allow", "always")
    commit_all(hip_project.folder)
    call(
        "git", "submodule", "add", "https://git.invalid/module", "tiny/sub", cwd=hip_project.folder
    )
    commit_all(hip_project.folder)
    hip_project.recipe(
        '[wheel]\nenv.TINY_REQUIRES = "late"', source='git = "https://git.invalid/tiny"'
    )
    hip_project.folder.rename(tmp_path / "upstream/tiny")
    matrix(ONE)
    assert [row["state"] for row in hipbuild.ok("fetch")["builds"]] == ["fetched"]

    call("cp", "-r", cache, tmp_path / "copy")
    for directory in (cache, tmp_path / "upstream"):
        shutil.rmtree(directory)
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(tmp_path / "copy"))
    command = ["unshare", "-rn", sys.executable, "-m", "hipbuild", "build", "--locked", "--offline"]
    (artifact,) = json.loads(call(*command, "--json"))["artifacts"]
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx90a"]
    assert member(artifact, "note.txt") == b"from the submodule"


def test_a_step_has_no_network_unless_that_is_allowed(hipbuild, plain, server, monkeypatch):
    need_network_namespace()
    port = server.url.rpartition(":")[2]
    Path("tiny/reach.py").write_text(
        f"import socket\nsocket.create_connection(('127.0.0.1', {port}))"
    )
    assert manifest(hipbuild.wheel(plain.recipe()))["had_network"] is False
    reaching = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "python reach.py"')
    assert "ConnectionRefusedError" in hipbuild.wheel_fails(4, reaching)["detail"]
    monkeypatch.setenv("HIPBUILD_BUILD_NETWORK", "yes")
    assert manifest(hipbuild.wheel(reaching))["had_network"] is True
