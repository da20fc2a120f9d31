"""Installs real releases side by side, each in an environment of its own, and checks their values on a GPU.

    python benchmarks/releases.py --python TORCH_ENV [--list FILE] [--logs DIR] [-- OPTIONS FOR extsmith install]

Each line of the list has a SPEC, and after a tab the function of the checks file beside it that is to pass.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SITE = "import sysconfig; print(sysconfig.get_path('purelib'))"
CHECK = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]]()"


def site_of(python):
    return Path(subprocess.check_output([python, "-c", SITE], text=True).strip())


def environment_over(base, folder):
    subprocess.run([base, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / "bin/python"
    (site_of(python) / "base.pth").write_text(str(site_of(base)))
    return python


def logged(command, log, seconds):
    """The exit status and the standard output."""
    with log.open("a") as errors:
        limited = ["timeout", str(seconds), *map(str, command)]
        done = subprocess.run(limited, stdout=subprocess.PIPE, stderr=errors, text=True)
        errors.write(done.stdout)
    return done.returncode, done.stdout


def try_one(number, line, arguments, work):
    spec, _, check = line.partition("\t")
    python = environment_over(arguments.python, work / str(number))
    log = (arguments.logs or work) / f"{number:02}-{Path(spec).name}.log"
    command = [arguments.extsmith, "install", "--json", "--python", python, *arguments.options, spec]
    start = time.monotonic()
    status, output = logged(command, log, arguments.timeout)
    seconds = time.monotonic() - start
    answer = json.loads(output) if output.startswith("{") else {}
    if status == 0:
        mends = sum(note.startswith("mended ") for note in answer["notes"])
        outcome = f"builds and loads{', mended' if mends else ''}"
        if check:
            passed = (
                logged([python, "-c", CHECK, arguments.list.with_name("checks.py"), check], log, 120)[0] == 0
            )
            outcome += "; values right" if passed else "; CHECK FAILED"
    elif answer.get("causes"):
        outcome = "{code}: {summary}".format(**answer["causes"][0])
    else:
        outcome = f"no answer (status {status})"
    print(f"| {spec} | {seconds:.0f} s | {outcome} |", flush=True)
    return "FAILED" not in outcome and "no answer" not in outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has torch")
    parser.add_argument("--extsmith", default="extsmith")
    parser.add_argument("--list", type=Path, default=Path(__file__).parent / "releases/list.tsv")
    parser.add_argument("--logs", type=Path)
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--timeout", type=int, default=1800, help="seconds for one install")
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()
    lines = [line for line in arguments.list.read_text().splitlines() if line and not line.startswith("#")]
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(arguments.at_once) as pool:
        results = list(pool.map(lambda pair: try_one(*pair, arguments, Path(work)), enumerate(lines)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
