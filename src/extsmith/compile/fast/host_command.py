"""How a file's host code is compiled. The inline object and the precompiled header are compiled in the same way."""

from __future__ import annotations

import os
import re
import subprocess
from typing import NamedTuple

from extsmith.compile.diagnostics import Completed
from extsmith.compile.fast.preprocessor import Preprocessor, write_text
from extsmith.compile.fast.pruning.lexing import fingerprint
from extsmith.cxx.arguments import without_options

# These add code to each object as a whole, or make an object that cannot be read and merged here.
_NOT_MERGEABLE = re.compile(
    r"-f(sanitize|lto|instrument|whole-program|no-weak|no-implicit)|-(m32|mx32|p|pg|-device-c)$"
)
# Warnings and debug information. Every other flag is assumed to change the code.
_CHANGES_NO_CODE = re.compile(
    r"-(c|w|pipe|pedantic|W(?!a,).*|f(no-)?diagnostics-.*|fmessage-length=.*|fdebug-prefix-map=.*"
    r"|g(gdb)?\d?|g(dwarf|split-dwarf|z|line-tables-only).*)"
)
_COMPILER_PATH_VARIABLES = ("COMPILER_PATH", "GCC_EXEC_PREFIX")
_CUDAFE_FILE_OPTIONS = (
    *("--orig_src_file_name", "--orig_src_path_name", "--gen_c_file_name"),
    *("--stub_file_name", "--module_id_file_name"),
)


class HostCommand(NamedTuple):
    cpp: Preprocessor
    command: list[str]  # the host compiler, with the flags that can change code
    cudafe: list[str]  # with nvcc, the step between the preprocessor and the host compiler, without its files

    @classmethod
    def of(cls, cpp: Preprocessor, command: list[str], cudafe: list[str] | None = None) -> HostCommand:
        code_flags = [word for word in command if not _CHANGES_NO_CODE.fullmatch(word)]
        return cls(cpp, code_flags, without_options(cudafe or [], *_CUDAFE_FILE_OPTIONS))

    @property
    def optimisation_level(self) -> str:
        return [word for word in ("-O0", *self.command) if word.startswith("-O")][-1]

    @property
    def is_optimised(self) -> bool:
        return self.optimisation_level != "-O0"

    @property
    def can_be_merged(self) -> bool:
        return not any(map(_NOT_MERGEABLE.match, [*self.command, *self.cudafe]))

    def key(self) -> str:
        facts: list[object] = [self.command, self.cudafe]
        facts += map(self.cpp.variables.get, _COMPILER_PATH_VARIABLES)
        if self.cudafe:  # the cache folder's name covers only the host compiler
            found = os.stat(self.cudafe[0])
            facts += [found.st_size, found.st_mtime_ns]
        if any(word.endswith("=native") for word in self.command):  # other machines may share the cache
            facts.append(sorted(self.cpp.without("-D", "-U").macros_at_start().values()))
        return fingerprint(ascii(facts))

    def write_for_the_host_compiler(self, text: str, path: str) -> Completed:
        """Writes preprocessed text that has no kernels. With nvcc, it goes through cudafe++ first."""
        write_text(path, text)
        if not self.cudafe:
            return subprocess.CompletedProcess([], 0)
        generated, stub, module_id = (f"{path}.{end}" for end in ("cpp", "stub.c", "id"))
        write_text(stub, "")  # it would register the kernels
        write_text(module_id, "sample")
        files = zip(_CUDAFE_FILE_OPTIONS, ("sample.cu", "sample.cu", generated, stub, module_id), strict=True)
        command = [*self.cudafe, *(word for pair in files for word in pair), path]
        done = subprocess.run(command, env=self.cpp.variables, capture_output=True)
        if not done.returncode:
            write_text(path, self.cpp.without("-include", "-D", "-U").run(generated, "-w")[0])
        return done
