"""Old-style autograd Functions, whose instances raise when they are called.

They get a base class that makes the call through a new-style Function, so no method and no caller has to change.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from extsmith.knowledge.files import table
from extsmith.mend.draft import TOO_NEW, Document, Why
from extsmith.mend.python_source import PythonSource

_BASE = "_LegacyFunction"
_FUNCTION_CLASS = re.compile(r"class\s+\w+\s*\([^()]*Function\b")
_FORWARD = re.compile(r"(?:@.*\s+){0,5}def\s+forward\b")
_TORCH_BASES = re.compile(r"torch\.autograd(\.function)?\.(Inplace)?Function")


def may_have_old_function(text: str) -> bool:
    """Avoids parsing the files whose autograd Functions all have a static `forward`."""
    if re.search(r"Function\s+as\b", text):
        return True
    forwards = (_FORWARD.search(text, head.end()) for head in _FUNCTION_CLASS.finditer(text))
    return any(forward and "@staticmethod" not in forward[0] for forward in forwards)


def _with_subclasses(root: ast.ClassDef, classes: list[ast.ClassDef]) -> Iterator[ast.ClassDef]:
    names = {root.name}
    yield root
    for node in classes:
        if node.lineno > root.lineno and not names.isdisjoint(map(ast.unparse, node.bases)):
            names.add(node.name)
            yield node


def _methods(node: ast.ClassDef) -> dict[str, ast.FunctionDef]:
    return {method.name: method for method in node.body if isinstance(method, ast.FunctionDef)}


def _is_old_style(node: ast.ClassDef, documents: list[Document]) -> bool:
    """A `forward` that is not marked as static still works through apply(), as long as no instance is made."""
    forward = _methods(node).get("forward")
    if not forward or {"staticmethod", "classmethod"} & set(map(ast.unparse, forward.decorator_list)):
        return False
    use = re.compile(rf"(?<!class )\b{re.escape(node.name)}\s*(\(|\.apply\b)")
    uses = {found for document in documents for found in use.findall(document.text)}
    return "(" in uses or (not uses and [argument.arg for argument in forward.args.args[:1]] == ["self"])


def mend_autograd_functions(source: PythonSource, documents: list[Document]) -> None:
    """`documents` are all the project's Python files."""
    gone = table("mends/python")["autograd"]["gone"]
    classes = [node for node in source.parent if isinstance(node, ast.ClassDef)]
    classes.sort(key=lambda node: node.lineno)
    for root in classes:
        base = next((base for base in root.bases if _TORCH_BASES.fullmatch(source.meaning(base) or "")), None)
        if not base or source.is_guarded(root) or _BASE in map(ast.unparse, root.bases):
            continue
        old = next((node for node in _with_subclasses(root, classes) if _is_old_style(node, documents)), None)
        if old:
            summary = f"{old.name} is an old-style autograd Function, which raises since torch {gone}"
            why = Why("autograd", old.name, f"{summary}; it now runs through a new one", TOO_NEW["torch"])
            source.add_helper(root, _BASE, "torch")
            source.document.insert(source.span(base).start, f"{_BASE}, ", why)
