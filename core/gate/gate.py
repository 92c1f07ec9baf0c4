"""The gate: keeps track of the current spec through a night, and decides which edits replace it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np

from nightforge.gate.evidence import Check, Evidence, Observation
from nightforge.gate.intervals import Z
from nightforge.gate.policy import AlphaWealth
from nightforge.gate.record import SAME_REPEATS, Repeats, RunRecord
from nightforge.gate.scenarios import HARMFUL
from nightforge.gate.state import OUTAGE, SHORTLIST, WHOLE_PASS, GateState
from nightforge.gate.trial import Trial

BASELINE = 36  # runs in the smallest baseline, at one check a case; fewer when cases have more
RECHECK = 5  # runs of the current spec after a candidate that looked worse everywhere
PROBES = 12  # repeats spent on making sure that an agent is deterministic
CLEAN_RUNS = 30  # runs without a failure before an agent that may be noisy is called perfect
FAILING = 0.65  # checks estimated to pass less often than this are shown to the proposer
ENOUGH_CASES = 24


class Gate:
    """Synchronous, free of I/O, and deterministic given its seed and what it observes.

    `deterministic` says that repeats are known to be identical; otherwise the gate finds out.
    `width` is how many runs are cheap to do at once.
    """

    def __init__(
        self, cases: Mapping[str, Sequence[Check]], seed: int, deterministic: bool = False, width: int = 1
    ) -> None:
        self._state = GateState(cases, seed, deterministic, width)
        self._due = 0  # runs of the current spec that the last trial called for
        self._refreshed = 0  # runs since that trial
        self._errors = 0  # of those, in a row

    def refresh(self, runs_left: int) -> list[str]:
        """Cases to run with the current spec before the next proposal. Call it until it returns none."""
        if self._errors >= 3 * OUTAGE or not self._state.order:
            return []
        cases = self._baseline(runs_left) or self._recheck() or self._probe(runs_left) or self._search()
        return cases[: max(0, runs_left)]

    def observe(self, observations: Sequence[Observation]) -> None:
        """Take in runs of the current spec."""
        self._state.observe(observations)
        self._refreshed += len(observations)
        for run in observations:
            self._errors = self._errors + 1 if run.passed is None else 0

    def score(self) -> float:
        """The current spec's score, from 0 to 100: as observed where the agent is deterministic, else estimated."""
        state, current = self._state, self._state.current
        if not current.runs:
            return 0.0
        if self.perfect():
            return 100.0
        rates = state.belief.estimate().rate.copy()
        weights = state.layout.weights.copy()
        for case in current.runs if state.repeats.deterministic else ():
            rates[state.layout.rows[case]] = current.rates(case)
        for case in current.errors.keys() - current.runs.keys():  # not graded, so not part of the score
            weights[state.layout.rows[case]] = 0
        return float(100 * (weights @ rates) / weights.sum())

    def interval(self) -> tuple[float, float]:
        """About where the score lies, at 95%. Each check's doubt is its own in part, and in part its pool's."""
        state, layout, now = self._state, self._state.layout, self._state.belief.estimate()
        slopes = layout.points * now.rate * (1 - now.rate) / np.sqrt(1 + np.pi / 8 * now.own_variance)
        for case in state.current.runs if state.repeats.deterministic else ():
            slopes[layout.rows[case]] = 0
        shared = np.bincount(layout.pool, slopes * now.shared_sd)
        half, score = Z * math.sqrt(slopes**2 @ now.own_variance + shared @ shared), self.score()
        return max(0.0, score - half), min(100.0, score + half)

    def perfect(self) -> bool:
        """Whether every case passes everything, beyond luck."""
        state, laps = self._state, self._laps()
        return bool(state.order) and all(state.current.count(case) >= laps for case in state.order) and self._clean()

    def pass_rates(self) -> dict[str, float]:
        """The estimated pass rates of the checks that are worth showing to the proposer, by id."""
        return {self._state.layout.checks[row].id: rate for row, rate in self._failing().items()}

    def counts(self) -> dict[str, tuple[int, int]]:
        """For each check that the current spec was graded on: how often it passed, and of how many runs."""
        current, cases = self._state.current, self._state.layout.cases
        return {
            check.id: (int(passes), runs)
            for case, runs in current.runs.items()
            for check, passes in zip(cases[case], current.passes[case], strict=True)
        }

    def trial(self, targets: Sequence[str], cheaper: bool = False, vouched: bool = False) -> Trial:
        """Start testing an edit that aims at some checks. A cheaper edit need only hold the score.

        One that is `vouched` for has helped another agent. It gets a larger stake, out of the same wealth.
        """
        return Trial(self._state, self._failing(), targets, cheaper, vouched)

    def conclude(self, trial: Trial, keep: bool = True) -> Evidence:
        """End a trial. An accepted candidate becomes the current spec, unless it is not to be kept."""
        state, evidence, posterior = self._state, trial.evidence(), trial.posterior
        evidence = replace(evidence, accepted=evidence.accepted and keep)
        state.wealth.settle(1 / trial.needed, evidence.odds, proven=evidence.accepted and not trial.non_inferiority)
        if evidence.accepted:
            if trial.non_inferiority:
                state.wealth.spend_margin(*trial.non_inferiority.change())
            trial.comparison.adopt(posterior)
            state.current = trial.candidate
        else:
            trial.comparison.discard(posterior)
        for kind, chance in posterior.kinds.items():
            state.kinds[kind] += chance
        state.current.forgive()
        state.seen.update(trial.candidate.runs)
        state.trials += 1
        self._due = round(RECHECK * float(posterior.effects[:, HARMFUL].sum(axis=1).mean()))
        self._refreshed = self._errors = 0
        return evidence

    def too_small(self) -> int | None:
        """About how many training cases would do, if this suite cannot prove an ordinary edit."""
        return ENOUGH_CASES if self._state.too_small else None

    def snapshot(self) -> str:
        """The gate's state between trials, as JSON."""
        state = self._state
        return json.dumps(
            {
                "belief": state.belief.dump(),
                "current": vars(state.current),
                "repeats": asdict(state.repeats),
                "account": asdict(state.wealth),
                "kinds": state.kinds,
                "seen": sorted(state.seen),
                "counters": [state.trials, self._due, self._refreshed, self._errors],
            }
        )

    def restore(self, text: str) -> None:
        """Resume from the snapshot of a gate with the same cases and seed."""
        state, saved = self._state, json.loads(text)
        state.belief.load(saved["belief"])
        state.current = RunRecord(**saved["current"])
        state.repeats = Repeats(**saved["repeats"])
        state.wealth = AlphaWealth(**saved["account"])
        state.kinds, state.seen = saved["kinds"], set(saved["seen"])
        state.trials, self._due, self._refreshed, self._errors = saved["counters"]

    def _baseline(self, runs_left: int) -> list[str]:
        """The whole suite if the agent is deterministic and that is affordable; else a sample, once."""
        state, current = self._state, self._state.current
        if state.affords_whole_pass(len(current.runs) + runs_left // 2):
            return state.unrun(current)
        if state.trials and current.runs:
            return []
        least = BASELINE / math.sqrt(len(state.layout.checks) / len(state.order))
        size = int(min(max(least, (runs_left + self._refreshed) / 25), WHOLE_PASS))
        due = size - len(current.runs)
        return state.unrun(current)[: max(due, state.width)] if due > 0 else []

    def _recheck(self) -> list[str]:
        """Candidates that look worse may mean that the current spec is overrated."""
        state, current = self._state, self._state.current
        due = self._due - self._refreshed
        if due <= 0:
            return []
        cases = [case for case in state.order[:SHORTLIST] if not current.broken(case)]
        cases = [case for case in cases if not (state.repeats.deterministic and case in current.runs)]
        cases.sort(key=lambda case: (case in state.seen, current.count(case)))
        return cases[: max(due, state.width)]

    def _probe(self, runs_left: int) -> list[str]:
        """Repeats that show whether the agent is deterministic. Failing cases are the likeliest to vary."""
        state, repeats, current = self._state, self._state.repeats, self._state.current
        affordable = max(SAME_REPEATS + state.trials, runs_left // 75)
        due = (PROBES if state.too_small else min(affordable, PROBES)) - repeats.made
        if repeats.known_deterministic or repeats.differed or due <= 0:
            return []
        cases = [case for case in current.runs if not current.broken(case)]
        cases.sort(key=lambda case: (current.count(case), min(current.passes[case])))
        return (cases * due)[: due if repeats.made else 1]

    def _search(self) -> list[str]:
        """While nothing fails, go on through the suite, the likeliest failures first."""
        state, current = self._state, self._state.current
        if not self._clean():
            return []
        rates, laps = state.belief.estimate().rate.tolist(), self._laps()
        waiting = [case for case in state.order if current.count(case) < laps and not current.broken(case)]
        waiting.sort(key=lambda case: (current.count(case), min(rates[row] for row in state.layout.rows[case])))
        return waiting[: max(3, state.width, self._refreshed)]

    def _laps(self) -> int:
        """Clean runs of each case that make the suite perfect."""
        repeats = self._state.repeats
        if repeats.known_deterministic:
            return 1
        return max(1 if repeats.deterministic else 2, math.ceil(CLEAN_RUNS / max(1, len(self._state.order))))

    def _clean(self) -> bool:
        """Whether the current spec has yet to fail a check."""
        current = self._state.current
        return all(min(current.passes[case]) == runs for case, runs in current.runs.items())

    def _failing(self) -> dict[int, float]:
        """Checks that seem weak, or else those that have failed at all: their rows and pass rates."""
        state, current, layout = self._state, self._state.current, self._state.layout
        spotless = {
            row: passes == runs
            for case, runs in current.runs.items()
            for row, passes in zip(layout.rows[case].tolist(), current.passes[case], strict=True)
        }
        failed = sorted(row for row, passed in spotless.items() if not passed)
        if not failed or (state.repeats.deterministic and not state.unrun(current)):
            return dict.fromkeys(failed, 0.0)
        rates = state.belief.estimate().rate
        weak = [row for row in np.flatnonzero(rates < FAILING).tolist() if layout.case_of[row] in state.seen]
        if state.repeats.deterministic:
            weak = [row for row in weak if not spotless.get(row)]
        return {row: float(rates[row]) for row in weak or failed}
