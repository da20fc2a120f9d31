"""Reads, shakes and writes preprocessed text."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable

from extsmith.compile.fast.bodies import RemovableBodies
from extsmith.compile.fast.libraries import libraries_of
from extsmith.compile.fast.nodes import Node
from extsmith.compile.fast.outlines import Outlines
from extsmith.compile.fast.output import written
from extsmith.compile.fast.prune import reached
from extsmith.compile.fast.settings import FastSettings


def read(path: str) -> str:
    with open(path, encoding="latin-1", newline="") as file:
        return file.read()


def write(path: str, text: str) -> None:
    with open(path, "w", encoding="latin-1", newline="") as file:
        file.write(text)


def declarations(
    text: str,
    settings: FastSettings,
    kind: str,
    bodies: RemovableBodies | None,
    whole_files: Callable[[str], bool] | None = None,
) -> list[Node]:
    """`kind` keeps apart the outlines of texts that have little in common."""
    gc.disable()  # millions of small objects, and no cycles worth finding
    outlines = Outlines(os.path.join(settings.folder, f"outlines-{kind}"))
    nodes = reached(text, libraries_of(settings.torch).name_of, outlines, bodies, whole_files)
    outlines.save()
    return nodes


def shaken(text: str, settings: FastSettings, kind: str, bodies: RemovableBodies | None) -> str:
    return written(text, declarations(text, settings, kind, bodies), bodies)
