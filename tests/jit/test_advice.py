import pytest

from extsmith.guest.jit.request import LoadRequest, _texts
from extsmith.jit.advice import adapt_for_author
from extsmith.mend.target import MendTarget
from extsmith.model.cause import Cause, Evidence


@pytest.mark.parametrize(
    ("said", "place", "advice"),
    [
        (".../jit/a/main.cpp:3:1: error: no 3 | int b;", "cpp_sources, line 2: error: no", ""),
        ("/jit/a/cuda.cu(4): error: no", "cuda_sources, line 1: error: no", ""),
        ("/jit/a/main.cpp:5:9: error: no", "functions: error: no", "each name that is in `functions`"),
        ("/mine/own.h:5:9: error: no", "/mine/own.h:5:9: error: no", ""),
    ],
)
def test_lines_are_counted_without_what_is_written_around_the_strings(said, place, advice):
    texts = _texts({"cpp_sources": "int a;\nint b;", "cuda_sources": "int c;", "functions": "f"})
    request = LoadRequest(*[[]] * 17)._replace(texts=texts, binds_functions=True)

    cause = adapt_for_author(Cause("source-error", "", evidence=(Evidence(said, 9),)), request, MendTarget())

    assert cause.evidence[0].text == place
    assert [advice in fix.summary for fix in cause.fixes] == [True] * bool(advice)
