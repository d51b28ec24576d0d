"""`index add` and `index check`."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.compiled import wheel_of
from support.wheels import current, file_name, install, manifest

pytestmark = pytest.mark.quick

TAG = "py3-none-linux_x86_64"


def tree_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


class TestAdd:
    def test_a_wheel_is_indexed_by_its_device_code(self, add, wheelhouse, tmp_path):
        added = add("Other-2.0+mine", "gfx90a:xnack+ gfx942", release="6.4")
        assert added["indexes"] == ["rocm6.4/gfx90a_xnack-on", "rocm6.4/gfx942"]
        original = tmp_path / f"Other-2.0+mine-{TAG}.whl"
        assert (wheelhouse / "files/other" / original.name).read_bytes() == original.read_bytes()
        for installer in ("pip", "uv"):
            index = wheelhouse / "rocm6.4/gfx942/simple"
            assert install(installer, index, "other", tmp_path / installer) == "2.0+mine"

    def test_a_wheel_with_a_library_per_release_is_indexed_for_each(self, hipbuild, libraries):
        contents = {
            "old.so": libraries("gfx90a:xnack+ gfx942", "6.4"),
            "new.so": libraries("gfx90a"),
        }
        wheel = wheel_of(Path(f"both-1-{TAG}.whl"), contents)
        (added,) = hipbuild.ok("index", "add", wheel, "--arch=gfx942")["artifacts"]
        assert added["indexes"] == ["rocm6.4/gfx942"]
        assert "rocm7.2/gfx90a" in hipbuild.ok("index", "add", wheel)["artifacts"][0]["indexes"]

    def test_only_targets_common_to_all_libraries_are_indexed(self, hipbuild, libraries):
        contents = {"a.so": libraries("gfx90a gfx1100"), "b.so": libraries("gfx90a")}
        (added,) = hipbuild.ok("index", "add", wheel_of(Path(f"a-1-{TAG}.whl"), contents))[
            "artifacts"
        ]
        assert added["targets"] == ["gfx90a"]

    def test_the_release_falls_back_to_the_local_version_or_the_flag(
        self, hipbuild, add, libraries
    ):
        assert add("a-1+rocm7.0", "gfx90a", release=None)["indexes"] == ["rocm7.0/gfx90a"]
        assert add("b-1", "gfx90a", "--rocm=7.1.1", release=None)["indexes"] == ["rocm7.1/gfx90a"]
        unstated = wheel_of(Path(f"c-1-{TAG}.whl"), {"c.so": libraries("gfx90a", None)})
        assert hipbuild.fails(2, "index", "add", unstated)["code"] == "unknown-release"
        wheel = add("d-1+a", "gfx90a")["path"]
        assert "requires HIP 7" in hipbuild.fails(2, "index", "add", wheel, "--rocm=6.4")["message"]
        saved = shutil.copy(wheel, f"d-1%2Ba-{TAG} (1).whl")
        assert hipbuild.fails(2, "index", "add", saved)["hint"] == f"rename it to d-1+a-{TAG}.whl"

    @pytest.mark.parametrize(
        ("label", "claim"),
        [
            ("rocm.7.2.gfx942.h1a2b3c4d", "gfx942"),
            ("gfx90a.gfx1100", "gfx1100"),
            ("rocm7.2.gfx110x.dgpu", "gfx110x"),
            ("rocm.7.2.gfx11generic.h1a2b3c4d", "gfx11generic"),
            ("rocm.7.1.gfx90a.h1a2b3c4d", "ROCm 7.1"),
            ("rocm6.4", "ROCm 6.4"),
        ],
    )
    def test_a_local_version_that_contradicts_the_code_is_rejected(
        self, hipbuild, libraries, wheelhouse, label, claim
    ):
        wheel = wheel_of(Path(f"a-1+{label}-{TAG}.whl"), {"a.so": libraries("gfx90a")})
        error = hipbuild.fails(5, "index", "add", wheel)
        assert (
            f"version for {claim}, but contains code for gfx90a, with ROCm 7.2" in error["message"]
        )
        assert not wheelhouse.exists()

    def test_a_local_version_that_matches_the_code_is_accepted(self, hipbuild, add):
        for label in ("rocm.7.2.gfx90a.h1a2b3c4d", "rocm7.2.1.gfx90x", "gfx90axnack.gfx1100"):
            assert len(add(f"a-1+{label}", "gfx90a gfx1100")["indexes"]) == 2
        empty = wheel_of(Path(f"b-1+rocm.7.2.gfx90a.h1a2b3c4d-{TAG}.whl"), {"b.py": ""})
        assert hipbuild.fails(5, "index", "add", empty, "--arch=gfx90a")["code"] == "false-label"

    def test_adding_a_directory_equals_adding_each_wheel(self, hipbuild, wheelhouse):
        Path("in").mkdir()
        stems = ("a-1+x", "a-1+y", "a-1+z", "a-2", "b-1")
        wheels = [wheel_of(Path(f"in/{stem}-{TAG}.whl"), {"a.py": ""}) for stem in stems]
        Path(f"in/._{wheels[0].name}").write_text("a resource fork")
        hipbuild.ok("index", "add", "in", "--arch=gfx90a")
        for wheel in wheels:
            hipbuild.ok("index", "add", wheel, "--arch=gfx90a", "--wheelhouse=singly")
        together, singly = (
            {p.name: json.loads(p.read_text())["indexes"] for p in house.glob("files/*/*.listing")}
            for house in (wheelhouse, Path("singly"))
        )
        assert (len(together), together) == (5, singly)
        assert hipbuild.ok("index", "check")["checked"] == 5

    def test_a_wheel_without_device_code_requires_a_target(self, hipbuild, add):
        pure = wheel_of(Path("pure-1-py3-none-any.whl"), {"pure.py": ""})
        assert hipbuild.fails(2, "index", "add", pure)["code"] == "no-target"
        assert add("pure-1", None, "--arch=MI210")["indexes"] == ["any/gfx90a"]

    def test_different_contents_under_an_existing_name_are_rejected(
        self, hipbuild, add, wheelhouse, libraries
    ):
        first = add("other-1", "gfx90a")
        before = tree_of(wheelhouse)
        assert hipbuild.ok("index", "add", first["path"])["artifacts"] == [first]
        second = wheel_of(Path(file_name(first)), {"lib.so": libraries("gfx90a gfx1100")})
        assert hipbuild.fails(5, "index", "add", second)["code"] == "name-taken"
        assert tree_of(wheelhouse) == before

    def test_a_rejected_wheel_does_not_stop_the_others(
        self, hipbuild, libraries, compiler, wheelhouse
    ):
        cuda = compiler.cpp("libcudart.so.12", "")
        Path("in").mkdir()
        Path(f"in/cut-1-{TAG}.whl").write_bytes(b"PK\3\4 cut")
        wheel_of(Path(f"in/cuda-1-{TAG}.whl"), {"a.so": compiler.cpp("a.so", "", cuda)})
        wheel_of(Path(f"x-1-{TAG}.whl"), {"a.so": libraries("gfx90a")}).rename(f"in/x-2-{TAG}.whl")
        wheel_of(Path(f"in/valid-1-{TAG}.whl"), {"a.so": libraries("gfx90a")})
        assert len(hipbuild("index", "add", "in", "--dry-run", "--json").json["errors"]) == 3
        assert not wheelhouse.exists()
        result = hipbuild("index", "add", "in", "--arch=gfx90a", "--json")
        assert (result.status, len(result.json["errors"])) == (5, 3)
        assert [path.name for path in wheelhouse.glob("files/*")] == ["valid"]

    def test_an_added_wheel_can_be_verified_and_listed(self, hipbuild, add, wheelhouse):
        (verified,) = hipbuild.ok("verify", add("other-1", "gfx90a")["path"])["artifacts"]
        assert verified["recorded_in"] == str(wheelhouse)
        (row,) = hipbuild.ok("index", "list")["artifacts"]
        assert {check["name"]: check["status"] for check in row["checks"]}["load"] == "passed"

    def test_an_added_hipbuild_wheel_is_a_cache_hit(self, hipbuild, plain):
        built = hipbuild.wheel(plain.recipe(), "--wheelhouse=elsewhere")
        (added,) = hipbuild.ok("index", "add", built["path"], "--arch=gfx90a")["artifacts"]
        assert manifest(added)["key"] == manifest(built)["key"]
        assert hipbuild.wheel(plain.recipe())["cached"]


class TestCheck:
    @pytest.fixture
    def wheels(self, add):
        return [add(f"{name}-1", None, "--arch=gfx90a") for name in "abcde"] + [
            add("f-1", "gfx90a")
        ]

    def faults(self, hipbuild, *flags):
        found = hipbuild("index", "check", *flags, "--json").json["faults"]
        return {
            (f["kind"], Path(f["path"]).name.partition("-")[0]) for f in found if not f["repaired"]
        }

    def test_each_problem_is_reported_and_no_artifact_is_modified(
        self, hipbuild, wheels, wheelhouse
    ):
        assert hipbuild.ok("index", "check")["checked"] == 6
        a, b, c, d, e, _ = (Path(wheel["path"]) for wheel in wheels)
        a.write_bytes(a.read_bytes()[:-1] + b"x")
        b.unlink()
        Path(f"{c}.json").unlink()
        Path(f"{d}.listing").unlink()
        Path(f"{e}.json").write_text("{")
        before = tree_of(wheelhouse / "files")
        assert self.faults(hipbuild, "--repair") == {
            *(
                ("damaged", "a"),
                ("missing", "b"),
                ("orphan", "c"),
                ("unlisted", "d"),
                ("damaged", "e"),
            )
        }
        assert hipbuild.last.status == 5
        assert tree_of(wheelhouse / "files") == before
        pages = wheelhouse.glob("rocm7.2/gfx90a/simple/*/index.html")
        assert sorted(page.parent.name for page in pages) == ["a", "f"]

    def test_repair_regenerates_identical_pages(self, hipbuild, wheels, wheelhouse):
        before = tree_of(wheelhouse)
        for name in ("any", "catalog"):
            shutil.rmtree(wheelhouse / name)
        for name in ("index.html", "catalog.json", "rocm7.2/gfx90a/simple/f/index.html"):
            (wheelhouse / name).write_bytes(before[wheelhouse / name][:40] + b"\0" * 9)
        Path(wheels[0]["path"] + ".metadata").unlink()
        for name, time in (("0" * 16, (0, 0)), ("1" * 16, None)):
            (draft := wheelhouse / f"files/a/.draft-{name}").touch()
            os.utime(draft, time)
        assert {kind for kind, _ in self.faults(hipbuild)} == {"outdated", "leftover"}
        assert hipbuild.last.json["errors"][0]["hint"] == "hipbuild index check --repair"
        hipbuild.ok("index", "check", "--repair")
        assert tree_of(wheelhouse) == before
        assert [path.name for path in wheelhouse.rglob(".draft-*")] == [".draft-" + "1" * 16]

    def test_missing_catalogs_lose_no_index_entries(self, wheels, add, wheelhouse):
        shutil.rmtree(wheelhouse / "catalog")
        (wheelhouse / "catalog.json").write_text("{")
        add("f-2", "gfx90a")
        assert len(current(wheelhouse / "rocm7.2/gfx90a/simple", "f")) == 2
        assert len(current(wheelhouse / "rocm7.2/gfx90a/simple", "")) == 6

    def test_a_directory_that_is_not_a_wheelhouse_is_rejected(self, hipbuild):
        for command in ("check", "list"):
            assert hipbuild.fails(2, "index", command, "--wheelhouse=.")["code"] == "bad-wheelhouse"

    def test_publishing_to_a_url_is_rejected(self, hipbuild, plain, server):
        error = hipbuild.wheel_fails(2, plain.recipe(), "--wheelhouse", server.url)
        assert (error["code"], server.requests) == ("bad-wheelhouse", [])
