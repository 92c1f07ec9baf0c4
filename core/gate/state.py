"""What a night knows between trials."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence

import numpy as np

from nightforge.gate.belief import Belief
from nightforge.gate.evidence import Check, Observation
from nightforge.gate.layout import Layout
from nightforge.gate.policy import DETERMINISTIC_RISK, NIGHT_RISK, AlphaWealth
from nightforge.gate.record import Repeats, RunRecord
from nightforge.gate.scenarios import KINDS

SHORTLIST = 200  # cases that a trial picks from, besides as many that the edit aims at
FEW_CASES = 12  # a deterministic suite below this size cannot prove an ordinary edit
WHOLE_PASS = 100  # the largest suite on which a deterministic agent runs every case before an edit passes
OUTAGE = 8  # errors that end a trial, if they are also most of its runs


class GateState:
    """The state that the gate and its trials share."""

    def __init__(self, cases: Mapping[str, Sequence[Check]], seed: int, deterministic: bool, width: int) -> None:
        self.layout, self.seed, self.width = Layout(cases), seed, width
        self.order = random.Random(seed).sample(list(self.layout.cases), len(self.layout.cases))
        self.guarded = [case for case in self.order if any(check.guard for check in cases[case])]
        self.belief = Belief(self.layout)
        self.current = RunRecord()
        self.repeats = Repeats(deterministic)
        self.wealth = AlphaWealth(DETERMINISTIC_RISK if deterministic else NIGHT_RISK)
        self.kinds = dict(KINDS)
        self.seen: set[str] = set()  # cases that any spec has run
        self.trials = 0

    @property
    def too_small(self) -> bool:
        return self.repeats.deterministic and len(self.order) < FEW_CASES

    def affords_whole_pass(self, runs_left: int) -> bool:
        """Whether to run every case. An agent that only seems deterministic gets that on a large budget alone."""
        passes = 1 if self.repeats.known_deterministic else 30
        return self.repeats.deterministic and len(self.order) <= min(WHOLE_PASS, runs_left / passes)

    def unrun(self, record: RunRecord) -> list[str]:
        """The cases that a spec has yet to run, leaving out those that keep erroring."""
        return [case for case in self.order if case not in record.runs and not record.broken(case)]

    def observe(self, runs: Sequence[Observation]) -> None:
        """Take in runs of the current spec."""
        worths = [self.current.add(run, self.repeats) for run in runs]
        good = [(run, worth) for run, worth in zip(runs, worths, strict=True) if run.passed is not None]
        if not good:
            return
        self.seen.update(run.case for run, _ in good)
        outcomes = [(self.layout.rows[run.case], np.array(run.passed, dtype=float)) for run, _ in good]
        rows, passed = (np.concatenate(column) for column in zip(*outcomes, strict=True))
        worth = np.repeat([worth for _, worth in good], [len(r) for r, _ in outcomes])
        self.belief.count(rows, worth * passed, worth * (1 - passed))
        self.belief.learn_correlation(outcomes)
