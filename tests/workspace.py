"""A user's repository, and the command line as they would run it."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

SPEC = """\
---
agent_id: {name}
framework: anthropic-sdk
model: claude-sonnet-4-6
{front}---

## [SYSTEM_PROMPT]
<!-- MUTABLE: a note for people -->
You answer questions.
<!-- END_SYSTEM_PROMPT -->

## [CONSTRAINTS]
- Be polite.
<!-- END_CONSTRAINTS -->
{more}"""
COMMAND = [sys.executable, "-m", "nightforge.cli"]


def says(word, **more):
    return {"text": f"Says {word}", "type": "contains", "value": word, **more}


def cases(training=16, held_out=8, assertions=None):
    return [
        {
            "id": n,
            "prompt": f"{'Hidden' if n > training else 'Open'} question number {n} about a parcel that is late",
            "held_out": n > training,
            "assertions": assertions or [says("Reply"), says("alpha"), says("beta"), says("gamma")],
        }
        for n in range(1, training + held_out + 1)
    ]


def eventually(condition, seconds=90, pause=0.2):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(pause)
    return value


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Workspace:
    def __init__(self, root, models, capsys, monkeypatch):
        self.root, self.models, self._capsys, self._monkeypatch = root, models, capsys, monkeypatch
        self.spec, self.suite = root / "agents/bot/AGENT.md", root / "agents/bot/evals/evals.json"
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "Owner")
        self.git("config", "user.email", "owner@example.com")
        self.write()

    def write(self, evals=None, front="", more="", name="bot", spec=None):
        folder = self.root / "agents" / name
        (folder / "evals").mkdir(parents=True, exist_ok=True)
        (folder / "AGENT.md").write_bytes((spec or SPEC.format(name=name, front=front, more=more)).encode())
        (folder / "evals/evals.json").write_text(json.dumps({"evals": evals or cases()}))
        self.commit()

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Owner's work")

    def git(self, *args):
        return subprocess.run(["git", *args], cwd=self.root, check=True, capture_output=True, text=True).stdout.strip()

    def subjects(self, *args):
        return [line for line in self.git("log", "--format=%s", *args).splitlines() if line != "Owner's work"]

    def cli(self, *args):
        """The real entry point, in this process."""
        from nightforge.cli import main

        self._monkeypatch.setattr(sys, "argv", ["nightforge", *map(str, args)])
        self._capsys.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        try:
            main()
        except SystemExit as exit_:
            return Done(exit_.code or 0, *self._capsys.readouterr())
        finally:
            signal.signal(signal.SIGTERM, handler)

    def night(self, *edits, options=(), iterations=None):
        """A night that proposes these edits through the built-in proposer."""
        self.models.edits = list(edits)
        limit = iterations or len(edits) or 1
        return self.cli("run", "--agent", "bot", "--json", "--seed", 1, "--max-iterations", limit, *options)

    def spawn(self, *args, **options):
        return subprocess.Popen(
            [*COMMAND, *map(str, args)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    def history(self, name="bot"):
        return self.cli("history", "--agent", name, "--json").json

    def sql(self, query):
        import duckdb

        with duckdb.connect(self.root / ".nightforge/history.duckdb", read_only=True) as connection:
            return connection.execute(query).fetchall()
