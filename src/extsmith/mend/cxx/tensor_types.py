"""Uses the nearest declarations to decide whether an expression is a tensor or what torch 0.4 called a Type."""

from __future__ import annotations

import re

from extsmith.mend.cxx.stream import Stream, is_name
from extsmith.mend.draft import Span

_REDUCTION = re.compile(r"\.(sum|mean|max|min|norm)\(\)")
_TYPE_CLASSES = ("DeprecatedTypeProperties", "Type")
_OF_A_BACKEND = re.compile(r"(?:::)?(?:at::|torch::)?(CPU|CUDA)")
_BACKEND = re.compile(r"(?:\w*::)*(?:k|Backend::)(CPU|CUDA)")


def options_of(stream: Stream, stretch: range) -> list[str | Span] | None:
    """The TensorOptions for a Type such as `x.type().toScalarType(kLong)`. None for anything else."""
    if len(stretch) == 1:
        return [stream.span(stretch), ".options()"] if _holds_a_type(stream, stretch.start) else None
    opener = stream.partner.get(stretch.stop - 1, 0)
    if stream[stretch.stop - 1] != ")" or opener <= stretch.start:
        return None
    given, method = range(opener + 1, stretch.stop - 1), stream[opener - 1]
    if given and (backend := _OF_A_BACKEND.fullmatch(stream.spelling(range(stretch.start, opener)))):
        return [f"at::device(at::k{backend[1]}).dtype(", stream.span(given), ")"]
    owner = range(stretch.start, opener - 2)
    if not owner or stream[owner.stop] not in (".", "->"):
        return None
    if method == "type":
        of_a_device = stream.spelling(owner).endswith(("device", "device()"))
        return None if given or of_a_device else [stream.span(owner), f"{stream[owner.stop]}options()"]
    options = options_of(stream, owner) if method in ("toScalarType", "toBackend", "cpu", "cuda") else None
    if not options:
        return None
    if method == "toScalarType" and given:
        return [*options, ".dtype(", stream.span(given), ")"]
    if backend := _BACKEND.fullmatch(stream.spelling(given) or f"k{method.upper()}"):
        return [*options, f".device(at::k{backend[1]})"]
    return [stream.span(stretch), ".options()"]


def is_a_tensor(stream: Stream, stretch: range) -> bool:
    """A variable that is declared as a tensor, or an element or reduction of it."""
    at = stretch.start + 1
    while at < stretch.stop:
        if stream[at] != "[" and not _REDUCTION.fullmatch(stream.spelling(range(at, at + 4))):
            return False
        at = stream.after(at) if stream[at] == "[" else at + 4
    return stream[_declaration(stream, stretch.start)[0]] in ("Tensor", "Variable")


def _declaration(stream: Stream, at: int) -> tuple[int, int]:
    """The positions of the type and the name in a variable's nearest declaration. -1 if there is none."""
    for name in reversed([place for place in stream.places(stream[at]) if place < at]):
        kind = name - 1 - (stream[name - 1] == "&")
        if (is_name(stream[kind]) and stream[kind] not in ("return", "else")) or stream[kind] == ">":
            return kind, name
    return -1, -1


def _holds_a_type(stream: Stream, at: int) -> bool:
    kind, name = _declaration(stream, at)
    if stream[kind] == "auto" and stream[name + 1] == "=" and ";" in stream.texts[name:at]:
        return bool(options_of(stream, range(name + 2, stream.texts.index(";", name))))
    is_torchs = stream[kind - 1] != "::" or stream[kind - 2] in ("at", "torch")
    return stream[kind] in _TYPE_CLASSES and is_torchs and stream[kind + 1] == "&"
