"""What every run of a coding agent is given: a home of its own, a narrow environment, and the text under test."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import Field

from nightforge.adapters.base import Host
from nightforge.agent import Task
from nightforge.models import Message
from nightforge.spec import layout
from nightforge.spec.config import Strict
from nightforge.templates import fill

Scope = Literal["read", "edit", "full"]
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
INHERITED = (
    *("PATH", "LANG", "LC_ALL", "TZ", "USER", "SHELL", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *_PROXIES,
    *map(str.lower, _PROXIES),
)


class CodingSettings(Strict):
    """The front matter keys that every coding agent takes."""

    tool_scope: Scope = "read"
    coding_env: tuple[str, ...] = ()
    """The names of more variables to pass on."""
    coding_timeout_seconds: float | None = Field(None, gt=0)

    def scope(self, task: Task) -> Scope:
        """A proposer, which has neither a system prompt nor files, gets no more than reading."""
        return self.tool_scope if task.system or any(task.folder.iterdir()) else "read"


@contextmanager
def own_home(host: Host, settings: CodingSettings) -> Iterator[tuple[Path, dict[str, str]]]:
    """An empty home folder, and the environment that leads to it."""
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    env |= {name: value for name in settings.coding_env if (value := host.environment.get(name))}
    with TemporaryDirectory(prefix="nightforge-home-", ignore_cleanup_errors=True) as name:
        home = Path(name).resolve()
        (home / "tmp").mkdir()
        yield home, env | {"HOME": str(home), "TMPDIR": str(home / "tmp"), "DO_NOT_TRACK": "1", "NO_COLOR": "1"}


def finds_source(task: Task, names: tuple[str, ...] | None = None) -> bool:
    """Whether the `source` file is in the run's folder, under one of these names or linked from one."""
    source, workspace = task.spec.source_path, task.spec.config.workspace
    root = (task.spec.path.parent / workspace).resolve() if workspace else None
    if not (source and root and source.is_relative_to(root)):
        return False
    return names is None or any(source.name == name or (root / name).resolve() == source for name in names)


def instructions(task: Task, reads_source: bool) -> str:
    """What the spec says, less what the agent finds in its folder by itself."""
    system = task.system
    if system and reads_source:
        others = (task.spec.sections.get(name, "") for name in layout.PROSE if name != layout.SYSTEM_PROMPT)
        system = fill("\n\n".join(filter(None, others)), task.context)
    return "\n\n".join(filter(None, [system, _turns("Examples", task.examples)]))


def prompt(task: Task) -> str:
    return "\n\n".join(filter(None, [_turns("The conversation so far", task.conversation[:-1]), task.prompt]))


def _turns(title: str, messages: tuple[Message, ...]) -> str:
    return "\n\n".join([f"{title}:", *(f"{m.role.title()}: {m.text}" for m in messages)]) if messages else ""
