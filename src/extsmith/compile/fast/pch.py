"""A precompiled header of all in torch/extension.h that files commonly reach.

Precompiling the whole header saves little, since gcc instantiates what its function bodies need again in every
file. So the core is shaken too, generously, and has a companion of its own. A file may use it if all that the
file reaches is in it.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.events import tell
from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.basis import companion_text
from extsmith.compile.fast.bodies import RemovableBodies
from extsmith.compile.fast.code_flags import level_of
from extsmith.compile.fast.inline_object import (
    SEED,
    InlineObject,
    compile_companion,
    contents_of,
    load_companion,
    was_cut_short,
)
from extsmith.compile.fast.lexing import as_in_text
from extsmith.compile.fast.nodes import Node
from extsmith.compile.fast.output import written
from extsmith.compile.fast.prefix_cache import preprocess
from extsmith.compile.fast.preprocessor import Opening, Preprocessed
from extsmith.compile.fast.recipe import HostCommand
from extsmith.compile.fast.settings import PREPARE_VARIABLE, FastSettings
from extsmith.compile.fast.unit import FastCompileInput
from extsmith.system.files import partial_prefix, read_json, write_json

_COMMONLY_USED = re.compile(
    r"/ATen/(ops/(?!.*_(ops|native|meta)\.h)|[A-Z]\w+\.h|core/Tensor)|/c10/(util|core)/|/headeronly/|/pybind11/"
    r"|/torch/(types|library|cuda|utils|fft|linalg|special)\.h|/variable_factories\.h|/torch/nn/functional/"
)
_WRAPPERS = re.compile(r"/ATen/(ops/|core/TensorBody)")  # thousands of one-liners, which instantiate nothing
_COMPILES_BEFORE_PREPARING = 50  # which together would have saved about what it costs
_MAX_KEPT = 2  # about 500 MB each
_MAX_OTHER_TEXT = 1_500_000  # characters after the opening, which are compiled unshaken


class PrecompiledHeader(NamedTuple):
    stem: str  # of its files: the precompiled header, the text that it was made from, and the listing
    companion: InlineObject
    levels: dict[str, int]  # how much it has of each declaration, by its place in the opening

    def text_for(self, whole: Preprocessed) -> str:
        name = self.stem.replace("\\", "\\\\").replace('"', '\\"')
        return _opening_with(f'#pragma GCC pch_preprocess "{as_in_text(name)}.gch"', whole)

    def spelt_out_for(self, whole: Preprocessed) -> str:
        """The same, for the audit, whose flags the precompiled header does not fit."""
        return _opening_with(preprocessed.read(f"{self.stem}.ii"), whole)

    def is_enough_for(self, whole: Preprocessed, settings: FastSettings) -> bool:
        assert whole.opening
        bodies = RemovableBodies(settings.torch, available=self.companion.functions)
        nodes = preprocessed.declarations(whole.text, settings, "host", bodies)
        needed = _levels(nodes, whole.opening)
        has_all = all(self.levels.get(place, 0) >= level for place, level in needed.items())
        return has_all and not self.companion.basis.difference(contents_of(whole, nodes, settings))


def _opening_with(text: str, whole: Preprocessed) -> str:
    assert whole.opening
    return f"{whole.text[: whole.opening.start]}\n{text}{whole.text[whole.opening.end :]}"


class _HeaderBodies(RemovableBodies):
    def smallest_in(self, path: str) -> int | None:
        return None if _WRAPPERS.search(path) else super().smallest_in(path)


def _levels(nodes: list[Node], opening: Opening) -> dict[str, int]:
    return {
        str(node.start - opening.start): node.level
        for node in nodes
        if node.level and node.start < opening.end
    }


def _generously(seed: Preprocessed, bodies: RemovableBodies, settings: FastSettings) -> list[Node]:
    def is_whole(path: str) -> bool:
        return not path.startswith(bodies.folder) or bool(_COMMONLY_USED.search(path, len(bodies.folder)))

    return preprocessed.declarations(seed.text, settings, "host", bodies, is_whole)


def _precompile(text: str, command: list[str], scratch: str) -> subprocess.CompletedProcess[bytes]:
    source = os.path.join(scratch, "core.ii")
    preprocessed.write(source, text)
    header = ["-fpreprocessed", "-x", "c++-header", source, "-o", os.path.join(scratch, "core.gch")]
    return subprocess.run([*command, "-w", *header], capture_output=True)


def _prepare(unit: FastCompileInput, seed: Preprocessed, recipe: HostCommand, stem: str) -> None:
    assert seed.opening
    settings, listing = unit.settings, {}
    level = level_of(recipe.command)
    tell(note=f"precompiling the common part of torch's headers once ({level}), which takes a minute or two")
    provided = _HeaderBodies(settings.torch, optimised=recipe.is_optimised, are_provided=True)
    text, basis = companion_text(contents_of(seed, _generously(seed, provided, settings), settings), provided)
    with tempfile.TemporaryDirectory(dir=settings.folder, prefix=partial_prefix()) as scratch:
        with ThreadPoolExecutor(1) as pool:
            companion = pool.submit(compile_companion, text, basis, provided, recipe, f"{stem}-companion")
            bodies = RemovableBodies(settings.torch, available=frozenset(provided.chosen))
            nodes = [node for node in _generously(seed, bodies, settings) if node.start < seed.opening.end]
            header = _precompile(written(seed.text, nodes, bodies), recipe.command, scratch)
        if was_cut_short(header) or was_cut_short(companion.result()):
            return
        if not header.returncode and not companion.result().returncode:
            for end in (".ii", ".gch"):
                os.replace(os.path.join(scratch, f"core{end}"), stem + end)
            listing = {"size": os.path.getsize(f"{stem}.gch"), "levels": _levels(nodes, seed.opening)}
    write_json(Path(f"{stem}.json"), listing or {"error": header.stderr.decode(errors="replace")[:4000]})
    for oldest in sorted(Path(settings.folder).glob("core-*.gch"), key=os.path.getmtime)[:-_MAX_KEPT]:
        for file in oldest.parent.glob(f"{oldest.stem}*"):
            file.unlink(missing_ok=True)


def _load(stem: str) -> PrecompiledHeader | None:
    listing = read_json(Path(f"{stem}.json")) or {}
    if "error" in listing:
        return None
    companion = load_companion(f"{stem}-companion")
    with suppress(OSError, KeyError):
        if companion and os.path.getsize(f"{stem}.gch") == listing["size"]:
            with suppress(OSError):
                os.utime(f"{stem}.gch")
            return PrecompiledHeader(stem, companion, listing["levels"])
    with suppress(OSError):
        os.unlink(f"{stem}.json")  # damaged, and so to be made again
    return None


def core_for(unit: FastCompileInput, whole: Preprocessed, recipe: HostCommand) -> PrecompiledHeader | None:
    settings, opening = unit.settings, whole.opening
    if unit.alone or not (settings.is_gcc and opening and recipe.can_be_merged):
        return None
    # Debug information would describe all of the core in every object.
    if len(whole.text) - opening.end > _MAX_OTHER_TEXT or any(re.match("-g(?!0)", w) for w in unit.arguments):
        return None
    name = hashlib.sha1(ascii([opening.digest, recipe.key()]).encode()).hexdigest()[:16]
    stem = os.path.join(settings.folder, f"core-{name}")
    if not os.path.exists(f"{stem}.json"):
        with suppress(OSError), open(f"{stem}.uses", "ab", buffering=0) as uses:
            asked = os.environ.get(PREPARE_VARIABLE) == "all"
            uses.write(b".")
            if asked or uses.tell() >= _COMPILES_BEFORE_PREPARING:
                fcntl.flock(uses, fcntl.LOCK_EX | (0 if asked else fcntl.LOCK_NB))  # others go on without it
                uses.truncate(0)
                seed = preprocess(recipe.cpp, SEED, settings)
                if (
                    seed.opening
                    and seed.opening.digest == opening.digest
                    and not os.path.exists(f"{stem}.json")
                ):
                    _prepare(unit, seed, recipe, stem)
    return _load(stem) if os.path.exists(f"{stem}.json") else None
