"""Times `extsmith inspect` beside really loading the same library, and beside `ldd -r`.

python benchmarks/inspection.py --python TORCH_PYTHON [EXTENSION...]

An EXTENSION is a shared library. One of 1 GB is made too, from the fat binaries of a CUDA torch.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from extsmith.binary.elf_file import ElfFile
from extsmith.probe.python import probe_python

BIG = 1 << 30


def measure(command: list[str], runs: int, variables: dict[str, str]) -> tuple[float, float, float]:
    """Median seconds, median seconds of CPU, and the peak megabytes of its largest process."""
    rows = []
    for _ in range(runs + 1):
        begun = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        rows.append((time.perf_counter() - begun, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    seconds, cpu, megabytes = zip(*rows[1:], strict=True)  # the first run fills the disk cache
    return statistics.median(seconds), statistics.median(cpu), max(megabytes)


def big_library(torch: Path, folder: Path) -> Path:
    """libtorch_cuda.so, with its real symbols, and with its GPU code repeated until the file has 1 GB."""
    real, big = torch / "lib/libtorch_cuda.so", folder / "libbig.so"
    with ElfFile(real) as image, big.open("wb") as output:
        start, end = image.sections[".nv_fatbin"]
        for offset in range(0, image.size, 1 << 20):
            output.write(image.read(offset, 1 << 20))
        output.write(bytes(-image.size % 4096))
        moved = output.tell()
        while output.tell() < BIG or output.tell() == moved:
            for offset in range(start, end, 1 << 20):
                output.write(image.read(offset, min(1 << 20, end - offset)))
        length, table = output.tell() - moved, int.from_bytes(image.read(0x28, 8), "little")
        place = start.to_bytes(8, "little") + (end - start).to_bytes(8, "little")
        output.seek(table + image.read(table, 1 << 20).index(place))  # the section's offset and size
        output.write(moved.to_bytes(8, "little") + length.to_bytes(8, "little"))
    return big


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("extensions", nargs="*", type=Path)
    arguments = parser.parse_args()
    extsmith, python = str(Path(sys.executable).with_name("extsmith")), arguments.python
    torch = probe_python(Path(python))[2]
    folders = [torch / "lib", *torch.parent.glob("nvidia/*/lib")]
    with tempfile.TemporaryDirectory() as folder:
        # As in an ordinary install, modules are compiled once.
        compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        big = [big_library(torch, Path(folder))] if (torch / "lib/libtorch_cuda.so").exists() else []
        for library in (*(each.absolute() for each in arguments.extensions), *big):
            ours = [extsmith, "inspect", "--json", "--python", python, str(library)]
            found = json.loads(subprocess.run(ours, capture_output=True).stdout)["packages"][0]
            print(
                f"{library.name}, {library.stat().st_size / 1e6:.0f} MB: loads={found['loads']} {found['gpu_code']}"
            )
            # A second libtorch_cuda cannot be loaded beside the first, so for it the peer is torch's import alone.
            load = "import torch" + f"; torch.ops.load_library({str(library)!r})" * (library not in big)
            commands = {
                "inspect": (ours, compiled),
                "real import": ([python, "-c", load], compiled),
                "ldd -r": (["ldd", "-r", str(library)], {"LD_LIBRARY_PATH": ":".join(map(str, folders))}),
            }
            results = {
                name: measure(words, arguments.runs, variables)
                for name, (words, variables) in commands.items()
            }
            for name, (seconds, cpu, megabytes) in results.items():
                ratio = seconds / results["inspect"][0]
                print(
                    f"  {name:12} {seconds:5.2f} s ({ratio:.1f} x), {cpu:5.2f} s of CPU, {megabytes:4.0f} MB"
                )


if __name__ == "__main__":
    main()
