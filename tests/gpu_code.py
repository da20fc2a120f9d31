"""Fat binaries and offload bundles with no code in them. tests/real compares the readers with the real tools."""

import struct
import sys
import zlib

from extsmith.model.arch import Arch


def container(*names, ptx=(8, 0), flags=0):
    entries = b""
    for name in names:
        arch, is_ptx = Arch.parse(name), name.startswith("compute")
        bits = flags | {"": 0, "a": 0x100000, "f": 0x200000}[arch.suffix]
        fields = (1 if is_ptx else 2, 64, 8, ptx[1], ptx[0], arch.major * 10 + arch.minor, bits)
        entries += struct.pack("<H2xIQ8xHHI8xQ16x", *fields) + bytes(8)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def bundle(*targets):
    names = [
        b"host-x86_64-unknown-linux-gnu-",
        *(b"hipv4-amdgcn-amd-amdhsa--" + each.encode() for each in targets),
    ]
    listed = b"".join(struct.pack("<QQQ", 256, 8 * bool(n), len(name)) + name for n, name in enumerate(names))
    return (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + listed).ljust(264, b"\0")


def compressed_bundle(plain, version, method):
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    body = {"zlib": zlib, "zstd": zstd}[method].compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", len(body) + 24, len(plain)),
        3: struct.pack("<QQ", len(body) + 32, len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes[version] + bytes(8) + body
