from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="old_cpu",
    version="1.0",
    packages=["old_cpu"],
    ext_modules=[
        CppExtension("old_cpu._C", ["csrc/module.cpp", "csrc/bits.cpp"], extra_compile_args=["-O0"])
    ],
    cmdclass={"build_ext": BuildExtension},
)
