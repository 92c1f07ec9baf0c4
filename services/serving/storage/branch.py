"""The branch that is served: the one that was checked out when serving began."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.stores.repo import Repo


class Branch:
    """Reads specs from the served branch or, outside git, from the files as they are."""

    def __init__(self, project: Project) -> None:
        self._repo = Repo(project) if project.has_git else None
        self._ref = (self._repo and self._repo.ask("symbolic-ref", "-q", "HEAD")) or "HEAD"
        names = [f for name in (self._ref, "packed-refs", "reftable/tables.list") for f in ("--git-path", name)]
        places = self._repo.run("rev-parse", *names).splitlines() if self._repo else []
        self._files = [project.root / place for place in places]

    def stamp(self) -> list[tuple[int, int, int]]:
        """Differs once the branch has moved. It takes microseconds, so that each request can look."""
        stamps = []
        for path in self._files:
            with suppress(OSError):
                file = path.stat()
                stamps.append((file.st_ino, file.st_mtime_ns, file.st_size))
        return stamps

    def read(self, folder: Path) -> tuple[str | None, Spec]:
        """The branch's last commit, and the agent's spec in it."""
        if not self._repo:
            return None, Spec.load(folder)
        commit = self._repo.tip(self._ref)
        if not commit or not (spec := self._repo.spec_at(commit, folder / "AGENT.md")):
            raise BadInput(f"{shown(folder / 'AGENT.md')} or its source is not committed, and only commits are served.")
        return commit, spec

    def lacks(self, folder: Path) -> bool:
        commit = self._repo and self._repo.tip(self._ref)
        return bool(self._repo and commit and self._repo.read(commit, folder / "AGENT.md") is None)

    def differs(self, old: str | None, new: str | None, paths: Iterable[Path]) -> bool:
        if not (self._repo and old and new):
            return False
        return self._repo.ask("diff", "--quiet", old, new, "--", *map(self._repo.name, paths)) is None
