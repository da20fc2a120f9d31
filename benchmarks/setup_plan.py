"""Time and memory of `extsmith setup --dry-run` on a repository of 5,000 files: python benchmarks/setup_plan.py

It needs torch in the environment, and no network. The aim is under 5 s.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from check import FUNCTION, SETUP
from explain import measure

FILES, EXTENSIONS, SOURCES_EACH = 5000, 10, 20
MODULE = """
import numpy as np
import torch
from project.part{n} import module{n}


def scale_{n}(values: torch.Tensor, factor: float = 2.0) -> np.ndarray:
    return (values * factor).detach().cpu().numpy()
"""


def write_repository(root: Path) -> None:
    """An editable root with CUDA code to patch, nested extensions, and Python, settings and images around them."""
    kernels = "#include <torch/extension.h>\n#include <ATen/cuda/CUDAContext.h>\n"
    kernels += "".join(FUNCTION.format(n=n) for n in range(10))
    files = {
        "README.md": "```sh\npip install -r requirements.txt\npython setup.py develop\n```\n",
        "requirements.txt": "torch==1.9.0\npackaging\n",
        "environment.yml": "dependencies:\n  - python=3.8\n  - pytorch=1.9\n  - pyyaml\n",
        "csrc/old.cpp": "#include <torch/extension.h>\nvoid check(int n) { AT_CHECK(n > 0); }\n",
    }
    for number, folder in enumerate([".", *(f"project/ops/op{n}" for n in range(EXTENSIONS - 1))]):
        files[f"{folder}/setup.py"] = SETUP.replace('"big"', f'"op{number}"')
        files |= {f"{folder}/csrc/kernel{n}.cu": kernels for n in range(SOURCES_EACH)}
    for n in range(FILES - len(files)):
        name = ("module{}.py", "module{}.py", "config{}.yaml", "image{}.png")[n % 4].format(n)
        files[f"project/part{n // 50}/{name}"] = MODULE.format(n=n) * 20
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_repository(Path(folder))
        command = [sys.executable, "-m", "extsmith", "setup", folder, "--python", sys.executable]
        wall, cpu, peak, output = measure([*command, "--dry-run", "--offline", "--quiet", "--json"], 3)
    plan = json.loads(output)
    assert len(plan["components"]) == EXTENSIONS and "TORCH_CHECK" in plan["patch"], output
    print(f"{FILES} files, {EXTENSIONS} extensions: {wall:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MB")


if __name__ == "__main__":
    main()
