from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sources = ["csrc/module.cpp", *sorted(map(str, Path("csrc").glob("*.cu")))]
setup(
    name="my-extension",
    version="1.0",
    packages=[],
    cmdclass={"build_ext": BuildExtension},
    ext_modules=[CUDAExtension("my_extension", sources)],
)
