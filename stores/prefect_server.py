"""Starting and finding a local Prefect server. It keeps its runs in Prefect's own database, under PREFECT_HOME.

Prefect's defaults are no password, any origin, analytics on, one event at a time and leases in memory. A server
started here has none of them. Run as a program, this module is that server; it ends when its parent does.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock

from nightforge.errors import BadInput, Unfinished
from nightforge.loading import lasting_imports
from nightforge.stores.project import Project

START_SECONDS = 300
QUIET_AND_COMPLETE = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": str(START_SECONDS),
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_READ_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TRIGGERS_READ_BATCH_SIZE": "500",
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
}


@dataclass(frozen=True)
class Address:
    """Where a local Prefect server listens, and its password."""

    port: int
    password: str = field(repr=False)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def client_settings(self) -> dict[str, str]:
        return {"PREFECT_API_URL": f"{self.url}/api", "PREFECT_API_AUTH_STRING": self.password}


def new_password() -> str:
    return f"nightforge:{secrets.token_urlsafe(18)}"


def project_server(project: Project) -> Address | None:
    """The server of `nightforge up`, if that is running for this project."""
    note = project.root / ".nightforge" / "server.json"
    return Address(**json.loads(note.read_bytes())) if note.exists() and project.is_locked("server") else None


class Server:
    """A Prefect server in a child process."""

    def __init__(self, home: Path, port: int, password: str, temporary: bool, host: str = "127.0.0.1") -> None:
        """Port 0 takes a free one. A temporary server has no UI and starts no scheduled runs."""
        try:
            self._socket = socket.create_server((host, port), backlog=1024)
        except (OSError, OverflowError) as error:
            raise BadInput(f"Cannot listen on port {port}: {error}. Choose another with --port.") from None
        self.address = Address(self._socket.getsockname()[1], password)
        self._home, self._temporary, self._log = home, temporary, TemporaryFile()  # noqa: SIM115
        self._environment = {
            **QUIET_AND_COMPLETE,
            **os.environ,
            **self.address.client_settings,
            **({"PREFECT_UI_ENABLED": "0"} if temporary else {}),
            "PREFECT_HOME": str(home),
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "nightforge-ui"),
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": self.address.url,
        }
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Servers start one at a time, since two would both migrate a new database."""
        self._home.mkdir(parents=True, exist_ok=True)
        with FileLock(self._home / "nightforge-start.lock"), self._socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._socket.fileno()), str(self._temporary)],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[self._socket.fileno()],
                start_new_session=True,  # Ctrl-C must reach the night first, which still has states to record
            )
            self._socket.close()
            self._wait_until_healthy()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def stop(self) -> None:
        if self._process:
            try:
                self._process.communicate(timeout=15)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._process = None

    def _wait_until_healthy(self) -> None:
        """The socket listens already, so the request is answered as soon as the server is up."""
        connection = HTTPConnection("127.0.0.1", self.address.port, timeout=START_SECONDS)
        with suppress(OSError, HTTPException):
            connection.request("GET", "/api/health", headers={"Connection": "close"})
            if connection.getresponse().status == 200:
                return
        self.stop()
        self._log.seek(0)
        raise Unfinished(f"The Prefect server did not start:\n{self._log.read().decode(errors='replace')[-2000:]}")


def _queue_writers() -> None:
    """Have SQLite transactions take the write lock as they begin, and so wait for it.

    Prefect defers that. One that read before another wrote then fails at once, and its client sleeps for seconds.
    """
    from prefect.server.database.configurations import AioSqliteConfiguration

    begin = AioSqliteConfiguration.begin_transaction
    AioSqliteConfiguration.begin_transaction = (  # type: ignore[method-assign]
        lambda self, session, with_for_update=False: begin(self, session, True)
    )


def _serve(descriptor: int, temporary: bool) -> None:
    with lasting_imports():
        import uvicorn
        from prefect.server.api.server import create_app

        _queue_writers()
        app = create_app(ephemeral=temporary, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=2))

    def end_with_parent() -> None:
        os.read(0, 1)
        server.should_exit = True
        time.sleep(10)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    server.run([socket.socket(fileno=descriptor)])
    os._exit(0)  # the database is closed, and freeing the rest takes seconds


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "True")
