"""Reduces a declaration's tokens to the words that say what it declares."""

from __future__ import annotations

import re

from extsmith.compile.fast.pruning.declarations import RequiredType
from extsmith.compile.fast.pruning.lexing import BUILTIN_TYPES, angle_end, is_name
from extsmith.compile.fast.pruning.required_types import QUALIFIERS, required_types_in

_TAKES_PARENTHESES = {
    *("__attribute__", "__attribute", "__declspec", "alignas"),
    *("__asm__", "__asm", "asm", "explicit"),
}
_EMITTING_ATTRIBUTE = re.compile(
    r"\b_*(constructor|destructor|used|section|alias|ifunc|global|constant|managed)_*\b"
)
SPECIFIERS = BUILTIN_TYPES | QUALIFIERS | {"typedef", "static", "inline", "constexpr", "extern", "friend"}
_KEEPS_BODY_ATTRIBUTE = re.compile(r"always_inline|gnu_inline|device|host|target|weak|abi_tag")


def _after_constraint(tokens: list[str], index: int) -> int | None:
    """`index` is just after `requires`."""
    while index < len(tokens):
        if tokens[index] == "requires":
            index += 2 + (tokens[index + 1][0] == "(")
        elif tokens[index][0] == "(":
            index += 1
        else:
            index += 1 + (tokens[index] == "::")
            while index < len(tokens) and tokens[index] in ("::", "<"):
                index = index + 2 if tokens[index] == "::" else angle_end(tokens, index) or len(tokens)
        if index < len(tokens) and tokens[index] not in ("&&", "||"):
            return index
        index += 1
    return None


class SimplifiedDeclaration:
    """A declaration without its attributes and `template <…>` parts, and with template arguments stored separately."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.token_indexes: list[int] = []  # of each word
        self.template_arguments: dict[int, list[str]] = {}  # by the index of the word before them
        self.template_parameters: set[str] = set()  # may hold other names too
        self.must_keep_body = False  # its body cannot be compiled in another file
        self.is_template = self.is_always_emitted = self.is_instantiation = self.has_more_declarators = False

    def read(self, tokens: list[str]) -> bool:
        """Stops at the first "=", after which a < may be a comparison. False if it is not understood."""
        index: int | None = 0
        words = self.words
        while index is not None and index < len(tokens):
            token = tokens[index]
            following = tokens[index + 1] if index + 1 < len(tokens) else ""
            if token in _TAKES_PARENTHESES and following[0] == "(":
                self.is_always_emitted |= token[:3] == "__a" and bool(_EMITTING_ATTRIBUTE.search(following))
                self.must_keep_body |= bool(_KEEPS_BODY_ATTRIBUTE.search(following))
                index += 2
            elif token[0] in '#"' or token[:2] == "[[" or token == "__extension__":
                self.is_always_emitted |= token[0] == "[" and bool(_EMITTING_ATTRIBUTE.search(token))
                self.must_keep_body |= token[0] == "#" or bool(_KEEPS_BODY_ATTRIBUTE.search(token))
                index += 1
            elif token == "template" and words[-1:] != ["::"]:
                self.must_keep_body = True
                index = self._read_template(tokens, index)
            elif token == "<" and words and is_name(words[-1]):
                end = angle_end(tokens, index)
                self.template_arguments[len(words) - 1] = tokens[index + 1 : (end or 0) - 1]
                index = end
            elif token == "operator":
                index = self._read_operator(tokens, index)
            else:
                words.append(token)
                self.token_indexes.append(index)
                if token == "=":
                    return True
                index += 1
        return index is not None and bool(words)

    def _read_template(self, tokens: list[str], index: int) -> int | None:
        if tokens[index + 1] != "<":
            self.is_instantiation = True
            return index + 1
        end = angle_end(tokens, index + 1)
        if not end:
            return None
        self.is_template |= end > index + 3
        pairs = zip(tokens[index : end - 1], tokens[index + 1 : end], strict=True)
        self.template_parameters |= {token for token, following in pairs if following in (",", ">", "=")}
        return _after_constraint(tokens, end + 1) if tokens[end] == "requires" else end

    def _read_operator(self, tokens: list[str], index: int) -> int | None:
        group = next(
            (
                later
                for later in range(index + 2, len(tokens))
                if tokens[later][0] == "(" or tokens[later] == ";"
            ),
            None,
        )
        is_literal = tokens[index + 1][0] == '"'
        symbol = "".join(tokens[index + 1 : group]).replace("::", ".")
        self.words.append(f'""{tokens[index + 2]}' if is_literal else f"operator {symbol}")
        self.token_indexes.append(index)
        return group

    def name_ending_at(self, index: int) -> tuple[str, tuple[RequiredType, ...]]:
        """The qualified name, and the types required by any template arguments that it is specialised for."""
        start = index - (self.words[index - 1] == "~")
        parts, required_types = [self.words[index]], self._required_by_arguments(index)
        while start >= 2 and self.words[start - 1] == "::" and self.words[start - 2] not in SPECIFIERS:
            start -= 2
            parts.insert(0, self.words[start])
            required_types += self._required_by_arguments(start)
        return "::".join(parts), required_types

    def _required_by_arguments(self, index: int) -> tuple[RequiredType, ...]:
        return (
            required_types_in(self.template_arguments[index], self.template_parameters, True)
            if index in self.template_arguments
            else ()
        )
