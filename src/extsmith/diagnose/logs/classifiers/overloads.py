"""A call to torch has the wrong number of arguments. The releases that accept it say which way to go."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.diagnose.logs.classifiers.lifetimes import version_mismatch
from extsmith.knowledge.overloads import Signature, overload_lifetime, signatures_of, split_arguments
from extsmith.model.parsed_log import Symptom


def _function(symptom: Symptom) -> str:
    """gcc and clang leave out the namespace of a free function, and clang the class of a method."""
    name = symptom.values["function"]
    if "::" in name:
        return name
    if declared := re.search(rf"\b((?:at|c10|c10d|torch)::(?:\w+::)*){name.lower()}\(", symptom.after):
        return declared[1].replace("tensor", "Tensor").replace("base", "Base") + name
    if not re.search(r"torch/+include/|\b(at|c10|torch)::", symptom.after):
        return ""
    return f"at::Tensor::{name}" if "member" in symptom.values else f"at::{name}"


def _fits_call(function: str, symptom: Symptom) -> tuple[str, Callable[[Signature], bool]] | None:
    """A description of the call, and a test of whether a signature accepts it."""
    values = symptom.values
    if "direction" not in values:
        count = int(values["count"]) if "count" in values else len(split_arguments(values["arguments"]))
        arguments = f"{count} argument" + "s" * (count != 1)
        return arguments, lambda signature: signature.required <= count <= signature.total
    # gcc prints the declaration that it found, but not the call.
    total = len(split_arguments(values["parameters"]))
    if values["direction"] == "many":
        return f"more than {total} arguments", lambda signature: signature.total > total
    required = min((found.required for found in signatures_of(function) if found.total == total), default=0)
    return (
        (f"fewer than {required} arguments", lambda signature: signature.required < required)
        if required
        else None
    )


def changed_overload(symptom: Symptom, context: DiagnosisContext) -> Finding | None:
    function = _function(symptom)
    call = _fits_call(function, symptom) if function and symptom.origin != "torch" else None
    lifetime = overload_lifetime(function, call[1]) if call else None
    if not (call and lifetime):
        return None
    finding = version_mismatch("torch", f"{function} with {call[0]}", lifetime, context)
    by_hand = {"by_hand": f"give {function} the arguments that this torch declares"}
    # Not high: the call may simply be wrong.
    return replace(finding, confidence="medium", values=by_hand) if finding else None
