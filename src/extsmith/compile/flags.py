"""Reads a compiler's arguments, and repairs those that cannot work."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".cuh", ".hip")
_TAKES_A_FILE = (
    "-o",
    "--output-file",
    "-MF",
    "-MT",
    "-MQ",
    "-include",
    "--pre-include",
    "-imacros",
    "--dependency-output",
)
_MAKES_AN_OBJECT = {"-c", "--compile", "-dc", "--device-c"}
_ASKS_ONLY = {"-E", "-M", "-MM", "-S", "-fsyntax-only", "--preprocess", "-ptx", "--ptx", "-cubin", "--cubin"}
_ABOUT_ITSELF = re.compile(r"-[vV]|--version|--help|-dump(fullversion|version|machine)|--list-gpu-\w+")
_PASSES_TO_HOST = ("-Xcompiler", "--compiler-options")
_STANDARD = re.compile(r"(?<=(?:..c|gnu)\+\+)(?:98|03|0x|1[147yz]|2[036abc])\b")
# Options that keep unused code or macros, change the preprocessor's output, or come from a file not read here.
_SEES_ALL = re.compile(
    r"^@|^-(P|C|CC|dD|x[\w+-]*header|include-pch)$|(^|[,=])(-g(gdb)?3|--?coverage|--?save-temps|--?keep)\b"
    r"|-f(keep-|profile|test-coverage|no-eliminate-unused|directives-only|preprocessed|pch|modules|input-charset|plugin)"
)
_YEARS = {"98": -2, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}
_DEFAULT_STANDARD = 14  # what every compiler that torch accepts gives at least


def sources_of(arguments: list[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if word.endswith(_SOURCE_SUFFIXES) and not word.startswith("-") and before not in _TAKES_A_FILE
    ]


def makes_object(arguments: list[str]) -> bool:
    return not _MAKES_AN_OBJECT.isdisjoint(arguments)


def stops_early(arguments: list[str]) -> bool:
    return not _ASKS_ONLY.isdisjoint(arguments)


def _precompiles_a_header(arguments: list[str]) -> bool:
    return any(
        word.endswith(("-header", ".h", ".hh", ".hpp", ".hxx")) and before not in _TAKES_A_FILE
        for before, word in zip(["", *arguments], arguments, strict=False)
        if not word.startswith("-") or word.startswith("-x")
    )


def links(arguments: list[str]) -> bool:
    outputs = ("-o" in arguments or "-shared" in arguments) and not _precompiles_a_header(arguments)
    return (
        outputs and not makes_object(arguments) and not stops_early(arguments) and "-dlink" not in arguments
    )


def asks_about_itself(arguments: list[str]) -> bool:
    """Whether the command only asks the compiler for its version or the like."""
    return all(map(_ABOUT_ITSELF.fullmatch, take_option(arguments, ("-ccbin",))[0]))


def take_option(arguments: list[str], names: Collection[str]) -> tuple[list[str], list[str]]:
    """Splits off the values of `-name value` and `-name=value`: (the other arguments, the values)."""
    rest, values = [], []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if word in names:
            values.append(next(words, ""))
        elif equals and name in names:
            values.append(value)
        else:
            rest.append(word)
    return rest, values


def host_flags_of(arguments: list[str]) -> list[str]:
    """With what nvcc passes on to the host compiler unwrapped, and `-D NAME` as one word."""
    rest, passed = take_option(arguments, _PASSES_TO_HOST)
    rest, macros = take_option(rest, ("-D",))
    return [*rest, *(f"-D{macro}" for macro in macros), *re.findall(r"[^\s,'\"]+", " ".join(passed))]


def uses_torch(arguments: list[str]) -> bool:
    """Whether torch's headers are on the include path, which CMake may give in a response file."""
    files = [word[1:] for word in arguments if word.startswith("@")]
    files += take_option(arguments, ("--options-file", "-optf"))[1]
    texts = list(arguments)
    for file in filter(os.path.isfile, files):
        with open(file, errors="replace") as stream:
            texts.append(stream.read())
    return any("torch/include" in text or "torch/lib/include" in text for text in texts)


def can_be_shaken(arguments: list[str]) -> bool:
    """Whether this is a compile of C++ with torch's headers whose output cannot show that code was cut."""
    sources = sources_of(arguments)
    is_cxx = len(sources) == 1 and not sources[0].endswith(".c") and os.path.isfile(sources[0])
    return (
        is_cxx and "-o" in arguments and uses_torch(arguments) and not any(map(_SEES_ALL.search, arguments))
    )


def raise_standard(arguments: list[str], lowest: int, *, nvcc: bool) -> tuple[list[str], str | None]:
    """Returns the new arguments, and the standard that was too low, if one was."""
    given: list[str] = []

    def raised(found: re.Match[str]) -> str:
        given.append(found[0])
        return str(lowest) if _year(found[0]) < lowest else found[0]

    repaired = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        passed_on = before in _PASSES_TO_HOST or word.startswith(_PASSES_TO_HOST)
        if (
            word.startswith(("-std=", "--std="))
            or before in ("-std", "--std")
            or (passed_on and "std=" in word)
        ):
            word = _STANDARD.sub(raised, "  " + word)[2:]  # padded for the pattern's fixed look-behind
        repaired.append(word)
    if not given and lowest > _DEFAULT_STANDARD:
        repaired.append(f"-std={'c' if nvcc else 'gnu'}++{lowest}")
    return repaired, given[-1] if given and _year(given[-1]) < lowest else None


def _year(spelling: str) -> int:
    return _YEARS.get(spelling) or int(spelling)


def with_all_dependencies(arguments: list[str], spare_file: str) -> list[str]:
    """Makes the compiler list every header, in `spare_file` if the build has not asked for a list."""
    spellings = {
        "-MMD": "-MD",
        "--generate-dependencies-with-compile": "-MD",
        "--generate-nonsystem-dependencies-with-compile": "-MD",
        "--dependency-output": "-MF",
    }
    arguments = [spellings.get(word, word) for word in arguments]
    if any(word.startswith("-Wp,-M") for word in arguments):  # a second list would take this one's place
        return arguments
    return arguments if "-MD" in arguments else [*arguments, "-MD", "-MF", spare_file]


def anchor_includes(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Returns the new arguments, and the -I folders that were made absolute.

    Old scripts name them from the project's folder, where the compiler ran before torch took to ninja.
    """
    sources = [source for source in sources_of(arguments) if os.path.isabs(source)]
    repaired, anchored = [], []
    for before, word in zip(["", *arguments], arguments, strict=False):
        folder = word if before == "-I" else word[2:] if word.startswith("-I") else ""
        if folder and sources and not os.path.isabs(folder) and not os.path.exists(folder):
            meant = (os.path.join(project, folder) for project in _projects_above(sources[0]))
            if found := next(filter(os.path.isdir, meant), None):
                word = word.removesuffix(folder) + os.path.normpath(found)
                anchored.append(folder)
        repaired.append(word)
    return repaired, anchored


def _projects_above(path: str) -> Iterator[str]:
    while path != (path := os.path.dirname(path)):
        if os.path.isfile(os.path.join(path, "setup.py")):
            yield path
