"""The private folder of one run."""

from __future__ import annotations

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, shown
from nightforge.spec.document import Spec
from nightforge.stores.project import Project

MAX_BYTES, MAX_FILES = 200 * MEGABYTE, 20_000


class Workspace:
    """The files that each run starts with: those that git does not ignore, except every agent's evals."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and folder.resolve()
        self._files = list(self._list(self._folder)) if self._folder else []

    @asynccontextmanager
    async def copy(self, spec: Spec, case_files: Iterable[tuple[str, Path]]) -> AsyncIterator[Path]:
        scratch = tempfile.TemporaryDirectory(prefix="nightforge-run-", ignore_cleanup_errors=True)
        folder = Path(scratch.name)
        try:
            if copies := [*self._files, *case_files]:
                await asyncio.to_thread(self._fill, folder, spec, copies)
            yield folder
        finally:
            await asyncio.to_thread(scratch.cleanup)

    def _fill(self, folder: Path, spec: Spec, copies: Iterable[tuple[str, Path]]) -> None:
        """Links are followed, so that no run can write through one; a link to the spec gets the spec under test."""
        for name, origin in copies:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if (text := spec.files.get(origin)) is None:
                shutil.copy(origin, folder / name)
            else:
                (folder / name).write_bytes(text.encode())

    def _list(self, folder: Path) -> Iterable[tuple[str, Path]]:
        from nightforge.stores.repo import Repo

        if not folder.is_dir():
            raise BadInput(f"The workspace {shown(folder)} is not a folder. Check `workspace` in AGENT.md.")
        project = Project.around(folder)
        if (project.root / ".git").exists():
            listed = Repo(project).run("ls-files", "-coz", "--exclude-standard", "--", str(folder))
            paths = [project.root / name for name in listed.split("\0") if name]
        else:
            paths = [path for path in folder.rglob("*") if ".nightforge" not in path.parts]
        hidden = {path.parent / "evals" for path in paths if path.name == "AGENT.md"}
        paths = [path for path in paths if path.is_file() and path.name != ".env" and hidden.isdisjoint(path.parents)]
        if len(paths) > MAX_FILES or sum(path.stat().st_size for path in paths) > MAX_BYTES:
            limits = f"{MAX_FILES:,} files or {MAX_BYTES // MEGABYTE} MB"
            raise BadInput(f"{shown(folder)} is copied for each run, and is over {limits}. Name a smaller `workspace`.")
        return [(path.relative_to(folder).as_posix(), path.resolve()) for path in paths]
