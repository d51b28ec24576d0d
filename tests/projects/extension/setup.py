import house_style
import setuptools
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setuptools.setup(
    name="extension",
    version=house_style.VERSION,
    ext_modules=[CUDAExtension("extension", ["kernel.hip"])],
    cmdclass={"build_ext": BuildExtension},
)
