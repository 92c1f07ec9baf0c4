"""The values that an iteration passes from task to task."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from nightforge.gate.evidence import Evidence
from nightforge.scoring.harness import CaseRun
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
    """A spec with one edit applied. It exists only in memory."""

    spec: Spec
    cheaper: bool
    """Whether it is shorter or on a cheaper model, so that it need only hold the score."""
    removes_owners_text: bool


@dataclass(frozen=True)
class Attempt:
    """All that is known of one edit when it is decided."""

    proposal: Proposal
    candidate: Candidate | None = None
    refusal: str | None = None
    """Why the edit was not allowed, and so got no candidate."""
    evidence: Evidence | None = None
    runs: tuple[CaseRun, ...] = ()
    """The candidate's."""
    controls: tuple[CaseRun, ...] = ()
    """The current spec's, from the same rounds."""
    stopped: str | None = None
    """The cap that ended the test early."""


@dataclass(frozen=True)
class Decision:
    """What becomes of an edit, and why."""

    action: Literal["commit", "reject", "error"]
    reason: str
    fully_tested: bool = False
    offer_unproven: bool = False
    """Whether a rejected edit goes to the branch of unproven edits, for the owner to judge."""
