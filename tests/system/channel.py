"""A package index and a conda channel on the loopback address, whose downloads can be made to go wrong."""

import functools
import hashlib
import http.server
import io
import json
import platform
import random
import shutil
import tarfile
import threading
from pathlib import Path

import ninja
from support import PackageIndex, write_files

_PROCESSOR = platform.machine()
_SUBDIR = "linux-64" if _PROCESSOR == "x86_64" else f"linux-{_PROCESSOR}"


class FaultyServer(PackageIndex):
    def __init__(self, folder):
        super().__init__(folder)
        self.fault, self.part = None, ""  # what happens to the files with this part in their name
        self.stalled, self._released = threading.Event(), threading.Event()
        self.requests = []
        server = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def copyfile(self, source, output):
                server.requests.append(self.path)
                server.send(source.read(), output, server.fault if server.part in self.path else None)

        self.server.RequestHandlerClass = functools.partial(Handler, directory=folder)
        self.server.handle_error = lambda *_: None  # a client that was killed

    def send(self, data, output, fault):
        half = len(data) // 2
        output.write(data[:half])
        if fault == "stalled":
            self.stalled.set()
            self._released.wait()
        elif fault != "cut off":
            output.write(data[half:-1] + bytes([data[-1] ^ (fault == "altered")]))

    def spoil(self, part, fault):
        self.part, self.fault = part, fault
        self.stalled.clear()

    def mend(self):
        self.fault = None

    def close(self):
        self._released.set()
        super().close()

    @property
    def variables(self):
        pip = {"PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": self.url, "PIP_EXTRA_INDEX_URL": None}
        return pip | {"CONDA_CHANNEL_ALIAS": self.url, "CONDARC": None, "no_proxy": "127.0.0.1"}

    def add_toolchain(self):
        """Packages with conda-forge's names. Their programs start this machine's, through a second file."""
        drivers = {f"{_PROCESSOR}-conda-linux-gnu-{name}": name for name in ("gcc", "g++")}
        ballast = random.Random(0)
        packages = {
            (f"gxx_impl_{_SUBDIR}", "12.2"): _programs(drivers)
            | {f"include/{number}.h": ballast.randbytes(9000) for number in range(40)},
            **{(f"sysroot_{_SUBDIR}", each): {"share/sysroot": b"."} for each in ("2.17", "2.28", "2.34")},
            ("libxcrypt", "4.4"): {"share/crypt": b"."},
            ("ninja", "1.11"): _programs({"ninja": str(Path(ninja.BIN_DIR, "ninja"))}),
            ("make", "4.4"): _programs({"make": "make"}),
        }
        (self.folder / "conda-forge" / _SUBDIR).mkdir(parents=True)
        rows = dict(self._add_package(*key, files) for key, files in packages.items())
        for subdir, listed in ((_SUBDIR, rows), ("noarch", {})):
            listing = {"info": {"subdir": subdir}, "packages": listed, "packages.conda": {}}
            write_files(self.folder / "conda-forge" / subdir, {"repodata.json": json.dumps(listing)})

    def _add_package(self, name, version, files):
        index = {
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "subdir": _SUBDIR,
            "depends": [],
        }
        paths = [
            {"_path": path, "path_type": "hardlink", **_facts(data, "size_in_bytes")}
            for path, data in files.items()
        ]
        info = {"index.json": index, "paths.json": {"paths_version": 1, "paths": paths}}
        files = {f"info/{path}": json.dumps(document).encode() for path, document in info.items()} | files
        file = self.folder / "conda-forge" / _SUBDIR / f"{name}-{version}-0.tar.bz2"
        with tarfile.open(file, "w:bz2", compresslevel=1) as archive:
            for path, data in files.items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(data), 0o755
                archive.addfile(member, io.BytesIO(data))
        return file.name, index | _facts(file.read_bytes(), "size")


def _facts(data, size):
    return {"sha256": hashlib.sha256(data).hexdigest(), size: len(data)}


def _programs(names):
    files = {}
    for name, real in names.items():
        files[f"bin/{name}"] = (
            f'#!/bin/sh\nexec "$(dirname "$(readlink -f "$0")")/../libexec/{name}.sh" "$@"\n'.encode()
        )
        gate = 'case "$*" in *host.cpp*) gate proving;; esac'
        files[f"libexec/{name}.sh"] = f'#!/bin/sh\n{gate}\nexec {shutil.which(real)} "$@"\n'.encode()
    return files
