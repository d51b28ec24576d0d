"""Write the fixture of the current version: `pytest tests/released/make_fixture.py`.

pytest runs it for the sake of the tests' ROCm, isolation and fake indexes. Its name keeps it out of
the test suite.
"""

import json
import shutil
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import zstandard
from support import interface
from support.command import REPOSITORY, call, commit_all
from support.compiled import wheel_of
from support.habits import write
from support.project import PROJECTS

from hipbuild import __version__

FIXTURE = Path(__file__).parent / __version__
URL = "https://example.org/projects.git"
STATES = {"current", "held", "superseded", "rolled-back", "withdrawn", "yanked"}

SETTINGS = """\
schema = 1
arch = "gfx90a"
wheelhouse = "wheelhouse"

[[build]]
recipe = ["tiny.toml", "tool.toml"]

[[build]]
recipe = "pure.toml"
arch = ["gfx90a", "gfx942"]
"""
TINY = """\
wheel.requires = ["helper"]
verify.device-code = ["tiny/*.so"]
check = [{ name = "imports", script = "imports.py", runs = "once" }]

[cuda]
compat = false
vouch = { "kernel.hip" = "it uses no warp functions" }
"""
TOOL = """\
cmake.define = {{ TOOL_USE_HIP = true, TOOL_GPU_ARCHS = "{{targets}}" }}
verify.device-code = ["lib/*"]

[fetch.extras]
git = "{url}"
commit = "{commit}"
when = {{ target = "gfx9*" }}
"""
PURE = """\
options.mode.default = "standard"
verify.device-code = "jit"
check = [{{ name = "sums", script = "sums.py", runs = "per-target" }}]

[wheel.env]
TINY_MODE = "{{option.mode}}"
TINY_VERSION = "{version}"
TINY_SCRIPT = "test {{targets}} != {fails_on}"
"""
CHECKS = {
    "imports.py": "import tiny\n\nprint(tiny.GREETING)\n",
    "sums.py": 'import os\nimport sys\n\nsys.exit(os.environ.get("WRONG_SUMS"))\n',
}
PYPROJECT = """\
# My research
[project]
name = "research"
version = "0.1"
requires-python = ">=3.10"
dependencies = [
    {}
]
"""
SCRIPT = '# /// script\n# requires-python = ">=3.10"\n# dependencies = ["tiny>=0.5"]\n# ///\n'


def test_make_fixture(hipbuild, rocm, libraries, torch_index, site_module, publish_to_pypi, server):
    assert not FIXTURE.exists(), f"refusing to overwrite {FIXTURE}"
    work = Path.cwd()
    publish_to_pypi("helper", "1.0")
    commit = make_repository(work.parent / "projects")
    write({"hipbuild.toml": SETTINGS, **CHECKS})
    write_recipe("tiny", "wheel", TINY)
    write_recipe("tool", "binary", TOOL.format(url=URL, commit=commit))
    build_releases(hipbuild, work.parent / "projects")
    add_and_push(hipbuild, libraries("gfx1100"))
    use_in_each_style(hipbuild, torch_index, site_module)

    listed = hipbuild("index", "list", "--json")
    assert {row["state"] for row in listed.json["artifacts"]} == STATES
    Path("listed.json").write_text(listed.out.replace(f"{work}/", ""))
    Path("interface.json").write_text(json.dumps(interface.describe(), indent=1) + "\n")

    # test_used_projects.py reverses these replacements.
    relocate({str(work): "/srv/team", server.url: "http://127.0.0.1:8021"})
    private = (work.parents[1], REPOSITORY, rocm.clang.parents[2], Path(sys.prefix), server.url)
    for file in filter(Path.is_file, work.rglob("*")):
        content = unpacked_content(file)
        assert [text for text in private if str(text).encode() in content] == [], file
    shutil.copytree(work, FIXTURE, ignore=shutil.ignore_patterns(".lock"))


def make_repository(directory):
    """Commit the three projects, and make git fetch `URL` from there. Return the commit."""
    shutil.copytree(PROJECTS / "tool", directory / "tool")
    for name in ("tiny", "pure"):
        project = shutil.copytree(PROJECTS / "tiny", directory / name)
        (project / "tiny").rename(project / name)
        for file in (project / "backend.py", project / "pyproject.toml"):
            # The backend records this machine's environment, which must stay out of the wheel.
            text = file.read_text().replace("tiny/environment.json", "environment.json")
            file.write_text(text.replace("tiny", name))
    (directory / "pure/kernel.hip").unlink()
    call("git", "config", "--global", f"url.{directory.as_uri()}.insteadOf", URL)
    return commit_all(directory)


def write_recipe(name, kind, keys):
    source = f'source = {{ git = "{URL}", ref = "main", subdirectory = "{name}" }}'
    write({f"{name}.toml": f'schema = 1\nname = "{name}"\nkind = "{kind}"\n{source}\n{keys}'})


def build_releases(hipbuild, source):
    """Build the matrix, and then releases of `pure` that end up in each state."""

    def release(version, fails_on="none"):
        write_recipe("pure", "wheel", PURE.format(version=version, fails_on=fails_on))
        return "pure.toml"

    release("1.0")
    hipbuild.ok("build")
    hipbuild.wheel("pure.toml", "--source", source)
    variant = hipbuild.wheel("pure.toml", "-o", "mode=fast")
    hipbuild.ok("index", "promote", variant["path"])

    hipbuild.wheel(release("1.1"))
    hipbuild.ok("index", "promote", "pure==1.0")

    hipbuild.wheel(release("1.2"))
    hipbuild.ok("index", "yank", "pure==1.2", "--reason", "too slow")

    wrong = hipbuild.wheel(release("1.3"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WRONG_SUMS", "the sums are wrong")
        assert hipbuild("verify", wrong["path"]).status != 0

    release("1.4", fails_on="gfx942")
    assert hipbuild("build", "--locked").status != 0


def add_and_push(hipbuild, library):
    """Add three wheels. Two arrive by a push from `staging`, as does a yank, and one is pruned."""
    staging = ("--wheelhouse", "staging")
    for version, flags in (("1.0", ()), ("2.0", staging), ("2.1", staging)):
        wheel = Path(f"../other-{version}-py3-none-linux_x86_64.whl")
        hipbuild.ok("index", "add", wheel_of(wheel, {"other/lib.so": library}), *flags)
    hipbuild.ok("index", "push", "wheelhouse", *staging)
    hipbuild.ok("index", "yank", "other==2.0", *staging)
    hipbuild.ok("index", "yank", "other==2.0", "--undo", *staging)
    hipbuild.ok("index", "yank", "other==2.1", *staging)
    hipbuild.ok("index", "push", "wheelhouse", *staging)
    hipbuild.ok("index", "prune", "other", "--keep", "2", "--yes")
    assert not list(Path("wheelhouse").rglob("other-1.0-*.whl"))


def use_in_each_style(hipbuild, torch_index, site_module):
    def use(path, text, *arguments, arch="gfx90a"):
        write({path: text, f"{path}.before": text}, "used")
        flags = ("--arch", arch, "--wheelhouse", Path("wheelhouse").absolute())
        project = Path("used", path.removesuffix("pyproject.toml"))
        hipbuild.ok("use", *arguments, *flags, "--project", project)

    plain = PYPROJECT.format('"tiny>=0.5",  # the kernels')
    with_torch = PYPROJECT.format('"tiny>=0.5",  # the kernels\n    "torch>=2.1",')
    unrelated = PYPROJECT.format('"numpy",')
    rocm_torch = ("--torch-index", torch_index)
    use("by-path/pyproject.toml", plain, "tiny", "pure")
    use("by-index/pyproject.toml", plain, "tiny", "pure", "--via", "index")
    use("groups/pyproject.toml", unrelated, "pure", arch="gfx90a,gfx942")
    use("torch-index/pyproject.toml", with_torch, "tiny", *rocm_torch)
    use("rocm-extra/pyproject.toml", unrelated, "tiny", "--extra", "rocm", *rocm_torch)
    use("script/train.py", SCRIPT, "tiny")
    use("requirements/requirements.txt", "numpy\ntiny>=0.5  # the kernels\n", "tiny")
    use("requirements-torch/requirements.txt", "torch>=2.1\n", *rocm_torch)

    # A wheel records where the module and Python are, so they must not be in a user's directory.
    with TemporaryDirectory(prefix="site-module-", dir="/tmp") as module:
        shutil.copytree(site_module(), module, dirs_exist_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", module)
            site_torch = ("--site-torch", "--python", "/usr/bin/python3")
            use("site-torch/pyproject.toml", with_torch, "tiny", *site_torch)


def relocate(replacements):
    """Replace this run's directory and server in the projects, and delete locks that name them."""
    for file in filter(Path.is_file, Path("used").glob("*/*")):
        text = original = file.read_text()
        for old, new in replacements.items():
            text = text.replace(old, new)
        file.write_text(text)
        if file.suffix == ".lock" and text != original:
            file.unlink()


def unpacked_content(file):
    if file.suffix == ".whl":
        with zipfile.ZipFile(file) as wheel:
            return b"".join(map(wheel.read, wheel.namelist()))
    if file.suffix == ".zst":
        with zstandard.open(file) as archive:
            return archive.read()
    return file.read_bytes()
