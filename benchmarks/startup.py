"""Times `extsmith --help` and `extsmith doctor` beside their nearest peers, and what the pip hook adds to Python's start.

python benchmarks/startup.py --python TORCH_PYTHON
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(command: list[str], runs: int) -> tuple[float, float]:
    """Median seconds, and the peak megabytes of its largest process."""
    seconds, megabytes = [], []
    for _ in range(runs + 1):
        begun = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        seconds.append(time.perf_counter() - begun)
        megabytes.append(usage.ru_maxrss / 1024)
    return statistics.median(seconds[1:]), max(megabytes)  # the first run fills the disk cache


def hook_cost(extsmith: str, python: str, runs: int = 300) -> tuple[float, float]:
    """Median CPU seconds of `python -c pass` in a new environment, without and with the hook, taken in turns."""
    with tempfile.TemporaryDirectory() as folder:
        seconds: dict[Path, list[float]] = {Path(folder, name): [] for name in ("without", "with")}
        for environment in seconds:
            subprocess.run([python, "-m", "venv", "--without-pip", environment], check=True)
        install = [extsmith, "hook", "install", "--python", f"{folder}/with"]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
        for _ in range(runs):
            for environment, taken in seconds.items():
                usage = os.wait4(subprocess.Popen([environment / "bin/python", "-c", "pass"]).pid, 0)[2]
                taken.append(usage.ru_utime + usage.ru_stime)
    without, with_hook = map(statistics.median, seconds.values())
    return without, with_hook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True)
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    extsmith, python = str(Path(sys.executable).with_name("extsmith")), arguments.python
    pairs = {
        "--help": ([extsmith, "--help"], [sys.executable, "-m", "pip", "--help"]),
        "doctor": ([extsmith, "doctor", "--python", python], [python, "-m", "torch.utils.collect_env"]),
    }
    for name, (ours, peer) in pairs.items():
        (seconds, megabytes), (peer_seconds, peer_megabytes) = (
            measure(c, arguments.runs) for c in (ours, peer)
        )
        print(
            f"{name}: {seconds:.2f} s, {megabytes:.0f} MB; {' '.join(peer[2:])}: {peer_seconds:.2f} s, "
            f"{peer_megabytes:.0f} MB; {peer_seconds / seconds:.1f} times as fast"
        )
    without, with_hook = hook_cost(extsmith, python)
    print(f"python -c pass: {without * 1000:.2f} ms; with the pip hook: {with_hook * 1000:.2f} ms")


if __name__ == "__main__":
    main()
