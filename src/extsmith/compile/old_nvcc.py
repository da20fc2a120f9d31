"""An nvcc before 10.2 has no -MD, which ninja and the JIT rely on. It lists headers in a run of its own."""

from __future__ import annotations

from extsmith.compile.flags import take_option

_LISTS_WHILE_COMPILING = (
    *("-MD", "--generate-dependencies-with-compile"),
    *("-MMD", "--generate-nonsystem-dependencies-with-compile"),
)
# -M is a phase of its own, and is for one architecture.
_PHASES = ("-c", "--compile", "-dc", "--device-c")
_ARCHITECTURES = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")


def in_two_runs(arguments: list[str]) -> tuple[list[str], list[str] | None]:
    """The arguments that compile, and those that write the list of headers, if one was asked for."""
    rest, listings = take_option(arguments, ("-MF", "--dependency-output"))
    rest, targets = take_option(rest, ("-MT", "--dependency-target-name"))
    compiling = [word for word in rest if word not in _LISTS_WHILE_COMPILING]
    listing, outputs = take_option(compiling, ("-o", "--output-file"))
    if not listings or not outputs:
        return compiling, None
    listing = [word for word in take_option(listing, _ARCHITECTURES)[0] if word not in _PHASES]
    return compiling, [*listing, "-M", "-MT", (targets or outputs)[-1], "-o", listings[-1]]
