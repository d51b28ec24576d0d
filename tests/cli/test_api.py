"""The Python API matches the commands."""

import inspect
import subprocess
import sys

import pytest

import hipbuild
from hipbuild.cli.app import app


@pytest.mark.parametrize(
    ("command", "function"),
    [("wheel", "build"), ("binary", "build"), ("verify", "verify"), ("inspect", "inspect")],
)
def test_each_flag_has_a_keyword_argument(command, function):
    options = [p for p in app.commands[command].params if p.param_type_name == "option"]
    parameters = inspect.signature(getattr(hipbuild, function)).parameters.values()
    keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert keywords == {option.name for option in options if option.expose_value}


def test_dir_shows_the_api():
    assert {"build", "verify", "Artifact", "HipbuildError"} <= set(dir(hipbuild))
    assert [name for name in dir(hipbuild) if not hasattr(hipbuild, name)] == []


def test_a_dry_run_builds_nothing_but_raises_planning_errors(plain, wheelhouse):
    assert hipbuild.build(plain.recipe(), arch="gfx90a", dry_run=True) == []
    assert not wheelhouse.exists()
    with pytest.raises(hipbuild.InputError, match="no option"):
        hipbuild.build(plain.recipe(), arch="gfx90a", options={"absent": 1}, dry_run=True)


def test_verify_can_require_a_gpu(plain):
    (artifact,) = hipbuild.build(plain.recipe(device_code='"jit"'), arch="gfx90a")
    assert not hipbuild.verify(artifact.path).failed
    with pytest.raises(hipbuild.CheckError, match="did not run"):
        hipbuild.verify(artifact.path, require_gpu=True)


def imported_by(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_does_not_import_the_builder():
    modules = imported_by("import hipbuild.cli.app; hipbuild.cli.app.run(['wheel', '--help'])")
    assert "hipbuild.cli.build" in modules
    assert modules & {"hipbuild.api", "hipbuild.builder", "packaging"} == set()


def test_a_repeated_build_imports_only_what_it_needs(plain):
    arguments = ["wheel", str(plain.recipe()), "--arch=gfx90a"]
    first, repeated = (
        imported_by(f"import hipbuild.cli.app; assert not hipbuild.cli.app.run({arguments})")
        for _ in range(2)
    )
    assert "hipbuild.builder.build" in first
    assert "hipbuild.builder.reuse" in repeated
    unneeded = {"hipbuild.builder.build", "hipbuild.rocm.explain", "aiohttp", "tarfile", "unidiff"}
    assert repeated & unneeded == set()


def test_the_worker_does_not_import_packages_that_containers_omit():
    modules = imported_by("import hipbuild.cli.app, hipbuild.tools.worker, hipbuild.builder.build")
    assert modules & {"aiohttp", "tomlkit"} == set()
