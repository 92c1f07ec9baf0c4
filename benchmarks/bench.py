"""What the speed and endurance benchmarks share: a scratch project, the arena's server, and timed commands."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nightforge.stores.prefect_server import Server, new_password

ARENA = Path(__file__).parent / "arena"
sys.path.insert(0, str(ARENA))
from server import Arena, write_agent  # noqa: E402
from world import Shape, World  # noqa: E402

NIGHTFORGE = [sys.executable, "-m", "nightforge.cli"]
UNLIMITED = ["--plateau", "0", "--budget", "1000"]


@dataclass
class Timed:
    seconds: float
    megabytes: float
    out: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


@dataclass
class Scratch:
    root: Path
    arena: Arena
    env: Mapping[str, str]

    @property
    def night(self) -> list[str]:
        return [*NIGHTFORGE, "run", "--json", "--seed", "0", "--proposer-command", self.arena.proposer_command]

    def git(self, *args: str) -> str:
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
        return subprocess.run(
            ["git", *identity, *args], cwd=self.root, check=True, capture_output=True, text=True
        ).stdout

    def time(self, *command: object) -> Timed:
        """A whole process: its wall time and peak memory."""
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            start = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), cwd=self.root, env=self.env, stdout=out, stderr=err)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - start, status
            out.seek(0)
            err.seek(0)
            if status:
                raise SystemExit(f"{command} failed: {err.read()[-2000:]}")
            return Timed(seconds, usage.ru_maxrss / 1024, out.read())


@contextmanager
def scratch(
    shape: Shape, seed: int = 0, latency: float = 0.0, flaky: float = 0.0, agents: int = 1, env: Mapping[str, str] = {}
) -> Iterator[Scratch]:
    world = World(seed, shape)
    with tempfile.TemporaryDirectory() as root, Arena(world, latency, flaky) as arena:
        for number in range(agents):
            write_agent(world, Path(root, f"agents/a{number}"))
        project = Scratch(Path(root), arena, os.environ | arena.env | dict(env))
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "start"]):
            project.git(*command)
        yield project


@contextmanager
def prefect_server() -> Iterator[dict[str, str]]:
    """The environment that points at a server like that of `nightforge up`, on a new database."""
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home), 0, new_password(), temporary=False)
        server.start()
        try:
            yield server.address.client_settings | {"PREFECT_HOME": home}
        finally:
            server.stop()
