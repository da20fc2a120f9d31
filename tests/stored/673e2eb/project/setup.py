import os
from importlib.util import find_spec
from setuptools import Extension, setup
torch = os.path.dirname(find_spec("torch").origin)
macros = [("VALUE", os.environ.get("SAMPLE_VALUE", "1"))]
folders = dict(include_dirs=[torch + "/include"], library_dirs=[torch + "/lib"])
module = Extension("sample", ["module.cpp"], define_macros=macros, libraries=["c10"], **folders)
setup(name="sample", version="1.0", ext_modules=[module])
