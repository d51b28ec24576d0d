"""`hipbuild inspect pypi:NAME`, with a loopback index."""

import sys

import pytest
from support.compiled import wheel_of

import hipbuild as api
from hipbuild.base.files import sha256_of

pytestmark = pytest.mark.heavy

LINUX = "py3-none-manylinux2014_x86_64"
OWN = "cp{0}{1}-cp{0}{1}-manylinux2014_x86_64".format(*sys.version_info)


@pytest.fixture
def publish(index):
    """A function that adds a file to a project's page. `more` is added to its link."""

    def run(name, library=None, more="", directory=index):
        project = directory / name.split("-")[0]
        project.mkdir(parents=True, exist_ok=True)
        path = project / name
        if name.endswith(".whl"):
            wheel_of(path, {"pkg/lib.so": library} if library else {})
        else:
            path.write_text("an sdist")
        with (project / "index.html").open("a") as page:
            page.write(f'<a href="{name}#sha256={sha256_of(path)}" {more}>{name}</a>')
        return path

    return run


def taken(requirement, **flags):
    return api.inspect(f"pypi:{requirement}", **flags).path


def test_the_exit_code_says_whether_a_build_is_needed(hipbuild, publish, libraries):
    publish(old := f"pkg-1.0-{LINUX}.whl", libraries("gfx906"))
    publish(new := f"pkg-2.0-{LINUX}.whl", libraries("gfx90a"))
    report = hipbuild.ok("inspect", "pypi:pkg", "--arch=MI210")
    assert [(fit["path"], fit["runs"]) for fit in report["fits"]] == [("pypi:pkg", "yes")]
    assert [(file["container"], file["targets"]) for file in report["files"]] == [(new, ["gfx90a"])]

    error = hipbuild.fails(5, "inspect", "pypi:pkg>=2", "--arch=gfx906")
    assert error["message"].startswith(f"{new} is not compatible with gfx906")
    assert error["hint"].endswith("hipbuild wheel 'pypi:pkg>=2' --arch gfx906")
    ran = hipbuild("inspect", "pypi:PKG[extra]==1.0", "--arch=gfx906")
    assert (ran.status, f"{old} on gfx906: yes" in ran.out) == (0, True)
    assert [fit.runs for fit in api.inspect("pypi:pkg", arch="gfx906,gfx90a").fits] == ["no", "yes"]


def test_a_wheel_without_device_code_gets_a_hint_to_build_it(hipbuild, publish):
    publish(f"bitsandbytes-1.0-{LINUX}.whl")
    error = hipbuild.fails(5, "inspect", "pypi:bitsandbytes", "--arch=gfx906")
    assert error["hint"].endswith("hipbuild wheel pypi:bitsandbytes --arch gfx906")


def test_the_wheel_that_an_installer_would_select_is_inspected(publish):
    for name in ("1.0.tar.gz", "1.0-py3-none-any.whl", f"1.0-{OWN}.whl", f"1.0-{LINUX}.whl"):
        publish(f"pkg-{name}")
    publish("pkg-2.0-py3-none-win_amd64.whl")
    publish(f"pkg-3.0-{LINUX}.whl", more='data-requires-python="&gt;=4"')
    publish(f"pkg-4.0-{LINUX}.whl", more="data-yanked")
    publish(f"pkg-5.0rc1-{LINUX}.whl")
    publish("pkg-notes.txt")
    assert taken("pkg") == f"pkg-1.0-{OWN}.whl"
    assert taken("pkg==4.0") == f"pkg-4.0-{LINUX}.whl"
    assert taken("pkg>=1.0rc1") == f"pkg-5.0rc1-{LINUX}.whl"


def test_pip_reads_every_index_and_uv_the_first_with_the_name(publish, server, monkeypatch):
    publish(f"pkg-2.0-{LINUX}.whl")
    publish(f"pkg-1.0-{LINUX}.whl", directory=server.folder / "own")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{server.url}/absent {server.url}/own")
    assert taken("pkg") == f"pkg-2.0-{LINUX}.whl"
    monkeypatch.setenv("UV_INDEX", f"{server.url}/absent {server.url}/own")
    assert taken("pkg") == f"pkg-1.0-{LINUX}.whl"


@pytest.mark.parametrize(
    ("requirement", "status", "code", "message"),
    [
        ("absent", 3, "unknown-package", "absent was not found in any package index"),
        ("pkg==9", 3, "unknown-version", "the newest is 3.0"),
        ("pkg>3", 3, "unknown-version", "was yanked"),
        (
            "pkg",
            3,
            "sdist-only",
            "wheel pypi:pkg==3.0; or inspect the newest version that has a wheel: pypi:pkg==1",
        ),
        ("pkg==2.0", 3, "no-fitting-wheel", "matching platform tag"),
        ("pkg==2.0", 3, "no-fitting-wheel", "build it from its repository"),
        ("pkg==0.9", 3, "no-fitting-wheel", "another --python"),
        ("", 2, "bad-usage", "not a valid package name"),
        ("pkg @ https://example.invalid/a.whl", 2, "bad-usage", "must not have a URL"),
    ],
)
def test_the_reason_for_a_missing_wheel_is_reported(
    hipbuild, publish, requirement, status, code, message
):
    for name in (f"1.0-{LINUX}.whl", "2.0-py3-none-macosx_14_0_arm64.whl", "3.0.tar.gz"):
        publish(f"pkg-{name}")
    publish("pkg-0.9-cp27-cp27mu-manylinux2014_x86_64.whl")
    publish(f"pkg-4.0-{LINUX}.whl", more="data-yanked")
    error = hipbuild.fails(status, "inspect", f"pypi:{requirement}", "--arch=gfx90a")
    assert (error["code"], message in hipbuild.last.err) == (code, True)


def test_wheels_only_for_other_platforms_are_reported(hipbuild, publish):
    publish("pkg-1.0.tar.gz")
    wheel = publish("pkg-1.0-py3-none-win_amd64.whl")
    error = hipbuild.fails(3, "inspect", "pypi:pkg")
    assert (error["code"], error["detail"]) == ("no-fitting-wheel", wheel.name)


def test_a_wheel_is_downloaded_once_and_then_available_offline(hipbuild, publish, server):
    name = publish(f"pkg-1.0-{LINUX}.whl").name
    assert "--offline was given" in hipbuild.fails(3, "inspect", "pypi:pkg", "--offline")["message"]
    assert server.requests == []
    assert [taken("pkg"), taken("pkg"), taken("pkg", offline=True)] == [name] * 3
    assert [path.endswith(".whl") for path, _ in server.requests] == [False, True, False]
    newer = publish(f"pkg-2.0-{LINUX}.whl").name
    assert taken("pkg") == newer
    hipbuild.ok("cache", "prune", "--older-than=0")
    assert "--offline was given" in hipbuild.fails(3, "inspect", "pypi:pkg", "--offline")["message"]


def test_a_local_index_needs_no_network(publish, monkeypatch):
    wheel = publish(f"pkg-1.0-{LINUX}.whl")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    assert taken("pkg", offline=True) == wheel.name


def test_an_index_password_is_used_but_not_stored(hipbuild, publish, server, cache, monkeypatch):
    name = publish(f"pkg-1.0-{LINUX}.whl").name
    server.credentials = "me:hunter2"
    error = hipbuild.fails(3, "inspect", "pypi:pkg")
    assert (error["code"], "401 Unauthorized" in error["detail"]) == ("index-unreachable", True)
    monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("//", "//me:hunter2@") + "/simple")
    assert taken("pkg") == name
    hipbuild.fails(3, "inspect", "pypi:absent")
    kept = b"".join(path.read_bytes() for path in cache.rglob("*") if path.is_file())
    assert b"hunter2" not in kept + hipbuild.last.err.encode()


def test_a_file_that_does_not_match_the_index_is_rejected(hipbuild, publish):
    wheel = publish(f"pkg-1.0-{LINUX}.whl")
    wheel.write_text("<html>Please log in</html>")
    assert hipbuild.fails(3, "inspect", "pypi:pkg")["code"] == "source-mismatch"
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    assert hipbuild.fails(2, "inspect", "pypi:pkg")["message"].startswith(f"{wheel.name} cannot")
