"""Types into real shells on a terminal, and presses Tab."""

import os
import pty
import select
import shutil
import subprocess
import time

import pytest
from servers import conda_program
from support import extsmith, write_files, write_program

SETUP = {
    "bash": (["--norc", "-i"], "source ../script"),
    "zsh": (["-f", "-i"], 'autoload -Uz compinit; compinit -uD; eval "$(cat ../script)"'),
    "fish": (["--no-config", "-i"], "source ../script"),
}
COMPLETED = {
    "doc\t": "doctor",
    "install --man\t": "install --managed-tools",
    "install x --yes --reb\t": "install x --yes --rebuild",
    "cache pru\t": "cache prune",
    "cache clear --only whe\t": "cache clear --only wheels",
    "env --format doc\t": "env --format docker",
    "schema insp\t": "schema inspect",
    "explain fai\t": "explain failed.log",
    "install -r req\t": "install -r requirements.txt",
    "check --python env/bin/py\t": "check --python env/bin/python",
}
# fish waits for a terminal's answer to this question.
ASKS_WHAT_TERMINAL, ANSWER = b"\x1b[0c", b"\x1b[?1;2c"


@pytest.mark.parametrize("shell", SETUP)
def test_tab_completes(shell, tmp_path, shared_cache):
    program = shutil.which(shell) or conda_program(shared_cache.parent / "servers", shell)
    work = write_files(
        tmp_path / "work", dict.fromkeys(["failed.log", "requirements.txt", "env/bin/python"], "")
    )
    (tmp_path / "script").write_text(extsmith("completion", shell).stdout)
    called = write_files(tmp_path, {"called": ""}) / "called"
    write_program(tmp_path / "bin/extsmith", f'echo "$*" >> {called}')
    variables = {
        "PATH": f"{tmp_path}/bin:{os.defpath}",
        "HOME": str(tmp_path),
        "TERM": "xterm",
        "LANG": "C.UTF-8",
    }
    options, setup = SETUP[shell]
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    screen = bytearray()

    def enter(line):
        before, deadline = called.read_text(), time.monotonic() + 120
        os.write(keyboard, line.encode() + b"\n")
        while called.read_text() == before:
            assert time.monotonic() < deadline, screen.decode(errors="replace")
            if select.select([keyboard], [], [], 0.02)[0]:
                screen.extend(shown := os.read(keyboard, 4096))
                os.write(keyboard, ANSWER * shown.count(ASKS_WHAT_TERMINAL))

    command = ["setsid", "--ctty", program, *options]
    with subprocess.Popen(command, cwd=work, env=variables, **streams) as process:
        try:
            enter(f"{setup}; extsmith ready")
            for typed in COMPLETED:
                enter(f"extsmith {typed}")
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert called.read_text().splitlines() == ["ready", *COMPLETED.values()]
