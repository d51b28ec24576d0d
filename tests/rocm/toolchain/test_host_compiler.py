"""The setting host-compiler, with compilers that behave differently from the usual g++."""

import pytest
from support.command import call

from hipbuild.base import files
from hipbuild.rocm.runtime.virtual_gpu.driver import provide_driver
from hipbuild.rocm.toolchain.host import find_host


@pytest.mark.parametrize(("flags", "is_pie"), [("-fPIE -pie", True), ("-fno-pie -no-pie", False)])
def test_the_default_for_pie_is_detected_and_is_in_the_key(tmp_path, flags, is_pie):
    files.write_script(compiler := tmp_path / "g++", f'#!/bin/sh\nexec g++ {flags} "$@"\n')
    host = find_host(str(compiler))
    assert host.links_pie is is_pie
    assert ("-no-pie" in host.identity.values()) is not is_pie


def test_a_cxx_compiler_builds_the_virtual_gpu(tmp_path):
    driver = provide_driver(tmp_path, "g++", tmp_path)
    assert "virtual_gpu_is_loaded" in call("nm", "--dynamic", "--defined-only", driver)
