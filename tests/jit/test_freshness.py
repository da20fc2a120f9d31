"""A stale library is never loaded, nor an unchanged one rebuilt."""

import json
import os
import random
import shutil
import subprocess

from edits import Project
from support import extsmith, write_program

LOAD = "load('m', ['m.cpp'], extra_include_paths=['first', 'second']).answer()"
NO_PROCESSES = "import subprocess; subprocess.Popen = None\n"


def test_a_warm_load_starts_nothing_and_leaves_torchs_loader_unimported(project, light):
    project.write({"m.cpp": light(7)})
    assert project.evaluate(LOAD) == 7
    os.utime(project.folder / "m.cpp", (0, 0))
    project.write({"notes.txt": "", "first/unrelated.h": ""})
    both = f"[{LOAD}, 'torch.utils.cpp_extension' in sys.modules]"
    assert project.evaluate(both, NO_PROCESSES) == [7, False]


def test_an_edit_recompiles_only_what_it_touches(project, light):
    files = {"m.cpp": light("a() + b()", "int a(); int b();"), "value.h": "#define VALUE 10"}
    project.write(files | {"a/x.cpp": '#include "../value.h"\nint a() { return VALUE; }'})
    project.write({"b/x.cpp": "int b() { return 1; }"})
    load = "load('m', ['m.cpp', Path('a/x.cpp'), 'b/x.cpp']).answer()"
    assert (project.evaluate(load), project.compiled()) == (11, ["m.cpp", "x.cpp", "x.cpp"])
    header = project.folder / "value.h"
    before = header.stat()
    header.write_text("#define VALUE 20")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (project.evaluate(load), project.compiled()) == (21, ["x.cpp"])
    header.write_text("#define VALUE 10")
    assert project.evaluate(load, NO_PROCESSES) == 11


def test_after_any_edits_a_load_equals_a_clean_build(project, light, tmp_path):
    edited = Project(project.folder, tmp_path / "outside", random.Random(4))
    project.write({"m.cpp": light("VALUE", edited.includes)})
    load = f"load('m', ['m.cpp'], extra_include_paths={list(map(str, edited.include_folders))}).answer()"
    for _ in range(15):
        edited.edit()
        project.variables = edited.variables
        assert str(project.evaluate(load)) == edited.clean_value(), edited.history


def test_a_header_is_followed_whatever_its_folder_is_called(project, light):
    names = ("include/c++/a.h", "include/mine/c++/a.h", "lib/gcc/a.h", "site-packages/torch/include/a.h")
    sums = "".join(f'#include "{name}"\n' for name in names)
    project.write({"m.cpp": light("total", f"int total = 0\n{sums};"), **dict.fromkeys(names, "+ 1")})
    assert project.evaluate(LOAD) == 4
    for number, name in enumerate(names):
        project.write({name: "+ 2"})
        assert project.evaluate(LOAD) == 5 + number


def test_a_new_header_that_hides_another(project, light):
    project.write(
        {"m.cpp": light("VALUE", '#include "lib/value.h"'), "second/lib/value.h": "#define VALUE 1"}
    )
    assert project.evaluate(LOAD) == 1
    project.write({"first/lib/value.h": "#define VALUE 2"})
    assert project.evaluate(LOAD) == 2
    project.write({"lib/value.h": "#define VALUE 3"})
    assert project.evaluate(LOAD) == 3
    shutil.rmtree(project.folder / "lib")
    assert project.evaluate(LOAD, NO_PROCESSES) == 2


def test_a_new_header_that_hides_one_included_only_by_others(project, light):
    project.write({"m.cpp": light("HIDDEN", "#ifndef HIDDEN\n#define HIDDEN 0\n#endif")})
    assert project.evaluate(LOAD) == 0
    project.write({"second/errno.h": "#include_next <errno.h>\n#define HIDDEN 1"})
    assert project.evaluate(LOAD) == 1


def test_has_include_and_headers_through_isystem_and_cpath(project, light):
    optional = '#if __has_include("optional.h")\n#define C 100\n#else\n#define C 0\n#endif'
    project.write({"m.cpp": light("A + B + C", f"#include <a.h>\n#include <b.h>\n{optional}")})
    project.write({"system/a.h": "#define A 1", "cpath/b.h": "#define B 10"})
    project.variables["CPATH"] = project.folder / "cpath"
    load = "load('m', 'm.cpp', ['-isystem ' + os.path.abspath('system')]).answer()"
    assert project.evaluate(load) == 11
    for name, text, value in (
        ("system/a.h", "#define A 2", 12),
        ("cpath/b.h", "#define B 20", 22),
        ("optional.h", "", 122),
    ):
        project.write({name: text})
        assert project.evaluate(load) == value


def test_a_changed_or_newly_preferred_library_is_linked_again(project, light):
    def archive(folder, value):
        project.write({f"{folder}/v.cpp": f"int v() {{ return {value}; }}"})
        subprocess.run(
            "g++ -fPIC -c v.cpp && ar rc libv.a v.o", shell=True, cwd=project.folder / folder, check=True
        )

    project.write({"m.cpp": light("v()", "int v();")})
    load = "load('m', 'm.cpp', extra_ldflags=[f'-L{os.getcwd()}/a -L{os.getcwd()}/b', '-lv']).answer()"
    for folder, value in (("b", 1), ("b", 2), ("a", 3)):
        archive(folder, value)
        assert project.evaluate(load) == value
    assert project.compiled() == ["m.cpp"]


def test_flags_switches_and_the_compiler_are_in_the_key(project, light, tmp_path):
    project.write({"m.cpp": light("A * 10 + B")})
    project.variables["CXX"] = write_program(tmp_path / "bin/g++", 'exec g++ -DB=1 "$@"')
    write_program(tmp_path / "bin/gcc", 'exec gcc "$@"')
    load = "load('m', 'm.cpp', extra_cflags=['-DA={}']).answer()"
    assert [project.evaluate(load.format(a)) for a in (1, 2)] == [11, 21]
    write_program(tmp_path / "bin/g++", 'exec g++ -DB=0x3 "$@"')
    assert project.evaluate(load.format(2)) == 23
    project.compiled()
    project.variables["EXTSMITH_PLAIN"] = "1"
    assert (project.evaluate(load.format(2)), project.compiled()) == (23, ["m.cpp"])
    project.variables["CONDA_PREFIX"] = tmp_path  # another toolchain key, with the same toolchain
    assert (project.evaluate(load.format(2)), project.compiled()) == (23, [])


def test_a_header_edited_during_the_compile(project, light, tmp_path):
    project.write({"m.cpp": light("VALUE", '#include "value.h"'), "value.h": "#define VALUE 1\n"})
    header = project.folder / "value.h"
    edit = f"case \"$*\" in *' -c '*m.cpp*) grep -q 2 {header} || echo '#define VALUE 2' > {header};; esac"
    project.variables["CXX"] = write_program(tmp_path / "bin/g++", f'g++ "$@" || exit\n{edit}')
    project.variables["EXTSMITH_PLAIN"] = "1"
    write_program(tmp_path / "bin/gcc", 'exec gcc "$@"')
    assert project.evaluate(LOAD) == 2


def test_damaged_foreign_and_cleared_entries_are_built_again(project, light, tmp_path):
    project.variables["EXTSMITH_CACHE_DIR"] = cache = tmp_path / "cache"
    project.write({"m.cpp": light(5)})
    assert project.evaluate(LOAD) == 5
    (library,) = cache.glob("*/jit/m-*/*/m.so")
    library.write_bytes(library.read_bytes()[:100])
    assert project.evaluate(LOAD) == 5
    record = library.with_name("record.json")
    record.write_text(json.dumps({"format": 999}))
    assert project.evaluate(LOAD) == 5
    assert json.loads(record.read_text())["format"] == 1
    assert project.compiled() == ["m.cpp"]
    extsmith("cache", "clear", EXTSMITH_CACHE_DIR=cache)
    assert (project.evaluate(LOAD), project.compiled()) == (5, ["m.cpp"])
