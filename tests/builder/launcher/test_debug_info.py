"""An extension has debug information only if its project or its recipe asks for it."""

import sysconfig
from pathlib import Path

import pytest
from support.wheels import member

from hipbuild.builder.launcher.flags import without_inherited_debug_info

PYTHONS = "-DNDEBUG -g -fwrapv -O2 -g"
BACKEND = """
import os, shlex, subprocess, sysconfig
# As setuptools does it.
flags = os.environ.get("CFLAGS", sysconfig.get_config_var("CFLAGS"))
subprocess.run([os.environ["CC"], *shlex.split(flags), "-c", "f.c"], check=True)
subprocess.run([os.environ["CC"], "-shared", "f.o", "-o", "tiny/f.so"], check=True)
"""


@pytest.mark.quick
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"{PYTHONS} -fPIC -c a.c", "-DNDEBUG -fwrapv -O2 -fPIC -c a.c"),
        (f"-MMD {PYTHONS} -c a.c -g", "-MMD -DNDEBUG -fwrapv -O2 -c a.c -g"),
        ("-DNDEBUG -g -O2 -c a.c", "-DNDEBUG -g -O2 -c a.c"),
    ],
)
def test_only_pythons_own_flag_is_removed(command, expected):
    assert without_inherited_debug_info(command.split(), PYTHONS.split()) == expected.split()


@pytest.mark.parametrize(("table", "is_kept"), [("", False), ('[wheel.env]\nCFLAGS = "-g"', True)])
def test_an_extension_has_debug_information_only_on_request(hipbuild, plain, table, is_kept):
    if "-g" not in sysconfig.get_config_var("CFLAGS").split():
        pytest.skip("this Python was built without -g")
    Path("tiny/f.c").write_text("int f(int x) { return x; }\n")
    with Path("tiny/backend.py").open("a") as backend:
        backend.write(BACKEND)
    library = member(hipbuild.wheel(plain.recipe(table)), "f.so")
    assert (b".debug_info" in library) == is_kept
