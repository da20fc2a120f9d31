"""Programs that use torch's private loader functions, import what they have loaded, or have old source."""

import pytest
from support import snapshot

ACTIVE = "import importlib, torch.utils.cpp_extension as e; extsmith.activate()\n"
# torch 2.7 added two arguments, and programs find that out from the TypeError.
PRIVATE = """
os.makedirs('out', exist_ok=True)
def compiled(value):
    flags, options = [f'-DV={value}'], dict(with_cuda=None, is_python_module=True, is_standalone=False)
    try:
        return e._jit_compile('m', ['m.cpp'], flags, None, None, None, 'out', False, **options)
    except TypeError as error:
        assert '_jit_compile() missing' in str(error)
        return e._jit_compile('m', ['m.cpp'], flags, None, None, None, None, 'out', False, with_sycl=None, **options)
"""
OLD_HEADER = (
    "#pragma once\n#include <c10/util/Exception.h>\ninline int checked() { AT_CHECK(true); return %d; }\n"
)


@pytest.fixture
def two_phase(light):
    """Like a module of pybind11 3, it does not add itself to sys.modules."""
    source = light("V").replace("PyModule_Create(&definition)", "PyModuleDef_Init(&definition)")
    return source.replace("-1, methods", "0, methods")


def test_the_private_functions_give_what_torchs_give(project, light):
    project.write({"m.cpp": light("V")})
    modules = "[compiled(1), compiled(2), compiled(2), e._import_module_from_library('m', 'out', True)]"
    expression = f"[(m.answer(), m.__spec__.name, os.path.relpath(m.__file__)) for m in {modules}]"
    ours = project.evaluate(expression, ACTIVE + PRIVATE)
    assert project.compiled() == ["m.cpp", "m.cpp"]
    assert [row[0] for row in ours] == [1, 2, 2, 1]
    assert ours == project.evaluate(expression, "import torch.utils.cpp_extension as e" + PRIVATE)


def test_a_programs_own_wrapper_of_the_private_function_is_called(project, light):
    project.write({"m.cpp": light("V")})
    setup = """
import functools
inner = e._jit_compile
e._jit_compile = functools.wraps(inner)(lambda name, files, _, *more, **k: inner(name, files, ['-DV=5'], *more, **k))
"""
    assert project.evaluate("e.load('m', ['m.cpp']).answer()", ACTIVE + setup) == 5


def test_a_loaded_module_can_be_imported(project, two_phase):
    project.write({"m.cpp": two_phase, "other.py": "answer = lambda: 'installed'"})
    setup = """
sys.path.insert(0, '.')
def plugin(name, value):
    e.load(name, ['m.cpp'], [f'-DV={value}'])
    assert name not in sys.modules
    return importlib.import_module(name)
found = [plugin('m', 1).answer(), plugin('m', 2).answer(), plugin('other', 3).answer()]
e.load('m', ['m.cpp'], ['-DV=4'])
import m
"""
    assert project.evaluate("found, m.answer()", ACTIVE + setup) == [[1, 2, "installed"], 4]


def test_an_import_that_decides_whether_to_load_still_fails(project, two_phase):
    project.write({"m.cpp": two_phase})
    candidate = "try:\n import m\nexcept ImportError:\n m = e.load('m', ['m.cpp'], ['-DV=%s' % {}])\n"
    candidate += "found.append(m.answer())"
    setup = f"found = []\nfor v in 1, 2: exec({candidate.format('v')!r})\nexec({candidate.format(3)!r})"
    assert project.evaluate("found", ACTIVE + setup) == [1, 2, 3]


@pytest.mark.parametrize("statement", ["import m", "m = __import__('importlib').import_module('m')"])
def test_two_forks_with_one_module_name_each_get_their_own(project, two_phase, statement):
    project.write({"m.cpp": two_phase})
    for fork, value in (("head", 1), ("torso", 2)):
        backend = f"from torch.utils.cpp_extension import load\nm = load('m', ['m.cpp'], ['-DV={value}'])"
        package = f"try:\n {statement}\nexcept ImportError:\n from .backend import m"
        project.write({f"{fork}/backend.py": backend, f"{fork}/__init__.py": package})
    setup = ACTIVE + "sys.path.insert(0, '.'); import head, torso"
    assert project.evaluate("head.m.answer(), torso.m.answer()", setup) == [1, 2]


@pytest.mark.parametrize("before", ["", "import torch.utils.cpp_extension\n"], ids=["later", "imported"])
def test_torchs_own_load_continues_from_our_versions(project, light, before):
    project.write({"m.cpp": light("V")})
    setup = """
first, same = (load(name, 'm.cpp', ['-DV=1']) for name in ('m', 'same'))
from torch.utils.cpp_extension import load as of_torch
modules = [first, of_torch('m', 'm.cpp', ['-DV=2']), load('m', 'm.cpp', ['-DV=3']), of_torch('same', 'm.cpp', ['-DV=1'])]
"""
    found = project.evaluate("[(m.answer(), m.__spec__.name) for m in modules]", before + setup)
    assert found == [[1, "m"], [2, "m_v1"], [3, "m_v2"], [1, "same"]]


def test_old_files_are_mended_in_a_copy_and_follow_the_users_edits(project, light):
    before = '#include <old.h>\n#include <cstring>\n#define TABLE "table.txt"\nint other();\nint table =\n#include TABLE\n;'
    source = light('checked() + other() + table + 1000 * (strstr(__FILE__, "-source") != 0)', before)
    other = "#include <THC/THC.h>\nint other() { return 10; }"
    project.write(
        {"src/m.cpp": source, "src/o.cpp": other, "src/table.txt": "100", "include/old.h": OLD_HEADER % 1}
    )
    load = "e.load('m', ['src/m.cpp', 'src/o.cpp'], extra_include_paths=['first', 'include']).answer()"
    files = snapshot(project.folder)
    assert project.evaluate(load, ACTIVE) == 111
    assert "mended include/old.h:3: AT_CHECK" in project.stderr and "mended src/o.cpp:1" in project.stderr
    assert snapshot(project.folder) == files

    assert project.evaluate(load, ACTIVE + "import subprocess; subprocess.Popen = None") == 111
    project.write({"src/table.txt": "200"})
    assert project.evaluate(load, ACTIVE) == 211
    project.write({"include/old.h": OLD_HEADER % 2})
    assert project.evaluate(load, ACTIVE) == 212
    project.write({"first/old.h": OLD_HEADER % 3})
    assert project.evaluate(load, ACTIVE) == 213

    project.variables["EXTSMITH_NO_MEND"] = 1
    assert "extsmith port" in project.error(load, setup=ACTIVE)


def test_old_strings_are_mended_and_a_remaining_error_is_shown(project, light):
    load = "e.load_inline('m', %r, no_implicit_headers=True).answer()"
    assert project.evaluate(load % light("checked()", OLD_HEADER % 7), ACTIVE) == 7
    assert project.evaluate(load % light("checked()", OLD_HEADER % 7), ACTIVE) == 7 and not project.stderr
    message = project.error(load % light("chekced()", OLD_HEADER % 7), setup=ACTIVE)
    assert "chekced" in message and "AT_CHECK" not in message and "-source/" not in message


def test_source_that_compiles_is_not_mended(project, light):
    project.write({"m.cpp": light("AT_CHECK(4)", "#define AT_CHECK(x) x")})
    assert project.evaluate("e.load('m', 'm.cpp').answer()", ACTIVE) == 4
    assert "mend" not in project.stderr
