"""Run hipbuild and other programs."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from hipbuild.cli.app import run

REPOSITORY = Path(__file__).parents[2]


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Hipbuild:
    """Runs in this process, so that what would be a traceback fails the test."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        self.last = Ran(status, *self._capsys.readouterr())
        return self.last

    def ok(self, *arguments):
        """The JSON of a command that must succeed. It runs with -v, so `last.err` has each step."""
        ran = self("-v", *arguments, "--json")
        assert ran.status == 0, ran.err
        return ran.json

    def wheel(self, recipe, *arguments, arch="gfx90a"):
        """The one artifact of a build that must succeed."""
        (artifact,) = self.ok("wheel", recipe, "--arch", arch, *arguments)["artifacts"]
        return artifact

    def binary(self, recipe, *arguments, arch="gfx90a"):
        (artifact,) = self.ok("binary", recipe, "--arch", arch, *arguments)["artifacts"]
        return artifact

    def fails(self, status, *arguments):
        """The one error of a command that must fail."""
        ran = self("-v", *arguments, "--json")
        assert ran.status == status, ran.err
        (error,) = ran.json["errors"]
        assert f"error: {error['message']}\n" in ran.err
        assert f"\nhint: {error['hint']}\n" in ran.err
        return error

    def wheel_fails(self, status, recipe, *arguments, arch="gfx90a"):
        return self.fails(status, "wheel", recipe, "--arch", arch, *arguments)


def started(*arguments):
    """hipbuild in a process of its own, to be sent a signal."""
    command = [sys.executable, "-m", "hipbuild", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def call(*command, **options):
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def commit_all(folder, tag=None):
    if not (folder / ".git").exists():
        call("git", "init", folder)
    call("git", "add", "--all", cwd=folder)
    call("git", "commit", "--allow-empty", "--message", "Change", cwd=folder)
    if tag:
        call("git", "tag", "--force", "--annotate", "--message", tag, tag, cwd=folder)
    return call("git", "rev-parse", "HEAD", cwd=folder).strip()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
