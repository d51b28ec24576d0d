import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.command import is_running, wait_until

from hipbuild.redaction import redact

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
        ("toolchain install --component hipblass", "unknown-component"),
        ("toolchain install 10.1", "bad-rocm"),
    ],
)
def test_bad_input_exits_2_with_a_json_error(hipbuild, arguments, code):
    assert hipbuild.fails(2, *arguments.split())["code"] == code
    assert hipbuild.last.json["schema"] == 1


def test_without_arch_the_settings_come_first_then_the_machine(
    hipbuild, plain, machine, monkeypatch
):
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
    assert not any(folder.exists() for folder in (cache, no_toolchains, wheelhouse))


def test_the_summary_has_the_file_its_hash_and_every_check(hipbuild, plain):
    artifact = hipbuild.wheel(plain.recipe())
    summary = hipbuild("wheel", plain.recipe(), "--arch", "gfx90a").out
    assert f"wheels/files/tiny/{Path(artifact['path']).name}" in summary
    assert artifact["sha256"] in summary
    assert "not-run  targets: there is no device code to read" in summary


def test_of_several_failures_the_highest_code_wins(hipbuild, plain):
    failing = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "false"').rename("failing.toml")
    unreachable = plain.recipe(source='url = "file:///nowhere.tar.gz"')
    ran = hipbuild("wheel", failing, unreachable, "--arch", "gfx90a", "--json")
    assert ran.status == 4
    assert [error["code"] for error in ran.json["errors"]] == ["build-failed", "source-unreachable"]


def test_a_later_recipes_missing_source_stops_the_command_before_any_build(
    hipbuild, plain, wheelhouse
):
    good = plain.recipe().rename("good.toml")
    assert (
        hipbuild.wheel_fails(2, good, plain.recipe(source='path = "absent"'))["code"]
        == "missing-source"
    )
    assert not wheelhouse.exists()


def test_a_cache_that_cannot_be_written(hipbuild, plain, monkeypatch):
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


def test_a_terminal_gets_a_progress_bar(plain):
    recipe = plain.recipe("[wheel]\nenv.TINY_SCRIPT = \"echo '[3/8] compiling'; sleep 0.5\"")
    ours, theirs = pty.openpty()
    command = [*HIPBUILD, "wheel", recipe, "--arch=gfx90a"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # Reading a terminal ends with an error once it is closed.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert run.returncode == 0
    assert "3 of 8" in screen.decode()
    assert "━" in screen.decode()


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
