"""itertools, functools, operator, and the part of inspect by which a script finds its own file."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable
from typing import Any

from extsmith.project.setup import operations
from extsmith.project.setup.disk import TOP
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import (
    MAX_ITEMS,
    UNKNOWN,
    Instance,
    Maybe,
    Native,
    ScriptFunction,
    either,
    items_of,
    maybe,
)

Caller = Callable[[Any, list[Any], dict[str, Any]], Any]  # calls a function of the script


def _product(*lists: Any) -> list[Any]:
    rows = itertools.islice(itertools.product(*map(items_of, lists)), MAX_ITEMS)
    return [
        Maybe(tuple(item.value if isinstance(item, Maybe) else item for item in row))
        if any(isinstance(item, Maybe) for item in row)
        else row
        for row in rows
    ]


def _chained(lists: Any) -> Any:
    found: list[Any] = []
    for inner in items_of(lists):
        found += map(maybe, items_of(inner.value)) if isinstance(inner, Maybe) else items_of(inner)
        if len(found) > MAX_ITEMS:
            return UNKNOWN
    return found


def _file_of(thing: Any) -> Any:
    if isinstance(thing, ScriptFunction):
        return f"{TOP}/{thing.scope.file}"
    return thing.names["filename"] if isinstance(thing, Instance) and thing.kind == "frame" else UNKNOWN


def functional_tools(state: InterpreterState, call: Caller) -> dict[str, Any]:
    def partial(function: Any, *first: Any, **fixed: Any) -> Native:
        return Native(lambda *rest, **named: call(function, [*first, *rest], fixed | named), strict=False)

    def reduce(function: Any, items: Any, *start: Any) -> Any:
        total, *rest = (*start, *items_of(items))
        if isinstance(total, Maybe):
            return UNKNOWN
        for item in rest:
            with state.flow.uncertain(isinstance(item, Maybe)):
                grown = call(function, [total, item.value if isinstance(item, Maybe) else item], {})
            total = either(total, grown) if isinstance(item, Maybe) else grown
        return total

    def frame() -> Instance:
        file = f"{TOP}/{state.flow.where[0]}"
        return Instance("frame", {"filename": file, "f_code": Instance("code", {"co_filename": file})})

    add = Native(lambda left, right: operations.arithmetic(ast.Add(), left, right), strict=False)
    return {
        "itertools.product": Native(_product, strict=False),
        "itertools.chain": Native(
            lambda *lists: _chained(lists),
            strict=False,
            names={"from_iterable": Native(_chained, strict=False)},
        ),
        "functools.partial": Native(partial, strict=False),
        "functools.reduce": Native(reduce, strict=False),
        "operator.add": add,
        "operator.concat": add,
        "inspect.currentframe": Native(frame),
        "inspect.getframeinfo": Native(lambda given, *_: given),
        "inspect.getfile": Native(_file_of),
    }
