"""However a log was pasted or saved, it has the same cause."""

import gzip
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs.pasting import AS_FILES, AS_TEXT
from logs.samples import LOGS, first_code, no_header

from extsmith import explain
from extsmith.diagnose.logs import diagnose
from extsmith.knowledge.signatures import signatures
from extsmith.logs import unpack
from extsmith.logs.excerpts import select_excerpts
from extsmith.logs.reader import read_file
from extsmith.model.errors import UsageError
from extsmith.report.documents import explanation_document
from extsmith.report.explanation import render
from extsmith.report.markdown import render_markdown

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
CHATTER = [
    "copying quill/errors.py -> build/lib/quill",
    "-- Looking for pthread_create in pthreads - not found",
    "-- Could NOT find MKL (missing: MKL_LIBRARIES)",
    'a.cu(7): warning #177-D: variable "error" was declared but never referenced',
    "WARNING: Running pip as the 'root' user can result in broken permissions",
    "No CUDA runtime is found, using CUDA_HOME='/usr/local/cuda'",
    "Error caught was: No module named 'triton'",
    "ERROR: pip's dependency resolver does not currently take into account all the packages",
    "b.h:9:1: note: declared here",
    " 45%|████▌     | 45/100 [00:01<00:01]",
    "",
]


@pytest.fixture
def explain_bytes(tmp_path):
    def run(data):
        (tmp_path / "log").write_bytes(data)
        return diagnose(read_file(tmp_path / "log", allow_empty=False))

    return run


@pytest.mark.parametrize("change", AS_TEXT)
def test_a_pasted_log_has_the_same_cause(change):
    assert [first_code(explain(AS_TEXT[change](log))) for log in LOGS.values()] == list(LOGS)


@pytest.mark.parametrize("change", AS_FILES)
def test_a_saved_log_has_the_same_cause(change, explain_bytes):
    assert [first_code(explain_bytes(AS_FILES[change](log))) for log in LOGS.values()] == list(LOGS)


def test_cut_off_at_either_end():
    log = LOGS["compiler-too-old"]
    error = log.index("ops.cpp:2:10")
    assert first_code(explain(log[error + 5 :])) == "compiler-too-old"
    assert first_code(explain(log[: log.index("or directory")])) == "compiler-too-old"
    assert first_code(explain(log[:error])) == "inconclusive"


@pytest.mark.parametrize(
    ("text", "encoding", "code"),
    [
        ("a.cpp:2:10: 致命错误：THC/THC.h：没有那个文件或目录", "gbk", "torch-too-new"),
        ("a.cpp:9:3: 错误：‘IntArrayRef’不是‘at’的成员", "utf-8", "torch-too-old"),
        (
            "a.cpp(2): fatal error C1083: 无法打开包括文件: “unistd.h”: No such file",
            "gbk",
            "platform-unsupported",
        ),
        (
            "ImportError: DLL load failed: 指定されたプロシージャが見つかりません。",
            "cp932",
            "torch-abi-mismatch",
        ),
        (
            "ImportError: DLL load failed: La procédure spécifiée est introuvable.",
            "cp1252",
            "torch-abi-mismatch",
        ),
        (
            "ImportError: DLL load failed: La proce\u0301dure spe\u0301cifie\u0301e est introuvable.",
            "utf-8",
            "torch-abi-mismatch",
        ),
        ("ImportError: DLL load failed: Не найдена указанная процедура.", "cp1251", "torch-abi-mismatch"),
        (
            "a.cpp:9:3: Fehler: »AT_CHECK« wurde in diesem Gültigkeitsbereich nicht definiert",
            "utf-8",
            "torch-too-new",
        ),
        ("a.cpp:9:3: erreur: « AT_CHECK » n'a pas été déclaré dans cette portée", "utf-8", "torch-too-new"),
        (
            "c++: schwerwiegender Fehler: Signal Getötet hat Programm cc1plus beendet",
            "utf-8",
            "out-of-memory",
        ),
    ],
)
def test_translated(text, encoding, code, explain_bytes):
    cause = explain_bytes(text.encode(encoding)).causes[0]
    assert (cause.code, cause.evidence[0].text) == (code, text)


CHINESE_ERROR = "ImportError: DLL load failed while importing _C: 找不到指定的程序。"


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le", "utf-8-sig"])
def test_a_log_from_chinese_windows(encoding, explain_bytes):
    cause = explain_bytes(f"正在生成代码\r\n{CHINESE_ERROR}\r\n".encode(encoding)).causes[0]
    assert (cause.code, cause.evidence[0].text) == ("torch-abi-mismatch", CHINESE_ERROR)


def test_utf8_lines_mixed_with_a_code_page_and_cut_inside_a_character(explain_bytes):
    log = "Downloading ━━━ 45%\n".encode() + f"{CHINESE_ERROR}\n正在生成代码".encode("gbk")[:-1]
    assert explain_bytes(log).causes[0].evidence[0].text == CHINESE_ERROR


def test_powershell_appends_utf16_to_a_utf8_log(explain_bytes):
    log = b"Collecting quill\r\n" * 20 + LOGS["out-of-memory"].encode("utf-16-le")
    assert first_code(explain_bytes(log)) == "out-of-memory"


@pytest.mark.parametrize("line_break", ["\n", " "])
def test_an_error_in_the_middle_of_a_long_log(line_break):
    filler = "[1/2] c++ -O2 -c a.cpp -o a.o\na.cpp:1:1: warning: unused\n" * 40_000
    log = f"{filler}{no_header('THC/THC.h')}\n{filler}".replace("\n", line_break)
    cause = explain(log).causes[0]
    assert (cause.code, cause.evidence[0].line) == ("torch-too-new", 80_001 if line_break == "\n" else 1)


def test_the_first_error_among_many_distinct_warnings_and_later_errors():
    names = ["".join(letters) for letters in itertools.product("abcdefghijklmnopq", repeat=3)]
    warnings = "".join(
        f"{name}.cpp:3:4: warning: '{name}' is deprecated\n  3 | TORCH_CHECK(x, \"error: {name}\");\n"
        for name in names
    )
    errors = "".join(f"{name}.cpp:1:1: error: '{name}' does not name a type\n" for name in names)
    cause = explain(f"{warnings}{no_header('THC/THC.h')}\n{errors}{warnings}").causes[0]
    assert (cause.code, cause.evidence[0].line) == ("torch-too-new", 2 * len(names) + 1)


@settings(SEEDED, max_examples=25)
@given(st.integers(-3000, 3000), st.sampled_from([unpack.BLOCK_BYTES, unpack.BLOCK_BYTES - 160_000, 160_000]))
def test_excerpts_keep_an_error_whole_at_any_block_boundary(shift, edge):
    line = b"a.cpp:1:1: error: something rare\n"
    data = b"x" * (edge + shift - 1) + b"\n" + line + b"y\n" * unpack.BLOCK_BYTES
    excerpts = select_excerpts(
        data[at : at + unpack.BLOCK_BYTES] for at in range(0, len(data), unpack.BLOCK_BYTES)
    )
    assert [first + text[: text.index(line)].count(b"\n") for first, text in excerpts if line in text] == [2]
    assert sum(len(text) for _, text in excerpts) < 500_000


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b" \r\n\n", "empty"),
        (b"\x7fELF" + bytes(range(256)) * 9, "binary"),
        (b"\x1f\x8bnot really gzip", "damaged"),
    ],
)
def test_a_file_that_is_not_a_log_is_refused(data, message, explain_bytes):
    with pytest.raises(UsageError, match=message):
        explain_bytes(data)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_log_over_the_limit_is_refused(pack, explain_bytes, monkeypatch):
    monkeypatch.setattr(unpack, "MAX_LOG_BYTES", 3 * unpack.BLOCK_BYTES)
    with pytest.raises(UsageError, match="over 2 GB"):
        explain_bytes(pack(b"a line\n" * unpack.BLOCK_BYTES))


def test_a_gzip_file_that_was_cut_off_is_read(explain_bytes):
    assert first_code(explain_bytes(gzip.compress(LOGS["out-of-memory"].encode())[:-12])) == "out-of-memory"


@SEEDED
@given(
    st.sampled_from(list(LOGS)),
    st.lists(st.tuples(st.integers(0, 20), st.sampled_from(CHATTER)), max_size=12),
    st.sampled_from(list(AS_TEXT)),
)
def test_noise_does_not_change_the_cause(code, additions, change):
    lines = LOGS[code].splitlines()
    for position, line in additions:
        lines.insert(position, line)
    assert first_code(explain(AS_TEXT[change]("\n".join(lines)))) == code


def _spliced(example, start, length, text):
    return example[:start] + text + example[start + length :]


EXAMPLES = st.sampled_from([row.example for row in signatures()])
DAMAGED = st.builds(_spliced, EXAMPLES, st.integers(0, 120), st.integers(0, 9), st.text(max_size=6))


@settings(SEEDED, max_examples=500)
@given(st.lists(st.one_of(DAMAGED, st.text()), max_size=4))
def test_no_text_crashes_it(lines):
    explanation = explain("\n".join(lines))
    explanation_document(explanation)
    assert "\x1b" not in render(explanation) + render_markdown(explanation)


@SEEDED
@given(st.sampled_from([b"", b"\x1f\x8b\x08", b"\xff\xfe", b'{"cells": [']), st.binary())
def test_no_file_crashes_it(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "any.log"
    path.write_bytes(start + rest)
    try:
        assert diagnose(read_file(path)).causes
    except UsageError as error:
        assert error.exit_status == 2
