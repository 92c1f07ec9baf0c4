"""What a pull request does to the agents whose specs it changes, as one comment."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nightforge.environment import scrub
from nightforge.errors import BadInput, NightforgeError
from nightforge.money.meter import Meter
from nightforge.night.failures import safe_to_show
from nightforge.report import comparison
from nightforge.report.escaping import inline
from nightforge.report.markdown import GITHUB_LIMIT
from nightforge.results import Comparison
from nightforge.scoring.compare import compare
from nightforge.settings import DEFAULT_BUDGET, EvalSettings
from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.stores.repo import Repo
from nightforge.text import count

ROOM_FOR_THE_REST = 1000


@dataclass(frozen=True)
class PullRequestCheck:
    """The comparisons of a pull request, and the error that ended them early, if one did."""

    commit: str
    comparisons: list[Comparison]
    error: NightforgeError | None = None
    reason: str = ""
    """The error in words that may be posted."""

    def comment(self, details: bool) -> str:
        """Outputs are dropped, and then whole agents, until it fits. The worst agents come first."""
        found = sorted(self.comparisons, key=lambda one: (not one.contenders[1].worse, not one.contenders[1].errors))
        head = [
            "## Nightforge",
            *([f"**The check did not finish.** {inline(self.reason)}"] if self.error else []),
        ]
        if not found:
            return "\n\n".join(head if self.error else [*head, "This pull request changes no agent's spec."])
        room = GITHUB_LIMIT - ROOM_FOR_THE_REST
        blocks = [comparison.markdown(one, details) for one in found]
        blocks = blocks if len("\n\n".join(blocks)) < room else [comparison.markdown(one, False) for one in found]
        while len("\n\n".join(blocks)) > room:
            blocks.pop()
        missing = [f"Left out for length: {count(len(found) - len(blocks), 'agent')}."] * (len(blocks) < len(found))
        scope = "Only the specs differ: both ran with this pull request's evals, references and code."
        return "\n\n".join([*head, *blocks, *missing, f"{scope} Checked at {self.commit[:7]}."])


def check(project: Project, folders: Sequence[Path], base: str, settings: EvalSettings) -> PullRequestCheck:
    """Compare each changed spec with that of the commit where HEAD parted from `base`, all under one cap."""
    repo, found = Repo(project), list[Comparison]()
    head, cap = (
        repo.run("rev-parse", "HEAD").strip(),
        Meter(DEFAULT_BUDGET if settings.budget is None else settings.budget),
    )
    running = None
    try:
        if base.startswith("-") or not (start := repo.ask("merge-base", base, head)):
            raise BadInput(f"--base: git finds no commit shared with {base!r}. Check out with `fetch-depth: 0`.")
        for running in (folder for folder in folders if _has_changed(repo, folder, start)):
            found.append(asyncio.run(compare(running, [], [start[:12]], settings, guards=True, parent=cap)))
    except NightforgeError as error:
        reason = safe_to_show(str(error), running) if running else scrub(str(error))
        return PullRequestCheck(head, found, error, reason)
    return PullRequestCheck(head, found)


def _has_changed(repo: Repo, folder: Path, start: str) -> bool:
    """A new agent has nothing to be compared with."""
    spec = Spec.load(folder)
    old = repo.spec_at(start, repo.path_at(start, spec.path))
    return bool(old and old.digest != spec.digest)
