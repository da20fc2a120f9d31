import itertools
import shutil
import ssl
import subprocess
from contextlib import closing

import pytest
from listings import Indexes, found_by_extsmith, index_for, settings_for, wheel
from support import write_program

from extsmith.fetch.pip_settings import PipSettings
from extsmith.fetch.specs import parse_spec
from extsmith.model.environment import Python
from extsmith.model.errors import BlockedError, UsageError


@pytest.fixture(autouse=True)
def index_a(served, lay_out):
    served.add("a", wheel("p", "1"))
    lay_out({"PIP_INDEX_URL": "{a}"})


@pytest.mark.parametrize("cutoff", ["2024-06-15T00:00:00Z", "2024-01-01", "P1D"])
def test_uploaded_prior_to(served, environment, lay_out, cutoff):
    served.add("a", wheel("p", "2"), upload_time="2999-01-01T00:00:00Z")
    lay_out({"PIP_UPLOADED_PRIOR_TO": cutoff})
    assert found_by_extsmith(environment, "p").endswith(wheel("p", "1"))


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_not_a_misspelling(served, environment, status):
    served.statuses["/a/"] = itertools.repeat(status)
    with pytest.raises(BlockedError, match="access was refused") as failure:
        found_by_extsmith(
            environment, "p", options=[("index-url", served.url.replace("//", "//me:hush@") + "/a")]
        )
    (evidence,) = failure.value.causes[0].evidence
    assert evidence.text.startswith(f"{served.url}/a/p/: {status}")


def test_a_name_that_is_unknown_and_one_with_nothing_that_fits(served, environment):
    served.add("a", "old-1-cp27-cp27mu-manylinux1_x86_64.whl")
    index = index_for(settings_for(environment))
    for text, said in (
        ("absent", "no package named"),
        ("old", "no release fits"),
        ("p>1", "no release fits"),
    ):
        with pytest.raises(UsageError, match=said):
            index.find(parse_spec(text))


def test_a_download_is_tried_again_when_the_server_is_busy(served, environment):
    served.statuses["/a/files/"] = iter([429])
    index = index_for(settings_for(environment))
    file = index.download(index.find(parse_spec("p")).wheel)
    assert file.read_bytes() == served.files[f"/a/files/{file.name}"]


def test_an_index_that_is_down_is_served_only_by_its_own_downloads(served, environment):
    served.add("b", wheel("p", "9"))
    for name in "ab":
        index = index_for(settings_for(environment, [("index-url", f"{served.url}/{name}")]))
        index.download(index.find(parse_spec("p")).wheel)
    served.statuses["/"] = itertools.repeat(503)

    assert found_by_extsmith(environment, "p").endswith(wheel("p", "1"))
    with pytest.raises(BlockedError, match="cannot reach"):
        found_by_extsmith(environment, "p", options=[("index-url", f"{served.url}/c")])


def test_a_free_threaded_python_gets_wheels_of_its_own_abi(served):
    for abi in ("cp313", "cp313t"):
        served.add("a", f"p-2-cp313-{abi}-linux_x86_64.whl")
        served.add("a", f"p-2-cp313-{abi}-linux_aarch64.whl")
    for abi in ("313", "313t"):
        python = Python(version=(3, 13, 0), abi=f"cpython-{abi}-x86_64-linux-gnu")
        (offer,) = index_for(PipSettings(python)).find(parse_spec("p")).wheels
        assert f"-cp{abi}-linux" in offer.name


def test_a_proxy(served, environment, lay_out):
    lay_out({"PIP_PROXY": "{server}"})
    found_by_extsmith(environment, "p")
    assert served.requests == [f"{served.url}/a/p/"]  # a proxy is given the whole URL


def test_a_login_from_the_keyring(served, environment, lay_out, tmp_path, monkeypatch):
    served.logins["a"] = "me:hush"
    answer = """case "$*" in *json*) echo '{"username": "me", "password": "hush"}';; *) echo hush;; esac"""
    monkeypatch.setenv("PATH", str(write_program(tmp_path / "bin/keyring", answer).parent), prepend=":")
    lay_out({"PIP_INDEX_URL": served.url.replace("//", "//me@") + "/a"})
    assert found_by_extsmith(environment, "p").endswith(wheel("p", "1"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_folder_of_certificates(environment, tmp_path, monkeypatch):
    (tmp_path / "trusted").mkdir()
    make = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out trusted/a.pem"
    )
    make += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    for words in (make, "rehash trusted"):
        subprocess.run(["openssl", *words.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("trusted/a.pem", "key.pem")
    with closing(Indexes(context)) as secure:
        secure.add("a", wheel("p", "2"))
        monkeypatch.setenv("PIP_INDEX_URL", f"{secure.url}/a")
        with pytest.raises(BlockedError, match="cannot reach"):
            found_by_extsmith(environment, "p")
        for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # which beat PIP_CERT in older pips
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PIP_CERT", str(tmp_path / "trusted"))
        assert found_by_extsmith(environment, "p").endswith(wheel("p", "2"))
