"""The private folder of one run."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, shown
from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.suite import Suite
from nightforge.text import words

MAX_BYTES, MAX_FILES = 200 * MEGABYTE, 20_000
_DATA = (".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml")
_SAMPLED_CASES, _TELLING_CASES, _TELLING_WORDS = 30, 3, 4


class Workspace:
    """The files that each run starts with: those that git does not ignore, except any that hold evals."""

    def __init__(self, folder: Path | None, suite: Suite | None = None, wanted: Callable[[str], bool] = bool) -> None:
        """`wanted` chooses among the files, by their paths from the folder."""
        listed = list(self._list(folder.resolve(), wanted)) if folder else []
        self.withheld = _with_answers([path for _, path in listed], suite) if suite and listed else set()
        """The files that are kept from the runs because they hold this suite's cases."""
        self.files = [(name, path) for name, path in listed if path not in self.withheld]

    def require(self, spec: Spec) -> None:
        """Refuse a spec whose edits would be missing from the copy."""
        if missing := spec.files.keys() - {spec.path, *(path for _, path in self.files)}:
            why = "holds the evals' answers" if min(missing) in self.withheld else "is ignored or outside `workspace`"
            raise BadInput(
                f"{shown(spec.path)}: {shown(min(missing))} {why}, so it is not copied for a run, and no edit of it "
                "would reach the agent. Change that, or remove the part."
            )

    @asynccontextmanager
    async def copy(self, spec: Spec, case_files: Iterable[tuple[str, Path]]) -> AsyncIterator[Path]:
        scratch = tempfile.TemporaryDirectory(prefix="nightforge-run-", ignore_cleanup_errors=True)
        folder = Path(scratch.name).resolve()
        try:
            if copies := [*self.files, *case_files]:
                await asyncio.to_thread(self._fill, folder, spec, copies)
            yield folder
        finally:
            await asyncio.to_thread(scratch.cleanup)

    def _fill(self, folder: Path, spec: Spec, copies: list[tuple[str, Path]]) -> None:
        """Links are followed, so that no run can write through one; a link to the spec gets the spec under test."""
        files = spec.files
        for parent in {name.rpartition("/")[0] for name, _ in copies}:
            (folder / parent).mkdir(parents=True, exist_ok=True)
        for name, origin in copies:
            if (text := files.get(origin)) is None:
                shutil.copy(origin, folder / name)
            else:
                (folder / name).write_bytes(text.encode())
                shutil.copymode(origin, folder / name)

    def _list(self, folder: Path, wanted: Callable[[str], bool]) -> Iterable[tuple[str, Path]]:
        from nightforge.stores.repo import Repo

        if not folder.is_dir():
            raise BadInput(f"The workspace {shown(folder)} is not a folder. Check `workspace` in AGENT.md.")
        project = Project.around(folder)
        if project.has_git:
            listed = Repo(project).run("ls-files", "-coz", "--exclude-standard", "--", str(folder))
            paths = [project.root / name for name in listed.split("\0") if name]
        else:
            paths = [path for path in folder.rglob("*") if ".nightforge" not in path.parts]
        hidden = {path.parent / "evals" for path in paths if path.name == "AGENT.md"}
        paths = [path for path in paths if wanted(path.relative_to(folder).as_posix())]
        paths = [path for path in paths if path.is_file() and path.name != ".env" and hidden.isdisjoint(path.parents)]
        if len(paths) > MAX_FILES or sum(path.stat().st_size for path in paths) > MAX_BYTES:
            limits = f"{MAX_FILES:,} files or {MAX_BYTES // MEGABYTE} MB"
            raise BadInput(f"{shown(folder)} is copied for each run, and is over {limits}. Name a smaller `workspace`.")
        return [(path.relative_to(folder).as_posix(), path.resolve()) for path in paths]


def _with_answers(paths: list[Path], suite: Suite) -> set[Path]:
    """The suite, the files that it was imported from, and data files that hold several of its prompts and answers.

    A short prompt proves nothing: an order's number and status may well stand in a table that the agent needs.
    """
    cases = (*suite.training, *suite.held_out)
    rows = []
    for case in cases[:: 1 + len(cases) // _SAMPLED_CASES]:
        asked = words(max((v for v in case.variables.values() if isinstance(v, str)), key=len, default=case.prompt))
        if len(asked) >= _TELLING_WORDS:
            rows.append((" ".join(asked), " ".join(words(case.expected_output))))

    def holds_cases(path: Path) -> bool:
        text = " ".join(words(path.read_text("utf-8", errors="replace")))
        return sum(asked in text and answer in text for asked, answer in rows) >= min(_TELLING_CASES, len(rows))

    named = {suite.path.resolve(), *suite.imported_from}
    return {path for path in paths if path in named or (rows and path.suffix.lower() in _DATA and holds_cases(path))}
