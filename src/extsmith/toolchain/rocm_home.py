"""Makes one folder of links that works as ROCM_HOME, and works out how hipcc is to be called."""

from __future__ import annotations

import os
import re
from pathlib import Path

from extsmith.compile.hip import HipSettings
from extsmith.knowledge.files import table
from extsmith.model.environment import Compiler, Hip
from extsmith.model.version import dotted
from extsmith.system.processes import ask
from extsmith.toolchain.links import link_libraries, link_missing

# A Linux distribution or a conda environment mixes ROCm's files with others.
_ROCM_FILE = re.compile(r"(lib)?(hip|roc|amd|hsa|rccl|miopen|thrust$|ck(_tile)?$|half$)", re.IGNORECASE)


def make_rocm_home(home: Path, hip: Hip) -> None:
    """The compiler wrapper `home`/bin/hipcc must already exist."""
    assert hip.root and hip.bin_dir and hip.include_dir
    is_shared = (hip.root / "conda-meta").is_dir() or hip.root in (Path("/usr"), Path("/usr/local"))

    def own(folder: Path) -> list[Path]:
        return [path for path in sorted(folder.iterdir()) if not is_shared or _ROCM_FILE.match(path.name)]

    # Linking all of bin would put ROCm's clang and other programs first on PATH.
    link_missing(home / "bin", (path for path in hip.bin_dir.iterdir() if _ROCM_FILE.match(path.name)))
    link_missing(home / "include", own(hip.include_dir))
    for folder in hip.library_dirs:
        link_libraries(home / "lib", own(folder))
        link_missing(home / "lib", folder.glob("cmake"))
    link_missing(home, own(hip.root))


def link_clang_tools(wrapper: Path, hip: Hip) -> None:
    """CMake and ROCm's CMake files look beside the compiler for its tools and its runtime library."""
    if hip.clang_path:
        real = hip.clang_path.resolve()
        link_missing(wrapper.parent, real.parent.iterdir())
        link_missing(wrapper.parent.parent, real.parent.parent.glob("lib*"))


def hip_settings(hip: Hip, targets: tuple[str, ...]) -> HipSettings:
    # hipcc asks the driver for a target even for --version, and crashes if there is no GPU.
    variables = dict(hip.variables) | {"HCC_AMDGPU_TARGET": ",".join(targets)}
    flags = [f"--hip-version={dotted(hip.version)}"] if hip.version else []
    flags += [f"--hip-device-lib-path={hip.device_libraries}"] if hip.device_libraries else []
    return HipSettings(
        targets=list(targets),
        variables=variables,
        clang_flags=flags,
        generic=table("binaries")["generic_gfx"],
        **table("rocm")["nvcc_options"],
    )


def host_library_flags(compiler: Compiler) -> tuple[list[str], list[str]]:
    """The compile and link flags that make ROCm's clang use this compiler's C++ library.

    By default it uses that of the newest gcc in /usr, which may be too old or have no C++ headers at all.
    """
    assert compiler.path
    plain = {**os.environ, "LC_ALL": "C", "CPATH": "", "CPLUS_INCLUDE_PATH": ""}
    search = ask([compiler.path, "-x", "c++", "-E", "-v", "-"], variables=plain).errors
    listed = search.partition("<...> search starts here:")[2].partition("End of search list")[0]
    folders = [os.path.realpath(line.strip()) for line in listed.splitlines() if "/c++" in line]
    files = [
        ask([compiler.path, f"-print-file-name={name}"]).output.strip()
        for name in ("crtbeginS.o", "libstdc++.so", "libgcc_s.so")
    ]
    holding = dict.fromkeys(os.path.realpath(os.path.dirname(file)) for file in files if os.path.isabs(file))
    return (
        [f"-stdlib++-isystem{folder}" for folder in folders],
        [f"-{option}{folder}" for folder in holding for option in "BL"],
    )
