import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import zstandard
from support.command import call, commit_all
from support.wheels import (
    build_environment,
    greeting,
    manifest,
    member,
    members,
    write_project_page,
)

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("cache")]


class TestDirectory:
    def test_the_key_follows_content_not_place_or_time(self, hipbuild, plain, tmp_path):
        recipe = plain.recipe()
        first = hipbuild.wheel(recipe)
        copy = shutil.copytree(plain.folder, tmp_path / "elsewhere", copy_function=shutil.copy)
        assert hipbuild.wheel(recipe, "--source", copy)["path"] == first["path"]
        plain.greet("edited")
        assert greeting(hipbuild.wheel(recipe)) == "edited"

    def test_a_checkout_includes_edits_but_not_ignored_files(self, hipbuild, plain):
        (plain.folder / ".gitignore").write_text("*.stale\n")
        (plain.folder / "tiny/deleted.py").touch()
        commit_all(plain.folder)
        plain.greet("uncommitted")
        (plain.folder / "tiny/deleted.py").unlink()
        for name in ("new.py", "old.stale"):
            (plain.folder / "tiny" / name).touch()
        artifact = hipbuild.wheel(plain.recipe())
        assert greeting(artifact) == "uncommitted"
        assert {"tiny/new.py", "tiny/old.stale", "tiny/deleted.py"} & set(members(artifact)) == {
            "tiny/new.py"
        }

    def test_a_directory_that_a_parent_repository_ignores_builds(self, hipbuild, plain):
        Path(".gitignore").write_text("tiny/\n")
        commit_all(Path.cwd())
        assert greeting(hipbuild.wheel(plain.recipe())) == "hello"

    @pytest.mark.parametrize("in_git", [False, True])
    def test_a_wheelhouse_inside_the_source_is_not_source(self, hipbuild, plain, in_git):
        if in_git:
            commit_all(plain.folder)
        arguments = (plain.recipe(), "--wheelhouse", plain.folder / "out/wheels")
        hipbuild.wheel(*arguments)
        assert hipbuild.wheel(*arguments)["cached"]

    def test_a_build_cannot_write_through_a_link_to_the_original(self, hipbuild, plain):
        Path("outside.txt").write_text("original")
        (plain.folder / "tiny/link.txt").symlink_to(Path("outside.txt").absolute())
        script = '[wheel]\nenv.TINY_SCRIPT = "printf +built >> tiny/link.txt"'
        assert member(hipbuild.wheel(plain.recipe(script)), "link.txt") == b"original+built"
        assert Path("outside.txt").read_text() == "original"

    def test_a_failed_build_leaves_nothing_to_the_next(self, hipbuild, plain, tmp_path):
        script = f"test ! -e left; touch left; test -e {tmp_path}/go"
        recipe = plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
        hipbuild.wheel_fails(4, recipe)
        (tmp_path / "go").touch()
        assert greeting(hipbuild.wheel(recipe)) == "hello"

    def test_a_subdirectory_builds(self, hipbuild, plain, tmp_path):
        shutil.copytree(plain.folder, tmp_path / "mono/python")
        recipe = plain.recipe(source='path = "../mono"\nsubdirectory = "python"')
        assert greeting(hipbuild.wheel(recipe)) == "hello"
        plain.greet("the subdirectory itself")
        assert greeting(hipbuild.wheel(recipe, "--source", "tiny")) == "the subdirectory itself"

    def test_a_checkout_that_git_rejects_is_not_copied(self, hipbuild, plain, monkeypatch):
        commit_all(plain.folder)
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        assert "safe.directory" in hipbuild.wheel_fails(3, plain.recipe())["detail"]

    def test_its_own_log_in_the_source_is_not_source(self, plain):
        command = [sys.executable, "-m", "hipbuild", "wheel", plain.recipe(), "--arch=gfx90a"]
        for state in ("built", "already built"):
            with (plain.folder / "nohup.out").open("a") as log:
                subprocess.run(command, stdout=log, stderr=log, check=True)
            assert f"gfx90a: {state}" in (plain.folder / "nohup.out").read_text()

    def test_a_missing_source_is_an_error(self, hipbuild, plain):
        error = hipbuild.wheel_fails(2, plain.recipe(), "--source", "nowhere")
        assert "nowhere, which is not a file or a directory" in error["message"]


class TestArchive:
    @pytest.mark.parametrize("kind", ["zip", "gztar", "xztar"])
    def test_an_archive_builds(self, hipbuild, plain, kind):
        archive = shutil.make_archive("copy", kind, plain.folder.parent, "tiny")
        plain.greet("not this")
        assert greeting(hipbuild.wheel(plain.recipe(), "--source", archive)) == "hello"

    def test_a_tar_zst_keeps_links_and_the_order_of_times(self, hipbuild, plain):
        prepare = "mkdir empty; touch -d 2020-01-01 old; ln old hard; ln -s old soft"
        call("sh", "-ec", prepare, cwd=plain.folder)
        tar = Path(shutil.make_archive("copy", "tar", plain.folder.parent, "tiny")).read_bytes()
        packed = zstandard.ZstdCompressor(write_checksum=True).compress(tar)
        Path("copy.tar.zst").write_bytes(packed)
        script = "test -d empty -a -L soft -a ! -L hard -a hard -ot backend.py"
        recipe = plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
        assert greeting(hipbuild.wheel(recipe, "--source", "copy.tar.zst")) == "hello"
        for damaged in (packed[:-30], packed[:-4] + bytes(4)):
            Path("bad.tar.zst").write_bytes(damaged)
            error = hipbuild.wheel_fails(2, recipe, "--source", "bad.tar.zst")
            assert error["code"] == "bad-archive"

    def test_members_cannot_leave_their_directory(self, hipbuild, plain, tmp_path):
        with tarfile.open("bad.tar", "w") as archive:
            archive.addfile(tarfile.TarInfo("../../../../escaped"), io.BytesIO())
        assert (
            hipbuild.wheel_fails(2, plain.recipe(), "--source", "bad.tar")["code"] == "bad-archive"
        )
        assert not list(tmp_path.rglob("escaped"))

    @pytest.mark.parametrize("length", [0, 400])
    def test_a_truncated_archive_is_rejected(self, hipbuild, plain, tmp_path, length):
        archive, _ = plain.sdist(tmp_path)
        os.truncate(archive, length)
        assert hipbuild.wheel_fails(2, plain.recipe(), "--source", archive)["code"] == "bad-archive"


class TestGit:
    def test_a_branch_stays_as_first_resolved_until_update(self, hipbuild, plain):
        commit_all(plain.folder)
        recipe = plain.recipe(source='git = "tiny"\nref = "main"')
        first = hipbuild.wheel(recipe)
        plain.greet("newer")
        commit_all(plain.folder)
        assert hipbuild.wheel(recipe)["path"] == first["path"]
        assert greeting(hipbuild.wheel(recipe, "--update")) == "newer"
        assert greeting(hipbuild.wheel(recipe)) == "newer"

    def test_the_cached_clone_is_used_when_the_origin_is_gone(self, hipbuild, plain):
        commit = commit_all(plain.folder)
        recipe = plain.recipe(source=f'git = "tiny"\ncommit = "{commit}"')
        hipbuild.wheel(recipe)
        shutil.rmtree(plain.folder)
        rebuilt = hipbuild.wheel(recipe, "--wheelhouse", "another", "--offline")
        assert (rebuilt["cached"], greeting(rebuilt)) == (False, "hello")

    def test_known_versions_come_first_and_other_refs_are_untested(self, hipbuild, plain):
        old = commit_all(plain.folder, tag="v0.9")
        plain.greet("on main")
        commit_all(plain.folder)
        recipe = plain.recipe(
            f'[versions."0.9"]\nref = "v0.9"\ncommit = "{old}"', source='git = "tiny"'
        )
        assert greeting(hipbuild.wheel(recipe)) == "on main"
        assert greeting(hipbuild.wheel(recipe, "--ref", "0.9")) == "hello"
        assert "untested" not in hipbuild.last.err
        assert greeting(hipbuild.wheel(recipe, "--ref", old[:10])) == "hello"
        assert "untested" in hipbuild.last.err

    def test_a_ref_of_a_local_checkout_builds(self, hipbuild, plain):
        commit_all(plain.folder, tag="v1")
        plain.greet("uncommitted")
        recipe = plain.recipe(source='git = "https://upstream.invalid/tiny"')
        assert greeting(hipbuild.wheel(recipe, "--source", "tiny", "--ref", "v1")) == "hello"

    def test_an_sdists_version_is_looked_up_in_a_local_checkout(self, hipbuild, plain):
        commit_all(plain.folder, tag="v1.0")
        plain.greet("later")
        commit_all(plain.folder)
        recipe = plain.recipe(source='pypi = "tiny"\nversion = "1.0"')
        assert greeting(hipbuild.wheel(recipe, "--source", "tiny", "--ref", "v1.0")) == "hello"

    def test_a_ref_of_a_plain_directory_is_an_error(self, hipbuild, plain):
        error = hipbuild.wheel_fails(2, plain.recipe(), "--source", "tiny", "--ref", "v1")
        assert "leave out --ref" in error["hint"]

    def test_a_new_commit_in_the_recipe_is_an_update_and_not_a_variant(self, hipbuild, plain):
        for text in ("one", "two"):
            plain.greet(text)
            hipbuild.wheel(
                plain.recipe(source=f'git = "tiny"\ncommit = "{commit_all(plain.folder)}"')
            )
            assert "this build is not current" not in hipbuild.last.err

    def test_a_dry_run_fetches_nothing_to_learn_the_version(self, hipbuild, plain, cache):
        source = f'git = "tiny"\ncommit = "{commit_all(plain.folder)}"'
        recipe = plain.recipe('[[override]]\nwhen.version = ">=1"', source=source)
        assert hipbuild.ok("wheel", recipe, "--arch=gfx90a", "--dry-run")["planned"]
        assert not cache.exists()

    def test_a_tag_that_moved_is_refused(self, hipbuild, plain):
        pinned = commit_all(plain.folder)
        moved = commit_all(plain.folder, tag="v1")
        recipe = plain.recipe(source=f'git = "tiny"\nref = "v1"\ncommit = "{pinned}"')
        message = hipbuild.wheel_fails(3, recipe)["message"]
        assert f"the tag v1 at {moved}, not at the pinned {pinned}" in message
        call("git", "tag", "--force", "v1", pinned, cwd=plain.folder)
        assert greeting(hipbuild.wheel(recipe)) == "hello"

    def test_a_missing_pinned_commit_is_an_error(self, hipbuild, plain):
        commit_all(plain.folder)
        recipe = plain.recipe(source=f'git = "tiny"\nref = "main"\ncommit = "{"1" * 40}"')
        assert "has no commit 1111" in hipbuild.wheel_fails(3, recipe)["message"]

    @pytest.mark.parametrize("ref", ["no-such-tag", "--upload-pack=touch x", "a;b", "main:x"])
    def test_an_invalid_ref_is_an_error(self, hipbuild, plain, ref):
        commit_all(plain.folder)
        error = hipbuild.wheel_fails(2, plain.recipe(source='git = "tiny"'), f"--ref={ref}")
        assert ref in error["message"]

    def test_nested_submodules_come_at_their_recorded_commits(self, hipbuild, plain, tmp_path):
        for name in ("inner", "outer"):
            (tmp_path / name).mkdir()
            (tmp_path / name / f"{name}.txt").write_text("recorded")
            commit_all(tmp_path / name)
        add = ("git", "-c", "protocol.file.allow=always", "submodule", "add")
        call(*add, "../inner", "a b", cwd=tmp_path / "outer")
        commit_all(tmp_path / "outer")
        commit_all(plain.folder)
        call(*add, "../../outer", "tiny/vendor", cwd=plain.folder)
        commit_all(plain.folder)
        (tmp_path / "inner/inner.txt").write_text("later")
        commit_all(tmp_path / "inner")
        artifact = hipbuild.wheel(plain.recipe(source=f'git = "{plain.folder.as_uri()}"'))
        assert member(artifact, "tiny/vendor/a b/inner.txt") == b"recorded"
        assert not [name for name in members(artifact) if "/.git/" in name]

        hipbuild.wheel(plain.recipe())
        assert "a b is empty; run `git submodule update --init`" in hipbuild.last.err

    def test_a_local_checkout_gives_its_own_submodules(self, hipbuild, plain, tmp_path):
        (tmp_path / "inner").mkdir()
        (tmp_path / "inner/inner.txt").write_text("later")
        commit_all(tmp_path / "inner")
        commit_all(plain.folder)
        add = ("git", "-c", "protocol.file.allow=always", "submodule", "add")
        call(*add, tmp_path / "inner", "tiny/direct", cwd=plain.folder)
        commit_all(plain.folder)
        shutil.rmtree(tmp_path / "inner")
        artifact = hipbuild.wheel(plain.recipe(), "--source", "tiny", "--ref", "main")
        assert member(artifact, "tiny/direct/inner.txt") == b"later"

    def test_the_users_mirror_is_used_and_their_line_endings_are_not(self, hipbuild, plain):
        commit_all(plain.folder)
        url = "https://me:secret@upstream.invalid/tiny"
        call("git", "config", "--global", f"url.{plain.folder}.insteadOf", url)
        call("git", "config", "--global", "core.autocrlf", "true")
        artifact = hipbuild.wheel(plain.recipe(source=f'git = "{url}"'))
        assert b"\r" not in member(artifact, "__init__.py")
        assert "secret" not in str(manifest(artifact)) + hipbuild.last.err

    def test_an_unreachable_repository_is_an_error(self, hipbuild, plain, server):
        url = server.url.replace("//", "//me:secret@")
        error = hipbuild.wheel_fails(3, plain.recipe(source=f'git = "{url}/tiny"'))
        assert "--source PATH" in error["hint"]
        assert "insteadOf" in error["hint"]
        assert "secret" not in hipbuild.last.out + hipbuild.last.err


class TestVersionFromGit:
    DESCRIBE = '[wheel]\nenv.TINY_SCRIPT = "git describe --dirty > tiny/described"\n'

    def test_two_tags_on_one_commit_give_different_versions(self, hipbuild, plain):
        commit_all(plain.folder, tag="v1.0rc1")
        call("git", "tag", "--annotate", "--message=Final", "v1.0", cwd=plain.folder)
        recipe = plain.recipe(self.DESCRIBE + plain.patch("hi"), source='git = "tiny"')
        for tag in ("v1.0rc1", "v1.0"):
            assert member(hipbuild.wheel(recipe, "--ref", tag), "described") == f"{tag}\n".encode()

    def test_a_checkout_keeps_its_history_if_the_project_reads_it(self, hipbuild, plain):
        with (plain.folder / "pyproject.toml").open("a") as file:
            file.write("[tool.setuptools_scm]\n")
        for tag in ("v1.0", "v1.1"):
            commit_all(plain.folder, tag=tag)
            artifact = hipbuild.wheel(plain.recipe(self.DESCRIBE))
            assert member(artifact, "described") == f"{tag}\n".encode()

    def test_the_recipes_version_is_not_put_on_another_ref(self, hipbuild, plain):
        commit_all(plain.folder, tag="old")
        recipe = plain.recipe(
            '[versions."0.9"]\nref = "old"', source='git = "tiny"', top='version = "1.0"'
        )
        told = [
            build_environment(hipbuild.wheel(recipe, *ref)).get("SETUPTOOLS_SCM_PRETEND_VERSION")
            for ref in ((), ("--ref", "0.9"), ("--ref", "main"))
        ]
        assert told == ["1.0", "0.9", None]


class TestDownload:
    def test_a_url_is_fetched_once(self, hipbuild, plain, server):
        archive, digest = plain.sdist(server.folder)
        recipe = plain.recipe(source=f'url = "{server.url}/{archive.name}"\nsha256 = "{digest}"')
        hipbuild.wheel(recipe)
        assert not hipbuild.wheel(recipe, "--wheelhouse", "another")["cached"]
        assert len(server.requests) == 1

    def test_a_known_key_needs_neither_network_nor_cache(self, hipbuild, plain, server, cache):
        archive, digest = plain.sdist(server.folder)
        recipe = plain.recipe(source=f'url = "{server.url}/{archive.name}"\nsha256 = "{digest}"')
        hipbuild.wheel(recipe)
        shutil.rmtree(cache)
        assert hipbuild.wheel(recipe)["cached"]
        assert len(server.requests) == 1

    def test_a_hash_mismatch_is_an_error(self, hipbuild, plain, server):
        archive, digest = plain.sdist(server.folder)
        recipe = plain.recipe(source=f'url = "{server.url}/{archive.name}"\nsha256 = "{"0" * 64}"')
        assert f"has the sha256 {digest}" in hipbuild.wheel_fails(3, recipe)["message"]

    def test_an_unpinned_url_warns_and_stays_until_update(self, hipbuild, plain, server):
        archive, digest = plain.sdist(server.folder)
        recipe = plain.recipe(source=f'url = "{server.url}/{archive.name}"')
        hipbuild.wheel(recipe)
        assert f'add sha256 = "{digest}"' in hipbuild.last.err
        plain.greet("newer")
        plain.sdist(server.folder)
        assert hipbuild.wheel(recipe)["cached"]
        assert greeting(hipbuild.wheel(recipe, "--update")) == "newer"

    def test_urls_that_differ_only_in_their_query_are_distinct(self, hipbuild, plain, server):
        for text in ("one", "two"):
            plain.greet(text)
            archive, _ = plain.sdist(server.folder)
            artifact = hipbuild.wheel(
                plain.recipe(source=f'url = "{server.url}/{archive.name}?{text}"')
            )
            assert greeting(artifact) == text

    def test_a_dropped_connection_resumes(self, hipbuild, plain, server):
        (plain.folder / "noise").write_bytes(os.urandom(300_000))
        archive, digest = plain.sdist(server.folder)
        server.cut_after = 1 << 17
        hipbuild.wheel(
            plain.recipe(source=f'url = "{server.url}/{archive.name}"\nsha256 = "{digest}"')
        )
        assert [start for _, start in server.requests] == [0, 1 << 17, 2 << 17]

    @pytest.mark.parametrize(
        "variable", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "HIPBUILD_INDEX_URL"]
    )
    def test_an_sdist_comes_from_the_users_index(
        self, hipbuild, plain, server, index, monkeypatch, variable
    ):
        _, digest = plain.sdist(index / "tiny")
        plain.greet("too new")
        plain.sdist(index / "tiny", "2.0")
        write_project_page(index / "tiny")
        server.credentials = "me:secret"
        monkeypatch.setenv(variable, f"{server.url}/simple".replace("//", "//me:secret@"))
        artifact = hipbuild.wheel(plain.recipe(source=f'pypi = "Tiny==1.0"\nsha256 = "{digest}"'))
        assert greeting(artifact) == "hello"
        assert "secret" not in str(manifest(artifact)) + hipbuild.last.err

    @pytest.mark.usefixtures("index")
    def test_an_sdist_in_a_local_directory_works_offline(
        self, hipbuild, plain, tmp_path, monkeypatch
    ):
        _, digest = plain.sdist(tmp_path / "flat")
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "flat"))
        recipe = plain.recipe(source=f'pypi = "tiny"\nsha256 = "{digest}"', top='version = "1.0"')
        assert greeting(hipbuild.wheel(recipe, "--offline")) == "hello"

    @pytest.mark.usefixtures("index")
    def test_an_unreachable_sdist_is_an_error(self, hipbuild, plain):
        error = hipbuild.wheel_fails(3, plain.recipe(source='pypi = "tiny==1.0"'))
        assert "tiny was not found" in error["detail"]
        assert "--source PATH" in error["hint"]
        assert "PIP_INDEX_URL" in error["hint"]

    @pytest.mark.usefixtures("index")
    def test_offline_asks_no_server(self, hipbuild, plain, server):
        hipbuild.wheel_fails(3, plain.recipe(source='pypi = "tiny==1.0"'), "--offline")
        assert server.requests == []


def test_git_sees_no_change_in_the_new_time_of_a_prebuilt_file(hipbuild, plain):
    (plain.folder / "prebuilt.a").write_bytes(b"!<arch>\n")
    commit_all(plain.folder)
    script = "test prebuilt.a -ot backend.py && git diff-index --quiet HEAD"
    hipbuild.wheel(plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"', source='git = "tiny"'))


def test_the_copies_in_a_build_directory_are_older_than_their_sources(hipbuild, plain):
    (plain.folder / "build").mkdir()
    (plain.folder / "build/backend.py").touch()
    hipbuild.wheel(
        plain.recipe('[wheel]\nenv.TINY_SCRIPT = "test build/backend.py -ot backend.py"')
    )


@pytest.mark.parametrize(
    ("condition", "is_refused"),
    [
        ('file = "NOTES"\nhas = "cuda"', True),
        ('file = "NOTES"\nlacks = "hip"', True),
        ('file = "NOTES"\nhas = "hip"', False),
        ('when.target = ["gfx90a"]', True),
    ],
)
def test_a_recipe_can_refuse_a_source(hipbuild, plain, condition, is_refused):
    (plain.folder / "NOTES").write_text("cuda only")
    recipe = plain.recipe(f'[[refuse]]\nreason = "no port"\nhint = "port it"\n{condition}\n')
    errors = hipbuild("wheel", recipe, "--arch=gfx90a", "--json").json.get("errors", [])
    assert [error["code"] for error in errors] == ["refused-source"] * is_refused
