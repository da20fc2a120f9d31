"""Makes a kit: decides what its shims will do, and writes them."""

from __future__ import annotations

import functools
import os
import platform
import shlex
import shutil
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import extsmith
from extsmith.compile.fast.settings import FastSettings
from extsmith.compile.shim import FAST_PROGRAM, ShimSettings
from extsmith.guest.jit.seals import SEAL, seal
from extsmith.judge.machine.objections import known_archs
from extsmith.knowledge import versions
from extsmith.machine.discover import KIT_FILE, named_command
from extsmith.model.environment import Compiler, Environment, Toolkit
from extsmith.model.toolchain import Toolchain
from extsmith.store.cache import CACHE_FORMAT, Cache
from extsmith.store.files import digest_of, file_digest, remove, write_json
from extsmith.store.settings import Settings
from extsmith.toolchain.cuda_home import make_cuda_home
from extsmith.toolchain.kit import HIP_CLANG, Kit, identity, is_kit_entry, torch_identity
from extsmith.toolchain.rocm_home import hip_settings, host_library_flags, make_rocm_home, surround_clang

_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_SHIM_NAMES = {"cc": ("gcc", "cc"), "cxx": ("g++", "c++")}
_START_SHIM = "import sys; sys.path.append(sys.argv.pop(1)); from extsmith.compile.{} import main; main()"
_HIP_KIT_FILE = "kit-hip.json"


def _conda_prefix(compiler: Compiler) -> Path | None:
    """Of a conda compiler, which has a sysroot of its own and so sees nothing in /usr."""
    assert compiler.path
    real = compiler.path.resolve()
    return real.parent.parent if "-conda" in real.name else None


def _flags(kit: Kit) -> tuple[list[str], list[str]]:
    """For the host compiler and for the linker."""
    toolchain, host, link = kit.toolchain, [], []
    if toolchain.python_headers:
        host.append(f"-isystem{toolchain.python_headers}")
    if prefix := _conda_prefix(toolchain.compiler):
        # Last in the search, for the system's libraries and Debian's pyconfig.h.
        multiarch = f"{platform.machine()}-linux-gnu"
        includes = (prefix / "include", Path("/usr/include"), Path("/usr/include", multiarch))
        host += [f"-idirafter{folder}" for folder in includes if folder.is_dir()]
        link += [
            f"-Wl,-L{folder}" for folder in (f"/usr/lib/{multiarch}", "/usr/lib64") if os.path.isdir(folder)
        ]
    if toolchain.static_libstdcxx:
        # Hidden, or its symbols would mix with those of the older libstdc++ that torch has loaded.
        link += ["-static-libstdc++", "-Wl,--exclude-libs=libstdc++.a"]
    if kit.cuda_home:
        link += [f"-Wl,-L{kit.cuda_home / name}" for name in ("lib64", "lib64/stubs")]
    if kit.rocm_home:
        link.append(f"-Wl,-L{kit.rocm_home / 'lib'}")
    return host, link


def _nvcc(toolkit: Toolkit) -> str:
    """The user's wrapper script, which may add flags, or else the real one. nvcc does not work through a link."""
    assert toolkit.bin_dir
    real = toolkit.bin_dir / "nvcc"
    return str(toolkit.path if toolkit.path and toolkit.path.resolve() != real.resolve() else real)


def _shim_settings(kit: Kit, cache: Cache, settings: Settings, source_standard: int | None) -> ShimSettings:
    toolchain, compiler, toolkit = kit.toolchain, kit.toolchain.compiler, kit.toolchain.toolkit
    named = compiler.origin in ("CXX", "CC")
    commands = {
        "cc": [str(compiler.c_path), *(named_command("CC")[1:] if named else [])],
        "cxx": [str(compiler.path), *(named_command("CXX")[1:] if named else [])],
    }
    if toolkit and toolkit.bin_dir:
        commands["nvcc"] = [
            _nvcc(toolkit),
            *(named_command("CUDACXX")[1:] if toolkit.origin == "CUDACXX" else []),
        ]
    host_flags, link_flags = _flags(kit)
    compilers = digest_of([identity(toolchain.compiler), identity(toolchain.gpu_compiler), own_code()])
    return ShimSettings(
        commands=commands,
        shim_folders=list(map(str, kit.shim_folders)),
        standard=max(filter(None, (toolchain.standard, source_standard)), default=None),
        standard_everywhere=source_standard is not None,
        archs=list(map(str, toolchain.archs)),
        arch_source=toolchain.arch_source,
        known_archs=list(map(str, known_archs(toolkit))) if toolkit else [],
        host_flags=host_flags,
        gpu_headers=str(kit.gpu_home / "include") if kit.gpu_home else None,
        link_flags=link_flags,
        fast=None if settings.plain else str(kit.folder / "fast"),
        objects=None if settings.audit or settings.no_object_cache else str(cache.root / "objects"),
        release=extsmith.__version__,
        identity="" if settings.audit else compilers,
        nvcc_standard=_nvcc_standard(kit),
        nvcc_takes_md=not (toolkit and toolkit.version) or versions.nvcc_takes_md(toolkit.version),
    )


def _nvcc_standard(kit: Kit) -> list[int] | None:
    """The chooser has seen to it that nvcc knows the standard that is needed. torch may pass a later one."""
    toolkit, passed = kit.toolchain.toolkit, kit.torch.passed_standard
    release = versions.cuda_release(toolkit.version) if toolkit and toolkit.version else None
    return [passed, release.standard] if release and passed and passed > release.standard else None


def _fast_settings(kit: Kit, machine: Environment, cache: Cache, settings: Settings) -> FastSettings:
    toolchain, toolkit, torch = kit.toolchain, kit.toolchain.toolkit, kit.torch
    folders = [torch.root, machine.python.include_dir, *torch.cuda_include_dirs]
    folders += (
        [kit.cuda_home, toolkit.include_dir, toolkit.bin_dir and toolkit.bin_dir.parent] if toolkit else []
    )
    folders += [kit.rocm_home] if kit.rocm_home else []
    name = digest_of(
        [own_code("compile/fast"), identity(toolchain.compiler), torch_identity(torch), sys.version_info[:2]]
    )
    return FastSettings(
        folder=str(cache.use("fast", name)),
        torch=str(torch.root),
        library_folders=[str(folder) for folder in folders if folder],
        cxx=str(toolchain.compiler.path),
        is_gcc=toolchain.compiler.name == "gcc",
        python_include=str(machine.python.include_dir),
        host_flags=_flags(kit)[0],
        nvcc=_nvcc(toolkit) if toolkit and toolkit.bin_dir else None,
        audit=settings.audit,
    )


def _hip_document(kit: Kit, of_host: ShimSettings) -> dict[str, Any]:
    """The settings of hipcc's shim, which takes no shortcut."""
    hip = kit.toolchain.hip
    assert hip and hip.bin_dir
    headers, libraries = host_library_flags(kit.toolchain.compiler)
    commands = {"hipcc": [str(hip.bin_dir / "hipcc")], "hip-clang": [str(hip.clang_path)]}
    shim = replace(
        of_host,
        commands=commands,
        host_flags=headers + of_host.host_flags,
        link_flags=libraries + of_host.link_flags,
        fast=None,
    )
    return {"format": CACHE_FORMAT, "shim": asdict(shim), "hip": asdict(hip_settings(hip, kit.toolchain.gfx))}


@functools.cache
def own_code(package: str = "compile") -> object:
    """Changes when the shims' code does, so that nothing they have stored outlives it."""
    own = Path(extsmith.__file__).parent
    files = [*sorted((own / package).rglob("*")), own / "guest/jit/inputs.py"]
    return [extsmith.__version__, [file_digest(file) for file in files if file.suffix in (".py", ".cpp")]]


def _write_shim(path: Path, role: str, kit: Kit, module: str = "shim") -> None:
    package_parent = Path(extsmith.__file__).parent.parent
    command = [
        sys.executable,
        "-I",
        "-S",
        "-c",
        _START_SHIM.format(module),
        package_parent,
        kit.folder / (_HIP_KIT_FILE if module == "hip" else KIT_FILE),
        role,
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n'))
    path.chmod(0o755)


def _tool_links(toolchain: Toolchain) -> dict[str, Path]:
    """The build tools, and the compiler's binutils where PATH has none."""
    assert toolchain.compiler.path
    links = {tool.name: tool.path for tool in toolchain.tools if tool.path}
    driver, path = toolchain.compiler.path, [e for e in os.get_exec_path() if not is_kit_entry(Path(e))]
    prefix = driver.name.rpartition("-gnu-")[0]
    for name in _BINUTILS:
        own = driver.with_name(f"{prefix}-gnu-{name}")
        beside = shutil.which(name, path=os.pathsep.join([str(driver.parent), "/usr/bin"]))
        if not shutil.which(name, path=os.pathsep.join(path)) and (own.exists() or beside):
            links[name] = own if own.exists() else Path(beside or "")
    return links


def make_kit(
    toolchain: Toolchain,
    machine: Environment,
    cache: Cache,
    settings: Settings,
    source_standard: int | None = None,
) -> Kit:
    """`source_standard` is a C++ standard that every file is to get, whatever its build asks for."""
    torch = machine.torch
    assert torch
    links = _tool_links(toolchain)

    def document(kit: Kit) -> dict[str, Any]:
        shim, fast = (
            _shim_settings(kit, cache, settings, source_standard),
            _fast_settings(kit, machine, cache, settings),
        )
        return {"format": CACHE_FORMAT, "shim": asdict(shim), "fast": fast._asdict()}

    template = document(Kit(Path("/kit"), toolchain, torch))
    makers = [extsmith.__file__, sys.executable, SEAL]
    parts = [identity(toolchain.compiler), identity(toolchain.gpu_compiler), toolchain.cuda_libraries]
    parts += [asdict(hip_settings(toolchain.hip, toolchain.gfx))] if toolchain.hip else []
    name = digest_of(
        [makers, parts, template, links, torch.root, torch_identity(torch), torch.cuda_library_dirs]
    )
    kit = Kit(cache.use("kits", name), toolchain, torch)
    with cache.writing(kit.folder):
        if not cache.is_whole(kit.folder):
            _fill(kit, links, document(kit))
    return kit


def _fill(kit: Kit, links: dict[str, Path], document: dict[str, Any]) -> None:
    remove(kit.folder)
    for role, names in _SHIM_NAMES.items():
        for name in names:
            _write_shim(kit.folder / "bin" / name, role, kit)
    _write_shim(kit.folder / "fast" / FAST_PROGRAM, "compile", kit, "fast.main")
    (kit.folder / "tools").mkdir()
    for name, target in links.items():
        (kit.folder / "tools" / name).symlink_to(target)
    if kit.cuda_home and kit.toolchain.toolkit:
        _write_shim(kit.cuda_home / "bin" / "nvcc", "nvcc", kit)
        make_cuda_home(kit.cuda_home, kit.toolchain, kit.toolchain.toolkit, kit.torch)
    if kit.rocm_home and kit.toolchain.hip:
        _write_shim(kit.rocm_home / "bin" / "hipcc", "hipcc", kit, "hip")
        _write_shim(kit.folder / HIP_CLANG, "hip-clang", kit, "hip")
        make_rocm_home(kit.rocm_home, kit.toolchain.hip)
        surround_clang(kit.folder / HIP_CLANG, kit.toolchain.hip)
        write_json(kit.folder / _HIP_KIT_FILE, _hip_document(kit, ShimSettings(**document["shim"])))
    write_json(kit.folder / KIT_FILE, document)
    seal(kit.folder)
