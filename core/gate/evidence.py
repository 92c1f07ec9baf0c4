"""What the gate is told, what it asks for, and what it concludes."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Check:
    """One assertion of one case."""

    id: str
    wording: str  # equal for assertions worded alike
    test: str  # equal for assertions that make the same code check; "" for judged ones
    weight: float
    guard: bool = False


@dataclass(frozen=True)
class Observation:
    """One run of one case."""

    case: str
    passed: tuple[float, ...] | None  # in the order of the case's checks; None if the run errored
    output: str  # a hash of the output text


@dataclass(frozen=True)
class Round:
    """The cases to run now with each spec. Each entry is a fresh run, even if its id repeats."""

    current: list[str] = field(default_factory=list)
    candidate: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.current or self.candidate)


@dataclass(frozen=True)
class Evidence:
    """The gate's decision on one edit."""

    accepted: bool
    reason: str
    gain: float  # estimated points on the whole suite
    runs: int
    odds: float  # the evidence reached
    needed: float  # the evidence that acceptance takes
    promising: bool = False  # looked better and did no damage, but this suite can never prove it
    spread: float = 0.0  # of an accepted edit's gain, as a standard deviation
    only_cheaper: bool = False  # accepted for holding the score at a lower cost, not for a gain
    mended: list[str] = field(default_factory=list)  # the checks that seem to have gained
