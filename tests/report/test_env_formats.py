import os
import subprocess
import sys

import pytest
from servers import conda_program
from support import extsmith

from extsmith.model.errors import UsageError
from extsmith.report.env_formats import FORMATS

TEXT = "a b'c\"d\\e$(touch made)`touch made`${HOME}*;(f)é\\"
ODD = {
    "TEXT": TEXT,
    "LINES_OF": "one\nEND\n",
    "CONTROL": "\x1b[0m\r1" + os.fsdecode(b"\xff") + "a",
    "EMPTY": "",
}


@pytest.fixture
def store(shared_cache):
    """Where fish is downloaded to."""
    return shared_cache.parent / "servers"


def reading(shell, store):
    """A command that takes the lines from its standard input, and prints its variables."""
    if shell == "fish":
        return [conda_program(store, "fish"), "--no-config", "-c", "source -; /usr/bin/env -0"]
    return [f"/bin/{shell}", "-c", 'eval "$(/bin/cat)"; /usr/bin/env -0']


def variables_after(lines, shell, store, cwd):
    start = {"PATH": "/usr/bin:/bin", "HOME": str(cwd), "LANG": "C.UTF-8"}
    printed = subprocess.check_output(reading(shell, store), input=lines.encode(), env=start, cwd=cwd)
    return dict(os.fsdecode(pair).split("=", 1) for pair in printed.split(b"\0") if pair)


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("shell", ["bash", "sh", "fish"])
def test_values_stay_text_in_real_shells(shell, encoding, store, tmp_path):
    lines = "\n".join(FORMATS["fish" if shell == "fish" else "bash"](ODD, [f"/{TEXT}", "/second"], encoding))
    found = variables_after(lines, shell, store, tmp_path)
    assert {name: found[name] for name in ODD} == ODD
    assert found["PATH"] == f"/{TEXT}:/second:/usr/bin:/bin" and not (tmp_path / "made").exists()


def test_a_dockerfile_escapes_the_three_characters_that_count_in_double_quotes():
    lines = FORMATS["docker"]({"A": 'x "y" $z \\ `w`', "PATH": "/tools:/usr/bin"}, ["/k$t"], "utf-8")
    assert lines[1:] == ['ENV A="x \\"y\\" \\$z \\\\ `w`"', 'ENV PATH="/k\\$t:${PATH}"']
    with pytest.raises(UsageError, match="A would hold the character"):
        FORMATS["docker"]({"A": "one\nRUN two"}, [], "utf-8")


def test_github_gets_lines_under_a_delimiter_that_they_do_not_hold():
    lines = FORMATS["github"]({"A": TEXT, "B": "one\nEND\nC=3"}, [], "utf-8")
    assert lines == [f"A={TEXT}", "B<<END_", "one\nEND\nC=3", "END_"]


def test_the_command_gives_the_same_variables_in_each_format(store, tmp_path):
    def env(*options, **variables):
        return extsmith("env", "--cpu-only", "--python", sys.executable, *options, **variables).stdout

    lines = env("--format", "github", GITHUB_PATH=tmp_path / "path").splitlines()
    of_github = dict(line.split("=", 1) for line in lines)
    of_fish = variables_after(env("--shell", "fish"), "fish", store, tmp_path)
    path_prefix = (tmp_path / "path").read_text().splitlines()[::-1]
    assert of_github.pop("PATH").startswith(":".join(path_prefix)) and of_fish["PATH"].startswith(
        ":".join(path_prefix)
    )
    assert of_github.items() <= of_fish.items() and of_fish["CXX"] == f"{path_prefix[0]}/g++"
