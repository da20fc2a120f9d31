"""Runs cicc and ptxas for one GPU architecture, and caches what they make from a text.

So a build that adds an architecture compiles only that one.
"""

from __future__ import annotations

import os
import re
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

from extsmith.compile.commands import uses_other_files
from extsmith.compile.diagnostics import Completed
from extsmith.compile.fast.eviction import evict
from extsmith.compile.fast.kernel_split import run_cicc, run_ptxas
from extsmith.compile.fast.nvcc_steps import NvccPasses, described, fatbin_name_in, input_of, stub_of
from extsmith.compile.fast.preprocessor import read_text, write_text
from extsmith.compile.fast.pruning.lexing import fingerprint
from extsmith.compile.fast.pruning.stored import load_value, store_value
from extsmith.compile.fast.stubs import without_library_constants
from extsmith.compile.fast.unit import FastCompileInput, run_step
from extsmith.compile.nvcc_plan import Step
from extsmith.compile.objects import is_caching_off

_MAX_ENTRIES = 500  # most are below 1 MB
_NOT_NEEDED_LATER = (".ii", ".module_id", ".gpu", ".cudafe1.c")
# Thrust and CUB name an inline namespace after all the architectures of the compile.
_ARCHITECTURE_LIST = re.compile(r"_SM_\d+(?:_\d+)*(?=(?:_NS)?\b)")


class _DeviceCache:
    def __init__(self, unit: FastCompileInput, plan: NvccPasses, nvcc_pass: list[Step], text: str) -> None:
        steps = nvcc_pass[1:]
        paths = dict.fromkeys(word for step in steps for word in step if word.startswith(unit.scratch))
        self._outputs = [Path(path) for path in paths if not path.endswith(_NOT_NEEDED_LATER)]
        self._stub = Path(stub_of(nvcc_pass))
        # The stub holds these temporary names.
        self._names = [bytes(self._stub), os.fsencode(fatbin_name_in(nvcc_pass))]
        self._lists = sorted(set(_ARCHITECTURE_LIST.findall(text)))
        general = _ARCHITECTURE_LIST.sub("_SM_", text) if len(self._lists) == 1 else text
        stem = Path(unit.settings.folder, "device", fingerprint(described(plan, steps), general))
        self._for_any_list = Path(f"{stem}-any")
        self._for_this_list = Path(f"{stem}-{fingerprint(*self._lists)}")

    def restore(self) -> bytes | None:
        """Writes the outputs and returns the warnings, if there is an entry."""
        for entry in (self._for_any_list, self._for_this_list):
            if stored := load_value(entry):
                contents, names, messages = stored
                for path, content in zip(self._outputs, map(zlib.decompress, contents), strict=True):
                    for old, new in zip(names, self._names, strict=True) if path == self._stub else ():
                        content = content.replace(old, new)
                    path.write_bytes(content)
                with suppress(OSError):
                    os.utime(entry)
                return bytes(messages)
        return None

    def store(self, messages: bytes) -> None:
        contents = [path.read_bytes() for path in self._outputs]
        # Only a cubin shows every name as plain text.
        is_readable = {path.suffix for path in self._outputs} == {".c", ".ptx", ".cubin"}
        has_list = any(name.encode() in content for name in self._lists for content in contents)
        entry = self._for_any_list if is_readable and not has_list else self._for_this_list
        store_value(entry, ([zlib.compress(content, 1) for content in contents], self._names, messages))
        evict(entry.parent, "*-*", _MAX_ENTRIES)


def _run_steps(unit: FastCompileInput, plan: NvccPasses, nvcc_pass: list[Step], users_code: str) -> Completed:
    done = run_cicc(unit, nvcc_pass, plan.variables)
    if not done.returncode:
        stub = stub_of(nvcc_pass)
        write_text(stub, without_library_constants(read_text(stub), users_code))
    for step in nvcc_pass[2:]:
        if done.returncode:
            break
        messages, ptx = done.stderr, [word for word in step if word.endswith(".ptx")]
        is_ptxas = step in plan.ptxas_steps and ptx
        done = run_ptxas(step, ptx[0], plan.variables) if is_ptxas else run_step(step, plan.variables)
        done.stderr = messages + done.stderr
    return done


def run_device_pass(
    unit: FastCompileInput, plan: NvccPasses, nvcc_pass: list[Step], text: str, users_code: str
) -> Completed:
    write_text(input_of(nvcc_pass), text)
    if is_caching_off() or uses_other_files([word for step in nvcc_pass[1:] for word in step]):
        return _run_steps(unit, plan, nvcc_pass, users_code)
    cache = _DeviceCache(unit, plan, nvcc_pass, text)
    if (messages := cache.restore()) is not None:
        return subprocess.CompletedProcess(nvcc_pass[-1], 0, None, messages)
    if not (done := _run_steps(unit, plan, nvcc_pass, users_code)).returncode:
        cache.store(done.stderr)
    return done
