"""Models of setuptools and related packages. They record the extensions and the calls of setup()."""

from __future__ import annotations

import re
from typing import Any

from packaging.version import Version

from extsmith.model.source_scan import SourceLocation
from extsmith.project.setup.state import InterpreterState, SetupCall
from extsmith.project.setup.values import UNKNOWN, Instance, Maybe, Native, items_of

_EXTENSIONS = {
    "setuptools.Extension": "Extension",
    "pybind11.setup_helpers.Pybind11Extension": "Extension",
    "torch.utils.cpp_extension.CppExtension": "CppExtension",
    "torch.utils.cpp_extension.CUDAExtension": "CUDAExtension",
}
_EXTENSION_LISTS = (
    "include_dirs",
    "define_macros",
    "undef_macros",
    "library_dirs",
    "libraries",
    "extra_link_args",
    "extra_compile_args",
)


def packaging_functions(state: InterpreterState) -> dict[str, Any]:
    def extension(kind: str) -> Native:
        def make(name: Any = UNKNOWN, sources: Any = UNKNOWN, *more: Any, **named: Any) -> Instance:
            if kind == "CUDAExtension" and not state.config.cuda:
                state.flow.may_raise()  # torch raises without a toolkit, and some scripts then build for the CPU
            lists = {key: [Maybe(UNKNOWN)] if "**" in named else [] for key in _EXTENSION_LISTS}
            given = dict(zip(_EXTENSION_LISTS, more[:3], strict=False)) | {
                k: v for k, v in named.items() if v is not None
            }
            origin = {"<place>": SourceLocation(*state.flow.where), "<sure>": not state.flow.is_uncertain}
            state.extensions.append(
                Instance(kind, {**lists, **given, **origin, "name": name, "sources": sources})
            )
            return state.extensions[-1]

        return Native(make, strict=False)

    def setup(**keywords: Any) -> None:
        state.flow.may_raise()
        state.setups.append(
            SetupCall(
                keywords, SourceLocation(*state.flow.where), not state.flow.is_uncertain, list(state.argv)
            )
        )

    def cythonize(modules: Any, *_: Any, **__: Any) -> Any:
        state.disk.writes_more = True
        return items_of(modules)

    return {
        **{name: extension(kind) for name, kind in _EXTENSIONS.items()},
        "setuptools.setup": Native(setup, strict=False),
        "Cython.Build.cythonize": Native(cythonize, strict=False),
        "numpy.get_include": Native(lambda: "/<numpy>"),
        "pybind11.get_include": Native(lambda *_, **__: "/<pybind11>"),
        "packaging.version.Version": Native(lambda text: Version(str(text))),
        "distutils.version.StrictVersion": Native(
            lambda text: Version(re.split(r"[^\d.]", text)[0].rstrip("."))
        ),
    }
