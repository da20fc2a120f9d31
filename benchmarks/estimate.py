"""Compares the estimate of `extsmith build` with what the build really takes, for each SPEC in turn.

    python benchmarks/estimate.py SPEC... --python TORCH_PYTHON [--save costs.json] [-- OPTIONS FOR extsmith build]

Each build has an empty cache of its own, so the estimate comes from the project's note or from the model.
`--save` writes the estimate and the measurements of each file, to which compile_costs.toml can be fitted.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from extsmith.system.processes import started


def measure(spec, arguments, options):
    with tempfile.TemporaryDirectory() as work:
        command = [
            sys.executable,
            "-m",
            "extsmith",
            "build",
            "--json",
            "--no-deps",
            "--python",
            arguments.python,
        ]
        command += [*options, spec]
        variables = {**os.environ, "EXTSMITH_CACHE_DIR": f"{work}/cache"}

        def answer(*more):
            with started([*command, *more], env=variables, stdout=subprocess.PIPE) as process:
                try:
                    return json.loads(process.communicate(timeout=arguments.timeout)[0])
                except subprocess.TimeoutExpired:
                    return {}

        predicted = (answer("--dry-run", "--quiet").get("packages") or [{}])[-1]
        built = answer("-o", f"{work}/wheels")
        histories = [json.loads(file.read_text()) for file in Path(work).glob("cache/*/logs/costs-*.json")]
    history = max(histories, key=lambda one: len(one["files"]), default={"files": [], "last_build": []})
    package = (built.get("packages") or [{}])[-1]
    costs = {file["path"]: file for file in history["files"]}
    compiled = [costs[path] for path in history["last_build"] or costs if path in costs]
    return {
        "spec": spec,
        "estimate": predicted.get("estimate") or package.get("estimate"),
        "finished": bool(package),
        "measured": {
            "files": len(compiled),
            "seconds": built.get("seconds", 0),
            "cpu_seconds": sum(file["cpu_seconds"] for file in compiled),
            "job_memory": max((file["memory"] for file in compiled), default=0),
        },
        "files": history["files"],
    }


def row(result):
    cells = []
    for key, measured in result["measured"].items():
        estimated, unit = (result["estimate"] or {}).get(key, 0), 2**20 if key == "job_memory" else 1
        ratio = f" ({estimated / measured:.2f})" if measured and key != "files" else ""
        cells.append(f"{estimated / unit:.0f} / {measured / unit:.0f}{ratio}")
    return f"| {result['spec']}{'' if result['finished'] else ' (unfinished)'} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("specs", nargs="+", metavar="SPEC")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has torch")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--at-once", type=int, default=1, help="with more, compare only the CPU seconds")
    parser.add_argument("--timeout", type=int, default=1800, help="seconds for one build")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    print(
        "| Estimated / measured | Files | Seconds | CPU seconds | Largest compile, MB |\n|---|---|---|---|---|"
    )
    results = []
    with ThreadPoolExecutor(arguments.at_once) as pool:
        for result in pool.map(lambda spec: measure(spec, arguments, options), arguments.specs):
            results.append(result)
            print(row(result), flush=True)
            if arguments.save:
                arguments.save.write_text(json.dumps(results, indent=1) + "\n")
    return 0 if all(result["finished"] for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
