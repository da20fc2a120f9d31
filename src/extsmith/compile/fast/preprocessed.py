"""Reads, shakes and writes preprocessed text."""

from __future__ import annotations

import gc
import os

from extsmith.compile.fast.bodies import Bodies
from extsmith.compile.fast.outlines import Outlines
from extsmith.compile.fast.settings import FastSettings
from extsmith.compile.fast.shake import shake


def read(path: str) -> str:
    with open(path, encoding="latin-1", newline="") as file:
        return file.read()


def write(path: str, text: str) -> None:
    with open(path, "w", encoding="latin-1", newline="") as file:
        file.write(text)


def shaken(text: str, settings: FastSettings, kind: str, bodies: Bodies | None) -> str:
    """`kind` keeps apart the outlines of texts that have little in common."""
    gc.disable()  # millions of small objects, and no cycles worth finding
    outlines = Outlines(os.path.join(settings.folder, f"outlines-{kind}"))
    folders = tuple(os.fsencode(folder).decode("latin-1") + "/" for folder in settings.library_folders)
    result = shake(text, folders, outlines, bodies)
    outlines.save()
    return result
