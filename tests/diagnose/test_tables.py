"""Every row of the data does what it says."""

import ast
import re
from pathlib import Path
from typing import get_args

import pytest

import extsmith
from extsmith.diagnose.logs.classifiers import CLASSIFIERS, linking, not_found
from extsmith.knowledge.causes import advice, cause_meanings
from extsmith.knowledge.files import table
from extsmith.knowledge.patterns import Text, compiled, fold, literals, matches
from extsmith.knowledge.signatures import RANKS, signatures
from extsmith.logs.reader import read_text
from extsmith.model.cause import FixKind

ROWS = [pytest.param(number, row, id=f"{number}-{row.code}") for number, row in enumerate(signatures())]


def every_pattern():
    facts = table("facts")
    for row in signatures():
        yield from (*row.match, *row.near, *row.not_near, *row.earlier)
    for section in table("side_errors").values():
        for patterns in section.values():
            yield from patterns
    for section in ("facts", "traits", "origins", "timeline"):
        for patterns in facts[section].values():
            yield from patterns
    yield from (*facts["wrappers"], *facts["ignored_errors"])
    for row in facts["harmless"]:
        yield from row["match"]


@pytest.mark.parametrize(("number", "row"), ROWS)
def test_a_signature_explains_its_example(number, row):
    assert number in [symptom.signature for symptom in read_text(row.example).symptoms]
    cause = extsmith.explain(row.example).causes[0]
    assert cause.code == row.code
    assert cause.evidence and cause.fixes
    if row.summary:
        assert re.fullmatch(re.sub(r"\\\{\w+\\\}", "[^?]+", re.escape(row.summary)), cause.summary)


def test_signatures_use_defined_ranks_classifiers_and_traits():
    for row in signatures():
        assert row.rank in RANKS
        assert row.classifier in CLASSIFIERS if row.classifier else row.summary
        assert {*row.traits, *row.not_traits} <= table("facts")["traits"].keys()


def string_arguments(package, function, position):
    """The string literals that a package passes to a function or method of this name."""
    for path in Path(extsmith.__file__).parent.joinpath(package).rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)) if f"{function}(" in source else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == function:
                for argument in node.args[position : position + 1]:
                    is_choice = isinstance(argument, ast.IfExp)
                    for value in (argument.body, argument.orelse) if is_choice else (argument,):
                        if isinstance(value, ast.Constant):
                            yield value.value


@pytest.mark.parametrize(
    ("package", "function", "position", "defined"),
    [
        ("diagnose", "has", 0, table("facts")["traits"]),
        (".", "belongs", 1, table("libraries")["families"]),
        (".", "Finding", 0, cause_meanings()),
        (".", "Cause", 0, cause_meanings()),
        (".", "BlockedError", 0, cause_meanings()),
    ],
    ids=["traits", "families", "codes of findings", "codes of causes", "codes of errors"],
)
def test_names_in_the_code_are_defined_in_the_data(package, function, position, defined):
    used = set(string_arguments(package, function, position))
    assert used, f"no call of {function} was found: was it renamed?"
    assert used - defined.keys() == set()


@pytest.mark.parametrize(
    "rows", [not_found._PROGRAMS, not_found._PACKAGES, linking._LIBRARIES, linking._SYMBOLS]
)
def test_the_tables_of_classifiers_use_defined_families_and_codes(rows):
    assert rows.keys() <= table("libraries")["families"].keys()
    assert {code for code, _ in rows.values()} <= cause_meanings().keys()


def test_fixes_have_known_kinds():
    assert {fix.kind for code in cause_meanings() for fix in advice(code)} == {None, *get_args(FixKind)}


def test_every_pattern_compiles_and_has_no_bare_alternative():
    for pattern in every_pattern():
        compiled(pattern)
        assert "|" not in "".join(literals(pattern)), pattern


def test_no_pattern_is_skipped_where_it_would_match():
    texts = [Text(fold(row.example)) for row in signatures()]
    texts.append(Text(" ".join(text.folded for text in texts)))  # a long one is searched in another way
    for pattern in every_pattern():
        for text in texts:
            assert not compiled(pattern).search(text.folded) or any(matches(pattern, text)), pattern


def test_every_code_has_a_fix():
    assert {"bad-input", "requirement-conflict"} <= cause_meanings().keys()
    assert all(advice(code) for code in cause_meanings())


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("cannot find g++ {version#}", "Cannot findg++ 12.3", {"version": "12.3"}),
        ("error: '{name}'...missing", "error : “x” is missing", {"name": "x"}),
        (r"in (?P<name>\w*?)/\x27", "in a/'", {"name": "a"}),
        (r"open (?:a|b)? c:/x\.h", r"open  C:\x.h".replace("  ", " "), {}),
    ],
)
def test_the_pattern_language(pattern, text, expected):
    assert compiled(pattern).search(fold(text)).groupdict() == expected
    assert any(matches(pattern, Text(fold(text))))
    assert all(literal in fold(text).replace(" ", "") for literal in literals(pattern))
