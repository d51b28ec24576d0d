"""Every command keeps the keys of its JSON document. Add a new key to json_keys.json."""

import json
import shutil
from pathlib import Path

from support import interface

PINNED = Path(__file__).with_name("json_keys.json")
# Their keys are the user's own, or a recipe's.
FREE_FORM = ("options", "recipe", "json_schema", "kernel_counts")
GROUPS = ("", " index", " recipe", " toolchain", " cache")
# It never ends by itself. The tests of the server read its one key.
NOT_RUN_HERE = "index serve"
PROGRAM = """\
schema = 1
name = "hello"
kind = "binary"
source.path = "hello"
verify.device-code = "none"
make.variables.P = "{prefix}"
"""


def keys_in(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item, path)}
    if not isinstance(value, dict):
        return set()
    inner = (keys_in(item, f"{path}{k}.") for k, item in value.items() if k not in FREE_FORM)
    return {f"{path}{key}" for key in value}.union(*inner)


def test_no_key_is_lost(hipbuild, hip_project, gpus, machine, tool, cache, managed, monkeypatch):
    found = {}

    def run(command, *arguments):
        document = hipbuild(*command.split(), "--json", *arguments).json
        found.setdefault(command, set()).update(keys_in(document))
        return document

    Path("hello").mkdir()
    Path("hello/Makefile").write_text("all:\n\tinstall -D Makefile $(P)/bin/hello\n")
    Path("hello.toml").write_text(PROGRAM)
    Path("hipbuild.toml").write_text('arch = "gfx90a"\n[[build]]\nrecipe = "hello.toml"\n')
    Path("app").mkdir()
    Path("app/pyproject.toml").write_text('[project]\nname = "app"\nversion = "1"\n')
    Path("log").write_text("error: hipErrorNoBinaryForGpu: Unable to find code object\n")

    run("wheel", hip_project.recipe('[wheel]\nenv.TINY_SCRIPT = "false"'))
    run("shell", "tiny.toml", "--save-patch=fix.patch", "--", "sh", "-c", "echo >> kernel.hip")
    run("wheel", hip_project.recipe(), "--dry-run")
    wheel = run("wheel", hip_project.recipe())["artifacts"][0]["path"]
    run("fetch")
    run("build")
    run("binary", "hello.toml")
    run("install", "hello", "--prefix=prefix")
    run("use", "tiny", "--project=app", "--wheelhouse=wheels", "--arch=gfx90a", "--dry-run")
    run("inspect", wheel, "--arch=gfx90a", "--kernels")
    run("index add", wheel, "--wheelhouse=other")
    run("index list")
    run("index promote", wheel)
    run("index push", "pushed")
    run("index yank", wheel)
    run("index prune", "--keep=1")
    Path("wheels/catalog.json").unlink()
    run("index check", "--repair")
    for command in ("recipe list", "recipe schema", "toolchain list", "cache info", "cache prune"):
        run(command)
    run("recipe show", "hello.toml")
    run("recipe check", "hello.toml")
    run("recipe new", tool, "--dry-run")
    run("toolchain install", "--dry-run")
    with monkeypatch.context() as patch:  # Other tests are using the real one.
        Path("toolchains/rocm-7.2.4").mkdir(parents=True)
        shutil.copy(managed.home / "toolchain.json", "toolchains/rocm-7.2.4")
        patch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(Path("toolchains").absolute()))
        run("toolchain remove", "7.2.4", "--dry-run")
    run("explain", "log")
    run("run", "--", "true")
    run("virtual-gpu", "--", "true")
    gpus("gfx90a")
    run("verify", wheel)
    run("probe")
    machine.with_gpus(90010)
    run("doctor")

    commands = {name for name in interface.describe() if name.startswith("hipbuild")}
    commands -= {f"hipbuild{group}" for group in GROUPS}
    assert {f"hipbuild {name}" for name in (*found, NOT_RUN_HERE)} == commands
    pinned = json.loads(PINNED.read_text())
    lost = {command: set(pinned[command]) - found[command] for command in found}
    assert {command: keys for command, keys in lost.items() if keys} == {}
