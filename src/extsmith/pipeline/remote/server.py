"""An sccache server that belongs to one command, and ends with it even if the command is killed."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from extsmith.compile.remote.link import Link
from extsmith.pipeline.remote.addresses import Address
from extsmith.system.processes import ask

# Standard input is a pipe from extsmith. When it closes, the server's folder is removed and its group is killed.
_TIED_TO_PIPE = """exec 3<&0
(read _ <&3; rm -rf -- "$1"; kill -s KILL 0) >/dev/null 2>&1 &
exec "$0" </dev/null 3<&-"""
_NETWORK_VARIABLES = re.compile(r"(?i)(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|HOME|TMPDIR")
_PLAIN_REASONS = {
    r"NOAUTH|WRONGPASS|[Aa]uthentication": "it does not accept the password",
    r"NoSuchBucket": "the bucket does not exist",
    r"AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|PermissionDenied": "it does not accept the credentials",
    r"assign job failed|could not run distributed|Could not submit": "one of them did not answer",
    r"Connection refused": "connection refused",
    r"Error 401|Unauthorized": "the scheduler does not accept the token",
    r"Insufficient capacity": "none was free",
}


class ServerUnreachableError(Exception):
    """The message is the reason, for the user."""


def reason_in(output: str) -> str:
    """Reduces sccache's long chain of causes to one short reason."""
    plain = next((text for pattern, text in _PLAIN_REASONS.items() if re.search(pattern, output)), None)
    lines = [re.sub(r"^\[.*?\] *", "", line).strip() for line in output.splitlines() if line.strip()]
    return plain or next(iter(lines), "sccache has stopped")[:200]


def _toml(tables: Mapping[str, Mapping[str, object]]) -> str:
    lines = []
    for name, table in tables.items():
        values = ((key, value) for key, value in table.items() if value is not None)
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values)]
    return "\n".join(lines) + "\n"


def _log_in_to_redis(connection: socket.socket, table: Mapping[str, object], host: str) -> None:
    if str(table["endpoint"]).startswith("rediss:"):
        import ssl

        connection = ssl.create_default_context().wrap_socket(connection, server_hostname=host)
    login = [str(table[key]) for key in ("username", "password") if table[key]]
    commands = [["AUTH", *login]] * bool(login) + [["SELECT", str(table["db"])] if table["db"] else ["PING"]]
    with connection, connection.makefile("rb") as replies:
        for words in commands:
            parts = (b"$%d\r\n%s\r\n" % (len(word), word) for word in map(os.fsencode, words))
            connection.sendall(b"*%d\r\n%s" % (len(words), b"".join(parts)))
            reply = replies.readline(300).decode(errors="replace")
            if not reply.startswith("+"):
                raise ServerUnreachableError(
                    reason_in(reply[1:]) if reply.startswith("-") else "no Redis answers there"
                )


def check_connection(address: Address, seconds: float) -> None:
    """Fails early: sccache would silently keep retrying a closed port or a wrong password."""
    if not address.endpoint:
        return
    try:
        with socket.create_connection(address.endpoint, seconds) as connection:
            if table := address.tables.get("cache.redis"):
                _log_in_to_redis(connection, table, address.endpoint[0])
    except TimeoutError:
        raise ServerUnreachableError(f"it gave no answer in {seconds:g} s") from None
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or str(error)
        raise ServerUnreachableError(why[:1].lower() + why[1:]) from None


class Server:
    def __init__(self, link: Link, service: str, address: Address, on_line: Callable[[str], None]) -> None:
        """The server's output goes to `on_line`, masked, and is not written to a file."""
        self._link, self._service, self._address = link, service, address
        self.output: list[str] = []
        self._configuration = Path(link.folder, f"{service}.toml")  # only the user can read this folder
        self._configuration.write_bytes(os.fsencode(_toml(address.tables)))
        variables = {name: value for name, value in os.environ.items() if _NETWORK_VARIABLES.fullmatch(name)}
        variables |= link.client_variables(service) | dict(address.variables)
        variables |= {
            "SCCACHE_CONF": str(self._configuration),
            "SCCACHE_START_SERVER": "1",
            "SCCACHE_NO_DAEMON": "1",
            "SCCACHE_IDLE_TIMEOUT": "0",
            "SCCACHE_LOG": "sccache=warn",
        }
        if any(name.startswith("cache.") for name in address.tables):
            del variables["SCCACHE_DIR"]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _TIED_TO_PIPE, link.sccache, link.folder],
            env=variables,
            cwd=link.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_output, args=(on_line,), daemon=True)
        self._reader.start()

    def _read_output(self, on_line: Callable[[str], None]) -> None:
        with cast(IO[bytes], self._process.stdout) as lines:
            for line in lines:
                self.output.append(self._address.masked(line.decode(errors="replace")))
                on_line(self.output[-1])

    def wait_until_ready(self) -> None:
        """sccache listens only once it has reached its storage."""
        deadline = time.monotonic() + self._link.cache_seconds
        try:
            while not self._is_listening():
                if self._process.poll() is not None:
                    self._reader.join(1)
                    raise ServerUnreachableError(reason_in("".join(self.output)))
                if time.monotonic() > deadline:
                    late = f"it gave no answer in {self._link.cache_seconds:g} s"
                    raise ServerUnreachableError(reason_in("".join(self.output) or late))
                time.sleep(0.01)
        finally:
            self._configuration.unlink()

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self._link.socket(self._service)) == 0

    def ask(self, *options: str) -> dict[str, Any]:
        """Empty if there is no answer."""
        if self._process.poll() is None:
            variables, seconds = self._link.client_variables(self._service), self._link.cache_seconds
            with suppress(ValueError):
                answer = ask([self._link.sccache, *options], variables=variables, timeout=seconds)
                return dict(json.loads(answer.output))
        return {}

    def counters(self) -> dict[str, Any]:
        return dict(self.ask("--show-stats", "--stats-format=json").get("stats", {}))

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        cast(IO[bytes], self._process.stdin).close()
        self._process.wait()
        self._reader.join(1)
