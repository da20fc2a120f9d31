import pytest
from support import write_files

from extsmith.knowledge.files import DATA, table
from extsmith.model.errors import UsageError
from extsmith.model.needs import Needs
from extsmith.project.notes import note_on, notes_for
from extsmith.system.notes import MAX_BYTES, load_notes, read_notes
from extsmith.system.settings import load_settings

SAMPLE = """format = 1
# Für das Team
[[project]]
name = "My_Ops"
at-least = { cmake = "3.20" }
variables = { OWNER = "Zoë" }
self_test = '''
import my_ops
'''
"""


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config" / "extsmith"


def test_every_shipped_entry_names_its_source():
    assert read_notes(DATA / "notes.toml").projects
    assert all(entry["source"] for kind in ("project", "program") for entry in table("notes")[kind])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it(tmp_path, encoding, newline):
    (tmp_path / "n.toml").write_bytes(SAMPLE.replace("\n", newline).encode(encoding))
    note = note_on(read_notes(tmp_path / "n.toml"), "my-ops", "1.0")
    assert (note.at_least, note.variables) == ((("cmake", (3, 20)),), (("OWNER", "Zoë"),))
    assert note.self_test == "import my_ops\n"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("tool = []", "a: there is no key 'tool'; did you mean tools?"),
        ("tools = 'cmake'", "tools: it must be a list"),
        ("tools = ['bazel']", "'bazel' is not one of cmake, make, ninja"),
        ("at_least = { cmake = 3.20 }", "3.2 is not a text in quotes"),
        ("versions = '1.2'", "'1.2' is not a range"),
        ("first_use = 'yes'", "neither true nor false"),
        ("programs = ['../sh']", "not a name of ASCII letters"),
        ("variables = { 'A;B' = '1' }", "not the name of a variable"),
        ("requires = ['numpy<']", "not a requirement"),
        ("skipped = '('", "not a regular expression"),
        ("switches = [{ library = 'x' }]", "neither a variable nor an option"),
        ("cache_builds = ['~/*']", "not a pattern in a named folder"),
        ("cache_builds = ['~/*/*']", "not a pattern in a named folder"),
        ("cache_modules = ['cache/x/*.so']", "not a pattern in a named folder"),
        ("gpus = '8.0'", "neither a lower bound"),
        ("gpus = ['ampere']", "not a GPU architecture"),
        ("arch_example = 'sm_80'", "not a spelling of 8.0 and 8.6"),
        ("repository.url = 'https://example.org/a'", "repository: an entry has no releases"),
        ("repository.releases = { '1.0' = '--upload-pack' }", "not a tag or commit"),
        ("hidden_errors = [{ message = 'x' }]", "an entry has no reveal"),
        ("[[project]]", "an entry has no name"),
        ("name = ", "line 3"),
    ],
)
def test_a_fault_is_named(tmp_path, lines, message):
    (tmp_path / "n.toml").write_text(f"[[project]]\nname = 'a'\n{lines}\n")
    with pytest.raises(UsageError) as raised:
        read_notes(tmp_path / "n.toml")
    assert message in str(raised.value) and "n.toml" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "reads format 1"),
        ("[project]", "double brackets"),
        ("#" * (MAX_BYTES + 1), "larger than"),
    ],
    ids=["format", "brackets", "size"],
)
def test_a_file_that_cannot_be_taken(tmp_path, text, message):
    (tmp_path / "n.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_notes(tmp_path / "n.toml")


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        load_notes(load_settings({"notes": tmp_path / "absent.toml"}))


def test_later_files_add_and_override(tmp_path, config):
    entry = "[[project]]\nname = 'pykeops'\n"
    write_files(config, {"notes.toml": entry + "at_least = { cmake = '3.19', gcc = '9' }\ntools = ['ninja']"})
    write_files(tmp_path, {"n.toml": entry + "at_least = { gcc = '8' }\nany_toolkit = false"})
    note = note_on(load_notes(load_settings({"notes": tmp_path / "n.toml"})), "pykeops", "1.4.2")
    assert dict(note.at_least) == {"cmake": (3, 19), "gcc": (8,)}
    assert note.tools == ("cmake", "make", "ninja") and note.first_use and not note.any_toolkit


@pytest.mark.parametrize(
    ("files", "programs"),
    [
        ({"PKG-INFO": "Name: deepspeed\nVersion: 0.3.10+abc\n"}, ("llvm-config",)),
        ({"version.txt": "0.3.10\n"}, ("llvm-config",)),
        ({"setup.py": "setup(name='deepspeed',\n  version='0.3.9rc1')"}, ("llvm-config",)),
        ({"version.txt": "0.20.3\n"}, ()),
        ({}, ()),
    ],
)
def test_the_sources_version_and_switches_choose_what_applies(tmp_path, monkeypatch, files, programs):
    write_files(tmp_path, files)
    settings, kernels = load_settings({}), Needs(gpu_code=True)
    monkeypatch.setenv("DS_BUILD_SPARSE_ATTN", "0")
    assert notes_for(tmp_path, "DeepSpeed", settings).programs == ()
    monkeypatch.setenv("DS_BUILD_SPARSE_ATTN", "1")
    noted = notes_for(tmp_path, "DeepSpeed", settings)
    assert noted.programs == programs and not noted.added_to(kernels).gpu_code
    monkeypatch.setenv("DS_BUILD_FUSED_ADAM", "1")
    assert notes_for(tmp_path, "DeepSpeed", settings).added_to(kernels).gpu_code


def test_an_option_turns_a_switch_on(tmp_path):
    noted = notes_for(tmp_path, "apex", load_settings({}), (("--build-option", "--cpp_ext --cuda_ext"),))
    assert [switch.library for switch in noted.asked] == ["apex_C", "amp_C"]


@pytest.mark.parametrize(
    "script", ['NAME = "apex"\nsetup(name=NAME)', 'words = {"name": "apex"}\nsetup(**words)']
)
def test_a_name_that_the_script_passes_indirectly(tmp_path, script):
    write_files(tmp_path, {"setup.py": script})
    assert notes_for(tmp_path, None, load_settings({})).note.switches
