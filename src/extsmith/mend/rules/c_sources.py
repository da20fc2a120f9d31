"""C that is not valid C++. With ninja, torch's BuildExtension gives every source to the C++ compiler."""

from __future__ import annotations

import ast

from extsmith.mend.draft import TOO_NEW, Why
from extsmith.mend.python_source import PythonSource

_WHY = Why(
    "c-sources",
    "BuildExtension",
    "BuildExtension now builds without ninja, with which it compiles C as C++",
    TOO_NEW["torch"],
)


def compile_c_as_c(script: PythonSource) -> None:
    """The first call of with_options takes precedence over any that the script makes after it."""
    for node, parent in script.parent.items():
        is_the_class = script.meaning(node) == "torch.utils.cpp_extension.BuildExtension"
        if (
            is_the_class
            and isinstance(node, ast.expr)
            and getattr(parent, "attr", "with_options") == "with_options"
        ):
            script.document.insert(script.span(node).end, ".with_options(use_ninja=False)", _WHY)
