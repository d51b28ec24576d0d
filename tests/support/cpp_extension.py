"""A fake torch.utils.cpp_extension: hipcc, torch's variables, and a link to libc10."""

import os
import subprocess
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext

CUDAExtension = Extension


class BuildExtension(build_ext):
    def build_extension(self, extension):
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        hipcc = Path(os.environ["ROCM_HOME"], "bin/hipcc")
        targets = [f"--offload-arch={name}" for name in os.environ["PYTORCH_ROCM_ARCH"].split(";")]
        torch = [f"-L{Path(__file__).parents[1] / 'lib'}", "-Wl,--no-as-needed", "-lc10"]
        command = [hipcc, "-shared", "-fPIC", *targets, *extension.sources, *torch, "-o", output]
        subprocess.run(command, check=True)
