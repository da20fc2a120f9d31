"""Resuming the preprocessor after a file's first includes gives what running through them gives."""

import os
import re
import subprocess

import pytest
from support import write_files

from extsmith.compile.depfile import take_depfile
from extsmith.compile.fast.prefix_cache import preprocess
from extsmith.compile.fast.preprocessor import Preprocessor
from extsmith.compile.fast.settings import FastSettings
from extsmith.compile.line_markers import headers_in

LIBRARY = {
    "torch/extension.h": """#pragma once
        #include <stdint.h>
        #include <torch/part.h>
        #include <optional_part.h>
        #define KEPT 1
        #pragma push_macro("KEPT")
        #undef KEPT
        #pragma pop_macro("KEPT")
        #undef linux
        #ifdef WIDE
        long width;
        #endif
        #if __has_include(<asked/for.h>)
        int found;
        #endif
        #define HAS(name) USE_##name
        #if HAS(SPEED)
        int speed;
        #endif
        int counted = __COUNTER__ + __COUNTER__;
        """,
    "torch/part.h": "#pragma once\nstruct Part {};\n",
    "torch/later.h": "#pragma once\n#include <torch/part.h>\nstruct Later {};\n",
    "optional_part.h": "#ifndef OPTIONAL_PART\n#define OPTIONAL_PART\nint from_the_library;\n#endif\n",
    "asked/other.h": "",
    "repeats.h": "extern int again;\n",
}
PREFIX = "// A comment\n/* and\n another */\n#include <torch/extension.h>\n"
USES_MACROS = "int a = KEPT + __COUNTER__ + __LINE__ + INT8_MAX + linux + OWN;\n"


class Place:
    def __init__(self, folder):
        self.folder = folder
        self.library = write_files(folder / "library", LIBRARY)
        for name in ("cache", "own"):
            (folder / name).mkdir()
        self.settings = FastSettings(
            str(folder / "cache"), str(self.library), [str(self.library)], "g++", True, "", [], None, False
        )

    def is_resumed(self, text, *flags):
        """Either way, the code and the list of headers must be the compiler's own."""
        source = self.folder / "a.cpp"
        source.write_bytes(text.encode())
        command = ["g++", f"-I{self.folder}/own", "-isystem", str(self.library), *flags]
        cpp = Preprocessor.of(command, str(source), os.environ, str(self.folder))
        result = preprocess(cpp, str(source), self.settings)
        expected = subprocess.check_output([*command, "-E", source], text=True)
        assert code_of(result.text) == code_of(expected)
        assert result.headers.keys() == headers_in(expected).keys()
        return "macros.h" in result.text


def code_of(text):
    return re.sub(r"^# \d.*", "", text, flags=re.MULTILINE).split()


@pytest.fixture
def place(tmp_path):
    made = Place(tmp_path)
    assert [made.is_resumed(PREFIX) for _ in range(2)] == [False, True]
    return made


@pytest.mark.parametrize(
    ("text", "flags", "resumed"),
    [
        (PREFIX + USES_MACROS, (), True),
        ("\ufeff" + (PREFIX + USES_MACROS).replace("\n", "\r\n"), ("-DOWN=2", "-Wall", "-g"), True),
        (PREFIX + "#include <torch/later.h>\n#include <stdint.h>\n#include <optional_part.h>\n", (), True),
        (PREFIX + '#include "library/torch/part.h"\n', (), False),
        (PREFIX + "#define KEPT 2\n", (), False),
        (PREFIX, ("-DWIDE",), False),
        (PREFIX, ("-DUSE_SPEED",), False),
        (PREFIX, ("-Dcounted=other",), False),
        ("#define WIDE\n" + PREFIX, (), False),
        ("// old Mac\r#define WIDE\n" + PREFIX, (), False),
        ("// goes on \\\n#include <torch/extension.h>\n", (), False),
    ],
)
def test_the_text_is_the_compilers(place, text, flags, resumed):
    assert place.is_resumed(text, *flags) == resumed


@pytest.mark.parametrize(
    ("header", "flags", "resumed"),
    [
        (f"#pragma once\n{PREFIX}int own;\n", (), True),
        (f"// Licence\r\n#ifndef OWN_H\r\n#define OWN_H\r\n{PREFIX}int own;\n#endif\n", (), True),
        ('#include "torch/extension.h"\n', (), True),
        (f"#ifndef OWN_H\n#define OWN_H\n{PREFIX}#endif\n", ("-DOWN_H",), False),
        (f"#ifndef WIDE\n#define WIDE\n{PREFIX}#endif\n", (), False),
        (f"#ifndef KEPT\n#define KEPT\n{PREFIX}int own;\n#endif\n", ("-w",), False),
        (f"#pragma once\n#define WIDE\n{PREFIX}", (), False),
        ('#pragma once\n#include "helper.h"\n' + PREFIX, (), False),
    ],
)
def test_the_includes_may_be_in_a_header_of_the_users(place, header, flags, resumed):
    write_files(place.folder, {"helper.h": header})
    assert place.is_resumed('#include "helper.h"\n' + USES_MACROS, *flags) == resumed


def test_a_quoted_name_of_torchs_may_be_the_users_header(place):
    write_files(place.folder, {"torch/extension.h": "int own;\n"})
    assert not place.is_resumed('#include "torch/extension.h"\n')


@pytest.mark.parametrize("spelling", ["{}/vendor/", "{}/own/../vendor", "{}/link"])
def test_an_edit_to_a_users_system_header_is_seen(place, spelling):
    (place.folder / "link").symlink_to("vendor")
    for value in "123":
        write_files(place.folder, {"vendor/own.h": f"#pragma once\nint own = {value};\n"})
        assert not place.is_resumed("#include <own.h>\n" + PREFIX, "-isystem", spelling.format(place.folder))


def test_a_new_header_that_hides_the_librarys_is_seen(place):
    write_files(place.folder / "own", {"optional_part.h": "int from_the_user;\n"})
    assert not any(place.is_resumed(PREFIX) for _ in range(3))


def test_an_edited_library_is_read_again(place):
    write_files(place.library, {"torch/part.h": "#pragma once\nstruct Patched {};\n"})
    assert [place.is_resumed(PREFIX) for _ in range(3)] == [False, False, True]


def test_an_edit_that_keeps_the_size_and_time_is_seen(place):
    header = place.library / "torch/part.h"
    before = header.stat()
    header.write_text(header.read_text().replace("Part", "Trap"))
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not place.is_resumed(PREFIX)


def test_a_copy_of_the_same_header_keeps_it(place):
    write_files(place.library, {"torch/part.h": LIBRARY["torch/part.h"]})
    assert place.is_resumed(PREFIX)


@pytest.mark.parametrize("name", ["stdint.h", "asked/for.h"])
def test_a_new_header_in_an_installed_folder_is_seen(place, name):
    write_files(place.library, {name: "int is_new;\n"})
    assert not place.is_resumed(PREFIX)


def test_a_macro_that_a_header_has_saved_can_be_restored(place):
    write_files(place.library, {"saves.h": '#pragma once\n#pragma push_macro("OWN")\n#undef OWN\n'})
    source = f'#include <saves.h>\n{PREFIX}#pragma pop_macro("OWN")\n{USES_MACROS}'
    assert not any(place.is_resumed(source, "-DOWN=2") for _ in range(3))


def test_a_prefix_that_adds_code_each_time_is_never_resumed(place):
    assert not any(place.is_resumed("#include <repeats.h>\n" + PREFIX) for _ in range(3))


@pytest.mark.parametrize("part", ["manifest", "text.ii", "macros.h", "words"])
def test_a_damaged_prefix_is_made_again(place, part):
    file = next((place.folder / "cache").glob(f"prefix-*/{part}"))
    file.write_bytes(file.read_bytes()[:20])
    assert [place.is_resumed(PREFIX + USES_MACROS, "-DOWN") for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "options", [["-MD"], ["-MMD", "-MP", "-MF", "list"], ["-MD", "-MFlist", "-MT", "a b", "-MQ", "c$ d"]]
)
def test_the_dependency_file_is_gccs(tmp_path, monkeypatch, options):
    write_files(tmp_path, {"a b.cpp": '#include "é #$.h"\n#include <stdint.h>\n', "é #$.h": ""})
    monkeypatch.chdir(tmp_path)
    subprocess.run(["g++", *options, "-c", "a b.cpp", "-o", "out.o"], check=True)
    rest, depfile = take_depfile([*options, "a b.cpp", "-o", "out.o"])
    path = tmp_path / depfile.path
    expected = path.read_text()
    path.unlink()

    depfile.write(
        "a b.cpp", [headers_in(subprocess.check_output(["g++", "-E", *rest[:-2]]).decode("latin-1"))]
    )

    assert set(path.read_text().split()) - {"\\"} == set(expected.split()) - {"\\"}
