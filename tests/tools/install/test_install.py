"""`hipbuild install`. Every program is started with an empty environment."""

import os
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest
from support.command import call
from support.needs import program

from hipbuild.base.records import write_record
from hipbuild.rocm.toolchain import record

LMOD = "/usr/share/lmod/lmod/libexec/lmod"

_wheelhouses = {}


@pytest.fixture
def archive(hipbuild, tool_recipe, wheelhouse, tmp_path_factory):
    """An archive for gfx90a and gfx1030, compiled once for all tests."""
    if _wheelhouses:
        shutil.copytree(_wheelhouses["first"], wheelhouse)
    artifact = hipbuild.binary(tool_recipe(), "--fat", arch="gfx90a gfx1030")
    if not _wheelhouses:
        _wheelhouses["first"] = shutil.copytree(wheelhouse, tmp_path_factory.mktemp("kept") / "w")
    return Path(artifact["path"])


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / 'it\'s [my] "prefix" é'


@pytest.fixture
def install(hipbuild, prefix):
    def run(*flags, name="my.tool", arch="gfx90a"):
        return hipbuild.ok("install", name, "--prefix", prefix, "--arch", arch, *flags)["installed"]

    return run


def started(program, *arguments, **variables):
    return dict(
        line.split(": ") for line in call(program, *arguments, env=variables, cwd="/").splitlines()
    )


def test_the_managed_rocm_is_used_if_the_machine_has_none(archive, install, prefix):
    installed = install()
    assert (installed["programs"], installed["override"]) == (["tool"], None)
    assert installed["rocm"].startswith("hipbuild's own ROCm")
    seen = started(prefix / "bin/tool", "two words", "")
    assert Path(seen.pop("self")).name == "tool"
    assert seen == {"gpus": "0", "override": "none", "arguments": "2", "child": "0"}


def test_the_machines_rocm_is_preferred_even_if_a_module_provides_it(
    archive, install, prefix, gpus
):
    gpus()
    assert install()["rocm"] == "this machine's ROCm"
    assert started(prefix / "bin/tool", STAND_IN_GPUS="gfx90a")["gpus"] == "1"
    assert (prefix / "bin/tool").read_bytes().startswith(b"\x7fELF")


def test_a_rocm_with_a_missing_symbol_is_skipped(archive, install, compiler, monkeypatch):
    compiler.cpp("libamdhip64.so.7", "")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(compiler.folder))
    assert install()["rocm"].startswith("hipbuild's own ROCm")


def test_an_rx_6700_xt_gets_its_siblings_build(archive, install, prefix):
    assert install(arch="RX 6700 XT")["target"] == "gfx1030"
    assert started(prefix / "bin/tool")["override"] == "10.3.0"
    assert started(prefix / "bin/tool", HSA_OVERRIDE_GFX_VERSION="10.3.1")["override"] == "10.3.1"


def test_the_sibling_is_preferred_if_rocblas_has_no_kernels_for_the_gpu(
    hipbuild, tool_recipe, install, gpus, managed
):
    managed.provide(["rocblas"])
    make = '[make]\nvariables = { HIPCC = "hipcc -lrocblas", GPU_ARCH = "{targets}" }'
    recipe = tool_recipe(
        make, '[binary]\nfiles.bin = ["tool"]\n[requires]\ncomponents = ["rocblas"]'
    )
    hipbuild.binary(recipe, arch="gfx1031")
    hipbuild.binary(recipe, arch="gfx1030")
    gpus()
    assert install(arch="gfx1031")["override"] == "10.3.0"
    next(Path("wheels").rglob("*gfx1030*.zst")).unlink()
    assert install(arch="gfx1031")["override"] is None
    assert "has no kernels for gfx1031" in hipbuild.last.err


def test_an_upgrade_is_atomic(hipbuild, archive, install, prefix, monkeypatch):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/other").write_text("someone else's")
    install()
    before = sorted(prefix.rglob("*"))

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("hipbuild.tools.install.binding.patchelf", interrupted)
        hipbuild.fails(130, "install", archive, "--prefix", prefix)
    assert sorted(prefix.rglob("*")) == before
    original = archive.read_bytes()
    archive.write_bytes(original + b"\0")
    assert hipbuild.fails(5, "install", archive, "--prefix", prefix)["code"] == "damaged-artifact"
    assert sorted(prefix.rglob("*")) == before

    archive.write_bytes(original)
    first = started(prefix / "bin/tool")["self"]
    install(name=archive)
    assert started(prefix / "bin/tool")["self"] != first
    assert (len(list(prefix.rglob("*"))), Path(first).exists()) == (len(before), False)
    assert (prefix / "bin/other").read_text() == "someone else's"


def test_unrelated_files_are_not_overwritten(hipbuild, archive, prefix):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/tool").write_text("mine")
    Path("module").write_text("mine")
    for flags in ((prefix,), ("other", "--modulefile=module")):
        assert hipbuild.fails(2, "install", archive, "--prefix", *flags)["code"] == "name-clash"
    assert (prefix / "bin/tool").read_text() == Path("module").read_text() == "mine"


def test_a_missing_or_incompatible_archive_is_an_error(hipbuild, archive, plain, install, prefix):
    def error_for(status, *arguments):
        return hipbuild.fails(status, "install", *arguments, "--prefix", prefix)

    assert "available: gfx90a, gfx1030" in error_for(3, "my-tool", "--arch=gfx942")["message"]
    assert error_for(2, archive, "--arch=gfx942")["code"] == "no-fitting-artifact"
    assert error_for(2, "my-tool")["code"] == "no-target"
    assert error_for(3, "my-tol")["hint"] == "did you mean my-tool?"
    assert "hipbuild binary llama.cpp" in error_for(3, "llama.cpp")["hint"]
    assert error_for(2, shutil.copy(archive, "renamed.tar.zst"))["code"] == "unknown-artifact"
    hipbuild.wheel(plain.recipe())
    assert error_for(2, "tiny")["code"] == "wrong-kind"
    assert install("--dry-run")["archive"] == str(archive)
    assert not prefix.exists()


def test_an_archive_is_downloaded_and_verified_over_http(
    hipbuild, scripted, wheelhouse, server, prefix
):
    recipe = scripted(
        "mkdir -p $(P)/bin; printf '#!/bin/sh\\necho hi' > $(P)/bin/s; chmod +x $(P)/bin/s"
    )
    file = Path(hipbuild.binary(recipe)["path"]).relative_to(wheelhouse)
    wheelhouse.rename(server.folder / "lab")
    command = [
        "install",
        "s",
        "--arch=gfx90a",
        "--prefix",
        prefix,
        f"--wheelhouse={server.url}/lab",
    ]
    assert hipbuild.ok(*command)["installed"]["archive"].startswith(f"{server.url}/lab/files/s/")
    (server.folder / "lab" / file).write_bytes(b"other")
    assert hipbuild.fails(5, *command)["code"] == "damaged-artifact"
    assert call(prefix / "bin/s", env={}) == "hi\n"


def test_a_modified_copy_of_an_archive_is_rejected(hipbuild, archive, prefix):
    Path(shutil.copy(archive, ".")).write_bytes(b"other")
    assert (
        hipbuild.fails(5, "install", archive.name, "--prefix", prefix)["code"] == "damaged-artifact"
    )


def test_removing_its_toolchain_warns_and_the_launcher_says_why(
    hipbuild, archive, install, prefix, managed, tmp_path, monkeypatch
):
    """The toolchain that is removed is made of links to the real one."""
    home = tmp_path / "toolchains" / managed.home.name
    home.mkdir(parents=True)
    with record.tree_of(home).recording_changes():
        for name in ("usr", "private"):
            (home / name).symlink_to(managed.home / name)
    write_record(
        home / record.FILE_NAME, msgspec.structs.replace(managed.stored, location=str(home))
    )
    monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(home.parent))
    install()
    assert started(prefix / "bin/tool")["gpus"] == "0"
    hipbuild.ok("toolchain", "remove", "7.2")
    assert f"warning: the programs in {prefix}/bin run with this ROCm" in hipbuild.last.err
    result = subprocess.run([prefix / "bin/tool"], capture_output=True, text=True, check=False)
    assert (result.returncode, "run `hipbuild install` again" in result.stderr) == (127, True)
    error = hipbuild.fails(3, "install", archive, "--prefix", prefix, "--offline")
    assert error["message"].startswith("failed to download")


@pytest.mark.parametrize(("suffix", "directory"), [("", "it's [my] $own"), (".lua", 'my "own" é')])
def test_lmod_can_load_the_modulefile(hipbuild, archive, tmp_path, suffix, directory):
    modulefile = f"--modulefile={tmp_path}/modules/tool/2.5{suffix}"
    for _ in range(2):
        hipbuild.ok("install", archive, "--prefix", directory, modulefile)
    for prefix in ('a"b', "é"):
        error = hipbuild.fails(2, "install", archive, "--prefix", prefix, "--modulefile=tcl")
        assert error["code"] == "bad-prefix"
    lmod = program(LMOD)
    script = 'eval "$("$0" bash load tool/2.5)" && tool'
    variables = {"MODULEPATH": str(tmp_path / "modules"), "PATH": os.defpath, "HOME": str(tmp_path)}
    assert call("bash", "-c", script, lmod, env=variables).startswith("gpus: 0\n")


@pytest.fixture
def script(hipbuild, scripted):
    """The recipe of a built script that reads a file beside it."""
    recipe = scripted("install -D run $(P)/bin/run; echo found > $(P)/data")
    Path("project/run").write_text('#!/bin/sh\ncat "$(dirname "$0")/../data"\n')
    hipbuild.binary(recipe)
    return recipe


def test_a_script_finds_the_files_beside_it(script, install, prefix):
    install(name=f"./{script}")
    assert call(prefix / "bin/run", env={}) == "found\n"


def test_a_missing_or_unbuilt_recipe_is_an_error(hipbuild, script):
    assert "failed to read" in hipbuild.fails(2, "install", "./no.toml", "--prefix=p")["message"]
    Path("other.toml").write_text(f'schema = 1\nextends = "{script}"\nname = "other"')
    error = hipbuild.fails(3, "install", "./other.toml", "--prefix=p")
    assert error["hint"] == "build it first: hipbuild binary ./other.toml --arch TARGET"


def test_a_bad_modulefile_or_rocm_changes_nothing(hipbuild, script, install, prefix):
    def error_for(*flags, name=script):
        return hipbuild.fails(2, "install", name, "--arch=gfx90a", "--prefix", prefix, *flags)

    Path("other.toml").write_text(f'schema = 1\nextends = "{script}"\nname = "other"')
    hipbuild.binary("other.toml")
    install("--modulefile=module.lua", name=script)
    before = sorted(prefix.rglob("*")), Path("module.lua").read_text()
    for flags in ((), ("--dry-run",)):
        assert "--modulefile" in error_for("--modulefile=module.lua/1.lua", *flags)["hint"]
        assert error_for("--modulefile=module.lua", *flags, name="other")["code"] == "name-clash"
        assert "/nonexistent" in error_for("--rocm=/nonexistent", *flags)["message"]
    assert "too long" in error_for(f"--modulefile={'x' * 300}/1.lua")["message"]
    assert (sorted(prefix.rglob("*")), Path("module.lua").read_text()) == before
