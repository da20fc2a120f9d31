import subprocess
import sys

from servers import wait_for

from extsmith.pipeline.build_log import read_unmasked, run_logged
from extsmith.report.progress import Progress

SECRET = "hunter2hunter2"
RUN = """
import sys
from pathlib import Path
from extsmith.pipeline.build_log import run_logged
from extsmith.report.progress import Progress
with Progress(quiet=True) as progress:
    run_logged(["sh", "-c", sys.argv[2]], Path(sys.argv[1]), progress)
"""


def test_a_killed_command_leaves_its_log_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    log = tmp_path / "build.log"
    log.touch()
    script = 'echo "login $MY_TOKEN"; printf "unfinished $MY_TOKEN"; sleep 60'

    with subprocess.Popen([sys.executable, "-c", RUN, log, script]) as process:
        try:
            wait_for(lambda: "\nlogin " in log.read_text())
        finally:
            process.kill()

    assert log.read_text().endswith("\nlogin ***\n") and list(tmp_path.iterdir()) == [log]


def test_all_output_is_logged_though_a_script_reopens_its_stream(tmp_path):
    log = tmp_path / "build.log"
    assert run_logged(["sh", "-c", "seq 100000; echo last > /dev/stderr"], log, Progress(quiet=True))
    assert log.read_text().splitlines()[1:] == [*map(str, range(1, 100001)), "last"]


def test_a_secret_printed_in_pieces_is_masked_and_diagnosis_sees_the_real_text(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    log, progress = tmp_path / "build.log", Progress(quiet=True)
    script = r"printf 'a hunter2'; sleep 0.3; printf 'hunter2\n\377 end'; exit 1"

    assert not run_logged(["sh", "-c", script], log, progress)

    assert log.read_bytes().endswith(b"\na ***\n\xff end")
    assert read_unmasked(log, progress).endswith(b"\na hunter2hunter2\n\xff end")
