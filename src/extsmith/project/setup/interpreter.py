"""Interprets statements. If a condition is unknown, it evaluates both branches and marks the results uncertain."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from extsmith.project.setup import operations
from extsmith.project.setup.control_flow import Region
from extsmith.project.setup.disk import WalkResult
from extsmith.project.setup.expressions import Expressions
from extsmith.project.setup.imports import Imports
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import (
    UNKNOWN,
    Break,
    Class,
    Continue,
    Instance,
    Jump,
    Maybe,
    Native,
    Raised,
    Return,
    Scope,
    ScriptFunction,
    Unknown,
    either,
    items_of,
    options_of,
    truth,
)

_MAX_CALL_DEPTH = 25
_MAX_ITERATIONS = 2000
_HARMLESS_DECORATORS = ("cache", "staticmethod", "classmethod", "property")
_BASES = {"FileNotFoundError": ("OSError", "IOError", "EnvironmentError"), "KeyError": ("LookupError",)}


@lru_cache(maxsize=1024)
def _is_generator(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Yield | ast.YieldFrom) for child in ast.walk(node))


@dataclass
class _Frame:
    region: Region = field(default_factory=Region)
    results: list[Any] = field(default_factory=list)  # of the returns that may have been taken
    loops: list[tuple[Region, Region]] = field(default_factory=list)  # the whole loop, and one iteration


class Interpreter(Expressions):
    def __init__(self, state: InterpreterState) -> None:
        super().__init__(state)
        self._frames: list[_Frame] = []
        self.imports = Imports(state, self.external, self._run_module, self.attribute)
        self._builtins["exec"] = Native(self._exec, strict=False)

    def _exec(self, source: Any, *namespaces: Any) -> None:
        """Scripts use exec() to read their version. The names that it sets are unknown."""
        for namespace in namespaces:
            operations.store(namespace, UNKNOWN, UNKNOWN, True)
        self.state.may_have_unseen_changes = True
        self.flow.may_raise()

    def _block(self, body: list[ast.stmt], scope: Scope) -> None:
        for node in body:
            self.flow.where = (scope.file, node.lineno)
            method = getattr(self, f"_run_{type(node).__name__.lower()}", self._run_other)
            try:
                method(node, scope)
            except Raised as raised:
                raised.where = raised.where or self.flow.where
                raise

    def _run_other(self, node: ast.stmt, scope: Scope) -> None:
        """For other statements, such as `match`. Any of their blocks may run."""
        blocks: list[list[ast.stmt]] = [case.body for case in getattr(node, "cases", ())]
        if blocks:
            self._fork(scope, *(self._deferred(block, scope) for block in blocks), lambda: None)

    def _deferred(self, body: list[ast.stmt], scope: Scope) -> Callable[[], None]:
        return lambda: self._block(body, scope)

    def _fork(self, scope: Scope, *branches: Callable[[], None]) -> None:
        """Evaluates every branch, and merges the variables that they set."""
        before, frame = scope.names, self._frames[-1]
        outcomes: list[dict[str, Any]] = []
        jumps: list[Jump] = []
        for branch in branches:
            scope.names = dict(before)
            try:
                with self.flow.uncertain():
                    branch()
                outcomes.append(scope.names)
            except Raised:
                self.flow.may_raise()
            except Jump as jump:
                jumps.append(jump)
                outcomes += [] if isinstance(jump, Return) else [scope.names]
        scope.names = before
        changed = {
            name
            for names in outcomes
            for name, value in names.items()
            if before.get(name, names) is not value
        }
        before.update(
            {name: either(*(names[name] for names in outcomes if name in names)) for name in changed}
        )
        for taken in jumps:
            if isinstance(taken, Return):
                frame.results.append(taken.value)
                frame.region.may_have_exited = True
            elif frame.loops:
                frame.loops[-1][isinstance(taken, Continue)].may_have_exited = True
        if not outcomes and jumps:
            raise jumps[0]

    def _run_expr(self, node: ast.Expr, scope: Scope) -> None:
        self.value(node.value, scope)

    def _run_assign(self, node: ast.Assign, scope: Scope) -> None:
        value = self.value(node.value, scope)
        for target in node.targets:
            self.assign(target, value, scope)

    def _run_annassign(self, node: ast.AnnAssign, scope: Scope) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value, scope), scope)

    def _run_augassign(self, node: ast.AugAssign, scope: Scope) -> None:
        old, more = self.value(node.target, scope), self.value(node.value, scope)
        if isinstance(node.op, ast.Add) and all(isinstance(option, list) for option in options_of(old)):
            self.call(self.attribute(old, "extend"), [more], {})
        else:
            self.assign(node.target, operations.arithmetic(node.op, old, more), scope)

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            holder = scope
            while (
                target.id in scope.shared
                and holder.parent
                and (holder is scope or target.id not in holder.names)
            ):
                holder = holder.parent
            # _fork() merges branches only within one scope. In an outer scope, or after a possible `break`,
            # the old value may survive.
            left = any(region.may_have_exited for loop in self._frames[-1].loops for region in loop)
            weak = target.id in holder.names and (left if holder is scope else self.flow.is_uncertain)
            holder.names[target.id] = either(holder.names[target.id], value) if weak else value
        elif isinstance(target, ast.Tuple | ast.List):
            items = items_of(value)
            fits = len(items) == len(target.elts) and not any(isinstance(item, Maybe) for item in items)
            starred = any(isinstance(part, ast.Starred) for part in target.elts)
            for number, part in enumerate(target.elts):
                item = items[number] if fits and not starred and not isinstance(value, Unknown) else UNKNOWN
                self.assign(part.value if isinstance(part, ast.Starred) else part, item, scope)
        elif isinstance(target, ast.Attribute):
            self.set_attribute(self.value(target.value, scope), target.attr, value)
        elif isinstance(target, ast.Subscript):
            operations.store(
                self.value(target.value, scope),
                self.value(target.slice, scope),
                value,
                self.flow.is_uncertain,
            )

    def _run_delete(self, node: ast.Delete, scope: Scope) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                self.call(
                    self.attribute(self.value(target.value, scope), "pop"),
                    [self.value(target.slice, scope)],
                    {},
                )

    def _run_global(self, node: ast.Global | ast.Nonlocal, scope: Scope) -> None:
        scope.shared.update(node.names)

    _run_nonlocal = _run_global

    def _run_if(self, node: ast.If, scope: Scope) -> None:
        test = truth(self.value(node.test, scope))
        if test is None:
            self._fork(scope, self._deferred(node.body, scope), self._deferred(node.orelse, scope))
        else:
            self._block(node.body if test else node.orelse, scope)

    def _loop(self, node: ast.For | ast.While, scope: Scope, iterations: Any) -> None:
        """`iterations` yields a function that starts each iteration, and whether that one is certain to run."""
        loops, whole = self._frames[-1].loops, Region()
        with self.flow.within(whole):
            for begin, sure in iterations:

                def iterate(begin: Callable[[], None] = begin) -> None:
                    begin()
                    self._block(node.body, scope)

                self.step()
                loops.append((whole, Region()))
                try:
                    with self.flow.within(loops[-1][1]):
                        iterate() if sure and not whole.may_have_exited else self._fork(
                            scope, iterate, lambda: None
                        )
                except Break:
                    return
                except Continue:
                    pass
                finally:
                    loops.pop()
        if whole.may_have_exited:
            self._fork(scope, self._deferred(node.orelse, scope), lambda: None)
        else:
            self._block(node.orelse, scope)

    def _run_for(self, node: ast.For, scope: Scope) -> None:
        def binding(item: Any) -> Callable[[], None]:
            return lambda: self.assign(node.target, item.value if isinstance(item, Maybe) else item, scope)

        given = self.value(node.iter, scope)
        items = given.rows() if isinstance(given, WalkResult) else items_of(given)
        self._loop(node, scope, ((binding(item), not isinstance(item, Maybe)) for item in items))

    def _run_while(self, node: ast.While, scope: Scope) -> None:
        def iterations() -> Any:
            for _ in range(_MAX_ITERATIONS):
                test = truth(self.value(node.test, scope))
                if test is False:
                    return
                is_uncertain = self.flow.is_uncertain
                yield (lambda: None), bool(test)
                if test is None or self.flow.is_uncertain != is_uncertain:
                    break
            for child in ast.walk(node):  # further iterations may change these again
                if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
                    scope.names[child.id] = UNKNOWN

        self._loop(node, scope, iterations())

    def _run_break(self, *_: object) -> None:
        raise Break

    def _run_continue(self, *_: object) -> None:
        raise Continue

    def _run_return(self, node: ast.Return, scope: Scope) -> None:
        raise Return(self.value(node.value, scope) if node.value else None)

    def _run_raise(self, node: ast.Raise, scope: Scope) -> None:
        made = node.exc if isinstance(node.exc, ast.Call) else None
        kind = ast.unparse(made.func if made else node.exc).rpartition(".")[2] if node.exc else "Exception"
        message = self.value(made.args[0], scope) if made and made.args else ""
        raise Raised(kind, message, (scope.file, node.lineno))

    def _run_assert(self, node: ast.Assert, scope: Scope) -> None:
        test = truth(self.value(node.test, scope))
        if test is False:
            message = self.value(node.msg, scope) if node.msg else f"assert {ast.unparse(node.test)}"
            raise Raised("AssertionError", message, (scope.file, node.lineno))
        if test is None:
            self.flow.may_raise()

    def _run_with(self, node: ast.With, scope: Scope) -> None:
        for item in node.items:
            value = self.value(item.context_expr, scope)
            if item.optional_vars:
                self.assign(item.optional_vars, value if isinstance(value, Instance) else UNKNOWN, scope)
        suppresses = any("suppress" in ast.unparse(item.context_expr) for item in node.items)
        handlers = [ast.ExceptHandler(body=[])] if suppresses else []
        self._run_try(ast.Try(node.body, handlers, [], []), scope)

    def _run_try(self, node: ast.Try, scope: Scope) -> None:
        surviving = [handler for handler in node.handlers if not _ends_the_script(handler.body)]
        before, jump = dict(scope.names), None
        with self.flow.within(Region(catches=bool(surviving))) as region:
            try:
                self._block(node.body, scope)
                self._block(node.orelse, scope)
            except Jump as leaving:
                jump = leaving

        def handling(handler: ast.ExceptHandler) -> Callable[[], None]:
            def handle() -> None:
                for name in before if region.may_have_exited else ():
                    scope.names[name] = either(before[name], scope.names.get(name, UNKNOWN))
                scope.names[handler.name or "<error>"] = UNKNOWN
                self._block(handler.body, scope)

            return handle

        def resume() -> None:
            if jump:
                raise jump

        catching = next((h for h in node.handlers if isinstance(jump, Raised) and _catches(h, jump)), None)
        branches = [handling(catching) if catching else resume]
        branches += [
            handling(handler) for handler in surviving if region.may_have_exited and handler is not catching
        ]
        try:
            self._fork(scope, *branches) if len(branches) > 1 else branches[0]()
        except Jump:
            self._block(node.finalbody, scope)
            raise
        self._block(node.finalbody, scope)

    def _run_functiondef(self, node: ast.FunctionDef, scope: Scope) -> None:
        plain = all(
            any(word in ast.unparse(decorator) for word in _HARMLESS_DECORATORS)
            for decorator in node.decorator_list
        )
        function = self._lambda(node, scope)
        scope.names[node.name] = function if plain else either(function, UNKNOWN)

    def _run_classdef(self, node: ast.ClassDef, scope: Scope) -> None:
        inner = Scope(scope.file, scope)
        self._block(node.body, inner)
        for member in inner.names.values():
            if isinstance(member, ScriptFunction) and member.scope is inner:
                member.scope = scope
        scope.names[node.name] = Class(node, [self.value(base, scope) for base in node.bases], inner.names)

    def run_function(self, function: ScriptFunction, arguments: list[Any], named: dict[str, Any]) -> Any:
        if len(self._frames) > _MAX_CALL_DEPTH:
            return UNKNOWN
        node, frame = function.node, _Frame()
        scope = Scope(function.scope.file, function.scope, _parameters(function, arguments, named))
        if isinstance(node, ast.Lambda):
            node = ast.FunctionDef("", node.args, [ast.copy_location(ast.Return(node.body), node)], [])  # type: ignore[call-overload, unused-ignore]
        yielded = scope.names.setdefault("<yielded>", []) if _is_generator(function.node) else None
        self._frames.append(frame)
        try:
            with self.flow.within(frame.region):
                self._block(node.body, scope)
            frame.results.append(None)
        except Return as returned:
            frame.results.append(returned.value)
        except Raised:
            if not frame.results:
                raise
            self.flow.may_raise()
        finally:
            self._frames.pop()
        return either(*frame.results) if yielded is None else yielded

    def _run_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        self.imports.bind(node, scope)

    _run_importfrom = _run_import

    def _run_module(self, module: ast.Module, scope: Scope) -> None:
        self._frames.append(_Frame())
        try:
            self._block(module.body, scope)
        finally:
            self._frames.pop()


def _parameters(function: ScriptFunction, arguments: list[Any], named: dict[str, Any]) -> dict[str, Any]:
    signature = function.node.args
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    every = [*positional, *(parameter.arg for parameter in signature.kwonlyargs)]
    names = dict.fromkeys(every, UNKNOWN) | ({} if "**" in named else function.defaults)
    names |= dict(zip(positional, arguments, strict=False)) | {k: v for k, v in named.items() if k in every}
    if signature.vararg:
        names[signature.vararg.arg] = tuple(arguments[len(positional) :])
    if signature.kwarg:
        names[signature.kwarg.arg] = {
            Maybe(UNKNOWN) if k == "**" else k: v for k, v in named.items() if k not in every
        }
    return names


def _ends_the_script(body: list[ast.stmt]) -> bool:
    last = body[-1] if body else None
    exits = (
        isinstance(last, ast.Expr)
        and isinstance(last.value, ast.Call)
        and ast.unparse(last.value.func).endswith("exit")
    )
    return isinstance(last, ast.Raise) or exits


def _catches(handler: ast.ExceptHandler, raised: Raised) -> bool:
    """True when unsure, since the hierarchy of exception classes is not known."""
    caught = ast.unparse(handler.type) if handler.type else "BaseException"
    if raised.kind == "SystemExit":
        return "BaseException" in caught or "SystemExit" in caught
    return raised.kind not in _BASES or any(
        name in caught for name in ("Exception", raised.kind, *_BASES[raised.kind])
    )
