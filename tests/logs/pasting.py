"""The things that terminals, CI and people do to a log."""

import gzip
import json
import textwrap


def _each_line(template):
    return lambda text: "".join(template.format(line) + "\n" for line in text.splitlines())


def _cut_at(width):
    def cut(text):
        rows = (line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width))
        return "\n".join(rows) + "\n"

    return cut


def _word_wrapped(text):
    options = {"break_long_words": False, "break_on_hyphens": False}
    return "\n".join(textwrap.fill(line, 72, **options) for line in text.splitlines()) + "\n"


def _in_a_thread(text):
    before = "Hello! Installing fails for me. I have plenty of disk space and no permission problems.\n\n"
    after = "\nMe too. Last year I had `No space left on device`, but that was something else. Any news?\n"
    return f"{before}```console\n{text.rstrip()}\n```\n{after}"


def _interleaved(text):
    return "".join(
        f"[{number}/90] Building CXX object other{number}.cpp.o\n" * line.startswith(("FAILED", "ninja"))
        + line
        for number, line in enumerate(text.splitlines(keepends=True))
    )


def _notebook(text):
    output = {"output_type": "stream", "name": "stdout", "text": text.splitlines(keepends=True)}
    cell = {
        "cell_type": "code",
        "source": ["# disk quota exceeded?\n", "!pip install ."],
        "outputs": [output],
    }
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1)


AS_TEXT = {
    "one line": lambda text: " ".join(text.split()),
    "quoted": _each_line("> {}"),
    "indented": _each_line("      {}"),
    "coloured": lambda text: text.replace("error", "\x1b[01;31m\x1b[Kerror\x1b[m\x1b[K"),
    "progress": lambda text: "".join(f"Downloading {share}%\r" for share in range(0, 100, 9)) + text,
    "timestamps": _each_line("2025-01-02T03:04:05.6789012Z {}"),
    "docker": _each_line("#12 34.56 {}"),
    "docker summary": _each_line("34.56 {}"),
    "compose": _each_line("quill-1  | {}"),
    "a JSON string": lambda text: json.dumps({"stderr": text}),
    "a Python string": lambda text: repr(text.encode()),
    "rank": _each_line("[rank3]: {}"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cut at 80": _cut_at(80),
    "cut at 133": _cut_at(133),
    "word wrap": _word_wrapped,
    "thread": _in_a_thread,
    "interleaved": _interleaved,
}

AS_FILES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "gbk": lambda text: text.encode("gbk", "replace"),
    "cp1252": lambda text: text.encode("cp1252", "replace"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "notebook": lambda text: _notebook(text).encode(),
}
