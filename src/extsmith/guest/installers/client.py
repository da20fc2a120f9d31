"""Calls extsmith's own Python from an installer's process. commands/installers/main.py answers."""

import csv
import glob
import json
import mmap
import os
import subprocess
import tempfile
from contextlib import suppress
from typing import Any, Dict, Iterable, List

SWITCH = "EXTSMITH_PIP_HOOK"
# As for the JIT's builder, the packages next to extsmith must not hide the standard library.
_MAIN = (
    "import json, sys; paths = json.loads(sys.argv.pop(1)); sys.path.insert(0, paths[0]); import extsmith; "
    "del sys.path[0]; sys.path += paths; from extsmith.commands.installers.main import main; main()"
)


def is_on() -> bool:
    """It is off in the pip that extsmith runs, and in anything that one of extsmith's builds runs."""
    is_off = os.environ.get(SWITCH, "").strip().lower() in ("0", "false", "no", "off")
    return not is_off and "EXTSMITH_HOOK" not in os.environ


def command(extsmith: Dict[str, Any], *arguments: str) -> List[str]:
    return [extsmith["python"], "-I", "-c", _MAIN, json.dumps(extsmith["import_path"]), *arguments]


def ask(context: Dict[str, Any], action: str, **arguments: Any) -> Any:
    """None if extsmith has nothing to do, is gone, or has crashed. The installer then goes on as usual.

    `context` has the fields of Context, in commands/installers/context.py.
    """
    try:
        with tempfile.NamedTemporaryFile("w+", dir=context["folder"], suffix=".json") as file:
            json.dump({"context": context, "arguments": arguments}, file)
            file.flush()
            words = command(context["extsmith"], action, file.name)
            # The installer's standard output may be a report that another program reads.
            with subprocess.Popen(words, env=context["environ"], cwd=context["cwd"], stdout=2) as process:
                try:
                    process.wait()
                except KeyboardInterrupt:
                    process.wait()  # it has the signal too, and is stopping its compilers
                    raise
            file.seek(0)
            return json.load(file).get("answer")
    except (OSError, ValueError):
        return None


def installed_records(sites: Iterable[str]) -> Dict[str, int]:
    """The RECORD file of each installed package, with the time of its last change."""
    files = (file for site in sites for file in glob.glob(glob.escape(site) + "/*.dist-info/RECORD"))
    return {file: os.stat(file).st_ctime_ns for file in files}


def _links_torch(library: str) -> bool:
    """Only a filter, which saves starting extsmith after most installs."""
    with suppress(OSError, ValueError), open(library, "rb") as file:
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return any(contents.find(name) >= 0 for name in (b"libtorch", b"_ZN3c10", b"_ZN2at"))
    return False


def verify_new_extensions(context: Dict[str, Any], sites: Iterable[str], before: Dict[str, int]) -> None:
    """Has extsmith check the packages that link to torch and were installed since `installed_records` gave `before`."""
    names = []
    for record, changed in installed_records(sites).items():
        site, info = os.path.split(os.path.dirname(record))
        if before.get(record) != changed and not info.startswith("torch-"):
            with open(record, encoding="utf-8", newline="") as file:
                libraries = [row[0] for row in csv.reader(file) if row and row[0].endswith(".so")]
            if any(_links_torch(os.path.join(site, library)) for library in libraries):
                names.append(info.partition("-")[0])
    if names:
        ask(context, "verify", names=names)
