"""Finds what a preprocessed header declares, and in which scope. Function bodies are skipped."""

from __future__ import annotations

from dataclasses import dataclass, field
from sys import intern

from index_tokens import INCLUDE

from extsmith.knowledge.overloads import Signature, split_arguments

_CLASS_KEYS = frozenset({"class", "struct", "union", "enum"})
_WITH_PARENTHESES = frozenset(
    {"__attribute__", "__declspec", "alignas", "__align__", "decltype", "noexcept", "throw", "_Pragma"}
    | {"__pragma", "__launch_bounds__", "__asm", "__asm__", "asm", "__typeof__", "__typeof", "sizeof"}
)
_QUALIFIERS = frozenset(
    {"const", "volatile", "typename", "final", "virtual", "public", "private", "protected"}
)
_KEYWORDS = (
    _CLASS_KEYS
    | _QUALIFIERS
    | {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "auto"}
    | {"static", "inline", "extern", "constexpr", "override", "typedef", "template", "explicit", "mutable"}
    | {"static_assert", "requires", "return", "if", "else", "for", "while", "do", "switch", "this", "using"}
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_MAX_ARGUMENTS = 99  # of a variadic function
_GROUP = "()"  # stands for a parenthesised group


class _Group(str):
    """Equals `_GROUP`, and keeps the tokens between the parentheses."""

    tokens: list[str]


@dataclass
class Declarations:
    names: set[tuple[str, str]] = field(default_factory=set)  # scope, name
    announced: set[tuple[str, str]] = field(default_factory=set)  # the names that `class X;` only announces
    # A scope that shows another's members: the scope, the other's name as written, and where it was written.
    links: set[tuple[str, str, str]] = field(default_factory=set)
    includes: set[tuple[str, str]] = field(default_factory=set)  # scope and path of each that is not global
    signatures: set[tuple[str, str, Signature]] = field(default_factory=set)  # scope, function

    def inside(self, outer: str) -> Declarations:
        """These, for a header that is included within a namespace or class."""

        def moved(scope: str) -> str:
            return qualified(outer, scope) if scope else outer

        return Declarations(
            names={(moved(scope), name) for scope, name in self.names},
            links={(moved(owner), path, moved(scope)) for owner, path, scope in self.links},
        )


def qualified(scope: str, name: str) -> str:
    return intern(f"{scope}::{name}") if scope else name


def _is_name(token: str) -> bool:
    return token.isidentifier() and token not in _KEYWORDS


def _path(tokens: list[str]) -> str:
    """The qualified name in a type, such as "c10::ArrayRef"; "" if there is none."""
    words = [token for token in tokens if token == "::" or _is_name(token)]
    start = len(words)
    while start and (start == len(words) or (words[start] == "::") != (words[start - 1] == "::")):
        start -= 1
    return "".join(words[start:])


def _split(tokens: list[str]) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token in tokens:
        if token == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _signature(tokens: list[str]) -> Signature:
    parameters = [] if tokens == ["void"] else split_arguments("".join(tokens))
    required = sum("=" not in parameter and "..." not in parameter for parameter in parameters)
    is_variadic = any("..." in parameter for parameter in parameters)
    return Signature(required, _MAX_ARGUMENTS if is_variadic else len(parameters))


def declarations(tokens: list[str]) -> Declarations:
    parser = _Parser(tokens)
    while parser.at < len(tokens):
        parser.block("")
    return parser.found


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        self.at = 0
        self.found = Declarations()

    def block(self, scope: str) -> None:
        """Reads declarations up to and including the closing brace."""
        while True:
            head, end = self._head(scope)
            if end == "}":
                return
            if "namespace" in head:
                self._namespace(scope, head, end)
            elif end == "{" and head[-2:] == ["extern", '"']:
                self.block(scope)
            elif end == "{" and (key := self._class_key(head)) is not None:
                self._class(scope, head, key)
            else:
                self._simple(scope, head)
                if end == "{":
                    self._skip("{")

    def _skip(self, opening: str) -> None:
        """Moves past the bracket that closes `opening`."""
        depth = 1
        try:
            while depth:
                close = self.tokens.index(_CLOSING[opening], self.at)
                depth += self.tokens[self.at : close].count(opening) - 1
                self.at = close + 1
        except ValueError:
            self.at = len(self.tokens)

    def _skip_template_arguments(self) -> None:
        depth = 1
        while depth and self.at < len(self.tokens) and self.tokens[self.at] not in (";", "}"):
            token = self.tokens[self.at]
            self.at += 1
            if token in _CLOSING:
                self._skip(token)
            depth += (token == "<") - (token == ">")

    def _head(self, scope: str) -> tuple[list[str], str]:
        """The tokens up to the next ; { or }, without attributes and what is in brackets."""
        head: list[str] = []
        tokens = self.tokens
        while self.at < len(tokens):
            token = tokens[self.at]
            self.at += 1
            if token in (";", "{", "}"):
                return head, token
            if token == "(":
                start = self.at
                self._skip("(")
                inside = tokens[start : self.at - 1]
                if head and head[-1] in _WITH_PARENTHESES:
                    head.pop()
                elif "*" in inside[:2] and len(inside) < 4 and tokens[self.at : self.at + 1] == ["("]:
                    head += inside  # a pointer to a function
                elif len(inside) < 3 and tokens[self.at : self.at + 1] == ["["]:
                    head += inside  # a reference to an array
                else:
                    group = _Group(_GROUP)
                    group.tokens = inside
                    head.append(group)
            elif token == "[":
                self._skip("[")
            elif token == "<" and head and head[-1] != "operator":
                self._skip_template_arguments()
            elif token == ":" and head and head[-1] in ("public", "private", "protected"):
                head.clear()
            elif token.startswith(INCLUDE):
                if scope:
                    self.found.includes.add((scope, token.removeprefix(INCLUDE)))
            else:
                head.append(token)
        return head, "}"

    def _declare(self, scope: str, name: str) -> str:
        self.found.names.add((scope, name))
        self.found.announced.discard((scope, name))
        return qualified(scope, name)

    def _namespace(self, scope: str, head: list[str], end: str) -> None:
        key = head.index("namespace")
        rest = head[key + 1 :]
        if "using" in head:
            self.found.links.add((scope, _path(rest), scope))
        elif "=" in rest:
            self.found.links.add((self._declare(scope, rest[0]), _path(rest[1:]), scope))
        elif end == "{":
            # Inline and unnamed namespaces add no step to a name.
            if "inline" not in head[:key]:
                for name in filter(_is_name, rest[: rest.index("inline")] if "inline" in rest else rest):
                    scope = self._declare(scope, name)
            self.block(scope)

    @staticmethod
    def _class_key(head: list[str]) -> int | None:
        key = next((at for at, token in enumerate(head) if token in _CLASS_KEYS), None)
        return None if key is None or _GROUP in head[key:] or "=" in head else key

    def _class(self, scope: str, head: list[str], key: int) -> None:
        colon = head.index(":", key) if ":" in head[key:] else len(head)
        *outer, name = _path(head[key:colon]).split("::")
        opening = self.at
        self._skip("{")
        declarators, end = self._head(scope)
        after = self.at - (end == "}" and self.at < len(self.tokens))
        names = [path for part in _split(declarators) if (path := _path(part))]
        if not name and names:
            name = names[0]
        inner = self._declare(qualified(scope, "::".join(outer)) if outer else scope, name) if name else scope
        for other in names:
            if other != name:
                self.found.links.add((self._declare(scope, other), name, scope))
        self.at = opening
        if head[key] == "enum":
            self._enumerators({inner} if _CLASS_KEYS & set(head[key + 1 :]) else {inner, scope})
        else:
            for base in _split(head[colon + 1 :]) if head[colon:] else ():
                self.found.links.add((inner, _path(base), scope))
            self.block(inner)
        self.at = after
        if end == "{":
            self._skip("{")

    def _enumerators(self, scopes: set[str]) -> None:
        previous = ","
        while self.at < len(self.tokens) and (token := self.tokens[self.at]) != "}":
            self.at += 1
            if token in _CLOSING:
                self._skip(token)
            elif previous == "," and _is_name(token):
                self.found.names.update((scope, token) for scope in scopes)
            previous = previous if token.startswith(INCLUDE) else token

    def _simple(self, scope: str, head: list[str]) -> None:
        if "operator" in head or "friend" in head:
            return
        if "using" in head:
            self._using(scope, head[head.index("using") + 1 :])
            return
        if len(head) > 1 and head[-2] in _CLASS_KEYS and _is_name(head[-1]):
            if (scope, head[-1]) not in self.found.names:
                self.found.names.add((scope, head[-1]))
                self.found.announced.add((scope, head[-1]))
            return
        for part in _split(head):
            end = next((at for at, token in enumerate(part) if token in (_GROUP, "=", ":")), len(part))
            last = next((at for at in reversed(range(end)) if _is_name(part[at])), None)
            # A qualified or negated name defines something that was declared elsewhere.
            if last is not None and part[last - 1 : last] not in (["::"], ["~"]):
                name = self._declare(scope, part[last])
                if "typedef" in head and (target := _path(part[:last])) not in ("", part[last]):
                    self.found.links.add((name, target, scope))
                if end < len(part) and isinstance(group := part[end], _Group):
                    self.found.signatures.add((scope, part[last], _signature(group.tokens)))
            if end < len(part) and part[end] == _GROUP:
                self._after_parameters(scope, part[end + 1 :])
                return

    def _after_parameters(self, scope: str, rest: list[str]) -> None:
        """A macro call that was not expanded looks like a function, and hides the declaration after it."""
        if len(rest) > 1 and not {":", "->", "requires"} & set(rest) and rest[0] not in ("=", "const"):
            self._simple(scope, rest)

    def _using(self, scope: str, rest: list[str]) -> None:
        if "=" in rest:
            name, target = rest[0], _path(rest[rest.index("=") :])
        else:
            target = _path(rest)
            name = target.rpartition("::")[2]
        if _is_name(name):
            self.found.links.add((self._declare(scope, name), target, scope))
