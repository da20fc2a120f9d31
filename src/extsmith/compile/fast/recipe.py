"""How a file's host code is compiled. Whatever is prebuilt for it is made in exactly the same way."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from typing import NamedTuple

from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.code_flags import code_flags, level_of
from extsmith.compile.fast.preprocessor import Preprocessor
from extsmith.compile.flags import take_option

# These put something in each object as a whole, or make one that cannot be read and merged here.
_NOT_MERGEABLE = re.compile(
    r"-f(sanitize|lto|instrument|whole-program|no-weak|no-implicit)|-(m32|mx32|p|pg|-device-c)$"
)
_CHOOSE_THE_COMPILER = ("COMPILER_PATH", "GCC_EXEC_PREFIX")
_FILES_OF_CUDAFE = (
    *("--orig_src_file_name", "--orig_src_path_name", "--gen_c_file_name"),
    *("--stub_file_name", "--module_id_file_name"),
)


class HostCommand(NamedTuple):
    cpp: Preprocessor
    command: list[str]  # the host compiler, with the flags that can change code
    cudafe: list[str]  # with nvcc, the step that comes between the two, less its files

    @classmethod
    def of(cls, cpp: Preprocessor, command: list[str], cudafe: list[str] | None = None) -> HostCommand:
        return cls(cpp, code_flags(command), take_option(cudafe or [], _FILES_OF_CUDAFE)[0])

    @property
    def is_optimised(self) -> bool:
        return level_of(self.command) != "-O0"

    @property
    def can_be_merged(self) -> bool:
        return not any(map(_NOT_MERGEABLE.match, [*self.command, *self.cudafe]))

    def key(self) -> str:
        facts: list[object] = [self.command, self.cudafe, *map(self.cpp.variables.get, _CHOOSE_THE_COMPILER)]
        if self.cudafe:  # the cache's folder is named for the host compiler alone
            found = os.stat(self.cudafe[0])
            facts += [found.st_size, found.st_mtime_ns]
        if any(word.endswith("=native") for word in self.command):  # other machines may share the cache
            facts.append(sorted(self.cpp.without("-D", "-U").macros_at_start().values()))
        return hashlib.sha1(ascii(facts).encode()).hexdigest()[:16]

    def write_for_the_host_compiler(self, text: str, path: str) -> subprocess.CompletedProcess[bytes]:
        """Preprocessed text that has no kernels. With nvcc, it goes through nvcc's front end first."""
        preprocessed.write(path, text)
        if not self.cudafe:
            return subprocess.CompletedProcess([], 0)
        made, stub, module_id = (f"{path}.{end}" for end in ("cpp", "stub.c", "id"))
        preprocessed.write(stub, "")  # it would register the kernels
        preprocessed.write(module_id, "seed")
        files = zip(_FILES_OF_CUDAFE, ("seed.cu", "seed.cu", made, stub, module_id), strict=True)
        command = [*self.cudafe, *(word for pair in files for word in pair), path]
        done = subprocess.run(command, env=self.cpp.variables, capture_output=True)
        if not done.returncode:
            preprocessed.write(path, self.cpp.without("-include", "-D", "-U").run(made, "-w")[0])
        return done
