"""Reads, shakes and writes preprocessed text."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable

from extsmith.compile.fast.bodies import Bodies
from extsmith.compile.fast.lexing import as_in_text
from extsmith.compile.fast.nodes import Node
from extsmith.compile.fast.outlines import Outlines
from extsmith.compile.fast.output import written
from extsmith.compile.fast.settings import FastSettings
from extsmith.compile.fast.shake import Folders, reached


def read(path: str) -> str:
    with open(path, encoding="latin-1", newline="") as file:
        return file.read()


def write(path: str, text: str) -> None:
    with open(path, "w", encoding="latin-1", newline="") as file:
        file.write(text)


def _folders(settings: FastSettings) -> Folders:
    groups = (settings.library_folders, settings.users_folders)
    return Folders(*(tuple(as_in_text(folder) + "/" for folder in group) for group in groups))


def declarations(
    text: str,
    settings: FastSettings,
    kind: str,
    bodies: Bodies | None,
    whole_files: Callable[[str], bool] | None = None,
) -> list[Node]:
    """`kind` keeps apart the outlines of texts that have little in common."""
    gc.disable()  # millions of small objects, and no cycles worth finding
    outlines = Outlines(os.path.join(settings.folder, f"outlines-{kind}"))
    nodes = reached(text, _folders(settings), outlines, bodies, whole_files)
    outlines.save()
    return nodes


def text_of(nodes: list[Node], text: str, settings: FastSettings, bodies: Bodies | None) -> str:
    return written(text, nodes, _folders(settings).libraries, bodies)


def shaken(text: str, settings: FastSettings, kind: str, bodies: Bodies | None) -> str:
    return text_of(declarations(text, settings, kind, bodies), text, settings, bodies)
