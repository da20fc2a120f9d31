"""A sequence of C++ tokens, with its brackets matched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from extsmith.cxx.lexer import Token
from extsmith.mend.draft import Span

_CLOSERS = {")": "(", "]": "[", "}": "{"}
OPENERS = frozenset(_CLOSERS.values())
CLOSERS = frozenset(_CLOSERS)


def is_name(text: str) -> bool:
    return text.isidentifier()


class Stream:
    """The tokens of a file's code, or of one macro's body."""

    def __init__(
        self, tokens: Sequence[Token], macro: str | None = None, parameters: Sequence[str] = ()
    ) -> None:
        self.tokens = tokens
        self.macro = macro
        self.parameters = parameters
        self.texts = [token.text for token in tokens]

    @cached_property
    def _brackets(self) -> tuple[dict[int, int], list[int]]:
        """Both branches of an #if may open a bracket, so a closing bracket skips those that it does not match."""
        partner: dict[int, int] = {}
        parent, opened, texts = [], [-1], self.texts
        for at, text in enumerate(texts):
            if text in CLOSERS:
                for depth in range(len(opened) - 1, max(0, len(opened) - 9), -1):
                    if texts[opened[depth]] == _CLOSERS[text]:
                        partner[at], partner[opened[depth]] = opened[depth], at
                        del opened[depth:]
                        break
            parent.append(opened[-1])
            if text in OPENERS:
                opened.append(at)
        return partner, parent

    @property
    def partner(self) -> dict[int, int]:
        """The matching bracket of each opening and closing bracket."""
        return self._brackets[0]

    @property
    def parent(self) -> list[int]:
        """The bracket that is open at each token, or -1."""
        return self._brackets[1]

    def places(self, word: str) -> Iterator[int]:
        at = -1
        with suppress(ValueError):
            while True:
                yield (at := self.texts.index(word, at + 1))

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, at: int) -> str:
        """An empty string beyond either end."""
        return self.texts[at] if 0 <= at < len(self.texts) else ""

    def after(self, at: int) -> int:
        """The next token at the same depth."""
        return self.partner.get(at, at) + 1 if self[at] in OPENERS else at + 1

    def arguments(self, opener: int, separator: str = ",") -> list[range]:
        closer = self.partner.get(opener, opener + 1)
        found, first, at = [], opener + 1, opener + 1
        while at < closer:
            if self[at] == separator:
                found.append(range(first, at))
                first = at + 1
            at = self.after(at)
        return [*found, range(first, closer)] if found or first < closer else []

    def span(self, stretch: range) -> Span:
        return Span(self.tokens[stretch.start].start, self.tokens[stretch.stop - 1].end)

    def spelling(self, stretch: range) -> str:
        return "".join(self.texts[stretch.start : stretch.stop])

    def template_opener(self, closer: int) -> int | None:
        """The `<` that the `>` at `closer` ends, if it ends template arguments."""
        depth, at = 0, closer
        while at >= 0 and self[at] not in (";", "{", "}", "(", "&&", "||"):
            depth += (self[at] == ">") - (self[at] == "<")
            if depth == 0:
                return at
            at = (self.partner.get(at, at) if self[at] in (")", "]") else at) - 1
        return None
