"""Removes colours, line prefixes and wrapping from a log, and joins it into one line for pattern matching."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

from extsmith.knowledge.patterns import Text, fold
from extsmith.knowledge.signatures import signatures
from extsmith.logs.escaped import unescape
from extsmith.logs.excerpts import Excerpt
from extsmith.logs.translate import to_english
from extsmith.model.cause import Evidence
from extsmith.system.text import detect_encoding

_ESCAPES = re.compile(
    r"(?:\x1b|␛|\^\[|\\x1b|\\033|\ufffd)\[[0-9;?]{0,30}[A-Za-z]|\x1b\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)?"
    r"|\x1b\(B|\[(?:\d\d?(?:;\d{1,3}){0,4})m(?:\[K)?|\[m\[K|[\x00-\x08\x0e-\x1f\x7f\ufeff\u200b]"
)
_PREFIX = re.compile(
    r"""(?:\ {0,40}(?:
        >(?!>>) | [│┃]
      | \[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d(?:[.,]\d+)?Z?\]?(?:\ (?:ERROR|INFO|DEBUG)\ [\w.]{1,60}:)?
      | [^\t]{1,80}\t[^\t]{1,80}\t(?=\d{4}-) | std(?:err|out):(?=\ |$)
      | (?:ERROR|INFO)\ \d\d-\d\d\ \d\d:\d\d:\d\d\ \[?[\w./]{1,80}:\d+\]
      | \[?\d\d:\d\d:\d\d(?:[.,]\d+)?\]?(?=\ )
      | [A-Z][a-z]{2}\ [\ \d]\d\ \d\d:\d\d:\d\d\ \S{1,60}\ \S{1,60}:
      | \#\d{1,4}\ \d+\.\d+(?=\ |$) | \d{1,5}\.\d{1,3}(?=\ \ ) | \d{1,3}> | \d{1,4}:(?=\ )
      | \[(?:rank|default)\ ?\d+\]:? | \[\d+,\d+\]<std\w+>: | \(\w{1,40}\ pid=\d+[^)]{0,40}\)
      | [\w.-]{1,40}[-_]\d{1,2}\ +\| | E(?=\ {3}) | DEBUG(?=\ )
    )\ ?){1,6}""",
    re.VERBOSE,
)
_SECONDS = re.compile(r"^\d{1,5}\.\d{1,3}(?: |$)", re.MULTILINE)  # as Docker repeats a failed step
_DIAGNOSTIC_START = re.compile(r" *\S{1,300}(?::\d+:\d+|\(\d+\)): (?:warning|note|error|fatal)")
_AFTER_AN_ERROR = re.compile(r" +\d+ \| |\s*compilation terminated")
_CONSOLE_WIDTHS = {79, 80, 119, 120}
_MAX_EVIDENCE_LENGTH = 320


@dataclass(frozen=True)
class CleanLog:
    flat: str  # all lines, translated to English and joined with single spaces
    line_starts: list[int]  # of each line in `flat`
    line_numbers: list[int]
    lines: list[str]  # untranslated, without colours and prefixes
    in_code_blocks: list[bool]

    @cached_property
    def text(self) -> Text:
        return Text(fold(self.flat))

    def index(self, offset: int) -> int:
        return max(0, bisect_right(self.line_starts, offset) - 1)

    def line_span(self, offset: int) -> tuple[int, int]:
        at = self.index(offset)
        return self.line_starts[at], self.line_starts[at + 1] if at + 1 < len(self.line_starts) else len(
            self.flat
        )

    def evidence(self, start: int, end: int) -> Evidence:
        """The line at `start`. For a long line, or a match over several lines, only the text around the match."""
        at = self.index(start)
        line_start, line_end = self.line_span(start)
        if end <= line_end and len(self.lines[at]) <= _MAX_EVIDENCE_LENGTH:
            return Evidence(self.lines[at], self.line_numbers[at])
        first = line_start if start - line_start < 60 else start
        last = min(self.line_span(end - 1)[1], max(end + 60, first + 200))
        text = self.flat[first:last].strip()
        if self.flat[last : last + 1].strip() and last not in self.line_starts:
            text = f"{self.flat[first:end]}{self.flat[end:last].rpartition(' ')[0]} ...".lstrip()
        if len(text) > _MAX_EVIDENCE_LENGTH:
            text = f"{text[:150]} ... {text[-160:]}"
        return Evidence(text, self.line_numbers[at])


def clean_up(excerpts: list[Excerpt]) -> CleanLog:
    numbered = [pair for first, data in excerpts for pair in _numbered_lines(first, data)]
    distinct = {line: _without_prefix(line) for _, line in numbered}
    # A terminal wraps after the prefixes were added, and a quoted paste before.
    widths, inner_widths = _wrap_widths(distinct), _wrap_widths(line.strip() for line in distinct.values())
    line_numbers: list[int] = []
    parts: list[list[str]] = []
    in_code_blocks: list[bool] = []
    in_code_block = join_next = wrapped_outside = False
    for number, raw in numbered:
        line = distinct[raw]
        if line.lstrip().startswith(("```", "~~~")) and len(line) < 24 and line.count("~") < 4:
            in_code_block, join_next = not in_code_block, False
            continue
        join_next = join_next and not _AFTER_AN_ERROR.match(line)
        join_next = join_next or bool(parts and _splits_a_word(parts[-1][-1], line))
        if (
            join_next
            and line.strip()
            and not (_DIAGNOSTIC_START.match(line) and _DIAGNOSTIC_START.match(parts[-1][-1]))
        ):
            parts[-1].append(line if wrapped_outside else line.lstrip())
        elif line.strip():
            line_numbers.append(number)
            parts.append([line])
            in_code_blocks.append(in_code_block)
        wrapped_outside = len(raw) in widths
        join_next = (
            bool(line.strip())
            and not line.endswith("):")
            and (wrapped_outside or len(line.strip()) in inner_widths)
        )
    lines = [" ".join("".join(part).split()) for part in parts]
    english = [" ".join(line.split()) for line in to_english("\n".join(lines)).split("\n")]
    line_starts = [0]
    for line in english[:-1]:
        line_starts.append(line_starts[-1] + len(line) + 1)
    return CleanLog(" ".join(english), line_starts, line_numbers, lines, in_code_blocks)


def _decode(data: bytes) -> str:
    """One log often mixes lines in Python's UTF-8 with lines in the compiler's code page."""
    lines = data.replace(b"\0", b"").split(b"\n")
    not_utf8 = dict.fromkeys(line for line in lines if line.decode(errors="ignore").encode() != line)
    # An excerpt may start or end in the middle of a character, which would rule out the right encoding.
    sample = [line for line in not_utf8 if line not in (lines[0], lines[-1])] or not_utf8
    encoding = detect_encoding(b"\n".join(sample)) if sample else "utf_8"
    return "\n".join(line.decode(encoding if line in not_utf8 else "utf_8", "replace") for line in lines)


def _numbered_lines(first: int, data: bytes) -> list[tuple[int, str]]:
    text = _ESCAPES.sub("", unescape(_decode(data)))
    if len(_SECONDS.findall(text)) > max(2, text.count("\n") * 0.8):
        text = _SECONDS.sub("", text)
    if "&" in text:
        for entity, character in (("&quot;", '"'), ("&#39;", "'"), ("&lt;", "<"), ("&gt;", ">")):
            text = text.replace(entity, character)
    if "\n" not in text:
        text = text.replace("\r", "\n")
    # Text that a carriage return overwrote may be an error, so it is kept, under the same line number.
    rows = enumerate(text.split("\n"), first)
    return [(number, part) for number, row in rows for part in row.strip("\r").split("\r")]


def _without_prefix(line: str) -> str:
    found = _PREFIX.match(line)
    return line[found.end() :] if found else line


@cache
def _known_words() -> frozenset[str]:
    return frozenset(re.findall("[a-z]+", " ".join(row.example for row in signatures()).lower()))


def _splits_a_word(line: str, following: str) -> bool:
    """For a log with only one wrapped line, which gives no width to go by."""
    if len(line) < min(_CONSOLE_WIDTHS) or not (line[-1].isalpha() and following[:1].islower()):
        return False
    head, tail = re.split("[^a-z]", line[-20:].lower())[-1], re.split("[^a-z]", following[:20])[0]
    words = _known_words()
    return len(head + tail) > 5 and head + tail in words and not {head, tail} <= words


def _wrap_widths(lines: Iterable[str]) -> set[int]:
    """Lengths at which a terminal seems to have cut lines, even inside a word."""
    distinct = list(dict.fromkeys(lines))
    counts = Counter(map(len, distinct))
    longest = max(counts, default=0)
    widths = {longest} if 40 <= longest <= 300 and (counts[longest] > 1 or longest % 10 == 0) else set()
    for width, count in counts.items():
        longer = sum(counts[width + extra] for extra in range(1, 30)) if 40 <= width <= 300 else count * 9
        if (count >= 3 and count > 2 * longer) or (width in _CONSOLE_WIDTHS and not longer):
            widths.add(width)
    alike = (pair for pair in pairwise(distinct) if len(pair[0]) == len(pair[1]) and len(pair[0]) in widths)
    whole = Counter(len(pair[0]) for pair in alike if all(map(_DIAGNOSTIC_START.match, pair)))
    return {width for width in widths if whole[width] < 5}  # similar warnings have equal lengths too
