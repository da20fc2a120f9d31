"""Makes an extension of a list of cases."""

import json
import re
import subprocess
import sysconfig
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from support import write_files

TORCH = Path(find_spec("torch").origin).parent
FOLDERS = [TORCH / "include", TORCH / "include/torch/csrc/api/include", sysconfig.get_path("include")]

# The cases' own file includes nothing that they do not ask for.
_SHOW = "void show(double); void show(const char*); void show_failure();"
_MODULE = r"""
#include <Python.h>
#include <exception>
static PyObject* shown;
void run_cases();
void show(double number) { PyList_Append(shown, PyFloat_FromDouble(number)); }
void show(const char* text) { PyList_Append(shown, PyUnicode_FromString(text)); }
void show_failure() {
  try { throw; } catch (const std::exception& error) { PyList_Append(shown, Py_BuildValue("[s]", error.what())); }
}
static PyObject* results(PyObject*, PyObject*) { shown = PyList_New(0); run_cases(); return shown; }
static PyMethodDef methods[] = {{"results", results, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "old", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_old() { return PyModule_Create(&definition); }
"""
# A tensor is shown as text, so that its dtype, device and shape count too.
ATEN = r"""
#include <ATen/ATen.h>
static void show(const at::Tensor& tensor) {
  std::string text = c10::str(tensor.toString(), tensor.sizes());
  at::Tensor values = tensor.cpu().to(at::kDouble).flatten();
  for (int64_t i = 0; i < values.numel(); ++i) text += c10::str(" ", values[i].item<double>());
  show(text.c_str());
}
static at::Tensor x = at::arange(4, at::kDouble);
"""
_COMPARE = """
import json, sys, torch, old
if torch.cuda.is_available():
    torch.cuda.init()  # as an extension's first tensor on the GPU would
x = torch.arange(4.0).double()
a, b = torch.arange(6.0).reshape(2, 3), torch.arange(12.0).reshape(3, 4)
def wanted(code):
    torch.manual_seed(0)
    value = eval(code)
    if not torch.is_tensor(value):
        return value
    kind = value.device.type.upper() + value.type().split(".")[-1].replace("Tensor", "Type")
    return kind + str(list(value.shape)) + "".join(f" {n:g}" for n in value.double().flatten().tolist())
print(json.dumps([old.results(), [wanted(code) for code in json.load(sys.stdin)]]))
"""


@dataclass
class Raises:
    text: str

    def __eq__(self, shown):
        return isinstance(shown, list) and self.text in shown[0]


@dataclass
class Case:
    code: str  # statements, and then the expression that is shown
    value: object  # a number, Raises, or a Python expression
    above: str = ""  # at file scope
    kernel: bool = False  # it runs in 64 threads, and shows the value of thread 37

    def source(self, number):
        start, result = re.fullmatch(r"(.*; (?!\})|)(.*)", self.code).groups()
        if not self.kernel:
            return f"{self.above}\nstatic void case_{number}() {{ {start}show({result}); }}"
        return (
            f"{self.above}\n__global__ void kernel_{number}(double* out) {{ int t = threadIdx.x; "
            f"{start}double shown = {result}; if (t == 37) *out = shown; }}\n"
            f"static void case_{number}() {{ double* out; cudaMallocManaged(&out, 8); *out = -1; "
            f"kernel_{number}<<<1, 64>>>(out); cudaDeviceSynchronize(); show(*out); }}"
        )


@dataclass
class Sample:
    name: str
    file: str
    prelude: str
    cases: list
    flags: tuple = ()
    others: dict = field(default_factory=dict)  # more files; `deps` is on the include path
    breaks_in: str | None = None  # the header or tool that has the errors, where the cases' lines do not
    not_yet_removed: bool = False  # some releases still have these names, so the old code may compile

    @property
    def is_cuda(self):
        return self.file.endswith(".cu")

    def _text_and_lines(self):
        text, lines = f"{_SHOW}\n{self.prelude}\n", []
        for number, case in enumerate(self.cases):
            first = text.count("\n") + 1
            text += case.source(number) + "\n"
            lines.append(range(first, text.count("\n") + 1))
        calls = (f"try {{ case_{n}(); }} catch (...) {{ show_failure(); }}\n" for n in range(len(lines)))
        return f"{text}void run_cases() {{\n{''.join(calls)}}}\n", lines

    def cases_without(self, lines):
        spans = zip(self.cases, self._text_and_lines()[1], strict=True)
        return [case for case, span in spans if lines.isdisjoint(span)]

    def write(self, folder):
        kind = "CUDAExtension" if self.is_cuda else "CppExtension"
        script = f"""
            import os
            from setuptools import setup
            from torch.utils.cpp_extension import BuildExtension, {kind}
            extension = {kind}("old", ["module.cpp", "{self.file}"], include_dirs=[os.path.abspath("deps")],
                               extra_compile_args={["-O0", *self.flags]})
            setup(name="old", version="1", ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
        """
        files = {"setup.py": script, "module.cpp": _MODULE, self.file: self._text_and_lines()[0]}
        return write_files(folder, files | self.others)

    def errors(self, folder, scratch):
        """The compiler's, with a stand-in for each header that is gone, since that would end the compile."""
        source = folder / self.file
        gone = "#ifndef QUIETLY\n#error gone\n#endif\n"
        write_files(scratch, dict.fromkeys(re.findall(r"#include <(.*)>", source.read_text()), gone))
        common = ["-std=c++20", *(self.flags or ["-w"]), "-I", folder / "deps", source, "-o", scratch / "out"]
        common += [word for include in FOLDERS for word in ("-isystem", include)]
        if self.is_cuda:
            command = ["nvcc", "-arch=sm_90", "--expt-relaxed-constexpr", f"-Xcompiler=-idirafter{scratch}"]
            steps = [["-E"], ["-DQUIETLY", "-cubin", "-Xcudafe=--error_limit=9999"]]
        else:
            command, steps = ["g++", f"-idirafter{scratch}"], [["-E"], ["-DQUIETLY", "-fsyntax-only"]]
        done = (subprocess.run([*command, *common, *step], capture_output=True, text=True) for step in steps)
        return "".join(each.stderr for each in done)

    def lines_in(self, errors):
        found = re.findall(rf"{self.file}[:(](\d+)[:),]|at line (\d+) of \S*{self.file}", errors)
        return {int(first or second) for first, second in found}

    def wrong_values(self, python):
        """Each case whose value differs, with what it gave and what it should."""
        codes = [case.value if isinstance(case.value, str) else "None" for case in self.cases]
        done = subprocess.run(
            [python, "-c", _COMPARE], input=json.dumps(codes), capture_output=True, text=True, cwd="/"
        )
        assert done.returncode == 0, done.stderr
        rows = zip(self.cases, *json.loads(done.stdout), strict=True)
        rows = [(case.code, got, case.value if wanted is None else wanted) for case, got, wanted in rows]
        return [(code, got, wanted) for code, got, wanted in rows if wanted != got]
