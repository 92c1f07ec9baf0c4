"""Agents with known pass rates, and the loop that drives the gate on them."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nightforge.gate.evidence import Check, Evidence, Observation
from nightforge.gate.gate import Gate

Rates = dict[str, float]  # a spec: each check's chance of passing
Suite = dict[str, list[Check]]


def suite(cases: int, checks: int = 3, pooled: bool = True, guards: Sequence[str] = ()) -> Suite:
    """Check `c4.1` is the second of case `c4`. If pooled, it is worded like the second of every case."""
    ids = {f"c{case}": [f"c{case}.{n}" for n in range(checks)] for case in range(cases)}
    return {
        case: [Check(id_, str(n) if pooled else id_, "", 1.0, id_ in guards) for n, id_ in enumerate(names)]
        for case, names in ids.items()
    }


def rates(cases: Suite, *by_place: float) -> Rates:
    return {check.id: rate for checks in cases.values() for check, rate in zip(checks, by_place, strict=True)}


def settled(spec: Rates, rng: random.Random) -> Rates:
    """A deterministic spec drawn from a noisy one."""
    return {id_: float(rng.random() < rate) for id_, rate in spec.items()}


@dataclass
class Bench:
    """A gate on an agent. An output is decided by its verdicts, so rates of 0 and 1 are deterministic."""

    cases: Suite
    spec: Rates
    seed: int = 0
    left: int = 2000
    deterministic: bool = False
    width: int = 1
    erroring: Callable[[Rates, str], bool] = lambda spec, case: False
    asked: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.gate = Gate(self.cases, self.seed, self.deterministic, self.width)
        self.rng = random.Random(self.seed)

    def run(self, spec: Rates, ids: Sequence[str]) -> list[Observation]:
        self.left -= len(ids)
        assert self.left >= 0
        self.asked += ids
        verdicts = [tuple(self.rng.random() < spec[check.id] for check in self.cases[case]) for case in ids]
        return [
            Observation(case, None if self.erroring(spec, case) else passed, str(passed))
            for case, passed in zip(ids, verdicts, strict=True)
        ]

    def refresh(self) -> Bench:
        while ids := self.gate.refresh(self.left):
            self.gate.observe(self.run(self.spec, ids))
        return self

    def attempt(self, candidate: Rates, targets: Sequence[str] | None = None, cheaper: bool = False) -> Evidence:
        """Test an edit, which aims at everything that fails unless told otherwise."""
        self.refresh()
        trial = self.gate.trial(list(self.gate.pass_rates()) if targets is None else targets, cheaper)
        while runs := trial.next_round(self.left):
            trial.observe(self.run(self.spec, runs.current), self.run(candidate, runs.candidate))
        evidence = self.gate.conclude(trial)
        if evidence.accepted:
            self.spec = candidate
        return evidence
