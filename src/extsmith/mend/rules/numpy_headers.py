"""A setup.py that does not pass NumPy's headers, which some systems used to have on the compiler's own path."""

from __future__ import annotations

import ast
import posixpath
import re

from extsmith.mend.draft import Draft, Why
from extsmith.mend.files import Files
from extsmith.mend.python_source import PythonSource

_USES_HEADERS = re.compile(
    r"""^[ \t]*(cimport[ \t]+numpy\b|from[ \t]+numpy[ \t]+cimport\b|#[ \t]*include[ \t]*["<]numpy/)""",
    re.MULTILINE,
)
_SETUP = re.compile(r"(setuptools|(numpy\.)?distutils\.core)\.setup")


def _option(call: ast.Call, name: str | None) -> ast.expr | None:
    """With None as the name, the first `**` argument."""
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _is_forgotten(draft: Draft, files: Files, script: PythonSource) -> bool:
    """Whether an extension that is given no include folders at all names a source that needs NumPy's."""
    if re.search(r"\.include_dirs\b|CPATH|FLAGS|-I", files.scripts.text):
        return False
    extensions = (
        node
        for node in script.parent
        if isinstance(node, ast.Call)
        and (script.meaning(node.func) or "").endswith("Extension")
        and len(node.args) <= 2
        and not (_option(node, "include_dirs") or _option(node, None))
    )
    strings = (node.value for call in extensions for node in ast.walk(call) if isinstance(node, ast.Constant))
    folder = posixpath.dirname(script.document.name)
    names = {posixpath.normpath(posixpath.join(folder, text)) for text in strings if isinstance(text, str)}
    sources = filter(None, map(draft.document, names.intersection(files.all)))
    return any(_USES_HEADERS.search(source.text) for source in sources)


def pass_numpy_headers(draft: Draft, files: Files, script: PythonSource, *, were_missed: bool | None) -> None:
    """`were_missed` says whether a compiler failed to find them, and is None if there was no build."""
    why = Why(
        "numpy-headers",
        "numpy.get_include",
        "setup() now passes numpy.get_include()",
        "python-dependency-missing",
    )
    calls = (node for node in script.parent if isinstance(node, ast.Call))
    for call in (call for call in calls if _SETUP.fullmatch(script.meaning(call.func) or "")):
        folders, unpacked = _option(call, "include_dirs"), _option(call, None)
        is_needed = were_missed
        if were_missed is None:
            is_needed = not folders and not unpacked and _is_forgotten(draft, files, script)
        if not is_needed or not call.keywords:
            continue
        script.add_import(call, "numpy")
        if folders:
            span = script.span(folders)
            script.document.replace(span, ["[*(", span, "), numpy.get_include()]"], why)
        elif unpacked:  # it may hold the option
            span = script.span(unpacked)
            merged = "(lambda options: dict(options, include_dirs=[*options.get('include_dirs', []), numpy.get_include()]))("
            script.document.replace(span, [merged, span, ")"], why)
        else:
            first = call.keywords[0]
            separator = script.separator_after(first).replace(";", "")
            script.document.insert(
                script.span(first).start, f"include_dirs=[numpy.get_include()],{separator}", why
            )
