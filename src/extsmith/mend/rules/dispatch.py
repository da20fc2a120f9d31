"""AT_DISPATCH on `tensor.type()`, which no longer converts to a ScalarType."""

from __future__ import annotations

import re
from collections import defaultdict

from extsmith.mend.cxx.file import CxxFile, is_declaration
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.cxx.stream import Stream
from extsmith.mend.cxx.tensor_types import options_of
from extsmith.mend.draft import TOO_NEW, Why

_CONVERSION = {
    "gone": "2.6",
    "deprecated": "1.2",
    "shown_by": ("ATen/Dispatch.h", r"scalar_type\(\s*const (at::)?(DeprecatedTypeProperties|Type)\b"),
}
_WHY = Why("dispatch", "Tensor::type", "dispatch takes .scalar_type(), not .type()", TOO_NEW["torch"])
_NO_DTYPES = ("int", "unsigned", "long", "short", "char", "bool", "size_t", "int64_t", "string", "*")
_TYPE_WORDS = frozenset(("type", "CPU", "CUDA", "Type", "DeprecatedTypeProperties"))
_MAY_GIVE_A_TYPE = re.compile(r"\b(?:(?:type|CPU|CUDA)\s*\(|(?:Type|DeprecatedTypeProperties)\s*&)")
_Wrappers = dict[str, set[int]]  # the project's macros, and which arguments they pass on as the type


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


def _wrappers(project: CxxProject) -> _Wrappers:
    bodies = [body for file in project.files for body in file.macro_bodies if body.parameters]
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


def _gives_a_type(project: CxxProject, stream: Stream, stretch: range) -> bool:
    """Whether a variable, an expression or one of the project's macros evaluates to a Type."""
    if stream.after(stretch.start + 1) == stretch.stop or len(stretch) == 1:
        bodies = project.macro_bodies(stream[stretch.start])
        if bodies:
            return all(options_of(body, _bare(body, range(len(body)))) for body in bodies)
    return bool(options_of(stream, stretch))


def _has_own_type_method(file: CxxFile) -> bool:
    """A `typedef T type` or an `int type()` does not count."""
    return file.declares("type") and any(
        file.code[at + 1] == "(" and is_declaration(file.code, at) and file.code[at - 1] not in _NO_DTYPES
        for at in file.code.places("type")
    )


def _is_a_tensor(project: CxxProject, file: CxxFile, stream: Stream, name: str) -> bool:
    """Any object is assumed to be a tensor, unless the project or a library has a type() that could be dispatched on."""
    if not any(map(_has_own_type_method, project.visible(file))) and not project.is_foreign(file, "type()"):
        return True
    kinds = (
        stream[at - 1 - (stream[at - 1] in ("&", "*"))] for at, t in enumerate(stream.texts) if t == name
    )
    return any(kind in ("Tensor", "Variable") for kind in kinds)


def _suspects(project: CxxProject) -> list[CxxFile]:
    """The files that mention a Type, directly or through a macro. The others need not be tokenized."""
    direct = {
        file for file in project.files if file.words & _TYPE_WORDS and _MAY_GIVE_A_TYPE.search(file.text)
    }
    macros = {
        item.subject for file in direct for item in file.definitions if _MAY_GIVE_A_TYPE.search(item.body)
    }
    return [file for file in project.files if file in direct or not macros.isdisjoint(file.words)]


def dispatch_on_scalar_type(project: CxxProject) -> None:
    if not project.target.has_lost(_CONVERSION, _WHY.name):
        return
    suspects = _suspects(project)
    wrappers = _wrappers(project) if suspects else {}
    for file in suspects:
        for stream, at in file.uses(lambda w: _is_dispatch(w) or w in wrappers or w == "scalar_type"):
            name = stream[at]
            is_foreign = project.is_foreign(file, name) and not project.may_have_error(
                "DeprecatedTypeProperties"
            )
            if _is_dispatch(name) and name not in wrappers and (is_foreign or project.defines(file, name)):
                continue
            for given in _type_arguments(stream, at, wrappers):
                argument = _bare(stream, given)
                if _ends_in_type(stream, argument):
                    if _is_a_tensor(project, file, stream, stream[argument.stop - 5]):
                        file.document.replace(stream.span(argument[-3:-2]), "scalar_type", _WHY)
                elif argument and _gives_a_type(project, stream, argument):
                    file.document.insert(stream.span(argument).end, ".scalarType()", _WHY)
