"""How releases, rollbacks, yanks and pruning reach the projects that pin a wheel."""

import shlex
import shutil
from pathlib import Path

import pytest
from support.command import REPOSITORY, call
from support.releases import BOTH, TARGETS, add_all, recipe_of, states
from support.servers import hipbuild_serving
from support.wheels import install

pytestmark = pytest.mark.heavy

PRODUCTION = "--wheelhouse=production"
# These look like hipbuild's local versions, so the tests need no real build.
OLDER, NEWER = "1.1+rocm.h00000001", "1.2+rocm.h00000002"


def recall_finding(hipbuild, *flags):
    findings = hipbuild("doctor", "--project", "--json", *flags).json["findings"]
    (finding,) = [each for each in findings if each["name"] == "recall"]
    return finding


def test_release_rollback_yank_and_prune_reach_installers_and_projects(
    hipbuild, plain, project, tmp_path
):
    def installed_release(step):
        """Push, and return the unpinned release that pip and uv both install from production."""
        hipbuild.ok("index", "push", "production")
        hipbuild.ok("index", "check", PRODUCTION)
        (release,) = {
            install(installer, index, "tiny", tmp_path / f"{step}-{installer}").partition("+")[0]
            for installer, target in zip(("pip", "uv"), TARGETS, strict=True)
            for index in [Path(f"production/any/{target}/simple").absolute()]
        }
        return release

    def locked():
        return project.locked["tiny"].partition("+")[0]

    for version in ("1.0", "1.1"):
        hipbuild.ok("wheel", recipe_of(plain, version), BOTH)
    assert installed_release("release") == "1.1"

    recipe = recipe_of(plain, "1.2", fails_on="gfx942")
    hipbuild.fails(4, "wheel", recipe, BOTH)
    assert installed_release("half-failed") == "1.1"
    Path("broken").unlink()
    hipbuild.ok("wheel", recipe, BOTH)
    assert installed_release("fixed") == "1.2"

    with hipbuild_serving(Path("production")) as url:
        hipbuild.ok("use", "tiny", "--arch=gfx90a", "--via=index", "--wheelhouse", url)
        shutil.copy("uv.lock", tmp_path / "uv.lock")
        hipbuild.ok("index", "promote", "tiny==1.1")
        assert (installed_release("rolled-back"), locked()) == ("1.1", "1.2")
        assert hipbuild.ok("use", "--check")["pinned"][0]["state"] == "rolled-back"

        hipbuild.ok("index", "yank", "tiny==1.2", "--reason=wrong sums")
        assert installed_release("recalled") == "1.1"
        assert "wrong sums" in hipbuild.fails(5, "use", "--check")["message"]
        hipbuild.ok("use", "--upgrade", "--wheelhouse", url)
        assert locked() == "1.1"
        hipbuild.ok("use", "--check")

        keep = ["--keep=1", "--keep-locked", tmp_path / "uv.lock", "--yes"]
        hipbuild.ok("index", "prune", *keep, PRODUCTION)
        assert installed_release("pruned") == "1.1"
        assert states(hipbuild, PRODUCTION) == [("1.2", "yanked"), ("1.1", "current")]
        assert states(hipbuild, PRODUCTION, arch="gfx942") == [("1.1", "current")]
        assert project.value("tiny.NAME") == "tiny"


def test_upgrade_follows_a_rollback_and_a_held_build_needs_its_full_version(
    hipbuild, plain, project
):
    older, newer = (hipbuild.wheel(recipe_of(plain, version)) for version in ("1.1", "1.2"))
    hipbuild.fails(4, "wheel", recipe_of(plain, "1.3", fails_on="gfx942"), BOTH)
    (held,) = hipbuild.last.json["artifacts"]
    assert "it is held" in hipbuild.fails(3, "use", "tiny==1.3", "--arch=gfx90a")["detail"]
    hipbuild.ok("use", f"tiny=={held['version']}", "--arch=gfx90a")
    assert project.locked["tiny"] == held["version"]
    hipbuild.ok("use", "--upgrade")
    assert project.locked["tiny"] == newer["version"]
    hipbuild.ok("index", "promote", "tiny==1.1")
    hipbuild.ok("use", "--upgrade")
    assert project.locked["tiny"] == older["version"]


@pytest.mark.parametrize("via", ["path", "index"])
@pytest.mark.parametrize("file", [".", "requirements.txt"])
def test_a_yank_reaches_the_project(hipbuild, project, via, file):
    Path("requirements.txt").write_text("tiny\n")
    add_all(hipbuild, f"tiny-{OLDER}", f"tiny-{NEWER}")
    hipbuild.ok("use", "tiny", "--arch=gfx90a", "--via", via, "--project", file)
    check = ["use", "--check", "--project", file]
    assert [each["state"] for each in hipbuild.ok(*check)["pinned"]] == ["sound"]
    hipbuild.ok("index", "yank", "tiny==1.2", "--reason=wrong sums")
    before = project.state
    error = hipbuild.fails(5, *check)
    assert error["message"] == f"tiny {NEWER} is yanked: wrong sums"
    assert project.state == before

    hipbuild.ok("index", "prune", "--keep=1", "--yes")
    assert hipbuild.fails(5, *check)["code"] == "recalled"
    hipbuild.ok(*shlex.split(error["hint"].partition("hipbuild ")[2]))
    assert [each["version"] for each in hipbuild.ok(*check)["pinned"]] == [OLDER]


def test_doctor_reports_a_yank_and_its_fix_works(hipbuild, plain, project):
    for version in ("1.1", "1.2"):
        hipbuild.wheel(recipe_of(plain, version))
    hipbuild.ok("use", "tiny", "--arch=gfx90a")
    project.uv("sync")
    assert recall_finding(hipbuild)["status"] == "passed"
    hipbuild.ok("index", "yank", "tiny==1.2", "--reason=wrong sums")
    finding = recall_finding(hipbuild)
    assert (finding["status"], "wrong sums" in finding["detail"]) == ("failed", True)
    use, sync = map(shlex.split, finding["cure"].split(" && "))
    hipbuild.ok(*use[1:])
    assert recall_finding(hipbuild)["status"] == "failed"  # It is still installed.
    project.uv(*sync[1:])
    assert recall_finding(hipbuild)["status"] == "passed"


def test_a_withdrawn_build_fails_the_check(hipbuild, hip_project, gpus):
    # There is no fake PyPI here, because `verify` needs the real one to build its probe.
    artifact = hipbuild.wheel(hip_project.recipe())
    Path("requirements.txt").write_text(f"tiny=={artifact['version']}\n")
    gpus("gfx90a", fault="refuse:load")
    hipbuild.fails(5, "verify", artifact["path"])
    assert "is withdrawn: it failed the check" in hipbuild.fails(5, "use", "--check")["message"]


@pytest.mark.parametrize(("via", "status"), [("path", 0), ("index", 5)])
@pytest.mark.parametrize("file", [".", "requirements.txt"])
def test_a_pruned_build_passes_the_check_only_with_a_copy(hipbuild, project, via, status, file):
    Path("requirements.txt").write_text("tiny\n")
    add_all(hipbuild, f"tiny-{OLDER}")
    hipbuild.ok("use", "tiny", "--arch=gfx90a", "--via", via, "--project", file)
    add_all(hipbuild, f"tiny-{NEWER}")
    hipbuild.ok("index", "prune", "--keep=1", "--yes")
    with hipbuild_serving(Path("wheels")) as url:
        for flags in ([], ["--wheelhouse", url]):
            assert hipbuild("use", "--check", "--project", file, *flags).status == status
    hipbuild.ok("index", "yank", "tiny==1.1")
    hipbuild.fails(5, "use", "--check", "--project", file)


def test_check_ignores_packages_not_installed_from_the_wheelhouse(hipbuild, project):
    add_all(hipbuild, "tiny-1.1+a", "tiny-1.2+a", "research-0.1")
    project.file.write_text(project.file.read_text().replace('"peft"', '"tiny==1.2"'))
    hipbuild.ok("use", "tiny", "--arch=gfx90a", "--via=index")
    for release in ("tiny==1.2", "research==0.1"):
        hipbuild.ok("index", "yank", release)
    assert "tiny==VERSION" in hipbuild.fails(3, "use", "--upgrade")["detail"]
    hipbuild.ok("use", "tiny==1.1")
    assert [each["version"] for each in hipbuild.ok("use", "--check")["pinned"]] == ["1.1+a"]


def test_a_pin_without_a_local_version_matches_the_builds_in_its_index(hipbuild):
    add_all(hipbuild, "tiny-1.2+a")
    add_all(hipbuild, "tiny-1.2+b", arch="gfx942")
    hipbuild.ok("index", "yank", "tiny==1.2+a")
    for target, status in zip(TARGETS, (5, 0), strict=True):
        Path("requirements.txt").write_text(f"-i wheels/any/{target}/simple\ntiny==1.2\n")
        assert hipbuild("use", "--check").status == status


def test_check_fails_without_a_wheelhouse(hipbuild, project):
    add_all(hipbuild, f"tiny-{OLDER}")
    hipbuild.ok("use", "tiny", "--arch=gfx90a")
    shutil.rmtree("wheels")
    assert "--wheelhouse" in hipbuild.fails(3, "use", "--check")["hint"]
    assert recall_finding(hipbuild)["status"] == "not-run"
    hipbuild.fails(2, "use", "--check", "--wheelhouse=unmounted")
    hipbuild.fails(2, "use", "--check", "--upgrade")


@pytest.mark.parametrize("via", ["index", "path"])
def test_a_0_1_0_wheelhouse_can_be_pruned_and_pushed(hipbuild, project, via):
    released = REPOSITORY / "tests/released/0.1.0"
    shutil.copytree(released / "wheelhouse", "wheels")
    shutil.copy(Path(__file__).with_name("of_0.1.0") / f"{via}.toml", project.file)
    project.uv("lock")
    live = [row for row in states(hipbuild) if "current" in row]
    add_all(hipbuild, "tiny-2.0", tag="py3-none-linux_x86_64")
    locks = ["--keep-locked=uv.lock", "--keep-locked", released / "hipbuild.lock"]
    assert hipbuild.ok("index", "prune", "--keep=1", "--yes", *locks)["files"] == []
    hipbuild.ok("index", "push", "production")
    assert set(live) < set(states(hipbuild, PRODUCTION))
    assert (len(live), hipbuild.ok("index", "check", PRODUCTION)["checked"]) == (3, 4)
    shutil.rmtree("wheels")
    Path("production").rename("wheels")
    project.uv("sync", "--locked")
    assert call(".venv/bin/python", "-c", "import tiny; print(tiny.NAME)") == "tiny\n"
    hipbuild.ok("use", "--check")


@pytest.mark.parametrize("via", ["path", "index"])
@pytest.mark.parametrize("names", [[], ["tiny"]])
def test_a_wheel_added_by_0_1_0_can_be_removed(hipbuild, project, via, names):
    shutil.copy(Path(__file__).with_name("of_0.1.0") / f"{via}.toml", project.file)
    hipbuild.ok("use", "--remove", *names)
    assert (project.table["project"]["dependencies"], project.table.get("tool")) == ([], None)


def test_the_check_reads_a_pylock_beside_the_project(hipbuild, project):
    add_all(hipbuild, "tiny-1.1+a")
    hipbuild.ok("index", "yank", "tiny==1.1")
    Path("pylock.toml").write_text('[[packages]]\nname = "tiny"\nversion = "1.1+a"\n')
    assert "tiny 1.1+a is yanked" in hipbuild.fails(5, "use", "--check")["message"]
