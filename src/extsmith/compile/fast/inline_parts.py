"""Compiles an inline object in parts. Finished parts are kept, so a build that was stopped goes on later."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from extsmith.compile.diagnostics import Completed
from extsmith.compile.fast.compatibility import HeaderDeclarations
from extsmith.compile.fast.eviction import evict
from extsmith.compile.fast.host_command import HostCommand
from extsmith.compile.fast.preprocessor import read_text, write_text
from extsmith.compile.fast.pruning.declarations import BLOCK_CLOSE, Node
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.output import pruned_text
from extsmith.compile.fast.symbols import global_symbols
from extsmith.system.files import partial_prefix, remove_at_once, replacing, write_json

UNFINISHED = "unfinished-"  # begins the name of the folder of parts
_MAX_UNFINISHED = 6
# Characters of function bodies, by whether the flags optimise. A part should take less time than a JIT load.
_PART_SIZES = {False: 150_000, True: 70_000}


def was_interrupted(done: Completed) -> bool:
    return done.returncode < 0 or b"Killed" in done.stderr or b"No space" in done.stderr


def _folder_of(stem: str) -> Path:
    return Path(stem).with_name(UNFINISHED + os.path.basename(stem))


def _prebuilt_size(node: Node) -> int:
    if node.has_prebuilt_body and node.body:
        return node.end - node.body[0]
    return sum(map(_prebuilt_size, node.members or ()))


def _headers_by_part(nodes: list[Node], part_size: float) -> list[set[str]]:
    """A header is never divided, since its functions may share a static variable."""
    sizes = Counter[str]()
    for node in nodes:
        sizes[node.file] += _prebuilt_size(node)
    parts: dict[float, set[str]] = {}
    total = 0
    for header, size in sizes.items():
        parts.setdefault(total // part_size, set()).add(header)
        total += size
    return list(parts.values())


def write_parts(
    sample: HeaderDeclarations, bodies: RemovableBodies, check: dict[str, Any], stem: str, *, scale: float
) -> None:
    """Each part defines the functions of some headers, and only declares the others, as a user's file does.

    `scale` multiplies the usual size of a part. With infinity there is only one.
    """
    nodes = [node for node in sample.nodes if node.file or node.kind <= BLOCK_CLOSE]  # not the sample's own
    parts = _headers_by_part(nodes, _PART_SIZES[bodies.optimised] * scale)
    with replacing(_folder_of(stem)) as folder:
        folder.mkdir()
        for number, headers in enumerate(parts):
            write_text(str(folder / f"{number}.text"), pruned_text(sample.text, nodes, bodies, headers))
        plan = {"parts": len(parts), "functions": sorted(bodies.chosen), "check": check}
        write_json(folder / "plan.json", plan)
    evict(os.path.dirname(stem), f"{UNFINISHED}*", _MAX_UNFINISHED)


def _compile_part(host_command: HostCommand, part: Path) -> Completed:
    """Each of the two steps keeps its result, since with nvcc both are slow."""
    source, built, done = (
        part.with_suffix(".ii"),
        part.with_suffix(".o"),
        subprocess.CompletedProcess[bytes]([], 0),
    )
    with tempfile.TemporaryDirectory(dir=part.parent.parent, prefix=partial_prefix()) as scratch:
        output = os.path.join(scratch, "sample")
        if not source.exists():
            if (
                done := host_command.write_for_the_host_compiler(read_text(str(part)), f"{output}.ii")
            ).returncode:
                return done
            os.replace(f"{output}.ii", source)
        if not built.exists():
            options = ["-w", "-ffunction-sections", "-fdata-sections", "-c", str(source), "-o", output]
            done = subprocess.run(
                [*host_command.command, *options], env=host_command.cpp.variables, capture_output=True
            )
            if not done.returncode:
                os.replace(output, built)
    return done


def _publish(parts: list[Path], stem: str, manifest: dict[str, Any]) -> None:
    """The objects stay apart, since linking them without removing sections takes as long as compiling one."""
    objects = [part.with_suffix(".o") for part in parts]
    symbols = parts[0].with_name("symbols")
    symbols.write_bytes(b"\n".join({name for file in objects for name in global_symbols(str(file))[0]}))
    files = {".symbols": symbols, ".o": objects[0]} | {f"-{file.stem}.obj": file for file in objects[1:]}
    files |= {f"-{part.stem}.ii": part.with_suffix(".ii") for part in parts}
    sizes = {end: file.replace(stem + end).stat().st_size for end, file in files.items()}
    write_json(Path(f"{stem}.json"), manifest | {"sizes": sizes})


def compile_parts(host_command: HostCommand, stem: str) -> Completed:
    """If one does not compile, the manifest records the error, so that it is not tried again."""
    folder = _folder_of(stem)
    try:
        plan = json.loads((folder / "plan.json").read_bytes())
        parts = [folder / f"{number}.text" for number in range(plan["parts"])]
        results = [_compile_part(host_command, part) for part in parts]
        if failed := next((done for done in results if done.returncode), None):
            if not was_interrupted(failed):
                write_json(Path(f"{stem}.json"), {"error": failed.stderr.decode(errors="replace")[:4000]})
            return failed
        _publish(parts, stem, plan | {"command": host_command.command})
        return results[0]
    finally:
        remove_at_once(folder)
