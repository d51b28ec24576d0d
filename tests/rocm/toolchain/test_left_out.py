"""A first build skips large libraries, which are downloaded from the real archive when needed."""

import re
from pathlib import Path

import pytest
from support.command import call
from support.habits import write

pytestmark = pytest.mark.usefixtures("managed")

RECIPE = """
schema = 1
name = "calls"
kind = "binary"
source.path = "calls"
requires.components = ["hipblas"]
make = {}
binary.files = { lib = ["libcalls.so"], bin = ["calls"] }
verify.device-code = "none"
"""
MAKEFILE = """\
all:
\t$(CXX) -shared -fPIC calls.cpp -o libcalls.so $(LDFLAGS) -lhipblas
\t$(CXX) main.cpp -o calls $(LDFLAGS) -lhipblas
"""
CREATE = 'extern "C" int hipblasCreate(void**);\nvoid* handle;\n'
MAIN = f'#include <cstdio>\n{CREATE}int main() {{ printf("%d", hipblasCreate(&handle) != 0); }}'


def project(code):
    files = {"calls.cpp": CREATE + code, "main.cpp": MAIN, "Makefile": MAKEFILE}
    write({"calls.toml": RECIPE} | {f"calls/{name}": text for name, text in files.items()})
    return "calls.toml"


def load_of(artifact):
    return next(check for check in artifact["checks"] if check["name"] == "load")


def test_the_load_check_runs_without_the_libraries_that_only_hipblas_calls(hipbuild, no_toolchains):
    recipe = project("int call() { return hipblasCreate(&handle); }")
    summary = hipbuild("binary", recipe, "--arch=gfx90a", "-v").out
    assert re.search("passed +load: .* empty libraries for rocblas and rocsolver", summary)
    assert re.search("not-run +rocblas: ", summary)
    assert re.search(r"time +installing the toolchain: .*\d s\n(.*\n)* +time +total", summary)

    recipe = project('extern "C" int hipblasNone();\nint call() { return hipblasNone(); }')
    error = hipbuild.fails(5, "binary", recipe, "--arch=gfx90a")
    assert "has an undefined symbol: hipblasNone" in str(error)
    assert not list(no_toolchains.glob("*/usr/lib/*/libroc[bs][lo]*"))


@pytest.mark.slow
@pytest.mark.parametrize("needed_by", ["its start", "install"])
def test_skipped_libraries_are_installed_when_needed(hipbuild, no_toolchains, needed_by):
    is_called = needed_by == "its start"
    code = "int status = hipblasCreate(&handle);" if is_called else "auto call = hipblasCreate;"
    artifact = hipbuild.binary(project(code))
    assert load_of(artifact)["status"] == "passed"
    assert ("empty libraries" in load_of(artifact)["detail"]) != is_called
    hipbuild.ok("install", artifact["path"], "--prefix=prefix")
    assert list(no_toolchains.glob("*/usr/lib/*/rocblas/*/library/*.hsaco"))
    assert call(Path("prefix/bin/calls").absolute()).endswith("1")  # It finds no GPU.
