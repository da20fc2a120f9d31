"""Evaluates expressions. `interpreter.Interpreter` adds the statements."""

from __future__ import annotations

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from extsmith.project.setup import operations
from extsmith.project.setup.builtins import builtins
from extsmith.project.setup.external import ExternalModules
from extsmith.project.setup.members import member
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import (
    UNKNOWN,
    Class,
    External,
    Instance,
    Maybe,
    Native,
    OneOf,
    Raised,
    Scope,
    ScriptFunction,
    TooComplexError,
    Unknown,
    either,
    items_of,
    maybe,
    options_of,
    truth,
)

_MAX_STEPS = 400_000
_VENDOR_TORCH_ATTRIBUTE = re.compile(r"torch\.(is_)?(mlu|npu|musa)(_available)?")


class Expressions(ABC):
    def __init__(self, state: InterpreterState) -> None:
        self.state = state
        self.flow = state.flow
        self._steps = 0
        self.external = ExternalModules(state, self.call)
        self._builtins = builtins(lambda function, *arguments: self.call(function, list(arguments), {}))
        self._builtins |= {
            "getattr": Native(self._getattr, strict=False),
            "hasattr": Native(self._hasattr, strict=False),
            "setattr": Native(self.set_attribute, strict=False),
            "open": self.external.lookup("io.open"),
            "exit": self.external.lookup("sys.exit"),
            "quit": self.external.lookup("sys.exit"),
        }

    @abstractmethod
    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None: ...

    @abstractmethod
    def run_function(self, function: ScriptFunction, arguments: list[Any], named: dict[str, Any]) -> Any: ...

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise TooComplexError

    def value(self, node: ast.expr, scope: Scope) -> Any:
        self.step()
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        return method(node, scope) if method else UNKNOWN

    def _uncertainly(self, compute: Callable[[], Any]) -> Any:
        with self.flow.uncertain():
            try:
                return compute()
            except Raised:
                self.flow.may_raise()
                return UNKNOWN

    def _constant(self, node: ast.Constant, _: Scope) -> Any:
        return node.value.decode(errors="replace") if isinstance(node.value, bytes) else node.value

    def _name(self, node: ast.Name, scope: Scope) -> Any:
        holder: Scope | None = scope
        while holder and node.id not in holder.names:
            holder = holder.parent
        return holder.names[node.id] if holder else self._builtins.get(node.id) or External(node.id)

    def _elements(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        found = []
        for node in nodes:
            found += (
                items_of(self.value(node.value, scope))
                if isinstance(node, ast.Starred)
                else [self.value(node, scope)]
            )
        return found

    def _list(self, node: ast.List, scope: Scope) -> Any:
        return operations.bounded(self._elements(node.elts, scope))

    def _tuple(self, node: ast.Tuple, scope: Scope) -> Any:
        return operations.bounded(tuple(self._elements(node.elts, scope)))

    def _set(self, node: ast.Set, scope: Scope) -> Any:
        return self._builtins["set"].run(self._elements(node.elts, scope))

    def _dict(self, node: ast.Dict, scope: Scope) -> Any:
        made: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                member(made, "update", lambda: False).run(self.value(value, scope))
            else:
                operations.store(made, self.value(key, scope), self.value(value, scope), False)
        return made

    def _joinedstr(self, node: ast.JoinedStr, scope: Scope) -> Any:
        return operations.concatenate([self.value(part, scope) for part in node.values])

    def _formattedvalue(self, node: ast.FormattedValue, scope: Scope) -> Any:
        value = self.value(node.value, scope)
        return UNKNOWN if node.format_spec or node.conversion == ord("r") else operations.text(value)

    def _binop(self, node: ast.BinOp, scope: Scope) -> Any:
        return operations.arithmetic(node.op, self.value(node.left, scope), self.value(node.right, scope))

    def _unaryop(self, node: ast.UnaryOp, scope: Scope) -> Any:
        operand = self.value(node.operand, scope)
        if isinstance(node.op, ast.Not):
            return UNKNOWN if truth(operand) is None else not truth(operand)
        return (
            operations.apply(lambda number: -number, [operand]) if isinstance(node.op, ast.USub) else UNKNOWN
        )

    def _boolop(self, node: ast.BoolOp, scope: Scope, start: int = 0) -> Any:
        stops_at = isinstance(node.op, ast.Or)
        first = self.value(node.values[start], scope)
        if start == len(node.values) - 1 or truth(first) is stops_at:
            return first
        if truth(first) is not None:
            return self._boolop(node, scope, start + 1)
        rest = self._uncertainly(lambda: self._boolop(node, scope, start + 1))
        stopping = [option for option in options_of(first) if truth(option) is not (not stops_at)]
        if not stops_at:
            stopping = [False if isinstance(option, Unknown) else option for option in stopping]
        return True if stops_at and rest is True else either(*stopping, rest)

    def _compare(self, node: ast.Compare, scope: Scope) -> Any:
        left, answers = self.value(node.left, scope), []
        for sign, other in zip(node.ops, node.comparators, strict=True):
            right = self.value(other, scope)
            if right is self.state.argv and isinstance(left, str):
                self.state.options.add(left)
            answers.append(truth(operations.compare(sign, left, right)))
            left = right
        return False if False in answers else UNKNOWN if None in answers else True

    def _ifexp(self, node: ast.IfExp, scope: Scope) -> Any:
        test = truth(self.value(node.test, scope))
        if test is not None:
            return self.value(node.body if test else node.orelse, scope)
        return self._uncertainly(lambda: either(self.value(node.body, scope), self.value(node.orelse, scope)))

    def _namedexpr(self, node: ast.NamedExpr, scope: Scope) -> Any:
        value = self.value(node.value, scope)
        self.assign(node.target, value, scope)
        return value

    def _slice(self, node: ast.Slice, scope: Scope) -> Any:
        parts = [part and self.value(part, scope) for part in (node.lower, node.upper, node.step)]
        return operations.apply(slice, parts)

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Any:
        container, key = self.value(node.value, scope), self.value(node.slice, scope)
        if container is self.state.environ and operations.compare(ast.In(), key, container) is False:
            raise Raised("KeyError", f"the variable {key} is not set")
        return operations.item_at(container, key)

    def _lambda(self, node: ast.Lambda | ast.FunctionDef, scope: Scope) -> ScriptFunction:
        signature = node.args
        positional = [*signature.posonlyargs, *signature.args]
        pairs = [
            *zip(positional[::-1], signature.defaults[::-1], strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        return ScriptFunction(
            node, scope, {name.arg: self.value(default, scope) for name, default in pairs if default}
        )

    def _iterations(self, loops: list[ast.comprehension], scope: Scope, sure: bool) -> Iterator[bool]:
        if not loops:
            yield sure
            return
        for item in items_of(self.value(loops[0].iter, scope)):
            self.step()
            self.assign(loops[0].target, item.value if isinstance(item, Maybe) else item, scope)
            passes = {truth(self.value(condition, scope)) for condition in loops[0].ifs}
            if False not in passes:
                yield from self._iterations(
                    loops[1:], scope, sure and None not in passes and not isinstance(item, Maybe)
                )

    def _listcomp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp, scope: Scope) -> Any:
        inner = Scope(scope.file, scope)
        return [
            self.value(node.elt, inner)
            if sure
            else maybe(self._uncertainly(lambda: self.value(node.elt, inner)))
            for sure in self._iterations(node.generators, inner, True)
        ]

    _generatorexp = _listcomp

    def _setcomp(self, node: ast.SetComp, scope: Scope) -> Any:
        return self._builtins["set"].run(self._listcomp(node, scope))

    def _dictcomp(self, node: ast.DictComp, scope: Scope) -> Any:
        made: dict[Any, Any] = {}
        inner = Scope(scope.file, scope)
        for sure in self._iterations(node.generators, inner, True):
            operations.store(made, self.value(node.key, inner), self.value(node.value, inner), not sure)
        return made

    def _yield(self, node: ast.Yield | ast.YieldFrom, scope: Scope) -> Any:
        value = self.value(node.value, scope) if node.value else None
        extend = self.attribute(scope.names.get("<yielded>", UNKNOWN), "extend")
        return self.call(extend, [value if isinstance(node, ast.YieldFrom) else [value]], {})

    _yieldfrom = _yield

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        return self.attribute(self.value(node.value, scope), node.attr)

    def attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, OneOf):
            return either(*(self.attribute(option, name) for option in value.options))
        if isinstance(value, External):
            return self.external.lookup(f"{value.name}.{name}")
        if isinstance(value, Scope | Instance | Native) and name in value.names:
            return value.names[name]
        if isinstance(value, Instance | Class):
            found = _inherited(value if isinstance(value, Class) else value.kind, name)
            if found is UNKNOWN and name == "with_options":  # of torch's BuildExtension
                return Native(lambda **_: value, strict=False)
            return self._bound(found, value) if isinstance(found, ScriptFunction) else found
        if isinstance(value, PurePosixPath) and (method := self.state.disk.path_method(value, name)):
            return method
        return member(value, name, lambda: self.flow.is_uncertain)

    def _bound(self, function: ScriptFunction, holder: Instance | Class) -> Any:
        decorators = {ast.unparse(decorator) for decorator in getattr(function.node, "decorator_list", ())}
        if "classmethod" in decorators:
            return replace(function, bound=(holder if isinstance(holder, Class) else holder.kind,))
        if "staticmethod" in decorators or isinstance(holder, Class):
            return function
        method = replace(function, bound=(holder,))
        return (
            self.call(method, [], {})
            if any(decorator.endswith("property") for decorator in decorators)
            else method
        )

    def set_attribute(self, holder: Any, name: Any, value: Any) -> None:
        for target in options_of(holder):
            if isinstance(target, Instance | Scope | Class):
                unsure = self.flow.is_uncertain or target is not holder
                for key in [name] if isinstance(name, str) else list(target.names):
                    known = key is name and not (unsure and key in target.names)
                    target.names[key] = value if known else either(target.names[key], value)
            elif isinstance(target, External) and isinstance(name, str):
                self.external.replace(f"{target.name}.{name}", UNKNOWN if self.flow.is_uncertain else value)

    def _getattr(self, holder: Any, name: Any, *_: Any) -> Any:
        return self.attribute(holder, name) if isinstance(name, str) else UNKNOWN

    def _hasattr(self, holder: Any, name: Any) -> Any:
        found = self._getattr(holder, name)
        if isinstance(found, External) and _VENDOR_TORCH_ATTRIBUTE.fullmatch(found.name):
            return False
        return UNKNOWN if isinstance(found, Unknown) else True

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        function = self.value(node.func, scope)
        arguments = self._elements(node.args, scope)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            named |= {keyword.arg: value} if keyword.arg else _spread(value)
        if any(isinstance(argument, Maybe) for argument in arguments):
            first = next(at for at, argument in enumerate(arguments) if isinstance(argument, Maybe))
            arguments[first:] = [UNKNOWN] * len(arguments[first:])
        with self._at(node, scope):
            return self.call(function, arguments, named)

    @contextmanager
    def _at(self, node: ast.Call, scope: Scope) -> Iterator[None]:
        flow, before = self.flow, self.flow.call
        flow.where, flow.call = (scope.file, node.lineno), node
        try:
            yield
        finally:
            flow.call = before

    def call(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(function, OneOf):
            return either(
                *(
                    self._uncertainly(partial(self.call, option, arguments, named))
                    for option in function.options
                )
            )
        if isinstance(function, ScriptFunction):
            return self.run_function(function, [*function.bound, *arguments], named)
        if isinstance(function, Class):
            return self._instance(function, arguments, named)
        if not isinstance(function, Native):
            return self.external.call_unknown(function, arguments, named)
        if function.strict:
            result = operations.apply(function.run, arguments, named)
        else:
            try:
                result = function.run(*arguments, **named)
            except (TypeError, ValueError, AttributeError, LookupError):
                result = UNKNOWN
        if result is UNKNOWN:
            self.flow.may_raise()
        return result

    def _instance(self, kind: Class, arguments: list[Any], named: dict[str, Any]) -> Instance:
        made, initialiser = Instance(kind), _inherited(kind, "__init__")
        if isinstance(initialiser, ScriptFunction):
            self.run_function(initialiser, [made, *arguments], named)
        else:
            fields = [
                statement.target.id
                for statement in kind.node.body
                if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
            ]
            made.names |= dict(zip(fields, arguments, strict=False)) | named
        return made


def _spread(mapping: Any) -> dict[str, Any]:
    """The keywords of **mapping. The key "**" means that there are unknown ones too."""
    named: dict[str, Any] = {}
    for option in options_of(mapping):
        for key, value in option.items() if isinstance(option, dict) else [(UNKNOWN, UNKNOWN)]:
            name = key.value if isinstance(key, Maybe) else key
            name = name if isinstance(name, str) else "**"
            named[name] = value if key is name and option is mapping else either(named.get(name), value)
    return named


def _inherited(kind: Any, name: str, depth: int = 0) -> Any:
    if not isinstance(kind, Class) or depth > 20:
        return UNKNOWN
    if name in kind.names:
        return kind.names[name]
    found = (_inherited(base, name, depth + 1) for base in kind.bases)
    return next((value for value in found if value is not UNKNOWN), UNKNOWN)
