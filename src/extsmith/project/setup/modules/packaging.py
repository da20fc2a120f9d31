"""setuptools and its kin, which record the extensions and the call of setup()."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from extsmith.model.source_scan import SourceLocation
from extsmith.project.setup.values import (
    UNKNOWN,
    Instance,
    Maybe,
    Native,
    items_of,
)

if TYPE_CHECKING:
    from extsmith.project.setup.state import InterpreterState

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


@dataclass(frozen=True)
class SetupCall:
    keywords: dict[str, Any]
    place: SourceLocation
    sure: bool
    argv: list[Any]


def of_packaging(world: InterpreterState) -> dict[str, Any]:
    def extension(kind: str) -> Native:
        def make(name: Any = UNKNOWN, sources: Any = UNKNOWN, *more: Any, **named: Any) -> Instance:
            if kind == "CUDAExtension" and not world.config.cuda:
                world.course.risk()  # torch raises without a toolkit, and some scripts then turn to the CPU
            lists = {key: [Maybe(UNKNOWN)] if "**" in named else [] for key in _EXTENSION_LISTS}
            given = dict(zip(_EXTENSION_LISTS, more[:3], strict=False)) | {
                k: v for k, v in named.items() if v is not None
            }
            origin = {"<place>": SourceLocation(*world.course.where), "<sure>": not world.course.in_doubt}
            world.extensions.append(
                Instance(kind, {**lists, **given, **origin, "name": name, "sources": sources})
            )
            return world.extensions[-1]

        return Native(make, strict=False)

    def setup(**keywords: Any) -> None:
        world.course.risk()
        world.setups.append(
            SetupCall(
                keywords, SourceLocation(*world.course.where), not world.course.in_doubt, list(world.argv)
            )
        )

    def cythonize(modules: Any, *_: Any, **__: Any) -> Any:
        world.disk.writes_more = True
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
