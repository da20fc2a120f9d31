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
from extsmith.compile.fast.bodies import Bodies
from extsmith.compile.fast.companion import (
    SEED,
    Companion,
    compile_companion,
    flags_for,
    load_companion,
    was_cut_short,
)
from extsmith.compile.fast.lexing import as_in_text
from extsmith.compile.fast.nodes import Node
from extsmith.compile.fast.output import written
from extsmith.compile.fast.preamble import preprocess
from extsmith.compile.fast.preprocessor import Opening, Preprocessed, Preprocessor
from extsmith.compile.fast.settings import PREPARE_VARIABLE, FastSettings
from extsmith.compile.fast.unit import Unit
from extsmith.store.files import partial_prefix, read_json, write_json

_COMMONLY_USED = re.compile(
    r"/ATen/(ops/(?!.*_(ops|native|meta)\.h)|[A-Z]\w+\.h|core/Tensor)|/c10/(util|core)/|/headeronly/|/pybind11/"
    r"|/torch/(types|library|cuda|utils|fft|linalg|special)\.h|/variable_factories\.h|/torch/nn/functional/"
)
_WRAPPERS = re.compile(r"/ATen/(ops/|core/TensorBody)")  # thousands of one-liners, which instantiate nothing
_COMPILES_BEFORE_PREPARING = 50  # which together would have saved about what it costs
_MOST_KEPT = 2  # about 500 MB each
_MOST_OTHER_TEXT = 1_500_000  # characters after the opening, which are compiled unshaken


class Core(NamedTuple):
    header: str
    companion: Companion
    levels: dict[str, int]  # how much it has of each declaration, by its place in the opening

    def text_for(self, whole: Preprocessed) -> str:
        assert whole.opening
        name = self.header.replace("\\", "\\\\").replace('"', '\\"')
        pragma = f'\n#pragma GCC pch_preprocess "{as_in_text(name)}"'
        return whole.text[: whole.opening.start] + pragma + whole.text[whole.opening.end :]

    def is_enough_for(self, whole: Preprocessed, settings: FastSettings) -> bool:
        assert whole.opening
        bodies = Bodies(settings.torch, available=self.companion.functions)
        needed = _levels(preprocessed.declarations(whole.text, settings, "host", bodies), whole.opening)
        return all(self.levels.get(place, 0) >= level for place, level in needed.items())


class _Bodies(Bodies):
    def smallest_in(self, path: str) -> int | None:
        return None if _WRAPPERS.search(path) else super().smallest_in(path)


def _levels(nodes: list[Node], opening: Opening) -> dict[str, int]:
    return {
        str(node.start - opening.start): node.level
        for node in nodes
        if node.level and node.start < opening.end
    }


def _generously(seed: Preprocessed, bodies: Bodies, settings: FastSettings) -> list[Node]:
    def is_whole(path: str) -> bool:
        return not path.startswith(bodies.folder) or bool(_COMMONLY_USED.search(path, len(bodies.folder)))

    return preprocessed.declarations(seed.text, settings, "host", bodies, is_whole)


def _precompile(text: str, command: list[str], scratch: str) -> subprocess.CompletedProcess[bytes]:
    source = os.path.join(scratch, "core.ii")
    preprocessed.write(source, text)
    header = ["-fpreprocessed", "-x", "c++-header", source, "-o", os.path.join(scratch, "core.gch")]
    return subprocess.run([*command, "-w", *header], capture_output=True)


def _prepare(unit: Unit, seed: Preprocessed, command: list[str], own_flags: list[str], stem: str) -> None:
    assert seed.opening
    settings, listing = unit.settings, {}
    tell(
        note=f"precompiling the common part of torch's headers once ({own_flags[0]}), which takes a minute or two"
    )
    provided = _Bodies(settings.torch, optimised=own_flags[0] == "-O3", are_provided=True)
    text = written(seed.text, _generously(seed, provided, settings), provided)
    with tempfile.TemporaryDirectory(dir=settings.folder, prefix=partial_prefix()) as scratch:
        with ThreadPoolExecutor(1) as pool:
            companion = pool.submit(
                compile_companion, text, provided, own_flags, f"{stem}-companion", settings
            )
            bodies = Bodies(settings.torch, available=frozenset(provided.chosen))
            nodes = [node for node in _generously(seed, bodies, settings) if node.start < seed.opening.end]
            header = _precompile(written(seed.text, nodes, bodies), command, scratch)
        if was_cut_short(header) or was_cut_short(companion.result()):
            return
        if not header.returncode and not companion.result().returncode:
            os.replace(os.path.join(scratch, "core.gch"), f"{stem}.gch")
            listing = {"size": os.path.getsize(f"{stem}.gch"), "levels": _levels(nodes, seed.opening)}
    write_json(Path(f"{stem}.json"), listing or {"error": header.stderr.decode(errors="replace")[:4000]})
    for oldest in sorted(Path(settings.folder).glob("core-*.gch"), key=os.path.getmtime)[:-_MOST_KEPT]:
        for file in oldest.parent.glob(f"{oldest.stem}*"):
            file.unlink(missing_ok=True)


def _load(stem: str) -> Core | None:
    listing = read_json(Path(f"{stem}.json")) or {}
    if "error" in listing:
        return None
    companion = load_companion(f"{stem}-companion.o")
    with suppress(OSError, KeyError):
        if companion and os.path.getsize(f"{stem}.gch") == listing["size"]:
            with suppress(OSError):
                os.utime(f"{stem}.gch")
            return Core(f"{stem}.gch", companion, listing["levels"])
    with suppress(OSError):
        os.unlink(f"{stem}.json")  # damaged, and so to be made again
    return None


def core_for(unit: Unit, cpp: Preprocessor, whole: Preprocessed, command: list[str]) -> Core | None:
    """`command` is the compiler and the flags that it compiles with, since gcc's headers fit no others."""
    settings, opening, own_flags = unit.settings, whole.opening, flags_for(unit.arguments)
    if not (settings.is_gcc and opening and own_flags) or len(whole.text) - opening.end > _MOST_OTHER_TEXT:
        return None
    if any(
        re.match(r"-g(?!0)", word) for word in command
    ):  # it would describe all of the core in every object
        return None
    # One made at -O3 serves -O2. The reverse might lower the level, since it records its options.
    flags = [
        "-O3" if word == "-O2" else word for word in command if not word.startswith(("-W", "-fdiagnostics"))
    ]
    name = hashlib.sha1(ascii([opening.digest, flags]).encode()).hexdigest()[:16]
    stem = os.path.join(settings.folder, f"core-{name}")
    if not os.path.exists(f"{stem}.json"):
        with suppress(OSError), open(f"{stem}.uses", "ab", buffering=0) as uses:
            asked = os.environ.get(PREPARE_VARIABLE) == "all"
            uses.write(b".")
            if asked or uses.tell() >= _COMPILES_BEFORE_PREPARING:
                fcntl.flock(uses, fcntl.LOCK_EX | (0 if asked else fcntl.LOCK_NB))  # others go on without it
                uses.truncate(0)
                seed = preprocess(cpp, SEED, settings)
                if (
                    seed.opening
                    and seed.opening.digest == opening.digest
                    and not os.path.exists(f"{stem}.json")
                ):
                    _prepare(unit, seed, flags, own_flags, stem)
    return _load(stem) if os.path.exists(f"{stem}.json") else None
