"""Times `extsmith install` beside `pip wheel --no-build-isolation`, on one source archive with cold caches.

    python benchmarks/install.py ARCHIVE --python TORCH_PYTHON [--arch 9.0] [--together] [--stop-pip 540]

TORCH_PYTHON needs torch, pip and setuptools. It is not changed: extsmith installs into environments that
only see its packages.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from extsmith.system.processes import Command, started

EXTSMITH = [sys.executable, "-m", "extsmith"]


def timed(command: Command, variables: dict[str, str], limit: float | None = None) -> tuple[float, bool]:
    """Seconds, and whether it ended by itself."""
    with tempfile.TemporaryFile() as log:
        begun = time.perf_counter()
        with started(command, env={**os.environ, **variables}, stdout=log, stderr=log) as process:
            try:
                status = process.wait(limit)
            except subprocess.TimeoutExpired:
                return time.perf_counter() - begun, False
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-4000:]}")
        return time.perf_counter() - begun, True


def environment_over(python: str, folder: Path) -> Path:
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    where = (
        "import os, importlib.util as u; print(os.path.dirname(os.path.dirname(u.find_spec('torch').origin)))"
    )
    site = subprocess.check_output([python, "-c", where], text=True).strip()
    line = f"import site; site.addsitedir({site!r})\n"
    (next(folder.glob("lib/*/site-packages")) / "below.pth").write_text(line)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("archive")
    parser.add_argument("--python", required=True)
    parser.add_argument("--arch")
    parser.add_argument("--offline", action="store_true")
    parser.add_argument(
        "--together", action="store_true", help="run both at once, where pip leaves cores idle"
    )
    parser.add_argument("--stop-pip", type=float, metavar="SECONDS")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        shared = {"TORCH_CUDA_ARCH_LIST": arguments.arch, "FORCE_CUDA": "1"} if arguments.arch else {}
        ours = shared | {
            "EXTSMITH_CACHE_DIR": str(folder / "cache"),
            "EXTSMITH_OFFLINE": str(arguments.offline),
        }
        first, second = (environment_over(arguments.python, folder / each) for each in ("first", "second"))
        timed(
            [*EXTSMITH, "env", "--python", first], ours
        )  # downloads tools, and compiles nothing of the project
        pip = [arguments.python, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-cache-dir"]
        pip += ["--wheel-dir", str(folder / "pip"), arguments.archive]
        running_pip = pool.submit(timed, pip, shared | {"TORCH_NO_COMPILER_WRAPPER": "1"}, arguments.stop_pip)
        if not arguments.together:
            running_pip.result()
        cold, _ = timed([*EXTSMITH, "install", "--no-deps", "--python", first, arguments.archive], ours)
        again, _ = timed([*EXTSMITH, "install", "--no-deps", "--python", second, arguments.archive], ours)
        print(f"extsmith: {cold:.1f} s cold, {again:.1f} s into a second environment", file=sys.stderr)
        peer, finished = running_pip.result()
    figures = {
        "archive": Path(arguments.archive).name,
        "cores": len(os.sched_getaffinity(0)),
        "pip_seconds": round(peer, 1),
        "pip_finished": finished,
        "extsmith_seconds": round(cold, 1),
        "times_as_fast" if finished else "at_least_times_as_fast": round(peer / cold, 2),
        "second_install_seconds": round(again, 2),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
