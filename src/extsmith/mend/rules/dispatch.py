"""AT_DISPATCH on `tensor.type()`, which no longer converts to a ScalarType."""

from __future__ import annotations

from collections import defaultdict

from extsmith.mend.cxx.kinds import options_of
from extsmith.mend.cxx.lexer import Stream, tokens
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.cxx.unit import CxxFile, is_declaration
from extsmith.mend.draft import Why

_CONVERSION = {
    "gone": "2.6",
    "deprecated": "1.2",
    "shown_by": ("ATen/Dispatch.h", r"scalar_type\(\s*const (at::)?(DeprecatedTypeProperties|Type)\b"),
}
_WHY = Why("dispatch", "Tensor::type", "dispatch takes .scalar_type(), not .type()")
_NO_DTYPES = ("int", "unsigned", "long", "short", "char", "bool", "size_t", "int64_t", "string", "*")
_Wrappers = dict[str, set[int]]  # the project's macros, and which arguments they hand on as the type


def _is_dispatch(word: str) -> bool:
    return word.startswith("AT_DISPATCH_") and not word.startswith("AT_DISPATCH_CASE")


def _type_arguments(stream: Stream, at: int, wrappers: _Wrappers) -> list[range]:
    if stream[at + 1] != "(":
        return []
    arguments = stream.arguments(at + 1)
    if stream[at] in wrappers:
        return [arguments[number] for number in wrappers[stream[at]] if number < len(arguments)]
    if stream[at] == "scalar_type":
        return arguments if stream.spelling(range(max(0, at - 2), at)) == "detail::" else []
    extra = stream[at].rpartition("_AND")[2]  # AND2 has two types before the one dispatched on
    number = int(extra or 1) if "_AND" in stream[at] and (not extra or extra.isdecimal()) else 0
    return arguments[number : number + 1]


def _bare(stream: Stream, stretch: range) -> range:
    while stream[stretch.start] == "(" and stream.partner.get(stretch.start) == stretch.stop - 1:
        stretch = range(stretch.start + 1, stretch.stop - 1)
    return stretch


def _ends_in_type(stream: Stream, stretch: range) -> bool:
    return stream.spelling(stretch[-4:]) in (".type()", "->type()")


def _wrappers(tree: CxxProject) -> _Wrappers:
    bodies = [body for unit in tree.units for body in unit.macro_bodies if body.parameters]
    wrappers: _Wrappers = defaultdict(set)
    size = -1
    while size != (size := sum(map(len, wrappers.values()))):
        for body in bodies:
            for at, word in enumerate(body.texts):
                if body.macro and (_is_dispatch(word) or word == "scalar_type" or word in wrappers):
                    for argument in _type_arguments(body, at, wrappers):
                        name = _alias_of(body, body.spelling(_bare(body, argument)))
                        if name in body.parameters:
                            wrappers[body.macro].add(body.parameters.index(name))
    return wrappers


def _alias_of(body: Stream, name: str) -> str:
    """Sees through `const auto& the_type = TYPE;`."""
    copies = (at for at, word in enumerate(body.texts) if word == name and body[at + 1] == "=")
    return next((body[at + 2] for at in copies if body[at + 3] == ";"), name)


def _gives_a_type(tree: CxxProject, stream: Stream, stretch: range) -> bool:
    """As a variable, a longer expression, or one of the project's macros."""
    if stream.after(stretch.start + 1) == stretch.stop or len(stretch) == 1:
        bodies = [Stream(tokens(one.body or "")) for _, one in tree.definers(stream[stretch.start])]
        if bodies:
            return all(options_of(body, _bare(body, range(len(body)))) for body in bodies)
    return bool(options_of(stream, stretch))


def _has_a_rival(unit: CxxFile) -> bool:
    """A `typedef T type`, or an `int type()`, is none."""
    return unit.declares("type") and any(
        unit.code[at + 1] == "(" and is_declaration(unit.code, at) and unit.code[at - 1] not in _NO_DTYPES
        for at in unit.code.places("type")
    )


def _is_a_tensor(tree: CxxProject, unit: CxxFile, stream: Stream, name: str) -> bool:
    """Any object is, unless the project or a library has a type() that could be dispatched on."""
    if not any(map(_has_a_rival, tree.visible(unit))) and not tree.is_foreign(unit, "type()"):
        return True
    kinds = (
        stream[at - 1 - (stream[at - 1] in ("&", "*"))] for at, t in enumerate(stream.texts) if t == name
    )
    return any(kind in ("Tensor", "Variable") for kind in kinds)


def dispatch_on_scalar_type(tree: CxxProject) -> None:
    if not tree.target.has_lost(_CONVERSION, _WHY.name):
        return
    wrappers = _wrappers(tree)
    for unit in tree.units:
        for stream, at in unit.uses(lambda w: _is_dispatch(w) or w in wrappers or w == "scalar_type"):
            name = stream[at]
            is_foreign = tree.is_foreign(unit, name) and not tree.may_have_error("DeprecatedTypeProperties")
            if _is_dispatch(name) and name not in wrappers and (is_foreign or tree.defines(unit, name)):
                continue
            for given in _type_arguments(stream, at, wrappers):
                argument = _bare(stream, given)
                if _ends_in_type(stream, argument):
                    if _is_a_tensor(tree, unit, stream, stream[argument.stop - 5]):
                        unit.document.replace(stream.span(argument[-3:-2]), "scalar_type", _WHY)
                elif argument and _gives_a_type(tree, stream, argument):
                    unit.document.insert(stream.span(argument).end, ".scalarType()", _WHY)
