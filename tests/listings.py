"""Package indexes on the loopback address whose pages and answers a test lays down, and who takes what from them."""

import base64
import hashlib
import http.server
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from contextlib import closing
from pathlib import Path

import pip

from extsmith.fetch.index import PackageIndex
from extsmith.fetch.pip_settings import PipSettings
from extsmith.fetch.specs import parse_spec
from extsmith.probe.python import probe_python
from extsmith.system.cache import Cache

PIP = Path(pip.__file__).with_name("__pip-runner__.py")
_BACKEND = """
import os, zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(os.path.join(folder, NAME), "w") as wheel:
        for name, text in FILES.items():
            wheel.writestr(name, text)
    return NAME
"""


def distribution(filename, metadata=(), build_requires=(), script="", setup=""):
    """A wheel, or a source archive that builds one with no other tool. Its module says which file it came from."""
    name, version = filename.removesuffix(".tar.gz").split("-")[:2]
    info, content = f"{name}-{version}.dist-info", io.BytesIO()
    fields = "\n".join(["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}", *metadata, ""])
    files = {
        f"{name}.py": f"FILE = {filename!r}",
        f"{info}/METADATA": fields,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "".join(
            f"{each},,\n" for each in (f"{name}.py", f"{info}/METADATA", f"{info}/WHEEL")
        ),
    }
    if filename.endswith(".whl"):
        with zipfile.ZipFile(content, "w") as wheel:
            for member, text in files.items():
                wheel.writestr(member, text)
        return content.getvalue()
    sources = {
        "PKG-INFO": fields,
        "setup.py": setup,
        "pyproject.toml": f"[build-system]\nrequires = {list(build_requires)}\n"
        'build-backend = "backend"\nbackend-path = ["."]',
        "backend.py": f"NAME = '{name}-{version}-py3-none-any.whl'\nFILES = {files!r}\n{script}\n{_BACKEND}",
    }
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for member, text in sources.items():
            entry = tarfile.TarInfo(f"{name}-{version}/{member}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return content.getvalue()


def wheel(name, version):
    return f"{name}-{version}-py3-none-any.whl"


class Indexes(http.server.ThreadingHTTPServer):
    """Any number of indexes on one server: /a/, /b/ and so on."""

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if context else 'http'}://127.0.0.1:{self.server_port}"
        self.files, self.pages, self.requests = {}, {}, []
        self.statuses = {}  # by the start of a path: the statuses to answer with first
        self.logins = {}  # by index
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def add(self, index, filename, content=None, **fields):
        """Returns the file's hash. `fields` are those of PEP 691, with _ for -."""
        content = self.files[f"/{index}/files/{filename}"] = content or distribution(filename)
        digest = hashlib.sha256(content).hexdigest()
        entry = {"filename": filename, "url": f"../files/{filename}", "hashes": {"sha256": digest}}
        entry |= {"upload-time": "2020-01-01T00:00:00Z"} | {k.replace("_", "-"): v for k, v in fields.items()}
        self.pages.setdefault(f"/{index}/{filename.partition('-')[0]}/", []).append(entry)
        return f"sha256:{digest}"

    def filled(self, text):
        """With {a} for the URL of that index, and {server} for the server's."""
        for name in "abc":
            text = text.replace(f"{{{name}}}", f"{self.url}/{name}")
        return text.replace("{server}", self.url)


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self):
        server, path = self.server, self.path.replace("%2B", "+").replace(self.server.url, "")
        server.requests.append(self.path)
        login = server.logins.get(path.split("/")[1])
        if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
            return 401, "text/plain", b""
        for start, statuses in server.statuses.items():
            if path.startswith(start) and (status := next(statuses, None)):
                return status, "text/plain", b""
        if path in server.pages:
            page = {"meta": {"api-version": "1.1"}, "name": path.split("/")[2], "files": server.pages[path]}
            return 200, "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()
        return (200, "text/plain", server.files[path]) if path in server.files else (404, "text/plain", b"")

    def do_GET(self):
        status, kind, body = self._answer()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


def settings_for(environment, options=(), **more):
    return PipSettings(probe_python(environment / "bin/python")[0], given=list(options), **more)


def index_for(settings):
    return PackageIndex(settings, settings.python, Cache(Path(os.environ["EXTSMITH_CACHE_DIR"])))


def found_by_extsmith(environment, named=None, files=(), options=()):
    """The URL of the file that it would start from."""
    settings = settings_for(environment, options)
    (spec,) = settings.specs_with([parse_spec(named)] if named else [], files)
    spec, index = settings.constrained(spec), index_for(settings)
    with closing(index.cache):
        if spec.kind != "index":
            return spec.location
        release = index.find(spec)
    return (release.wheel or release.source).partition("#")[0]


def taken_by_pip(environment, *arguments):
    """The URLs."""
    command = [
        environment / "bin/python",
        PIP,
        "install",
        "--quiet",
        "--dry-run",
        "--report",
        "-",
        *arguments,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [each["download_info"]["url"] for each in json.loads(done.stdout)["install"]]


def uv(*arguments):
    command = [sys.executable, "-m", "uv", "--no-cache", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)
