"""Several processes and users, with one cache and one wheelhouse."""

import json
import os
import shutil
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.command import REPOSITORY, call, commit_all, is_running, started, wait_until
from support.needs import need, program
from support.stand_ins import link

from hipbuild.base import files

pytestmark = pytest.mark.heavy


def test_a_killed_process_releases_its_lock_and_files_in_use_are_kept(
    hipbuild, hip_project, managed, tmp_path, monkeypatch
):
    link(tmp_path / "toolchains" / managed.home.name, managed.home)
    monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(tmp_path / "toolchains"))
    script = f"test -e {tmp_path}/began || {{{{ echo $$ > {tmp_path}/began; exec sleep 60; }}}}"
    recipe = hip_project.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
    with started("wheel", recipe, "--arch=gfx90a") as first:
        wait_until(lambda: files.content_of(tmp_path / "began"))
        # Use a dry run, so that a bug here cannot delete the real toolchain.
        assert hipbuild.fails(3, "toolchain", "remove", "7.2.4", "--dry-run")["code"] == "in-use"
        with started("wheel", recipe, "--arch=gfx90a", "--json") as second:
            while "waiting for another hipbuild" not in second.stderr.readline():
                assert second.poll() is None
            first.kill()
            assert json.loads(second.communicate()[0])["artifacts"][0]["cached"] is False
    assert not is_running(int((tmp_path / "began").read_text()))
    hipbuild.ok("toolchain", "remove", "7.2.4", "--dry-run")


def readable_installation(directory):
    """Copy hipbuild and its dependencies, since the clone may be in a private home directory."""
    directory.mkdir()
    site = Path(sysconfig.get_path("purelib"))
    pending, seen = [Requirement("hipbuild")], set()
    while pending:
        package = metadata.distribution(pending.pop().name)
        if package.name in seen:
            continue
        seen.add(package.name)
        requirements = map(Requirement, package.requires or ())
        pending += [r for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})]
        for name in package.files if package.name != "hipbuild" else ():
            copy = Path(os.path.normpath(directory / site.relative_to(sys.prefix) / name))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(site / name, copy)
    site = directory / site.relative_to(sys.prefix)
    shutil.copytree(REPOSITORY / "src/hipbuild", site / "hipbuild")
    call("chmod", "-R", "a+rX", directory)
    return site


def test_a_group_shares_a_cache_and_a_wheelhouse(plain):
    python = program(f"/usr/bin/python3.{sys.version_info.minor}")
    need(os.geteuid() == 0, "root, to act as other users")
    with tempfile.TemporaryDirectory() as folder:  # Other users cannot read pytest's tmp_path.
        top, group = Path(folder), 4200
        os.chown(top, 0, group)
        top.chmod(0o2775)
        commit_all(plain.folder)
        plain.sdist(top)
        call("git", "clone", "--bare", plain.folder, top / "tiny.git")
        (top / "gitconfig").write_text(f"[safe]\ndirectory = {top}/tiny.git\n")
        tables = (
            '[options.n]\ndefault = 0\n[wheel]\nenv.TINY_SCRIPT = "test {option.n} != $(id -u)"'
        )
        shutil.copy(plain.recipe(tables, source='git = "tiny.git"'), top)
        variables = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent", "HIPBUILD_CACHE_DIR": "cache"}
        variables["PYTHONPATH"] = str(readable_installation(top / "installed"))
        variables["GIT_CONFIG_GLOBAL"] = str(top / "gitconfig")

        def run(user, *arguments):
            who = {"user": user, "group": user, "extra_groups": [group], "umask": 0o002}
            command = [python, "-m", "hipbuild", *arguments, "--json"]
            return json.loads(call(*command, cwd=top, env=variables, **who))

        build = ["wheel", "tiny.toml", "--arch=gfx90a"]
        (first,) = run(4201, *build)["artifacts"]
        with pytest.raises(AssertionError, match="build-failed"):
            run(4201, *build, "-on=4201")
        assert run(4202, *build)["artifacts"][0]["cached"]
        (second,) = run(4202, *build, "-on=4201")["artifacts"]
        for user, own in ((4201, "private"), (4202, "private-4202")):
            status = (top / "cache" / own).stat()
            assert (status.st_uid, status.st_mode & 0o077) == (user, 0)
            assert list((top / "cache" / own).glob("git/*/HEAD"))
        run(4202, "index", "yank", first["path"])
        run(4201, "index", "promote", second["path"])
        run(4202, "cache", "prune", "--all")
        assert run(4201, "index", "check")["checked"] == 2
        statuses = [path.stat() for path in (top / "wheels").rglob("*")]
        assert {(status.st_gid, status.st_mode & 0o060) for status in statuses} == {(group, 0o060)}
