"""Makes one folder of links that works as CUDA_HOME, whatever the toolkit's own layout.

What the toolkit lacks comes from the NVIDIA packages that torch depends on.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from extsmith.model.environment import Toolkit, Torch
from extsmith.model.toolchain import Toolchain
from extsmith.system.disk_space import check_disk_space
from extsmith.system.processes import ask
from extsmith.toolchain.links import link_libraries, link_missing

_SYSTEM_INCLUDE = Path("/usr/include")
_CUDA_LIBRARY = re.compile(r"lib(cu(?!ps|rl|rses|tee)|nv|npp|nccl)")  # Debian mixes them with other libraries
_CUDA_PROGRAM = re.compile(r"nv|cu(da|obj|\+)|ptxas|fatbinary|bin2c|crt|__nvcc")  # conda's bin has others too
_STUB_ERROR = 34  # CUDA_ERROR_STUB_LIBRARY


def extra_folders(toolchain: Toolchain, torch: Torch, kind: str) -> list[Path]:
    """The "include" or "lib" folders that are not the toolkit's own."""
    from_torch = torch.cuda_include_dirs if kind == "include" else torch.cuda_library_dirs
    return [*from_torch, *(path for folder in toolchain.cuda_libraries if (path := folder / kind).is_dir())]


def make_cuda_home(home: Path, toolchain: Toolchain, toolkit: Toolkit, torch: Torch) -> None:
    """The compiler wrapper `home`/bin/nvcc must already exist."""
    assert toolkit.bin_dir and toolkit.include_dir and toolchain.compiler.c_path
    link_missing(home / "bin", (path for path in toolkit.bin_dir.iterdir() if _CUDA_PROGRAM.match(path.name)))
    link_missing(
        home, (path for name in ("nvvm", "extras") if (path := toolkit.bin_dir.parent / name).exists())
    )
    if toolkit.include_dir == _SYSTEM_INCLUDE:
        link_missing(home / "include", _SYSTEM_INCLUDE.glob("cu*.h"))
    else:
        link_missing(home / "include", toolkit.include_dir.iterdir())
    for folder in extra_folders(toolchain, torch, "include"):
        own = toolkit.include_dir
        link_missing(home / "include", (path for path in folder.iterdir() if not (own / path.name).exists()))
    # torch's copies first: they are the ones that will be loaded.
    libraries = home / "lib64"
    for folder in (*extra_folders(toolchain, torch, "lib"), *toolkit.library_dirs):
        files = sorted(path for path in folder.iterdir() if _CUDA_LIBRARY.match(path.name) and path.is_file())
        link_libraries(libraries, files)
    (home / "lib").symlink_to("lib64")
    _driver_stub(libraries / "stubs", toolchain.compiler.c_path, toolkit.include_dir / "cuda.h", toolkit)


def _driver_stub(stubs: Path, driver: Path, header: Path, toolkit: Toolkit) -> None:
    """A libcuda to link with, and to load against where there is no driver."""
    stubs.mkdir()
    shipped = (path for folder in toolkit.library_dirs if (path := folder / "stubs" / "libcuda.so").is_file())
    if stub := next(shipped, None):
        (stubs / "libcuda.so").symlink_to(stub)
    else:
        text = header.read_text(errors="replace") if header.is_file() else ""
        names = set(re.findall(r"\bcu[A-Z]\w+", text))
        names |= {name + stream for name in names for stream in ("_ptds", "_ptsz")}
        aliases = "".join(f'int {name}(void) __attribute__((alias("stub")));\n' for name in sorted(names))
        output = stubs / "libcuda.so"
        made = ask(
            [driver, "-x", "c", "-", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", output],
            stdin=f"static int stub(void) {{ return {_STUB_ERROR}; }}\n{aliases}",
            variables={**os.environ, "PATH": os.pathsep.join([str(driver.parent), *os.get_exec_path()])},
            timeout=60,
        )
        if not made.ok:  # a full disk must not leave a cache entry without the stub
            check_disk_space(stubs, said=made.errors)
    (stubs / "libcuda.so.1").symlink_to("libcuda.so")
