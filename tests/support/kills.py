"""Kill a command at each of its changes to a wheelhouse, and see that the pages still hold."""

import itertools
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from pypi_simple import ProjectPage

from hipbuild.base.files import sha256_of

# Runs a command, and kills it just before the Nth change that it would make to the wheelhouse.
KILLER = """
import os, signal, sys
from hipbuild.cli.app import run

left = int(sys.argv[1])

def watch(event, arguments):
    global left
    moves = event in ("os.rename", "os.link", "os.remove") and os.path.exists(arguments[0])
    # A draft's removal changes nothing that anyone reads.
    is_cleaning = event == "os.remove" and ".draft-" in str(arguments[0])
    if moves and not is_cleaning and "/wheels/" in str(arguments[0]):
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
sys.exit(run(sys.argv[2:]))
"""


def assert_links_hold(wheelhouse):
    for page in wheelhouse.glob("*/*/simple/*/index.html"):
        assert page.read_text().endswith("</html>\n")
        for link in ProjectPage.from_html(page.parent.name, page.read_text()).packages:
            file = wheelhouse / "files" / page.parent.name / link.filename
            assert sha256_of(file) == link.digests["sha256"]
            assert sha256_of(Path(f"{file}.metadata")) == link.metadata_digests["sha256"]


def killed_at_each_step(wheelhouse, *command):
    """Yield after each kill. Every try starts from the wheelhouse as it is now."""
    before = shutil.copytree(wheelhouse, wheelhouse.with_name("before"))
    for step in itertools.count(1):
        shutil.rmtree(wheelhouse)
        shutil.copytree(before, wheelhouse)
        words = [sys.executable, "-c", KILLER, str(step), *map(str, command)]
        ran = subprocess.run(words, capture_output=True, text=True, check=False)
        if ran.returncode != -signal.SIGKILL:
            break
        assert_links_hold(wheelhouse)
        yield step
    assert ran.returncode == 0, ran.stderr
    assert step > 4
