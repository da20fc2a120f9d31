"""Time and memory of `extsmith check`, start-up included: python benchmarks/check.py

Beside each figure stands a plain tool that reads the same files and does less with them.
"""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from explain import measure

SETUP = """
import glob
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sources = glob.glob("csrc/**/*.cpp", recursive=True) + glob.glob("csrc/**/*.cu", recursive=True)
extension = CUDAExtension("big", sources, include_dirs=["include"], define_macros=[("WITH_CUDA", None)])
setup(name="big", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
FUNCTION = """
// Scales row {n} in place. "AT_CHECK" in a comment does not count.
template <typename scalar_t>
__global__ void kernel_{n}(scalar_t* __restrict__ data, const int64_t size, float factor_{n}) {{
  for (int64_t at = blockIdx.x * blockDim.x + threadIdx.x; at < size; at += gridDim.x * blockDim.x) {{
    data[at] = static_cast<scalar_t>(data[at] * factor_{n});
  }}
}}

at::Tensor scale_{n}(const at::Tensor& input, c10::optional<double> factor) {{
#if TORCH_VERSION_MAJOR < 1 || !defined(WITH_CUDA)
  AT_CHECK(input.is_cuda(), "old");
#else
  TORCH_CHECK(input.is_contiguous(), "scale_{n} takes a contiguous tensor");
#endif
  auto output = at::empty_like(input).copy_(input);
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "scale_{n}", [&] {{
    kernel_{n}<<<64, 256, 0, at::cuda::getCurrentCUDAStream()>>>(output.data_ptr<scalar_t>(), input.numel(), 2.f);
  }});
  return output;
}}
"""
TOO_NEW = "#include <ATen/cuda/CUDAGraphsUtils.cuh>\n"


def files_of(count: int, functions: int) -> dict[str, str]:
    """A quarter are headers. Each file includes three of those, chosen at random."""
    chance, headers = random.Random(1), count // 4
    files = {"setup.py": SETUP}
    for number in range(count):
        is_header = number < headers
        choices = range(number // 8 if is_header else headers)
        included = chance.sample(choices, min(3, len(choices)))
        text = "#pragma once\n" * is_header + "#include <torch/extension.h>\n"
        text += "".join(f'#include "h{each}.h"\n' for each in included)
        text += "".join(
            FUNCTION.format(n=f"{number}_{each}") for each in range(2 if is_header else functions)
        )
        files[f"include/h{number}.h" if is_header else f"csrc/{number % 20}/k{number}.cu"] = text
    return files


def write_tree(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_history(folder: Path, count: int) -> None:
    """Each commit changes one of 200 files, or setup.py. Only the first fits torch 1.7."""
    chance, files, stream = random.Random(2), files_of(200, 10), []
    names = list(files)
    for number in range(count):
        name = names[-1] if number == 1 else "setup.py" if number % 20 == 0 else chance.choice(names)
        files[name] += TOO_NEW if number == 1 else f"{'#' if name == 'setup.py' else '//'} change {number}\n"
        stream.append(f"commit refs/heads/main\ncommitter b <b@example.org> {10**9 + number} +0000\ndata 0\n")
        stream += [
            f"M 644 inline {each}\ndata {len(files[each])}\n{files[each]}\n"
            for each in ([name] if number else names)
        ]
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    subprocess.run(
        ["git", "fast-import", "--quiet"], cwd=folder, input="".join(stream), text=True, check=True
    )
    subprocess.run(["git", "reset", "--quiet", "--hard"], cwd=folder, check=True)


def row(name: str, folder: Path, torch: str, peer_name: str, peer: str) -> dict:
    command = [sys.executable, "-m", "extsmith", "check", str(folder), "--torch", torch, "--json"]
    wall, cpu, peak, output = measure(command, 3)
    peer_cpu = measure(["sh", "-c", f"cd '{folder}' && {peer} > /dev/null"], 1)[1]
    print(f"| {name} | {wall:.2f} | {cpu:.2f} | {peak:.0f} | {peer_name} | {peer_cpu:.2f} |", flush=True)
    return json.loads(output)


def main() -> None:
    print("| Input | Wall s | CPU s | Peak MB | Peer | Peer's CPU s |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        tree, history, stubs = Path(scratch, "tree"), Path(scratch, "history"), Path(scratch, "stubs")
        files = files_of(2000, 10)
        files["csrc/0/last.cu"] = "#include <torch/csrc/stable/tensor.h>\n"
        write_tree(tree, files)
        write_tree(stubs, {"torch/extension.h": "", "torch/csrc/stable/tensor.h": ""})
        name = f"2,000 files, {sum(map(len, files.values())) / 1e6:.0f} MB"
        peer = f"g++ -xc++ -Iinclude -I'{stubs}' -M csrc/*/*.cu"
        found = row(name, tree, "2.4", "`g++ -M`, with torch's headers empty", peer)
        assert found["files_read"] > 1990 and found["causes"][0]["evidence"][0]["file"] == "csrc/0/last.cu", (
            found
        )
        write_history(history, 1000)
        peer = "git grep -c CUDAGraphsUtils $(git rev-list HEAD)"
        found = row(
            "1,000 commits of 200 files", history, "1.7.1", "`git grep` of one word in each commit", peer
        )
        assert found["fit"]["revisions_read"] == 1000 and found["fit"]["newest"], found


if __name__ == "__main__":
    main()
