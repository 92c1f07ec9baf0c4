"""The plain record of runs: which edits each was made with, what it scored, and whether repeats differ."""

from collections import Counter, defaultdict
from typing import NamedTuple

Edits = frozenset[int]
"""A spec, as the iterations whose edits it has on top of the night's first."""
Scores = tuple[float, ...]
FIRST: Edits = frozenset()
ATTEMPTS = 3
"""Ungraded runs in a row after which a case is left alone."""
SAME_REPEATS = 5
"""Identical repeats after which the agent counts as deterministic."""


class Pick(NamedTuple):
    """A run to make."""

    edits: Edits
    case: str


class Observation(NamedTuple):
    """A run that was made."""

    edits: Edits
    case: str
    scores: Scores | None
    """In the order of the case's checks. None for an ungraded run."""
    output: str
    """A hash of the output."""


class RunRecord:
    """Every run of a search, by case."""

    def __init__(self, deterministic: bool) -> None:
        self.runs: list[Observation] = []
        self.by_case: dict[str, list[Observation]] = defaultdict(list)
        """The graded ones."""
        self.made: Counter[Pick] = Counter()
        self._known, self._outputs = deterministic, dict[Pick, str]()
        self._repeats = self._differed = 0
        self._errors: Counter[str] = Counter()

    @property
    def deterministic(self) -> bool:
        return self._known or (self._repeats >= SAME_REPEATS and not self._differed)

    @property
    def repeat_worth(self) -> float:
        """What running a spec on a case again is worth, where a first run is worth 1."""
        return 0.0 if self.deterministic else min(1.0, (2 * self._differed + 1) / (self._repeats + 2))

    def add(self, run: Observation) -> bool:
        """Returns whether a graded run says anything new. A repeat does not, until one has differed."""
        pick = Pick(run.edits, run.case)
        self.runs.append(run)
        if run.scores is None:
            self._errors[run.case] += 1
            return False
        self._errors[run.case] = 0
        self.made[pick] += 1
        self.by_case[run.case].append(run)
        if repeated := pick in self._outputs:
            self._repeats += 1
            self._differed += run.output != self._outputs[pick]
        self._outputs[pick] = run.output
        return not repeated or self._differed > 0

    def is_broken(self, case: str) -> bool:
        return self._errors[case] >= ATTEMPTS

    def forgive(self) -> None:
        """Give each broken case that once ran one more attempt, in case an outage has ended."""
        for case in self._errors.keys() & self.by_case.keys():
            self._errors[case] = min(self._errors[case], ATTEMPTS - 1)
