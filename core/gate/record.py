"""The plain record of runs: what each spec did on each case, and whether repeats differ."""

from __future__ import annotations

from dataclasses import dataclass, field

from nightforge.gate.evidence import Observation

ATTEMPTS = 3  # errors in a row after which a case is left alone
SAME_REPEATS = 4  # identical repeats after which the agent counts as deterministic


@dataclass
class Repeats:
    """How often running a case again with the same spec gave another output."""

    known_deterministic: bool
    made: int = 0
    differed: int = 0

    @property
    def deterministic(self) -> bool:
        return self.known_deterministic or (self.made >= SAME_REPEATS and not self.differed)

    @property
    def worth(self) -> float:
        """What a repeat counts for, where a first run counts for 1."""
        return 0.0 if self.known_deterministic or not self.made else min(1.0, 2 * self.differed / self.made)


@dataclass
class RunRecord:
    """The runs of one spec, by case."""

    runs: dict[str, int] = field(default_factory=dict)
    passes: dict[str, list[float]] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)  # the latest
    errors: dict[str, int] = field(default_factory=dict)  # in a row, up to now
    errored: int = 0  # in all

    def add(self, run: Observation, repeats: Repeats) -> float:
        """Record a run, and return what it counts for as evidence."""
        if run.passed is None:
            self.errors[run.case] = self.errors.get(run.case, 0) + 1
            self.errored += 1
            return 0.0
        self.errors.pop(run.case, None)
        repeated = run.case in self.runs
        if repeated:
            repeats.made += 1
            repeats.differed += run.output != self.outputs[run.case]
        before = self.passes.get(run.case, [0.0] * len(run.passed))
        self.passes[run.case] = [count + passed for count, passed in zip(before, run.passed, strict=True)]
        self.runs[run.case] = self.count(run.case) + 1
        self.outputs[run.case] = run.output
        return repeats.worth if repeated else 1.0

    def count(self, case: str) -> int:
        return self.runs.get(case, 0)

    def rates(self, case: str) -> list[float]:
        """The pass rate of each check of a case that has run."""
        return [count / self.runs[case] for count in self.passes[case]]

    def broken(self, case: str) -> bool:
        return self.errors.get(case, 0) >= ATTEMPTS

    def forgive(self) -> None:
        """Give each broken case one more attempt, in case an outage has ended."""
        self.errors = {case: min(count, ATTEMPTS - 1) for case, count in self.errors.items()}

    @property
    def error_rate(self) -> float:
        return self.errored / max(1, self.errored + sum(self.runs.values()))
