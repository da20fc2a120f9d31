"""A precompiled header with the parts of torch/extension.h that files commonly reach.

Precompiling the whole header saves little, since gcc instantiates what its function bodies need again in every
file. So this header is pruned too, though less than a single file is, and has an inline object of its own. A file
may use it if it has every declaration that the file reaches.
"""

from __future__ import annotations

import fcntl
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.diagnostics import Completed
from extsmith.compile.events import emit_event
from extsmith.compile.fast.compatibility import check_record
from extsmith.compile.fast.eviction import evict, latest_first
from extsmith.compile.fast.host_command import HostCommand
from extsmith.compile.fast.inline_object import (
    SAMPLE_SOURCE,
    InlineObject,
    header_declarations,
    load_inline_object,
    suits_own_code,
)
from extsmith.compile.fast.inline_parts import compile_parts, was_interrupted, write_parts
from extsmith.compile.fast.prefix_cache import preprocess
from extsmith.compile.fast.preprocessor import PrefixSpan, Preprocessed, read_text, write_text
from extsmith.compile.fast.pruning.declarations import Node
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.lexing import fingerprint, path_as_latin1
from extsmith.compile.fast.pruning.output import pruned_text
from extsmith.compile.fast.pruning.prune import mark_with_cache
from extsmith.compile.fast.pruning.result_cache import ResultCache
from extsmith.compile.fast.requests import PrepareRequest
from extsmith.compile.fast.settings import INTERACTIVE_VARIABLE, PREPARE_VARIABLE, FastSettings
from extsmith.compile.fast.unit import FastCompileInput
from extsmith.system.files import partial_prefix, read_json, write_json

_COMMONLY_USED = re.compile(
    r"/ATen/(ops/(?!.*_(ops|native|meta)\.h)|[A-Z]\w+\.h|core/Tensor)|/c10/(util|core)/|/headeronly/|/pybind11/"
    r"|/torch/(types|library|cuda|utils|fft|linalg|special)\.h|/variable_factories\.h|/torch/nn/functional/"
)
_COMPILES_BEFORE_PREPARING = 50  # it costs about as much time as this many compiles save
_LOADS_BEFORE_REQUESTING = 2  # nobody waits for it in the background
_PART_SCALE = (
    3  # larger parts of its inline object take more memory than torch's compile, and smaller ones more time
)
_MAX_ENTRIES = 4  # about 450 MB each
_MAX_OTHER_TEXT = 1_500_000  # characters after the prefix, which are compiled without pruning


class PrecompiledHeader(NamedTuple):
    stem: str  # the path, without a suffix, of the header (.gch), its source (.ii) and its manifest (.json)
    inline_object: InlineObject
    levels: dict[str, int]  # the `level` of each declaration in it, by its offset in the prefix

    def text_for(self, preprocessed: Preprocessed) -> str:
        name = self.stem.replace("\\", "\\\\").replace('"', '\\"')
        return _with_prefix_replaced(f'#pragma GCC pch_preprocess "{path_as_latin1(name)}.gch"', preprocessed)

    def full_text_for(self, preprocessed: Preprocessed) -> str:
        """With the header's source instead, for the audit, whose flags cannot use the precompiled form."""
        return _with_prefix_replaced(read_text(f"{self.stem}.ii"), preprocessed)

    def is_enough_for(self, preprocessed: Preprocessed, settings: FastSettings) -> bool:
        assert preprocessed.prefix
        cache = ResultCache(preprocessed, settings, self.stem)
        if cache.find() and suits_own_code(self.inline_object, cache, settings):
            return True
        bodies = RemovableBodies(settings.torch, available=self.inline_object.functions)
        nodes = mark_with_cache(preprocessed.text, settings, "host", bodies)
        needed = _levels(nodes, preprocessed.prefix)
        if any(self.levels.get(offset, 0) < level for offset, level in needed.items()):
            return False
        if self.inline_object.check.first_conflict(header_declarations(preprocessed, nodes, settings)):
            return False
        cache.store(nodes, bodies)
        return True


def _with_prefix_replaced(text: str, preprocessed: Preprocessed) -> str:
    assert preprocessed.prefix
    return f"{preprocessed.text[: preprocessed.prefix.start]}\n{text}{preprocessed.text[preprocessed.prefix.end :]}"


def _levels(nodes: list[Node], prefix: PrefixSpan) -> dict[str, int]:
    return {
        str(node.start - prefix.start): node.level for node in nodes if node.level and node.start < prefix.end
    }


def _mark_commonly_used(sample: Preprocessed, bodies: RemovableBodies, settings: FastSettings) -> list[Node]:
    def keeps_all_of(path: str) -> bool:
        return not path.startswith(bodies.folder) or bool(_COMMONLY_USED.search(path, len(bodies.folder)))

    return mark_with_cache(sample.text, settings, "host", bodies, keeps_all_of)


def _precompile(text: str, command: list[str], scratch: str) -> Completed:
    source = os.path.join(scratch, "pch.ii")
    write_text(source, text)
    header = ["-fpreprocessed", "-x", "c++-header", source, "-o", os.path.join(scratch, "pch.gch")]
    return subprocess.run([*command, "-w", *header], capture_output=True)


def _stem_for(prefix: PrefixSpan, host_command: HostCommand, settings: FastSettings) -> str:
    return os.path.join(settings.folder, f"pch-{fingerprint(prefix.digest, host_command.key())}")


def prepare_pch(
    host_command: HostCommand, stem: str, settings: FastSettings, *, in_background: bool = False
) -> None:
    """Only if the sample has the prefix that `stem` is for. The caller holds the lock.

    In the background it takes less memory: the inline object is compiled in parts, and before the header.
    """
    sample, manifest = preprocess(host_command.cpp, SAMPLE_SOURCE, settings), {}
    if (
        not sample.prefix
        or _stem_for(sample.prefix, host_command, settings) != stem
        or os.path.exists(f"{stem}.json")
    ):
        return
    level = host_command.optimisation_level
    emit_event(
        note=f"precompiling the common part of torch's headers once ({level}), which takes a minute or two"
    )
    provided = RemovableBodies(settings.torch, optimised=host_command.is_optimised, is_provider=True)
    nodes = _mark_commonly_used(sample, provided, settings)
    declarations = header_declarations(sample, nodes, settings)
    write_parts(
        declarations,
        provided,
        check_record(declarations, provided),
        f"{stem}-inline",
        scale=_PART_SCALE if in_background else float("inf"),
    )
    with tempfile.TemporaryDirectory(dir=settings.folder, prefix=partial_prefix()) as scratch:
        with ThreadPoolExecutor(1) as pool:
            inline_object = pool.submit(compile_parts, host_command, f"{stem}-inline")
            if in_background:
                inline_object.result()
            bodies = RemovableBodies(settings.torch, available=frozenset(provided.chosen))
            nodes = _mark_commonly_used(sample, bodies, settings)
            nodes = [node for node in nodes if node.start < sample.prefix.end]
            header = _precompile(pruned_text(sample.text, nodes, bodies), host_command.command, scratch)
        if was_interrupted(header) or was_interrupted(inline_object.result()):
            return
        if not header.returncode and not inline_object.result().returncode:
            for end in (".ii", ".gch"):
                os.replace(os.path.join(scratch, f"pch{end}"), stem + end)
            manifest = {"size": os.path.getsize(f"{stem}.gch"), "levels": _levels(nodes, sample.prefix)}
    write_json(Path(f"{stem}.json"), manifest or {"error": header.stderr.decode(errors="replace")[:4000]})
    evict(settings.folder, "pch-*.gch", _MAX_ENTRIES)


def _load(stem: str) -> PrecompiledHeader | None:
    manifest = read_json(Path(f"{stem}.json")) or {}
    if "error" in manifest:
        return None
    inline_object = load_inline_object(f"{stem}-inline")
    with suppress(OSError, KeyError):
        if inline_object and os.path.getsize(f"{stem}.gch") == manifest["size"]:
            with suppress(OSError):
                os.utime(f"{stem}.gch")
            return PrecompiledHeader(stem, inline_object, manifest["levels"])
    with suppress(OSError):
        os.unlink(f"{stem}.json")  # damaged, so it will be built again
    return None


def pch_for(
    unit: FastCompileInput, preprocessed: Preprocessed, host_command: HostCommand
) -> PrecompiledHeader | None:
    settings, prefix = unit.settings, preprocessed.prefix
    if unit.without_prebuilt or not (settings.is_gcc and prefix and host_command.can_be_merged):
        return None
    # Debug information would describe the whole precompiled header in every object.
    has_debug_information = any(re.match("-g(?!0)", word) for word in unit.arguments)
    if has_debug_information or len(preprocessed.text) - prefix.end > _MAX_OTHER_TEXT:
        return None
    stem = _stem_for(prefix, host_command, settings)
    if not os.path.exists(f"{stem}.json"):
        with suppress(OSError), open(f"{stem}.uses", "ab", buffering=0) as uses:
            asked = os.environ.get(PREPARE_VARIABLE) == "all"
            uses.write(b".")
            in_background = INTERACTIVE_VARIABLE in os.environ and not asked
            has_room = len(latest_first(settings.folder, "pch-*.gch")) < _MAX_ENTRIES
            due = _LOADS_BEFORE_REQUESTING if in_background and has_room else _COMPILES_BEFORE_PREPARING
            if asked or uses.tell() >= due:
                fcntl.flock(uses, fcntl.LOCK_EX | (0 if asked else fcntl.LOCK_NB))  # others do not wait
                uses.truncate(0)
                if in_background:
                    PrepareRequest("pch", stem, host_command, settings).write()
                else:
                    prepare_pch(host_command, stem, settings)
    return _load(stem) if os.path.exists(f"{stem}.json") else None
