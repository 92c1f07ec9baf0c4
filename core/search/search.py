"""The search for the best spec: keep what probably helps, build on it, and drop it when later runs say so."""

import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import cycle, pairwise
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from nightforge.search.gains import LEAST_GAIN, Gains, gains
from nightforge.search.layout import Check, Floats, Layout
from nightforge.search.model import LINK, EffectModel, sigmoid
from nightforge.search.planner import plan_round
from nightforge.search.record import FIRST, Edits, Observation, Pick, RunRecord

SHORTLIST, SUBSETS, MOST_OPEN, MOST_KEPT = 150, 6, 10, 40
"""A round picks among this many cases and drawn specs. At most this many unkept and kept edits stay under study."""
BASELINE, LARGEST_BASELINE = 24, 60
CLEAN_RUNS = 30
"""Runs without a failure before an agent that may be noisy is called perfect."""
LIKELY, SURE = 0.5, 0.9
"""The chance of a gain with which an edit is kept, and with which one is that removes the owner's text."""
GUARD_LOSS = 0.15
"""An edit that is expected to lose this share of a pool of guards is not kept."""
LEAST_ODDS = 0.2
"""Under these odds that any edit helps, a search keeps none for its gain."""
UNCLEAR = "too little evidence of a gain"
WEAK, NOTICEABLE = 0.8, 0.3
"""The pass rate under which a pool is worth an edit, and the effect above which an edit changes a pool."""


@dataclass
class EditTerms:
    """What the search must know of an edit, apart from its runs."""

    targets: list[str] = field(default_factory=list)
    """The checks that it aims at."""
    vouched: bool = False
    """Whether it has helped another agent."""
    removes_owners_text: bool = False
    requires: list[int] = field(default_factory=list)
    """The edits that it rewrites, and so comes only with."""
    excludes: list[int] = field(default_factory=list)
    quotes: list[str] = field(default_factory=list)
    """The cases that it gives as examples. No spec that has it is run on them."""
    pinned: bool = False
    """Whether it is kept for costing less."""
    banned: str = ""
    """Why it may never be kept."""
    aims: list[float] = field(default_factory=list)
    """By pool: the chance that it aims there."""


@dataclass(frozen=True)
class Evidence:
    """What the runs so far say of one edit."""

    kept: bool
    reason: str
    gain: float
    """The points that it is expected to add on unseen cases."""
    spread: float
    chance: float
    runs: int
    mended: list[str]
    broke: list[str]


class Search:
    """Free of I/O, and deterministic given its seed and what it observes.

    `fits` says whether some edits can be applied together. `deterministic` says that repeats are known to be identical.
    With a `width` above 1, runs are cheap only in batches of that many with one spec.
    """

    def __init__(
        self,
        cases: Mapping[str, Sequence[Check]],
        seed: int,
        fits: Callable[[Edits], bool] = lambda edits: True,
        deterministic: bool = False,
        width: int = 1,
    ) -> None:
        self.layout, self.width, self._seed, self._fits = Layout(cases), width, seed, fits
        self.order = random.Random(seed).sample(list(self.layout.cases), len(self.layout.cases))
        self.model, self.record = EffectModel(self.layout), RunRecord(deterministic)
        self.terms: dict[int, EditTerms] = {}
        self.kept: Edits = FIRST
        """The edits of the best spec."""
        self.final = False
        """Once set, runs no longer change which edits are kept."""
        self._runs_with: Counter[int] = Counter()
        self._found: Gains | None = None
        self._closed: dict[int, Evidence] = {}
        self._past_odds: list[float] = []

    def measure(self, runs_left: Callable[[], int]) -> Iterator[list[Pick]]:
        """Rounds of the best spec: a sample as the baseline and, while nothing fails, the rest of the suite."""
        least = BASELINE / math.sqrt(len(self.layout.checks) / len(self.order))
        size, errors = int(min(max(least, runs_left() / 16), LARGEST_BASELINE)), 0
        while runs_left() > 0 and errors < 3 * BASELINE:
            usable = [case for case in self.order if self.may_run(self.kept, case)]
            if not self.terms and (due := size - len(self.record.by_case)) > 0:
                cases = [case for case in usable if case not in self.record.by_case][: max(due, self.width)]
            else:
                cases = []
            if not cases and self._is_clean():
                cases = sorted((c for c in usable if self._runs_of_best(c) < self._laps()), key=self._runs_of_best)
                cases = cases[: max(3, self.width, sum(map(self._runs_of_best, usable)))]
            if not cases:
                return
            before = len(self.record.runs)
            yield [Pick(self.kept, case) for case in cases[: runs_left()]]
            errors += sum(run.scores is None for run in self.record.runs[before:])

    def add_edit(self, edit: int, terms: EditTerms) -> None:
        """Start studying an edit. One that names no targets is taken to aim at something that fails."""
        layout, rates = self.layout, self._rates()
        named = np.zeros(len(layout.checks))
        named[[layout.row[id_] for id_ in terms.targets if id_ in layout.row]] = 1
        failing = np.zeros(len(layout.checks))
        failing[[layout.row[id_] for id_, (passed, runs) in self.counts().items() if passed < runs]] = 1
        share = layout.by_pool(named) / np.maximum(layout.by_pool(np.maximum(failing, named)), 1)
        aims, lost = 0.9 * np.minimum(1.5 * share, 1) ** 1.5, layout.pool_points * (1 - rates) * (rates < WEAK)
        terms.aims = np.minimum(aims + max(0.03, 1 - aims.sum()) * lost / (lost.sum() + 1e-9), 1).tolist()
        self.terms[edit] = terms
        self.model.add_edit(edit, np.array(terms.aims), terms.vouched)
        self._found = None

    def next_round(self, size: int, newest: Sequence[int] = ()) -> tuple[list[Pick], float]:
        """The most telling runs, and the points that each is worth. Each has one or more of the `newest` edits."""
        if not self.model.columns or size <= 0:
            return [], 0.0
        found, edits, rng = (
            self._gains(),
            list(self.model.columns),
            random.Random(f"{self._seed} {len(self.record.runs)}"),
        )
        chances = sigmoid(LINK * (found.mean - LEAST_GAIN) / found.spread)
        settled = {edit for edit in self.kept if edit not in self.model.columns or self.terms[edit].pinned}
        drawn = [
            settled | {e for e, chance in zip(edits, chances, strict=True) if rng.random() < chance}
            for _ in range(SUBSETS)
        ]
        doubted = edits[int(found.worth_knowing.argmax())]
        wanted = [self.kept, self.kept ^ {doubted}, self.kept | {edits[-1]}, *drawn]
        wanted += [self.kept] * (len(newest) - 1) + [self.kept | set(newest)] * (len(newest) > 1)
        forced = cycle([{edit} for edit in newest] or [set()])
        subsets = [self._completed({*subset, *next(forced)}) for subset in wanted]
        subsets = [subset for subset in dict.fromkeys(subsets) if self._allowed(subset)]
        cases = self.order if len(self.order) <= SHORTLIST else self._shortlist(rng)
        while subsets:
            picks = (Pick(subset, case) for subset in subsets for case in cases)
            worth = {p: self.record.repeat_worth for p in picks if p in self.record.made}
            barred = {case for case in cases if self.record.is_broken(case)} | self.quoted(set(edits) | self.kept)
            worth |= {Pick(s, case): 0.0 for case in barred for s in subsets if not self.may_run(s, case)}
            picked, value = plan_round(self.model, found, subsets, cases, worth, max(size, 1), self.width > 1)
            if not (misfits := {pick.edits for pick in picked if not self._fits(pick.edits)}):
                return picked, value
            subsets = [subset for subset in subsets if subset not in misfits]
        return [], 0.0

    def observe(self, runs: Sequence[Observation]) -> None:
        """Take in runs, and choose the best spec again. An ungraded run of an edited spec counts as failed."""
        counted = []
        for run in runs:
            rows, could_run = self.layout.rows[run.case], run.case in self.record.by_case
            self._runs_with.update(run.edits)
            if self.record.add(run) and run.scores:
                counted.append((run.edits, rows, run.scores))
            elif run.scores is None and run.edits and could_run:
                counted.append((run.edits, rows, (0.0,) * len(rows)))
        self.model.observe(counted)
        self._choose()

    def end_iteration(self) -> None:
        """Stop studying the edits about which least is left to learn."""
        if self.model.columns:
            ranked = [edit for _, edit in sorted(zip(self._gains().worth_knowing, self.model.columns, strict=True))]
            unkept, kept = ([edit for edit in ranked if (edit in self.kept) == side] for side in (False, True))
            needed = {other for edit in ranked for other in self.terms[edit].requires}
            for edit in (e for e in (*unkept[:-MOST_OPEN], *kept[:-MOST_KEPT]) if e not in needed or e in self.kept):
                self._closed[edit] = self.evidence(edit)
                self._past_odds.append(float(self.model.posterior.odds[list(self.model.columns).index(edit)]))
                self.model.retire(edit)
                self._found = None
        self.record.forgive()

    def finish(self) -> None:
        """Choose the best spec for good. If the runs suggest that no edit helps, those that seem to are luck."""
        if self.odds() < LEAST_ODDS:
            for edit in sorted(self.kept, reverse=True):
                self.kept = self.kept if self.terms[edit].pinned else self.without(edit)
        self.final, self._found = True, None

    def overrule(self, edit: int, pinned: bool = False, banned: str = "") -> None:
        """Decide an edit for good, on grounds other than its gain."""
        self.terms[edit].pinned, self.terms[edit].banned = pinned, banned
        self.kept = self.with_edit(edit) if pinned else self.without(edit)
        self._choose()

    def with_edit(self, edit: int) -> Edits:
        """The best spec with an edit and what that requires, or as it is if they do not go together."""
        more = self._completed({*self.kept, edit})
        return more if self._allowed(more) and self._fits(more) else self.kept

    def without(self, edit: int) -> Edits:
        """The best spec without an edit, and without those that cannot do without it."""
        rest = FIRST
        for other in sorted(self.kept - {edit}):
            rest = more if self._allowed(more := rest | {other}) and self._fits(more) else rest
        return rest

    def evidence(self, edit: int) -> Evidence:
        terms, kept = self.terms[edit], edit in self.kept
        if edit in self._closed:
            old = self._closed[edit]
            return replace(old, kept=kept, reason=terms.banned or old.reason)
        found, place = self._gains(), list(self.model.columns).index(edit)
        gain, chance, by_pool = float(found.mean[place]), float(found.chance[place]), found.by_pool[place]
        if terms.banned or terms.pinned:
            reason = terms.banned or "cheaper, and the score holds"
        elif self._harms_a_guard(found)[place]:
            reason = "a guard got worse"
        elif kept:
            reason = f"better, with a chance of {min(chance, 0.99):.0%}"
        elif chance > LIKELY and terms.removes_owners_text:
            reason = "it removes the owner's text, for a gain that is not clear"
        else:
            reason = UNCLEAR if gain > LEAST_GAIN else "no gain"
        moved = np.abs(by_pool) > np.maximum(LEAST_GAIN, 0.1 * self.layout.pool_points)
        mended, broke = (
            [c.id for c, hit in zip(self.layout.checks, (moved & side)[self.layout.pool], strict=True) if hit]
            for side in (by_pool > 0, by_pool < 0)
        )
        return Evidence(kept, reason, gain, float(found.spread[place]), chance, self._runs_with[edit], mended, broke)

    def score(self, edits: Edits | None = None) -> float:
        """A spec's expected score on unseen cases like these, from 0 to 100. By default, the best spec's."""
        if edits in (None, self.kept) and self.is_perfect():
            return 100.0
        return float(self._rates(edits) @ self.layout.pool_points)

    def interval(self) -> tuple[float, float]:
        """About where the best spec's score lies, at 95%."""
        x, score = self.model.design(self.kept), self.score()
        level, variance = self.model.level(self.kept)
        step = np.sqrt(self.model.covariance @ x @ x)
        high, low = (self.model.expected_score(level + sign * step, variance, slice(None)) for sign in (1, -1))
        half = 1.96 * float(np.linalg.norm((high - low) / 2 * self.layout.pool_points))
        return max(0.0, score - half), min(100.0, score + half)

    def odds(self) -> float:
        """The model's odds that some of the night's edits help, against that none does."""
        each = np.array([*self._past_odds, *(self.model.posterior.odds if self.model.columns else ())])
        mixed = (np.exp(min(50, np.log1p(share * (each - 1)).sum())) for share in (0.05, 0.2, 0.5))
        return fmean(mixed) if len(each) else 0.0

    def is_perfect(self) -> bool:
        """Whether the best spec passes everything in every case, beyond luck."""
        quoted, laps = self.quoted(self.kept), self._laps()
        return all(case in quoted or self._runs_of_best(case) >= laps for case in self.order) and self._is_clean()

    def counts(self) -> dict[str, tuple[float, int]]:
        """For each check: its summed score and its runs, with the specs that seem to treat it as the best does."""
        changed, sums = self._changed_pools(), defaultdict[int, list[float]](list)
        for case, runs in self.record.by_case.items():
            rows = self.layout.rows[case].tolist()
            pools = self.layout.pool[rows].tolist()
            for run in runs:
                differs = changed(run.edits)
                for row, pool, score in zip(rows, pools, run.scores or (), strict=True):
                    if not differs[pool]:
                        sums[row].append(score)
        return {self.layout.checks[row].id: (sum(scores), len(scores)) for row, scores in sums.items()}

    def pass_rates(self) -> dict[str, float]:
        """The expected pass rates of the checks that seem weak, among those of cases that have been run."""
        rates, layout = self._rates()[self.layout.pool], self.layout
        rows = (row for case in self.record.by_case for row in layout.rows[case].tolist())
        return {layout.checks[row].id: float(rates[row]) for row in rows if rates[row] < WEAK}

    def stands_for_best(self) -> Callable[[Edits, str], bool]:
        """A test of whether a run of some spec shows what the best spec does on some case."""
        changed, layout = self._changed_pools(), self.layout
        return lambda edits, case: not changed(edits)[layout.pool[layout.rows[case]]].any()

    def may_run(self, edits: Edits, case: str) -> bool:
        return not self.record.is_broken(case) and not any(case in self.terms[edit].quotes for edit in edits)

    def quoted(self, edits: Collection[int]) -> set[str]:
        return {case for edit in edits for case in self.terms[edit].quotes}

    def snapshot(self) -> str:
        """The search's state between rounds, as JSON."""
        specs = {edits: number for number, edits in enumerate(dict.fromkeys(run.edits for run in self.record.runs))}
        state = {
            "specs": [sorted(edits) for edits in specs],
            "runs": [(specs[run.edits], *run[1:]) for run in self.record.runs],
            "terms": [(edit, vars(terms)) for edit, terms in self.terms.items()],
            "closed": [(edit, vars(found) | {"mended": [], "broke": []}) for edit, found in self._closed.items()],
            "retired": [(edit, np.round(known, 4).tolist()) for edit, known in self.model.retired.items()],
            "rest": [sorted(self.kept), self.model.tally.tolist(), self._past_odds],
        }
        return json.dumps(state)

    def restore(self, text: str) -> None:
        """Go on from the snapshot of a search with the same cases."""
        saved = json.loads(text)
        kept, tally, self._past_odds = saved["rest"]
        self.terms = {edit: EditTerms(**terms) for edit, terms in saved["terms"]}
        self._closed = {edit: Evidence(**found) for edit, found in saved["closed"]}
        self.model.retired = {edit: (np.array(mean), np.array(variance)) for edit, (mean, variance) in saved["retired"]}
        self.model.tally, self.kept = np.array(tally), frozenset(kept)
        for edit in sorted(self.terms.keys() - self._closed.keys()):
            self.model.add_edit(edit, np.array(self.terms[edit].aims), self.terms[edit].vouched)
        specs = list(map(frozenset, saved["specs"]))
        runs = [Observation(specs[n], case, scores and tuple(scores), out) for n, case, scores, out in saved["runs"]]
        self.final = True
        for start, end in pairwise((0, len(runs) // 2, 3 * len(runs) // 4, len(runs))):
            self.observe(runs[start:end])  # in parts, since the noise is learnt from the fit to the runs before
        self.final = False

    def _gains(self) -> Gains:
        self._found = self._found or gains(self.model, self.kept)
        return self._found

    def _choose(self) -> None:
        """Add or drop one edit at a time, the clearest first, since each changes what the others add."""
        self._found = None
        for _ in range(0 if self.final else len(self.model.columns)):
            found, changes = self._gains(), []
            for edit, gain, chance, harms in zip(
                self.model.columns, found.mean, found.chance, self._harms_a_guard(found), strict=True
            ):
                terms = self.terms[edit]
                needed = SURE if terms.removes_owners_text else LIKELY - 0.05 * (edit in self.kept)
                helps = gain > LEAST_GAIN and chance > needed and not harms and self._runs_with[edit] > 1
                wanted = not terms.banned and (terms.pinned or (helps and (edit in self.kept or self._has_won(edit))))
                if wanted != (edit in self.kept):
                    changes.append((abs(gain), self._completed({*self.kept, edit}) if wanted else self.kept - {edit}))
            options = (edits for _, edits in sorted(changes, key=lambda change: -change[0]))
            if (best := next((edits for edits in options if self._allowed(edits) and self._fits(edits)), None)) is None:
                return
            self.kept, self._found = best, None

    def _has_won(self, edit: int) -> bool:
        """Whether, in some pool, a run with the edit has scored above one without. Else its gain is only hoped for."""
        layout = self.layout
        highest, lowest = np.full(layout.pools, -np.inf), np.full(layout.pools, np.inf)
        for run in (run for run in self.record.runs if run.scores):
            update, bounds = (np.maximum, highest) if edit in run.edits else (np.minimum, lowest)
            update.at(bounds, layout.pool[layout.rows[run.case]], run.scores or ())
        return bool((highest > lowest).any())

    def _harms_a_guard(self, found: Gains) -> list[bool]:
        guards = self.layout.guard_pools
        return list((found.by_pool[:, guards] < -GUARD_LOSS * self.layout.pool_points[guards]).any(axis=1))

    def _completed(self, edits: Collection[int]) -> Edits:
        """With what these edits require, and without the older ones that they exclude."""
        whole = {other for edit in edits for other in (edit, *self.terms[edit].requires)}
        return frozenset(whole - {other for edit in whole for other in self.terms[edit].excludes})

    def _allowed(self, edits: Edits) -> bool:
        return edits == self._completed(edits) and not any(self.terms[edit].banned for edit in edits)

    def _changed_pools(self) -> Callable[[Edits], NDArray[np.bool_]]:
        """A function that says, by pool, whether a spec seems to treat its checks otherwise than the best spec does."""
        effects = {edit: mean for edit, (mean, _) in self.model.retired.items()}
        effects |= {edit: self.model.mean[:, column] for edit, column in self.model.columns.items()}
        matters, none = (
            {edit: np.abs(effect) > NOTICEABLE for edit, effect in effects.items()},
            np.zeros(self.layout.pools, bool),
        )
        return cache(lambda edits: np.any([none, *(matters[edit] for edit in edits ^ self.kept)], axis=0))

    def _rates(self, edits: Edits | None = None) -> Floats:
        return self.model.expected_score(*self.model.level(self.kept if edits is None else edits), slice(None))

    def _shortlist(self, rng: random.Random) -> list[str]:
        """Cases that have been run tell more, since their difficulty is known."""
        seen = list(self.record.by_case)
        known = rng.sample(seen, min(len(seen), SHORTLIST // 2))
        return list(dict.fromkeys([*known, *rng.sample(self.order, SHORTLIST - len(known))]))

    def _runs_of_best(self, case: str) -> int:
        return self.record.made[Pick(self.kept, case)]

    def _laps(self) -> int:
        """Clean runs of each case that make the suite perfect."""
        return 1 if self.record.deterministic else max(2, math.ceil(CLEAN_RUNS / len(self.order)))

    def _is_clean(self) -> bool:
        """Whether nothing is known to fail under the best spec."""
        failed = any(run.edits == self.kept and run.scores and min(run.scores) < 1 for run in self.record.runs)
        return not failed and all(passed == runs for passed, runs in self.counts().values())
