"""Reads conda's environment.yml, and translates its packages to PyPI's names and version syntax."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from extsmith.commands.setup.repository import pattern
from extsmith.knowledge.files import table
from extsmith.model.errors import UsageError

# "Package match specifications" in conda's manual: [channel::]name[version[build]], with spaces or "=" between.
_MATCH_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>\w[\w.-]*)\s*(?P<version>(?:[=<>!~]=?)?[\d*][^\s=]*(?:(?<=[<>!~,|])=[^\s=]*)*)?"
    r"(?:[\s=]+(?P<build>[\w.*+]+))?\s*(?:\[(?P<keys>.*)\])?"
)
_SELECTOR = re.compile(r"#\s*\[\s*(win\w*|osx\w*|not (linux|unix))\s*\]")


@dataclass
class CondaFile:
    requirements: list[tuple[str, int]] = field(default_factory=list)  # as pip takes them, with their lines
    pip_lines: dict[int, str] = field(default_factory=dict)  # by line
    python: str | None = None  # a version specifier
    not_python: list[str] = field(default_factory=list)
    with_builds: int = 0  # how many packages name an exact build

    @property
    def is_export(self) -> bool:
        """`conda env export` lists all that one machine had, not what the code needs."""
        return self.with_builds * 2 > len(self.requirements) + len(self.not_python)

    def add(self, text: str, path: str, line: int) -> None:
        found = _MATCH_SPEC.fullmatch(
            re.sub(r"([=<>,|])\s+|\s+(?=[,|])", lambda gap: gap[1] or "", text.strip())
        )
        if not found:
            raise UsageError(
                f"{path}, line {line}: {text!r} is not a conda package", "Write it like numpy=1.26"
            )
        name, build = str(canonicalize_name(found["name"])), found["build"] or ""
        keyed = re.search(r"""version=(?:["']([^"']*)|([^,\s]*))""", found["keys"] or "")
        version = (keyed[1] or keyed[2]) if keyed else found["version"] or ""
        try:
            specifier = _specifier(version)
        except InvalidSpecifier:  # such as jpeg=9e
            specifier = ""
        self.with_builds += bool(build)
        # The build of a Python package names Python, as py39h06a4308_0 and pyhd8ed1ab_0 do.
        is_native_build = re.fullmatch(r"h[0-9a-f]{7}_\d+", build)
        if name == "python":
            self.python = specifier
        elif is_native_build or pattern("conda", "not_python").fullmatch(
            re.sub("(?<=.)_", "-", found["name"])
        ):
            self.not_python.append(found["name"])
        else:
            self.requirements.append(
                (table("repositories")["conda"]["renamed"].get(name, name) + specifier, line)
            )


def _specifier(version: str) -> str:
    """To conda, =1.2 means 1.2.*. pip has no "or", so of several alternatives the last is taken."""
    clauses = []
    for clause in filter(None, version.rpartition("|")[2].split(",")):
        operator, number = (
            re.split(r"(?=[\d*])", clause, maxsplit=1) if re.search(r"[\d*]", clause) else (clause, "")
        )
        plain = number.rstrip(".*")
        is_prefix = number.endswith("*") or (operator == "=" and plain.count(".") < 2)
        if plain and operator in ("", "=", "==", "!="):
            clauses.append(("!=" if operator == "!=" else "==") + plain + ".*" * is_prefix)
        elif plain:
            clauses.append(operator + plain)
    return ",".join(clauses) if SpecifierSet(",".join(clauses)) else ""


def read_conda_list(text: str, path: str) -> CondaFile:
    """The output of `conda list --export`, which people save as requirements.txt."""
    found = CondaFile()
    for number, line in enumerate(text.splitlines(), 1):
        if entry := line.partition("#")[0].strip():
            found.add(entry, path, number)
    return found


def read_environment_file(text: str, path: str) -> CondaFile:
    """Uses YAML's nodes, since they have line numbers, and keep a version such as 3.10 as text."""
    import yaml

    try:
        document = yaml.compose(text, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise UsageError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: not valid YAML: {problem}"
        ) from None

    def refusal(node: Any, expected: str) -> UsageError:
        return UsageError(f"{path}, line {node.start_mark.line + 1}: expected {expected}")

    def items(node: Any, key: str) -> list[Any]:
        if not isinstance(node, yaml.MappingNode):
            raise refusal(node, f"a mapping with the key `{key}`")
        lists = [value for name, value in node.value if name.value == key and not value.tag.endswith(":null")]
        if lists and not isinstance(lists[-1], yaml.SequenceNode):
            raise refusal(lists[-1], f"a list under `{key}`")
        listed = lists[-1].value if lists else []
        return [item for item in listed if not item.tag.endswith(":null")]

    found, lines = CondaFile(), text.splitlines()
    if isinstance(document, yaml.MappingNode) and all(
        key.value != "dependencies" for key, _ in document.value
    ):
        raise refusal(document, "the key `dependencies`")
    for node in items(document, "dependencies") if document else ():
        line = node.start_mark.line + 1
        if isinstance(node, yaml.ScalarNode):
            if not _SELECTOR.search("".join(lines[line - 1 : line])):
                found.add(node.value, path, line)
            continue
        if not isinstance(node, yaml.MappingNode) or [key.value for key, _ in node.value] != ["pip"]:
            raise refusal(node, "a package, or `pip:` with a list")
        for entry in items(node, "pip"):
            if not isinstance(entry, yaml.ScalarNode):
                raise refusal(entry, "a requirement")
            # In a flow sequence, several entries share a line.
            found.pip_lines[max(entry.start_mark.line, *found.pip_lines, 0) + 1] = " ".join(
                entry.value.split()
            )
    return found
