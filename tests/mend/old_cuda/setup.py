from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="old_cuda",
    version="1.0",
    ext_modules=[CUDAExtension("old_cuda", ["csrc/module.cpp", "csrc/thc.cu", "csrc/kernels.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
