"""A loopback server that stands in for every publisher, and small projects and wheels to put on it."""

import functools
import http.server
import os
import threading
from dataclasses import replace
from urllib.parse import quote, unquote

from binary_support import SUFFIX, TAG, TORCH_LIB, wheel
from support import write_files

from extsmith.knowledge.publishers import shipped_publishers

# It needs no setuptools and imports no torch, so that a build takes a second.
_BACKEND = f"""
import os, subprocess, zipfile
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    subprocess.run(["gcc", "-shared", "-fPIC", "module.c", "-o", "built", "-L{TORCH_LIB}", "-lc10"], check=True)
    name, info = "NAME-1.0-{TAG}.whl", "NAME-1.0.dist-info"
    with zipfile.ZipFile(os.path.join(wheel_directory, name), "w") as archive:
        archive.write("built", "sample/_C{SUFFIX}")
        archive.writestr("sample/__init__.py", "ORIGIN = 'source' + %r" % os.environ.get("SAMPLE_FEATURE", ""))
        archive.writestr(info + "/METADATA", "Metadata-Version: 2.1\\nName: NAME\\nVersion: 1.0\\n")
        archive.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {TAG}\\n")
        archive.writestr(info + "/RECORD", "")
    return name
"""


def source_project(folder, name, c_source):
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "1.0"',
        "backend.py": _BACKEND.replace("NAME", name),
        "setup.py": "import backend",
        "module.c": "#if 0\n#include <c10/util/Exception.h>\n#endif\n" + c_source,
    }
    return write_files(folder, files)


class Web:
    """https://HOST/PATH is served as /HOST/PATH. `status` is the answer to everything, if it is set."""

    def __init__(self, folder):
        self.folder, self.requests, self.status, self.redirects = folder, [], None, {}
        folder.mkdir()
        web = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_GET(self):
                web.requests.append((unquote(self.path), self.headers.get("Authorization")))
                if web.status:
                    self.send_error(web.status)
                elif self.path in web.redirects:
                    self.send_response(302)
                    self.send_header("Location", web.redirects[self.path])
                    self.end_headers()
                else:
                    super().do_GET()

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(Handler, directory=folder)
        )
        self.server.handle_error = lambda *_: None  # a client that only wanted the status hangs up
        self.url = f"http://127.0.0.1:{self.server.server_port}/"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    @property
    def shipped_rows(self):
        return tuple(
            replace(row, urls=tuple(url.replace("https://", self.url) for url in row.urls))
            for row in shipped_publishers()
        )

    def add_wheel(self, path, library, page=None, start="ORIGIN = 'wheel'", holds=None):
        """As flash-attn's makers do, it renames the wheel without changing the version in it."""
        file = self.folder / path
        name, version, tag = file.stem.split("-", 2)
        files = {"sample/__init__.py": start, f"sample/_C{SUFFIX}": library}
        wheel(file.parent, files, name, holds or version.partition("+")[0], tag).rename(file)
        if page:
            page = self.folder / page
            page.parent.mkdir(parents=True, exist_ok=True)
            url = self.url + quote(path)
            lines = {
                ".html": f'<a href="{quote(os.path.relpath(file, page.parent))}">{file.name}</a><br>',
                ".md": f"| 3.11 | [Download1(v0.9)]({self.url + path}) |",
                "": f'{{"name":"{file.name}","browser_download_url":"{url}"}},',
            }
            with page.open("a") as stream:
                stream.write(lines[page.suffix] + "\n")
        return self.url + path
