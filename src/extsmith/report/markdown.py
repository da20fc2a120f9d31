"""An explanation for pasting into a bug report, with private details masked."""

from __future__ import annotations

import re

from extsmith.model.cause import Cause
from extsmith.model.explanation import Explanation
from extsmith.report.console import printable
from extsmith.report.explanation import NO_CAUSE, context_rows, headline
from extsmith.report.masking import mask


def _prose(text: str) -> str:
    """Puts words with markup, links or @mentions in code spans, so that they stay plain text."""

    def span(found: re.Match[str]) -> str:
        return "`" + found[0] + "`" if re.search(r"[][*_<>#@|~&$\\]|:\w|://|www\.", found[0]) else found[0]

    return re.sub(r"\S+", span, mask(text).replace("`", "'"))


def _block(lines: list[str], language: str) -> list[str]:
    text = mask("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}{language}\n{text}\n{fence}"] if lines else []


def _section(cause: Cause, rows: list[tuple[str, str]]) -> list[str]:
    evidence_lines = [f"line {item.line}: {item.text}" if item.line else item.text for item in cause.evidence]
    parts = [f"### `{cause.code}`: {_prose(headline(cause))}", *_block(evidence_lines, "text"), _list(rows)]
    for number, fix in enumerate(cause.fixes):
        parts += [
            f"**{'Or' if number else 'Fix'}:** {_prose(fix.summary)}",
            *_block(list(fix.commands), "sh"),
        ]
    return parts


def _list(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f"- **{label.capitalize()}:** {_prose(text)}" for label, text in rows)


def render_markdown(explanation: Explanation) -> str:
    rows = context_rows(explanation)
    if explanation.causes:
        root, *others = explanation.causes
        parts = [
            *_section(root, rows),
            _list([("also", f"{other.code}: {headline(other)}") for other in others]),
        ]
    else:
        parts = [f"### {NO_CAUSE.capitalize()}", _list(rows)]
    return printable("\n\n".join(filter(None, parts)))
