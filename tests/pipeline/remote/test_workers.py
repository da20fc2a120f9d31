"""sccache-dist's real scheduler and two workers. They need root, and packing a compiler for them takes a while."""

import re
import subprocess
import sys

import pytest
from servers import TOKEN, Cluster
from support import Target, extension_project, extsmith, module_source, write_files

pytestmark = pytest.mark.real
KERNEL = """
#include <cstdio>
#include "value.h"
namespace { __global__ void twice(float* values) { values[threadIdx.x] *= 2; } }
void launch(float* values) { twice<<<1, 4>>>(values); }
int main() { printf("%d\\n", VALUE); }
"""


@pytest.fixture
def cluster(store, tmp_path):
    with Cluster(store, tmp_path / "cluster") as running:
        yield running


@pytest.fixture
def cuda_target(tmp_path):
    """nvcc is real, and the runner's torch is relabelled as one for CUDA 12.6."""
    target = Target(tmp_path / "target")
    torch = (target.site / "torch").resolve()
    (target.site / "torch").unlink()
    (target.site / "torch").mkdir()
    for entry in torch.iterdir():
        if entry.name not in ("version.py", "__pycache__"):
            (target.site / "torch" / entry.name).symlink_to(entry)
    (target.site / "torch" / "version.py").write_text(
        (torch / "version.py").read_text() + "\ncuda = '12.6'\n"
    )
    return target


def run(script, cwd, cluster, *options, **variables):
    options = options or ("--cpu-only", "--python", sys.executable)
    return extsmith(
        "run",
        "--no-object-cache",
        *options,
        "--",
        "sh",
        "-ec",
        script,
        cwd=cwd,
        **cluster.variables | variables,
    )


def steps_of(result):
    """By sccache's own counters."""
    return {int(port): int(steps) for steps, port in re.findall(r"(\d+) on [\d.]+:(\d+)", result.stderr)}


def warnings_of(result):
    return [line for line in result.stderr.splitlines() if line.startswith("warning:")]


def sum_project(folder, files=8):
    sources = {
        f"f{n}.cpp": f'#include <string>\nint f{n}() {{ return std::stoi("{n}"); }}\n' for n in range(files)
    }
    declared, total = "".join(f"int f{n}();" for n in range(files)), "+".join(f"f{n}()" for n in range(files))
    sources["main.cpp"] = f'#include <cstdio>\n{declared}\nint main() {{ printf("%d\\n", {total}); }}\n'
    sources["Makefile"] = "main: $(patsubst %.cpp,%.o,$(wildcard *.cpp)); $(CXX) $^ -o $@\n"
    return write_files(folder, sources)


def test_the_job_limit_follows_the_cluster_and_both_workers_compile(cluster, tmp_path, sccache_on_path):
    script = "echo $MAX_JOBS; make -s -j$MAX_JOBS CXXFLAGS='-O2 -march=native'; ./main"
    result = run(script, sum_project(tmp_path), cluster)
    jobs, total = map(int, result.stdout.split())
    assert jobs >= cluster.status["num_cpus"] and total == 28 and not warnings_of(result)
    assert steps_of(result).keys() == {worker.port for worker in cluster.workers}
    assert TOKEN not in result.stderr


def test_an_extension_has_its_headers_pruned_here_and_is_compiled_there(cluster, tmp_path):
    project = extension_project(tmp_path / "project", files={"module.cpp": module_source("_C", "6 * 7")})
    target = Target(tmp_path / "target")
    result = target.install("--cpu-only", project, **cluster.variables)
    assert sum(steps_of(result).values()) == 1 and not warnings_of(result)
    assert target.evaluate("import sample; print(sample.answer())") == "42"


@pytest.mark.parametrize("mishap", ["-KILL", "-STOP"])
def test_a_worker_that_dies_or_hangs_costs_one_warning(cluster, tmp_path, mishap, sccache_on_path):
    script = f"make -s f0.o; make -s -j4 & sleep 0.5; kill {mishap} {cluster.workers[0].process.pid}; wait $!; ./main"
    result = run(script, sum_project(tmp_path, 12), cluster, EXTSMITH_TEAM_TIMEOUT=20)
    assert result.stdout == "66\n" and len(warnings_of(result)) == 1 and steps_of(result)


def test_a_wrong_token_costs_one_warning_and_errors_are_the_compilers_own(cluster, tmp_path, sccache_on_path):
    result = run(
        "make -s -j4; ./main", sum_project(tmp_path), cluster, EXTSMITH_WORKERS_TOKEN="not-the-token"
    )
    [warning] = warnings_of(result)
    assert result.stdout == "28\n" and "token" in warning and "not-the-token" not in result.stderr
    write_files(tmp_path, {"bad.cpp": "int f() { return missing; }\n"})
    result = run("g++ -c bad.cpp -o bad.o || true", tmp_path, cluster)
    assert "return missing;" in result.stderr and "sccache" not in result.stderr and not warnings_of(result)
    report = extsmith("doctor", "--json", "--python", sys.executable, "--cpu-only", **cluster.variables).json
    assert "one of them compiled a file" in report["connections"][0]["detail"]


@pytest.mark.parametrize("with_torch", [False, True])
def test_cuda_compiles_there_to_the_same_device_code(cluster, tmp_path, with_torch, cuda_target):
    header = "#include <c10/util/Half.h>\n" * with_torch + "#define VALUE 5\n"
    write_files(tmp_path, {"kernel.cu": KERNEL, "value.h": header})
    include = f"-I{cuda_target.site}/torch/include" * with_torch
    script = f"""
        nvcc {include} -O2 -MD -MF kernel.d -c kernel.cu -o kernel.o; nvcc kernel.o -o kernel; ./kernel
        nvcc {include} -O2 -cubin -gencode arch=compute_86,code=sm_86 kernel.cu -o here.cubin
    """
    result = run(script, tmp_path, cluster, "--python", cuda_target.folder, "--arch", "8.6")
    assert result.stdout == "5\n" and not warnings_of(result)
    assert sum(steps_of(result).values()) == 4  # cudafe++, cicc, ptxas and the host compiler
    assert "value.h" in (tmp_path / "kernel.d").read_text()
    sections = subprocess.check_output(
        ["readelf", "-SW", tmp_path / "here.cubin"], text=True, stderr=subprocess.DEVNULL
    )
    offset, size = (
        int(word, 16) for word in re.search(r"\.text\.\S+ +PROGBITS +\w+ (\w+) (\w+)", sections).groups()
    )
    assert (tmp_path / "here.cubin").read_bytes()[offset : offset + size] in (
        tmp_path / "kernel.o"
    ).read_bytes()
