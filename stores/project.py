"""A project: the git repository that agents live in, and its `.nightforge/` folder."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nightforge.errors import BadInput, Unfinished
from nightforge.files import shown
from nightforge.spec.document import Spec

_NOT_SEARCHED = {"node_modules", "site-packages", "__pycache__"}


@dataclass(frozen=True)
class Project:
    """A repository's root, with the folders and locks under its `.nightforge/`."""

    root: Path

    @classmethod
    def around(cls, folder: Path) -> Project:
        """The repository that holds a folder, or outside git the folder itself."""
        folder = folder.resolve()
        return cls(next((above for above in (folder, *folder.parents) if (above / ".git").exists()), folder))

    @classmethod
    def of(cls, place: str | Path) -> Project:
        """The project of a path. An agent's id, which is no path, belongs to the working folder's."""
        return cls.around(Path(place) if Path(place).exists() else Path.cwd())

    @property
    def has_git(self) -> bool:
        return (self.root / ".git").exists()

    def state(self, *parts: str) -> Path:
        """A folder in `.nightforge/`, which ignores itself and is private to its owner."""
        home = self.root / ".nightforge"
        ignore = home / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:
            home.mkdir(mode=0o700, exist_ok=True)
            ignore.write_text("*\n")
        folder = home.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def lock(self, name: str) -> FileLock:
        """The system frees it when its holder dies, so a crash blocks nobody."""
        return FileLock(self.state("locks") / f"{name}.lock", thread_local=False, poll_interval=0.005)

    def is_locked(self, name: str) -> bool:
        with suppress(Timeout), self.lock(name).acquire(timeout=0):
            return False
        return True

    def is_working_on(self, agent_id: str) -> bool:
        return self.is_locked(f"agent-{agent_id}")

    def working_on(self, agent_id: str) -> AbstractContextManager[None]:
        refusal = f"A night is already running on {agent_id}. Wait for it, or stop it with Ctrl-C."
        return self.exclusively(f"agent-{agent_id}", refusal)

    @contextmanager
    def exclusively(self, name: str, refusal: str) -> Iterator[None]:
        lock = self.lock(name)
        try:
            lock.acquire(timeout=0.5)  # long enough to outlast a reader that is tidying up after a crash
        except Timeout:
            raise Unfinished(refusal) from None
        try:
            yield
        finally:
            lock.release()


def agent_folders(under: Path) -> list[Path]:
    """Leaves out hidden folders, environments and other repositories."""
    found = []
    for folder, children, files in os.walk(under):
        if "AGENT.md" in files:
            found.append(Path(folder))
        children[:] = [
            child
            for child in children
            if not child.startswith(".") and child not in _NOT_SEARCHED and not Path(folder, child, ".git").exists()
        ]
    return sorted(found)


def find_agent(name: str | Path | None) -> Path:
    """An agent's folder, from its path or its id. Without either, the agent here or the project's only one."""
    path = Path(name or ".").expanduser()
    for folder in (path, path.parent) if path.name == "AGENT.md" else (path,):
        if (folder / "AGENT.md").is_file():
            return folder.resolve()
    folders = agent_folders(Project.around(Path.cwd()).root)
    matches = [folder for folder in folders if not name or id_of(folder) == str(name)]
    matches = matches or [folder for folder in folders if folder.name == str(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise BadInput(f"Several agents fit. Give --agent one of: {', '.join(map(shown, matches))}")
    others = f"Known here: {', '.join(map(shown, folders))}" if folders else "Start one: nightforge init agents/NAME"
    raise BadInput(f"No agent{f' {name}' if name else ''}: no folder with an AGENT.md, and no such agent_id. {others}")


def locate(agent: str | Path | None) -> tuple[Path, Project, str]:
    """An agent's folder, project and id."""
    folder = find_agent(agent)
    return folder, Project.around(folder), Spec.load(folder).agent_id


def id_of(folder: Path) -> str | None:
    with suppress(BadInput):
        return Spec.load(folder).agent_id
    return None
