import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support.kills import killed_at_each_step
from support.releases import BOTH, add_all, pure_wheel, recipe_of, states, stored
from support.wheels import make_wheel

VERSIONS = ["1.0+a", "1.1+a", "1.2+a", "1.3+a"]
FILE = "tiny-1.0%2Ba-py3-none-any.whl"
LOCKS = {
    "uv.lock": '[[package]]\nname = "tiny"\nversion = "1.0+a"\nsource = { registry = "x" }\n',
    "job.py.lock": f'[[package]]\nname = "tiny"\nsource = {{ path = "vendor/{FILE}" }}\n',
    "pylock.dev.toml": f'[[packages]]\nname = "tiny"\n[packages.archive]\nurl = "h/{FILE}"\n',
    "requirements.txt": "Tiny[fast] == 1.0+A \\\r\n  --hash=sha256:0  # not tiny==1.1+a\r\n",
    "prod.lock": "tiny>=1,==1.0 ; os_name == 'posix'\n",
    "by-url.txt": f"tiny @ https://lab.example/{FILE}#sha256=0\n",
    "including.in": "-r base/pins.txt\n",
}


PROJECT = '[project]\nname = "app"\nversion = "1"\n'
WORKSPACE = '[tool.uv.workspace]\nmembers = ["libs/*"]\n'
MEMBER = {"libs/a/pyproject.toml": f'{PROJECT}dependencies = ["tiny==1.0+a"]'}
SCRIPT = '# /// script\n# dependencies = ["{}"]\n# ///\n'
OLDEST = ["1.0+a"]
# Each case is (files, versions to keep). The first file is passed to --keep-locked.
NEEDS = {
    "range": ({"r.txt": "numpy==2.0.0\ntiny~=1.0.0"}, OLDEST),
    "upper bound": ({"r.txt": "tiny<1.2; python_version < '3.10'"}, VERSIONS[:2]),
    "wildcard": ({"r.txt": "tiny==1.0.*"}, OLDEST),
    "bare name": ({"r.txt": "numpy==2.0.0\nTiny"}, VERSIONS),
    "another package": ({"r.txt": "numpy==2.0.0  # tiny"}, []),
    "variable": ({"r.txt": "numpy==2.0.0\ntiny==${NOT_SET}"}, VERSIONS),
    "constraint": ({"r.txt": "-c c.txt\nnumpy", "c.txt": "tiny<1.1"}, OLDEST),
    "editable": ({"r.txt": "-e ./libs/a[x]\nnumpy", **MEMBER}, OLDEST),
    "directory": ({"r.txt": "libs/a\nnumpy", **MEMBER}, OLDEST),
    "dependency of a wheel": ({"r.txt": "uses-tiny==1"}, OLDEST),
    "compiled": ({"r.txt": "uses-tiny==1\ntiny==1.1+a"}, ["1.1+a"]),
    "conda": ({"env.yml": "dependencies:\n- pip:\n  - -r c.txt", "c.txt": "tiny<1.1"}, OLDEST),
    "script": ({"job.py": SCRIPT.format("tiny<1.1")}, OLDEST),
    "script without a suffix": ({"job": SCRIPT.format("tiny<1.1")}, OLDEST),
    "script's lock": ({"a.py": SCRIPT.format("x"), "a.py.lock": LOCKS["uv.lock"]}, OLDEST),
    "group": ({"pyproject.toml": '[dependency-groups]\ngpu = ["tiny<1.1"]'}, OLDEST),
    "extra": ({"pyproject.toml": f'{PROJECT}optional-dependencies.a = ["tiny<1.1"]'}, OLDEST),
    "build": ({"pyproject.toml": f'{PROJECT}[build-system]\nrequires = ["tiny<1.1"]'}, OLDEST),
    "override": ({"pyproject.toml": '[tool.uv]\noverride-dependencies = ["tiny<1.1"]'}, OLDEST),
    "source": ({"pyproject.toml": f'[tool.uv.sources]\ntiny.path = "v/{FILE}"'}, OLDEST),
    "path": ({"pyproject.toml": '[tool.uv.sources]\na.path = "libs/a"', **MEMBER}, OLDEST),
    "project's lock": ({"pyproject.toml": PROJECT, "uv.lock": LOCKS["uv.lock"]}, OLDEST),
    "workspace": ({"pyproject.toml": WORKSPACE, **MEMBER}, OLDEST),
    "member": (
        {
            "libs/b/pyproject.toml": PROJECT,
            "pyproject.toml": WORKSPACE,
            "uv.lock": LOCKS["uv.lock"],
        },
        OLDEST,
    ),
    "pixi": ({"pixi.toml": '[pypi-dependencies]\ntiny = { version = "<1.1" }'}, OLDEST),
    "poetry": ({"pyproject.toml": '[tool.poetry.dependencies]\ntiny = "^1.0"'}, VERSIONS),
}
UNKNOWABLE = {
    "remote include": {"r.txt": "numpy==2.0.0\n-r https://lab.example/r.txt"},
    "dynamic": {"pyproject.toml": f'{PROJECT}dynamic = ["dependencies"]\nkeywords = ["a"]'},
    "setup.py": {"r.txt": "numpy==2.0.0\n-e ./lib", "lib/setup.py": ""},
}


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    return next(iter(files))


@pytest.fixture
def four_versions(hipbuild):
    hipbuild.ok("index", "add", *(pure_wheel(f"tiny-{v}") for v in VERSIONS), "--arch=gfx90a")


def backdate(wheelhouse, *versions):
    for version in versions:
        (path,) = wheelhouse.glob(f"files/*/*-{version}-*.whl.json")
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"created": f"2020{record['created'][4:]}"}))


def test_prune_previews_and_deletes_only_with_yes(hipbuild, four_versions, wheelhouse):
    size = sum(path.stat().st_size for path in wheelhouse.glob("files/*/*-1.[01]+*.whl"))
    for flags in ([], ["--yes", "--dry-run"]):
        shown = hipbuild.ok("index", "prune", "--keep=2", *flags)
        assert (shown["size"], shown["deleted"], stored(wheelhouse)) == (size, False, VERSIONS)
    assert hipbuild.ok("index", "prune", "--keep=2", "--yes") == shown | {"deleted": True}
    assert stored(wheelhouse) == VERSIONS[2:]
    assert hipbuild.ok("index", "check")["checked"] == 2
    assert hipbuild.fails(2, "index", "prune", "--yes")["code"] == "bad-usage"


@pytest.mark.parametrize(("answer", "left"), [("y", 1), ("", 4)])
def test_the_prompt_deletes_only_on_confirmation(four_versions, wheelhouse, answer, left):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [sys.executable, "-m", "hipbuild", "index", "prune", "--keep=1"]
    subprocess.run(command, stdin=terminal, stderr=terminal, check=True)
    assert b"Delete 3 files" in os.read(keyboard, 10_000)
    assert len(stored(wheelhouse)) == left
    os.close(keyboard)
    os.close(terminal)


def test_nothing_is_deleted_if_stdin_is_closed(hipbuild, four_versions, wheelhouse, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert not hipbuild.ok("index", "prune", "--keep=1")["deleted"]
    assert len(stored(wheelhouse)) == 4


def test_each_index_and_python_keeps_its_own_current_build(hipbuild, four_versions, wheelhouse):
    add_all(hipbuild, "tiny-1.1+a", arch="gfx942")
    add_all(hipbuild, "tiny-0.9+a", tag="cp310-none-any")
    add_all(hipbuild, "other-1", "other-2")
    hipbuild.ok("index", "promote", "tiny==1.0")
    hipbuild.ok("index", "prune", "tiny", "--keep=1", "--yes")
    assert stored(wheelhouse) == ["0.9+a", "1", "1.0+a", "1.1+a", "2"]


@pytest.mark.parametrize(
    ("ranges", "kept"),
    [
        ([">=3.9", ">=3.9", ">=3.13"], ["2", "3"]),
        ([">=3.8", ">=3.9", ">=3.10"], ["1", "2", "3"]),
        ([">=3.9", ">=3.9.2"], ["1", "2"]),
        ([">=3.10", ">=3.10,<3.30"], ["1", "2"]),
        ([">=3.10", ">=3.10,!=3.11.*"], ["1", "2"]),
        (["", ">=3.6"], ["1", "2"]),
        ([">=3.10,<3.13", ">=3.9"], ["2"]),
    ],
)
def test_the_wheel_that_each_python_selects_is_kept(hipbuild, wheelhouse, ranges, kept):
    for version, pythons in enumerate(ranges, 1):
        metadata = f"Requires-Python: {pythons}\n" if pythons else ""
        make_wheel(Path("given"), "tiny", version, {"tiny.py": ""}, metadata)
    hipbuild.ok("index", "add", "given/tiny", "--arch=gfx90a")
    hipbuild.ok("index", "prune", "--keep=1", "--yes")
    assert stored(wheelhouse) == kept


def test_a_build_is_deleted_only_if_both_age_and_count_allow_it(
    hipbuild, four_versions, wheelhouse
):
    backdate(wheelhouse, "1.0+a", "1.1+a", "1.3+a")
    hipbuild.ok("index", "prune", "--older-than=30", "--keep=3", "--yes")
    assert stored(wheelhouse) == VERSIONS[1:]
    hipbuild.ok("index", "prune", "--older-than=30", "--yes")
    assert stored(wheelhouse) == VERSIONS[2:]


def test_a_held_release_is_kept(hipbuild, plain):
    hipbuild.wheel(recipe_of(plain, "1.1"))
    hipbuild.fails(4, "wheel", recipe_of(plain, "1.2", fails_on="gfx942"), BOTH)
    assert hipbuild.ok("index", "prune", "--keep=1", "--yes")["files"] == []
    hipbuild.wheel(recipe_of(plain, "1.3"))
    hipbuild.ok("index", "prune", "--keep=1", "--yes")
    assert states(hipbuild) == [("1.3", "current")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", LOCKS)
def test_builds_pinned_by_a_lock_are_kept(hipbuild, four_versions, wheelhouse, name, encoding):
    Path("base").mkdir()
    Path("base/pins.txt").write_text("tiny==1.0+a")
    Path("second.txt").write_text("tiny==1.2+a")
    Path(name).write_text(LOCKS[name], encoding=encoding)
    locks = ["--keep-locked", name, "--keep-locked=second.txt"]
    hipbuild.ok("index", "prune", "--keep=1", "--yes", *locks)
    assert stored(wheelhouse) == ["1.0+a", "1.2+a", "1.3+a"]


@pytest.mark.parametrize("kind", NEEDS)
def test_builds_that_a_requirements_file_may_install_are_kept(hipbuild, four_versions, kind):
    files, needed = NEEDS[kind]
    make_wheel(Path("given"), "uses-tiny", "1", {"a.py": ""}, "Requires-Dist: tiny<1.1\n")
    hipbuild.ok("index", "add", "given/uses-tiny", "--arch=gfx90a")
    to_delete = hipbuild.ok("index", "prune", "--keep=1", "--keep-locked", write_files(files))[
        "files"
    ]
    assert [each["version"] for each in to_delete] == [v for v in VERSIONS[:3] if v not in needed]


@pytest.mark.parametrize("kind", UNKNOWABLE)
def test_a_file_with_unknown_requirements_is_rejected(hipbuild, four_versions, wheelhouse, kind):
    named = write_files(UNKNOWABLE[kind])
    hipbuild.fails(2, "index", "prune", "--keep=1", "--yes", "--keep-locked", named)
    assert stored(wheelhouse) == VERSIONS


def test_hipbuilds_own_lock_keeps_builds_from_directories(hipbuild, plain):
    plain.recipe('[options.mode]\ndefault = "a"')
    matrix = 'arch = "gfx90a"\n[[build]]\nrecipe = "tiny.toml"\noptions.mode = ["a", "b"]'
    write_files({"hipbuild.toml": matrix})
    hipbuild.ok("build")
    assert len(hipbuild.ok("index", "prune", "--keep=1")["files"]) == 1
    assert hipbuild.ok("index", "prune", "--keep=1", "--keep-locked=hipbuild.lock")["files"] == []


def test_hipbuilds_own_lock_keeps_the_builds_of_its_sources(hipbuild, plain, server, tmp_path):
    def build(version):
        plain.greet(version)
        archive, digest = plain.sdist(server.folder, version)
        tables = f'[wheel]\nenv.TINY_VERSION = "{version}"'
        plain.recipe(tables, source=f'url = "{server.url}/{archive.name}"\nsha256 = "{digest}"')
        hipbuild.ok("build", "--update")

    Path("hipbuild.toml").write_text('arch = "gfx90a"\n[[build]]\nrecipe = "tiny.toml"\n')
    build("1.1")
    kept = Path("hipbuild.lock").rename(tmp_path / "hipbuild.lock")
    build("1.2")
    build("1.3")
    hipbuild.ok("index", "prune", "--keep=1", "--yes", "--keep-locked", kept)
    assert states(hipbuild) == [("1.3", "current"), ("1.1", "superseded")]


@pytest.mark.parametrize("content", [None, "", "[[package\n"])
@pytest.mark.parametrize("name", ["uv.lock", "requirements.txt"])
def test_an_unusable_lock_aborts_the_prune(hipbuild, four_versions, wheelhouse, name, content):
    if content is not None:
        Path(name).write_text(content)
    error = hipbuild.fails(2, "index", "prune", "--keep=1", "--yes", "--keep-locked", name)
    assert (name in error["message"], stored(wheelhouse)) == (True, VERSIONS)


def test_a_pruned_name_accepts_only_its_old_contents_and_stays_yanked(hipbuild, four_versions):
    hipbuild.ok("index", "yank", "tiny==1.0")
    hipbuild.ok("index", "prune", "--keep=1", "--yes")
    assert "pruned" in hipbuild.fails(2, "index", "promote", pure_wheel("tiny-1.1+a"))["message"]
    add_all(hipbuild, "tiny-1.0+a", "tiny-1.1+a")
    assert states(hipbuild)[1:] == [("1.1+a", "superseded"), ("1.0+a", "yanked")]
    other = pure_wheel("tiny-1.2+a", text="other = True")
    assert hipbuild.fails(5, "index", "add", other, "--arch=gfx90a")["code"] == "name-taken"
    hipbuild.ok("index", "check")


def test_a_pruned_build_can_be_built_again(hipbuild, plain, wheelhouse):
    first = hipbuild.wheel(plain.recipe(plain.patch("a")))
    hipbuild.wheel(plain.recipe(plain.patch("b")))
    hipbuild.ok("index", "prune", "--keep=1", "--yes")
    assert hipbuild.wheel(plain.recipe(plain.patch("a"))) == first
    assert states(hipbuild) == [("1.0", "superseded"), ("1.0", "current")]
    hipbuild.ok("index", "check")


def test_prune_recovers_from_a_kill_at_any_step(hipbuild, four_versions, wheelhouse):
    command = ["index", "prune", "--keep=2", "--yes"]
    for _ in killed_at_each_step(wheelhouse, *command):
        assert states(hipbuild)[:2] == [("1.3+a", "current"), ("1.2+a", "superseded")]
        hipbuild.ok(*command)
        assert stored(wheelhouse) == VERSIONS[2:]
        hipbuild.ok("index", "check")
