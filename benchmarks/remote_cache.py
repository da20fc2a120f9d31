"""Times a cold `extsmith install` that fills a shared cache, beside a second user's that finds it filled.

    python benchmarks/remote_cache.py FOLDER_OR_ARCHIVE --python TORCH_PYTHON [--store redis s3] [--user nobody]

Each install has a folder, a virtual environment, a home and an empty local cache of its own. The stores are
real servers on the loopback address. sccache is installed beforehand.
With --user, which needs root, the second install is that user's.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from install import EXTSMITH, environment_over

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from servers import S3, Redis, conda_program

STORES = {"redis": Redis, "s3": S3}


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def install(arguments: argparse.Namespace, home: Path, variables: dict[str, str], user: str | None) -> dict:
    """The CPU time leaves out the servers, sccache's among them."""
    home.mkdir()
    copy = shutil.copytree if os.path.isdir(arguments.source) else shutil.copy
    source = copy(arguments.source, home / Path(arguments.source).name)
    target = environment_over(arguments.python, home / f"venv-of-{home.name}")
    if user:
        subprocess.run(["chown", "-hR", user, home], check=True)
    variables = {**os.environ, **variables, "HOME": str(home), "EXTSMITH_CACHE_DIR": str(home / "cache")}
    command = [*EXTSMITH, "install", "--json", "--yes", "--no-deps", "--python", target, source]
    begun, cpu_before = time.perf_counter(), cpu_seconds()
    done = subprocess.run(command, env=variables, cwd=home, user=user, capture_output=True, text=True)
    seconds, cpu = time.perf_counter() - begun, cpu_seconds() - cpu_before
    counted = re.search(r"the shared cache had (\d+) of", done.stderr)
    if done.returncode or not counted or "warning:" in done.stderr:
        sys.exit(f"the install failed, or did without the cache:\n{done.stdout}{done.stderr}")
    if arguments.verbose:
        print(done.stderr, file=sys.stderr)
    files = json.loads(done.stdout)["packages"][-1]["files_compiled"]
    return {
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu, 1),
        "hits": int(counted[1]),
        "files": files,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--python", required=True)
    parser.add_argument("--store", nargs="+", choices=STORES, default=list(STORES))
    parser.add_argument("--user")
    parser.add_argument("--programs", type=Path, help="a folder in which to keep the servers between runs")
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)
        programs = arguments.programs or Path(scratch, "programs")
        path = {"PATH": f"{conda_program(programs, 'sccache').parent}{os.pathsep}{os.environ['PATH']}"}
        for name in arguments.store:
            with STORES[name](programs, Path(scratch, name)) as server:
                cold = install(arguments, Path(scratch, f"{name}-first"), server.variables | path, None)
                warm = install(
                    arguments, Path(scratch, f"{name}-second"), server.variables | path, arguments.user
                )
            ratios = {f"{key}_ratio": round(cold[key] / warm[key], 1) for key in ("seconds", "cpu_seconds")}
            print(json.dumps({"store": name, "cold": cold, "second": warm, **ratios}), flush=True)


if __name__ == "__main__":
    main()
