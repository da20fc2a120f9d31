"""Tiny real libraries and wheels. They are written in C and name torch's symbols directly, to compile at once."""

import json
import platform
import subprocess
import sys
import sysconfig
import zipfile
from importlib.util import find_spec
from pathlib import Path

from extsmith.cli.main import main

TORCH_LIB = Path(find_spec("torch").origin).parent / "lib"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
PYTHON_TAG = f"cp{sys.version_info[0]}{sys.version_info[1]}"
TAG = f"{PYTHON_TAG}-{PYTHON_TAG}-linux_{platform.machine()}"
C10 = ("-L", TORCH_LIB, "-lc10")
IN_EVERY_TORCH = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"
IN_NO_TORCH = "_ZN3c106detail7retiredEl"
WITH_OLD_STRING = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"

_TRY_EACH = """
import ctypes, importlib, os, sys, torch
for statement in sys.argv[1:]:
    if not os.fork():
        try:
            exec(statement)
        except BaseException as error:
            print("fails:", " ".join(str(error).split()), flush=True)
            os._exit(1)
        os._exit(0)
    status = os.wait()[1]
    if status != 256:
        print("fails: crash" if status else "loads", flush=True)
os._exit(0)
"""


def calling(*symbols, weak=False):
    declared = "".join(
        f'void f{n}(void) __asm__("{name}"){" __attribute__((weak))" * weak};\n'
        for n, name in enumerate(symbols)
    )
    return declared + "void use(void) {" + "".join(f"f{n}();" for n in range(len(symbols))) + "}\n"


def module(name, *symbols):
    """The C of a Python module, without Python.h. Its definition is zeros but for a count of references and the name."""
    return calling(*symbols) + (
        f'static void* definition[16] = {{[0] = (void*)9, [5] = "{name}"}};\n'
        f"void* PyModule_Create2(void*, int);\nvoid* PyInit_{name}(void) {{ return PyModule_Create2(definition, 3); }}\n"
    )


def library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [
        "gcc",
        "-shared",
        "-fPIC",
        "-Wl,--no-as-needed",
        "-o",
        path,
        "-x",
        "c",
        "-",
        "-x",
        "none",
        *flags,
    ]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def holding(section, file):
    """C that puts a file's bytes in a section."""
    return f'__asm__(".section {section},\\"a\\"\\n.incbin \\"{file}\\"\\n.text");\n'


def wheel(folder, files, name="sample", version="1.0", tag=TAG, requires=(), record=None):
    """`files` maps names to text or to paths. `tag` may start with a build tag."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        **files,
        f"{info}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {each}" for each in requires)]) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {'-'.join(tag.split('-')[-3:])}\n",
        **({f"{info}/extsmith-build.json": json.dumps(record)} if record else {}),
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in files.items():
            archive.writestr(member, content.read_bytes() if isinstance(content, Path) else content)
    return path


def unzip(path, folder):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)


def really(python, statements, cwd="/"):
    """For each, "loads" or "fails: why", from a process of its own that has imported torch."""
    done = subprocess.run([python, "-c", _TRY_EACH, *statements], capture_output=True, text=True, cwd=cwd)
    lines = [line for line in done.stdout.splitlines() if line.startswith(("loads", "fails"))]
    assert len(lines) == len(statements), done.stdout + done.stderr
    return lines


def in_process(capsys, *words, status=0):
    """The command's JSON."""
    capsys.readouterr()
    returned = main([*map(str, words), "--json"])
    output = capsys.readouterr()
    assert status is None or returned == status, output.out + output.err
    return json.loads(output.out)
