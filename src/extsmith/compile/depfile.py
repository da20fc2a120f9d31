"""The list of headers that -MD asks for. It is written here whenever the compiler did not see them all itself."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from extsmith.compile.flags import take_option

Headers = dict[str, bool]  # whether each is a system header

_ENTERED = re.compile(r'\n# 1 "(?!<)((?:[^"\\\n]|\\.)*)" 1( 3)?')
_ESCAPE = re.compile(r"\\([0-7]{3}|.)")
_ALL = ("-MD", "--generate-dependencies-with-compile")
_NOT_SYSTEM = ("-MMD", "--generate-nonsystem-dependencies-with-compile")
_PHONY = ("-MP", "--generate-dependency-targets")


def marked_path(spelt: str) -> str:
    """The path in a line marker of preprocessed text that was read as Latin-1."""
    plain = _ESCAPE.sub(lambda m: chr(int(m[1], 8)) if len(m[1]) == 3 else m[1], spelt)
    return os.fsdecode(plain.encode("latin-1"))


def headers_in(text: str) -> Headers:
    """By the line markers of preprocessed text."""
    return {marked_path(spelt): bool(system) for spelt, system in _ENTERED.findall(text)}


def _for_make(name: str) -> str:
    return re.sub(r"([ \t#])", r"\\\1", name.removeprefix("./")).replace("$", "$$")


class Depfile(NamedTuple):
    path: str
    targets: list[str]
    with_system: bool
    with_phony: bool

    def read(self) -> list[str]:
        """The source and its headers."""
        with open(self.path, "rb") as file:
            rule = os.fsdecode(file.read()).replace("\\\n", " ").partition("\n")[0]
        words = re.findall(r"(?:\\[ \t#]|\S)+", re.split(r":(?:\s|$)", rule, maxsplit=1)[-1])
        return [re.sub(r"\\([ \t#])", r"\1", word).replace("$$", "$") for word in words]

    def write(self, source: str, passes: Iterable[Headers]) -> None:
        listed = {
            name: None for each in passes for name, system in each.items() if self.with_system or not system
        }
        headers = [_for_make(name) for name in listed]
        text = " ".join(self.targets) + ": " + " \\\n ".join([_for_make(source), *headers]) + "\n"
        with open(self.path, "wb") as file:
            file.write(os.fsencode(text + "".join(f"{name}:\n" for name in headers if self.with_phony)))


def take_depfile(arguments: list[str], output: str) -> tuple[list[str], Depfile | None]:
    """Splits off the options that ask for one, in gcc's or nvcc's spelling."""
    parted = [
        part
        for word in arguments
        for part in ((word[:3], word[3:]) if re.match(r"-M[FTQ][^=]", word) else (word,))
    ]
    rest, paths = take_option(parted, ("-MF", "--dependency-output"))
    rest, targets = take_option(rest, ("-MT", "--dependency-target-name"))
    rest, to_quote = take_option(rest, ("-MQ",))
    switches = [word for word in rest if word in (*_ALL, *_NOT_SYSTEM)]
    if not switches:
        return arguments, None
    return [word for word in rest if word not in (*switches, *_PHONY)], Depfile(
        path=paths[-1] if paths else os.path.splitext(output)[0] + ".d",
        targets=[*targets, *map(_for_make, to_quote)] or [_for_make(output)],
        with_system=any(word in _ALL for word in switches),
        with_phony=any(word in _PHONY for word in rest),
    )
