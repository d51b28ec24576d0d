"""The real sdist, from an empty cache and no toolchain. About 20 minutes on 2 cores."""

import sys
from pathlib import Path

import pytest
from support.command import call
from support.wheels import install, llvm_runpath, llvm_targets, member, members

from hipbuild.base.bundled_programs import bundled
from hipbuild.base.settings.load import load_settings
from hipbuild.rocm.toolchain.debian.install import DebianToolchain

IMPORT = """
import llama_cpp
llama_cpp.llama_backend_init()
print(llama_cpp.__version__, "libggml-hip.so" in open("/proc/self/maps").read())
"""


@pytest.mark.slow
@pytest.mark.usefixtures("cache", "no_toolchains")
def test_llama_cpp_python(hipbuild, tmp_path):
    artifact = hipbuild.wheel("llama-cpp-python")
    assert hipbuild.wheel("llama-cpp-python", "--offline") == artifact | {"cached": True}

    hipbuild.ok("toolchain", "install", "--component", "hipblas", "--runtime")
    rocm = DebianToolchain.default(load_settings()).provide(())
    found = {}
    for name in (name for name in members(artifact) if ".so" in name):
        library = member(artifact, name)
        assert llvm_runpath(rocm, library) == [("RUNPATH", "$ORIGIN:/opt/rocm/lib")]
        found[name] = llvm_targets(rocm, library)
    code_objects = found.pop("llama_cpp/lib/libggml-hip.so")
    assert set(code_objects) == {"gfx90a"}
    assert not any(found.values())
    assert artifact["checks"][1]["detail"] == f"gfx90a, in {len(code_objects)} bundles"

    needs = ("numpy", "diskcache", "jinja2", "typing-extensions")
    call(bundled("uv"), "pip", "install", "--python", sys.executable, "--target", "needs", *needs)
    for installer in ("pip", "uv"):
        site = tmp_path / installer
        taken = install(installer, artifact["indexes"][0], "llama-cpp-python", site)
        assert taken == artifact["version"]
        environment = {"PYTHONPATH": f"{site}:{Path('needs').absolute()}"}
        output = call(*rocm.run_prefix(), sys.executable, "-c", IMPORT, env=environment)
        assert output == "0.3.36 True\n"
