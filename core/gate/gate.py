"""Decides which edits to keep: a paired test of the candidate against the current spec."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence

from nightforge.gate.evidence import Check, Evidence, Observation, Round

NEEDED = 50.0


class Trial:
    """One candidate's test."""

    def __init__(self, gate: Gate, targets: Sequence[str], cheaper: bool) -> None:
        self.gate, self.cheaper, self.runs = gate, cheaper, 0
        self.waiting = sorted(gate.cases, key=lambda c: not any(k.id in targets for k in gate.cases[c]))
        self.seen: dict[str, list[bool]] = {}

    def next_round(self, runs_left: int) -> Round:
        size = max(0, min(runs_left, max(8, self.gate.width)))
        if len(self.seen) >= 8 and not self.flips()[0] and not self.cheaper:
            return Round()
        batch, self.waiting = self.waiting[:size], self.waiting[size:]
        return Round([], batch)

    def observe(self, current: Sequence[Observation], candidate: Sequence[Observation]) -> None:
        self.runs += len(current) + len(candidate)
        self.seen |= {o.case: list(o.passed) for o in candidate if o.passed is not None}

    def flips(self) -> tuple[int, int]:
        moves = [sum(new) - sum(self.gate.seen.get(case) or new) for case, new in self.seen.items()]
        return sum(m > 0 for m in moves), sum(m < 0 for m in moves)


class Gate:
    """One night's knowledge of the current spec."""

    def __init__(
        self, cases: Mapping[str, Sequence[Check]], seed: int, deterministic: bool = False, width: int = 1
    ) -> None:
        self.cases, self.deterministic, self.width = cases, deterministic, width
        self.seen: dict[str, list[bool]] = {}

    def refresh(self, runs_left: int) -> list[str]:
        return [case for case in self.cases if case not in self.seen][: max(0, runs_left)]

    def observe(self, observations: Sequence[Observation]) -> None:
        self.seen |= {o.case: list(o.passed or ()) for o in observations}

    def _verdicts(self) -> list[tuple[Check, bool]]:
        return [pair for case, passed in self.seen.items() for pair in zip(self.cases[case], passed, strict=False)]

    def score(self) -> float:
        verdicts = self._verdicts()
        return 100 * sum(c.weight for c, ok in verdicts if ok) / (sum(c.weight for c, _ in verdicts) or 1)

    def perfect(self) -> bool:
        return all(self.seen.get(case) and all(self.seen[case]) for case in self.cases)

    def pass_rates(self) -> dict[str, float]:
        return {check.id: 0.0 for check, ok in self._verdicts() if not ok}

    def trial(self, targets: Sequence[str], cheaper: bool = False) -> Trial:
        return Trial(self, targets, cheaper)

    def conclude(self, trial: Trial) -> Evidence:
        up, down = trial.flips()
        odds = math.exp(min(700, up * math.log(1.8) + down * math.log(0.2)))
        broken = [
            check.id
            for case, new in trial.seen.items()
            for check, was, now in zip(self.cases[case], self.seen.get(case, ()), new, strict=False)
            if check.guard and was and not now
        ]
        complete = len(trial.seen) == len(self.cases)
        accepted = complete and not broken and (odds >= NEEDED or (trial.cheaper and not down))
        reason = f"guard {broken[0]} got worse" if broken else "better" if accepted else "no clear gain"
        before, seen = self.score(), self.seen
        self.seen = seen | trial.seen
        gain = self.score() - before
        if not accepted:
            self.seen = seen
        promising = not accepted and complete and up > 0 and not down and self.too_small() is not None
        return Evidence(accepted, reason, gain, trial.runs, odds, NEEDED, promising)

    def too_small(self) -> int | None:
        return 20 if self.deterministic and len(self.cases) < 8 else None

    def snapshot(self) -> str:
        return json.dumps(self.seen)

    def restore(self, text: str) -> None:
        self.seen = json.loads(text)
