"""Errors, exit codes and signals of the command line."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import is_running, wait_until

from hipbuild import __version__
from hipbuild.base.redaction import redact

HIPBUILD = [sys.executable, "-m", "hipbuild"]


def test_a_bad_target_gives_one_error_and_one_hint(hipbuild):
    ran = hipbuild("wheel", "bitsandbytes", "--arch", "gxf90a")
    assert (ran.status, ran.out) == (2, "")
    assert ran.err == (
        "error: gxf90a is not a GPU target\nhint: did you mean gfx90a (MI210, MI250, MI250X)?\n"
    )


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("wheel", "bad-usage"),
        ("weel", "bad-usage"),
        ("wheel bnb --arch gfx90a --jobs 0", "bad-usage"),
        ("wheel bnb --arch gfx90a -o fast", "bad-usage"),
        ("wheel bnb --arch gfx90a -o fast=1", "bad-option"),
        ("wheel bnb hip-probe --arch gfx90a --ref main", "bad-usage"),
        ("wheel bnb --arch gfx90a --source=", "bad-usage"),
        ("wheel hip-probe --arch gfx90a --ref main", "bad-ref"),
        ("wheel bnb --arch=,", "no-target"),
        ("wheel bnb --fat --arch gfx90a,gfx90a:xnack+", "bad-target"),
        ("wheel nothing --arch gfx90a", "unknown-recipe"),
        ("wheel nothing.toml --arch gfx90a", "bad-recipe"),
        ("wheel hipbuild.toml --arch gfx90a", "bad-recipe"),
        ("wheel bnb --arch gfx90a --rocm /nowhere", "bad-rocm"),
        ("wheel bnb --arch gfx90a --wheelhouse hipbuild.toml", "bad-wheelhouse"),
        ("wheel bnb --arch gfx90a --jobs 1000000", "bad-usage"),
        ("wheel bnb --arch gfx90a --wheelhouse file://[", "bad-setting"),
        (f"wheel bnb --arch gfx90a --source {'x' * 300}", "bad-path"),
        ("index add --wheelhouse= .", "bad-usage"),
        ("toolchain install --component hipblass", "unknown-component"),
        ("toolchain install 10.1", "bad-rocm"),
    ],
)
def test_bad_input_exits_2_with_a_json_error(hipbuild, arguments, code):
    assert hipbuild.fails(2, *arguments.split())["code"] == code
    assert hipbuild.last.json["schema"] == 1


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("hipbuild.toml", 'python = "a\\u0000b"', "in `python`\nhint: for the format, see docs"),
        ("hipbuild.toml", "[build]", "double brackets"),
        ("hipbuild.toml", '[[build]]\nrecipe = "x"\npython = [3.11]', "put the value in quotes"),
        ("hipbuild.toml", 'wheelhouse = "loop"', "Too many levels of symbolic links"),
        (
            "hipbuild.toml",
            "[[build]]",
            "field `recipe`, in `build[0]`\nhint: for the format, see docs",
        ),
        ("hipbuild.toml", "jobs\N{NO-BREAK SPACE}= 1", "line 1, column 5"),
        ("hipbuild.toml", "jobs = 1\r\n<<<<<<< HEAD", "line 2, column 1"),
        ("hipbuild.toml", 'rocm = "C:\\rocm\\x"', "backslash"),
        ("uv.lock", "package = [1]", "uv.lock is damaged"),
    ],
)
def test_an_invalid_file_gets_a_specific_error(hipbuild, no_toolchains, name, text, expected):
    Path("loop").symlink_to("loop")
    Path("pyproject.toml").write_text('[project]\nname = "p"\n[tool.uv]')
    Path(name).write_text(text)
    hipbuild.fails(2, "doctor", "--project")
    assert expected in hipbuild.last.err


def test_the_version_is_plain_text_even_with_json(hipbuild):
    assert hipbuild("--json", "--version").out == f"hipbuild, version {__version__}\n"


def test_without_arch_the_setting_overrides_the_detected_gpu(hipbuild, plain, machine, monkeypatch):
    def targets():
        return hipbuild.ok("wheel", plain.recipe(), "--dry-run")["planned"][0]["targets"]

    assert "--arch gfx90a" in hipbuild.fails(2, "wheel", plain.recipe())["hint"]
    machine.with_gpus(110000)
    assert targets() == ["gfx1100"]
    monkeypatch.setenv("HIPBUILD_ARCH", "MI300X")
    assert targets() == ["gfx942"]


def test_a_dry_run_changes_nothing(hipbuild, cache, no_toolchains, wheelhouse):
    ran = hipbuild("wheel", "bitsandbytes", "--arch", "MI210,MI300X", "--ref", "main", "--dry-run")
    assert ran.status == 0
    assert "bitsandbytes for gfx90a: would build" in ran.out
    assert "bitsandbytes for gfx942: would build" in ran.out
    assert "MB of toolchain" in ran.out
    assert hipbuild("toolchain", "install", "-c", "rccl", "--dry-run").status == 0
    assert "would install the compiler, rccl of ROCm 7.2.4" in hipbuild.last.err
    assert not any(path.exists() for path in (cache, no_toolchains, wheelhouse))


def test_several_failures_exit_with_the_highest_code(hipbuild, plain):
    failing = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "false"').rename("failing.toml")
    unreachable = plain.recipe(source='url = "file:///nowhere.tar.gz"')
    ran = hipbuild("wheel", failing, unreachable, "--arch", "gfx90a", "--json")
    assert ran.status == 4
    assert [error["code"] for error in ran.json["errors"]] == ["build-failed", "source-unreachable"]


def test_a_missing_source_in_any_recipe_stops_the_command_before_building(
    hipbuild, plain, wheelhouse
):
    good = plain.recipe().rename("good.toml")
    assert (
        hipbuild.wheel_fails(2, good, plain.recipe(source='path = "absent"'))["code"]
        == "missing-source"
    )
    assert not wheelhouse.exists()


def test_an_unwritable_cache_suggests_another_directory(hipbuild, plain, monkeypatch):
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", "hipbuild.toml/cache")
    assert "HIPBUILD_CACHE_DIR" in hipbuild.wheel_fails(3, plain.recipe())["hint"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_exits_130_and_leaves_no_process(plain, tmp_path, wheelhouse, number):
    script = f"echo $$ > {tmp_path}/pid.new; mv {tmp_path}/pid.new {tmp_path}/pid; exec sleep 100"
    recipe = plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
    with subprocess.Popen(
        [*HIPBUILD, "wheel", recipe, "--arch=gfx90a"],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job would inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        wait_until((tmp_path / "pid").exists)
        run.send_signal(number)
        errors = run.communicate()[1]
    assert run.returncode == 130
    assert "Traceback" not in errors
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))
    assert not wheelhouse.exists()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p/w@d@host/x", "https://host/x"),
        ("https://token@host/x?key=secret", "https://host/x"),
        ("ssh://git@host/x", "ssh://git@host/x"),
        ("http://host:8080/x@v1", "http://host:8080/x@v1"),
    ],
)
def test_credentials_are_not_shown(text, shown):
    assert redact(f"cannot fetch {text} today") == f"cannot fetch {shown} today"
