import os

import pytest
from listings import settings_for

from extsmith.model.errors import BlockedError, UsageError

LIST = "# größe\n--extra-index-url ${MIRROR}\n-r more.txt\none==1 \\\n    --hash=sha256:ab  # pinned\n\n"
LIST += '  two --config-settings k=v --global-option="--cuda_ext"\n'


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_a_file_however_it_was_saved(environment, tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("MIRROR", "https://example.org/simple")
    (tmp_path / "list.txt").write_bytes(LIST.replace("\n", newline).encode(encoding))
    (tmp_path / "more.txt").write_text("zero")
    pip = settings_for(environment)

    zero, one, two = pip.specs_with([], ["list.txt"])

    assert (zero.name, one.location, one.hashes) == ("zero", "one==1", ("sha256:ab",))
    assert two.config_settings == (("k", "v"), ("--global-option", "--cuda_ext"))
    assert pip.given == [("extra-index-url", "https://example.org/simple")]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-r list.txt", "itself"),
        ("-r absent.txt", "No such file"),
        ("-r /dev/zero", "over 16 MB"),
        ("numpy=1.2", "not a requirement"),
        ("-i", "requires 1 argument"),
        ("--indx-url=https://me:hush@example.org", "no such option: --indx-url"),
        ("-i 'https://me:hush@example.org", "not closed"),
        ("ops @ https//me:hush hush@example.org/ops.zip", "example.org/ops.zip"),
        ("https://me:[hush]@example.org/ops.zip?token=hush", "example.org/ops.zip"),
    ],
)
def test_a_bad_line_is_named_and_not_quoted_with_its_password(environment, tmp_path, line, said):
    (tmp_path / "list.txt").write_text(f"fine\n{line}\n")
    with pytest.raises(UsageError, match=said) as failure:
        settings_for(environment).specs_with([], ["list.txt"])
    assert "hush" not in str(failure.value)
    assert str(failure.value).startswith(("list.txt, line 2: ", "/dev/zero"))


def test_a_pipe(environment):
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        pipe.write("one\n")
        pipe.close()
        assert [spec.name for spec in settings_for(environment).specs_with([], [f"/dev/fd/{reading}"])] == [
            "one"
        ]


def test_constraints_that_cannot_be_had_stop_the_command(served, environment, lay_out):
    lay_out({"PIP_CONSTRAINT": "{server}/absent?token=hush"})
    with pytest.raises(UsageError, match=r"/absent\S*: 404"):
        settings_for(environment).specs_with([], [])
    served.requests.clear()
    with pytest.raises(BlockedError, match=r"/absent\S* is needed, and cannot be fetched offline"):
        settings_for(environment, offline=True).specs_with([], [])
    assert not served.requests


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"env/pip.conf": "index-url = https://me:hush hush@example.org"}, "pip.conf"),
        ({"PIP_PRE": "perhaps"}, "perhaps is not a valid value"),
        ({"PIP_UPLOADED_PRIOR_TO": "soon"}, "soon"),
    ],
)
def test_a_malformed_setting_is_named(environment, lay_out, given, said):
    lay_out(given)
    with pytest.raises(UsageError, match=said) as failure:
        settings_for(environment).specs_with([], [])
    assert failure.value.causes[0].code == "setting-malformed" and "hush" not in str(failure.value)


def test_the_recorded_options_give_the_same_indexes_again(served, environment, lay_out):
    lay_out({"PIP_EXTRA_INDEX_URL": "{b}", "r.txt": "-i {a}\n--extra-index-url {c}"})
    first = settings_for(environment, [("extra-index-url", served.filled("{server}/d"))])
    first.specs_with([], ["r.txt"])

    again = settings_for(environment, first.given)

    assert (
        again.reading.search.urls == first.reading.search.urls == (served.filled("{a}"), served.filled("{c}"))
    )
