"""Stops extsmith at seeded random moments, and counts the times that nothing was harmed.

    python benchmarks/kills.py [--times 100] [--seed 0] [--at-once 2]

Each trial has an empty cache, so it provisions, compiles and installs or loads. It uses the scenes of tests/system,
and so needs the environment of `make test`.
"""

import argparse
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from system.channel import FaultyServer
from system.scene import BLOWS, Scene

# The program that calls `load` is the user's, and so is its traceback after a Ctrl-C.
QUIET_CALLER = """
import sys
sys.excepthook = lambda kind, *rest: kind is KeyboardInterrupt or sys.__excepthook__(kind, *rest)
"""
JOBS = {
    "install": (lambda scene: scene.install("sample"), lambda scene: scene.installs("sample")),
    "load": (lambda scene: scene.load(before=QUIET_CALLER), lambda scene: scene.loads()),
}


@contextmanager
def new_scene():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(FaultyServer(Path(folder, "served"))) as server,
        closing(Scene(Path(folder, "scene"))) as scene,
    ):
        server.add_toolchain()
        server.add_source(scene.source, "sample", "2.0")
        scene.variables |= server.variables | {"EXTSMITH_MANAGED_TOOLS": 1}
        yield scene


def duration(job):
    with new_scene() as scene:
        begun = time.monotonic()
        assert JOBS[job][0](scene).end().status == 0
        return time.monotonic() - begun


def strike(job, blow, seconds):
    """The last thing that it said, or None if it had ended by then. Raises AssertionError for any harm."""
    start, finish = JOBS[job]
    with new_scene() as scene:
        run = start(scene)
        time.sleep(seconds)
        if run.process.poll() is not None:
            return None
        BLOWS[blow][0](run.process.pid)
        said = run.said
        run.end()
        scene.wait_for_the_end()
        if blow == "kill-tree":  # which also kills the guard of the temporary folder
            scene.empty_tmp()
        scene.check(installed=scene.answer() == "42")
        finish(scene)
        stages = re.findall(r" s\] (\w+)", said)
        return stages[-1] if stages else "starting"


def trial(seed, durations):
    chance = random.Random(seed)
    job, blow = chance.choice(["install", "install", "load"]), chance.choice(sorted(BLOWS))
    while True:
        seconds = chance.uniform(0, durations[job])
        try:
            if stage := strike(job, blow, seconds):
                return True, f"{job}: {stage}"
        except AssertionError as harm:
            print(f"{seed}: {blow} after {seconds:.2f} s of {job}: {harm!r:.2000}", flush=True)
            return False, f"{job}: harmed"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=2)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.at_once) as pool:
        # Under the load that the trials will have.
        durations = {job: max(pool.map(duration, [job] * arguments.at_once)) for job in JOBS}
        seeds = (f"{arguments.seed}-{number}" for number in range(arguments.times))
        results = list(pool.map(lambda seed: trial(seed, durations), seeds))
    for stage, count in sorted(Counter(stage for _, stage in results).items()):
        print(f"{count:4} {stage}")
    survived = sum(whole for whole, _ in results)
    print(f"survived {survived} of {len(results)}")
    return survived != len(results)


if __name__ == "__main__":
    sys.exit(main())
