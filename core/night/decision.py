"""The values that an iteration passes from task to task."""

from dataclasses import dataclass
from typing import Any, Literal

from nightforge.results import Run
from nightforge.scoring.harness import CaseRun
from nightforge.search.search import Evidence
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit


@dataclass(frozen=True)
class Proposal:
    """What came of asking for an edit: the edit, or one reason why there is none."""

    edit: Edit | None = None
    refusal: str | None = None
    """The proposer had nothing usable."""
    error: str | None = None
    """The proposer failed."""
    stopped: str | None = None
    """A cap or the deadline allowed no call."""


@dataclass(frozen=True)
class Candidate:
    """The best spec with one more edit applied. It exists only in memory."""

    spec: Spec
    cheaper: bool = False
    """Whether it is shorter or on a cheaper model, so that it need only hold the score."""
    removes_owners_text: bool = False


@dataclass(frozen=True)
class Refusal:
    """Why an edit is not allowed."""

    reason: str


@dataclass(frozen=True)
class Attempt:
    """All that is known of one edit when it is decided."""

    proposal: Proposal
    candidate: Candidate | None = None
    refusal: Refusal | None = None
    evidence: Evidence | None = None
    runs: tuple[CaseRun, ...] = ()
    """The iteration's runs that had the edit."""
    controls: tuple[CaseRun, ...] = ()
    """Its runs that did not."""
    score_holds: bool = False
    """For a cheaper edit without a gain: whether it was shown to lose nothing."""
    stopped: str | None = None
    """The cap that ended the test early."""

    @property
    def made(self) -> list[Run]:
        """The runs with the edit that no cap cut off."""
        return [one.run for one in self.runs if not one.stopped]

    @property
    def every_run_failed(self) -> bool:
        """Whether there were runs with the edit, and each crashed, gave no answer or could not be graded."""
        return bool(self.made) and all(run.status != "graded" for run in self.made)


@dataclass(frozen=True)
class Decision:
    """What becomes of an edit for now, and why. Later runs may drop one that is kept, or revive one that is not."""

    action: Literal["keep", "reject", "error"]
    reason: str
    fully_tested: bool = False
    for_the_owner: bool = False
    """Whether a rejected edit is put on the branch of unproven edits at the end, for the owner to judge."""


@dataclass(frozen=True)
class Revision:
    """The last word on an edit, once the search is over."""

    iteration: int
    changes: dict[str, Any]
    """The fields of its `Iteration` that change."""
    before: Spec
    after: Spec | None
    """For a kept edit: the spec that its commit holds."""
