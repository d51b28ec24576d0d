"""Full and read-only disks, odd terminals, and output that nobody takes."""

import fcntl
import os
import pty
import re
import shlex
import struct
import subprocess
import sys
import tarfile
import termios
from contextlib import suppress
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.needs import need, succeeds

pytestmark = pytest.mark.heavy

HIPBUILD = shlex.join([sys.executable, "-m", "hipbuild"])
BUILD = f"{HIPBUILD} wheel tiny.toml --arch gfx90a"


def shell(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)


@pytest.fixture
def with_own_mounts():
    unshare = "unshare --mount" + " --map-root-user" * bool(os.geteuid())
    need(succeeds("sh", "-c", f"{unshare} mount -t tmpfs small ."), "the right to mount a tmpfs")
    return lambda script: shell(f"{unshare} bash -c {shlex.quote(script)}")


def in_a_terminal(command, columns, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "NO_COLOR")}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        command, shell=True, env=inherited | {"TERM": "xterm"} | variables, **streams
    ):
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # Reading a terminal ends with an error once it is closed.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    return screen.decode()


def lines_on(screen):
    return re.sub(r"\x1b\[[\d;?]*\w", "", screen).splitlines()


@pytest.mark.parametrize(
    ("setting", "kilobytes"),
    [
        ("CACHE_DIR", 40),
        ("CACHE_DIR", 480),
        ("CACHE_DIR", 800),
        ("WHEELHOUSE", 60),
        ("WHEELHOUSE", 124),
    ],
)
def test_a_full_disk_is_named_and_the_next_run_succeeds(plain, with_own_mounts, setting, kilobytes):
    (plain.folder / "tiny/data").write_bytes(os.urandom(100_000))
    commit_all(plain.folder)
    plain.recipe(source='git = "tiny"')
    ran = with_own_mounts(
        f"mkdir small; mount -t tmpfs -o size={kilobytes}k small small\n"
        f"export HIPBUILD_{setting}=small; {BUILD} && exit 9; find small -name '.draft*'\n"
        f"mount -o remount,size=50m small; {BUILD} >/dev/null 2>&1 && {HIPBUILD} index check"
    )
    assert ran.returncode == 0, ran.stderr
    assert re.search(r"hint: .*(cache prune|the disk may be full)", ran.stderr)
    assert re.fullmatch(r"checked 1 file in \S+: no problems\n", ran.stdout)


def test_a_read_only_cache_works_except_for_a_new_build(hipbuild, plain, cache, with_own_mounts):
    hipbuild.wheel(plain.recipe())
    ran = with_own_mounts(
        f"mount --bind -o ro {cache} {cache}\n{BUILD},gfx942 && {HIPBUILD} verify wheels || exit\n"
        f"touch tiny/new; {BUILD}"
    )
    assert (ran.returncode, ran.stdout.count("already built")) == (3, 2)
    assert re.search(r"Read-only file system\nhint: .*HIPBUILD_CACHE_DIR", ran.stderr)


@pytest.mark.parametrize(
    ("script", "status", "error"),
    [
        (f"set -o pipefail; {BUILD} 2>&1 | true", 0, ""),
        (f"{BUILD} 2>&- >&-", 0, ""),
        (f"{BUILD} 2>/dev/full", 0, ""),
        (f"{HIPBUILD} recipe list >/dev/full", 3, "error: failed to write the output"),
        (f"echo 'Ω error: x' | PYTHONIOENCODING=latin-1 {HIPBUILD} -v explain", 0, "reading"),
        (f"mkdir gone; cd gone; rmdir $PWD; {HIPBUILD} doctor", 3, "directory no longer exists"),
        (f"{HIPBUILD} recipe show /dev/zero", 2, "size limit of 100 MB"),
        (f"HIPBUILD_JOBS=$'\\xff' {HIPBUILD} cache info", 2, "HIPBUILD_JOBS is not UTF-8"),
        (f"HIPBUILD_JOBS={'9' * 5000} {HIPBUILD} cache info", 2, "4096"),
    ],
    ids=range(9),
)
def test_odd_surroundings(plain, script, status, error):
    plain.recipe()
    ran = shell(script)
    assert ran.returncode == status
    assert error in ran.stderr
    assert "Traceback" not in ran.stderr


def test_a_source_archive_that_unpacks_to_far_too_much(hipbuild, plain):
    Path("zeros").write_bytes(bytes(25 * 10**6))
    with tarfile.open("source.tar.bz2", "w:bz2") as archive:
        archive.add("zeros")
    error = hipbuild.wheel_fails(2, plain.recipe(), "--source", "source.tar.bz2")
    assert error["message"].endswith("declares 25 MB; the limit is 20 MB")


@pytest.mark.parametrize("links", [{"up": ".."}, {"m": "n/n/../../..", "n": "."}])
def test_links_that_lead_out_only_once_all_is_unpacked(hipbuild, plain, links):
    with tarfile.open("source.tar", "w") as archive:
        archive.add(plain.folder, "top")
        for name, target in links.items():
            link = tarfile.TarInfo(f"top/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    error = hipbuild.wheel_fails(2, plain.recipe(), "--source", "source.tar")
    assert error["message"].endswith("points outside the archive")


def test_clean_follows_no_link_out_of_a_repository(hipbuild, plain):
    Path("mine.so").touch()
    (plain.folder / "out").symlink_to(Path.cwd())
    commit_all(plain.folder)
    hipbuild.wheel(plain.recipe(source='git = "tiny"', top='clean = ["out/*.so"]'))
    assert Path("mine.so").exists()


def test_a_narrow_terminal_gets_bars_and_tables_that_fit(plain):
    plain.recipe("[wheel]\nenv.TINY_SCRIPT = \"echo '[3/8] compiling'; sleep 0.5\"")
    lines = lines_on(in_a_terminal(f"{BUILD} -v; {HIPBUILD} index list -v", 50))
    bars = [line for line in lines if "3 of 8" in line]
    assert bars
    assert all("━" in line and len(line) <= 50 for line in bars)
    assert "state     current" in lines
    assert all(len(line) <= 50 for line in lines if line.startswith(("  passed", "  not-run")))
    assert any(re.search(r"pip install .* tiny==\S+$", line) for line in lines)


@pytest.mark.parametrize(("variables", "has_colour"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color(plain, variables, has_colour):
    plain.recipe('[wheel]\nenv.TINY_SCRIPT = "sleep 0.3; false"')
    screen = in_a_terminal(BUILD, 80, **variables)
    assert "hint:" in screen
    assert bool(re.search(r"\x1b\[[\d;]*[39]\d[\d;]*m", screen)) == has_colour


def test_bash_completes_commands_recipes_and_targets():
    script = """
    eval "$(_HIPBUILD_COMPLETE=bash_source hipbuild)"
    for line in "doc" "wheel bits" "wheel x --arch mi21" "toolchain install -c rocw"; do
      COMP_WORDS=(hipbuild $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMPREPLY=()
      _hipbuild_completion hipbuild; echo "${COMPREPLY[@]}"
    done"""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    output = call("bash", "-c", script, env=os.environ | {"PATH": path})
    assert output.split() == ["doctor", "bitsandbytes", "MI210", "rocwmma"]
