"""From graded runs to a score or a gain, 0 to 100, with its interval: of the weighted mean, or of the objective."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from nightforge.gate.intervals import cases_needed, gain_interval, jackknife_margin, score_interval, widened
from nightforge.grading.objective import Objective, Undefined, result_of
from nightforge.grading.records import Record
from nightforge.grading.weights import reweighted
from nightforge.results import Audit, CaseChange, Confusion, Interval, Verdict
from nightforge.scoring.harness import CaseRun

Results = Mapping[str, Sequence[Record]]
"""By case, one for each repeat."""


def scored(case_runs: Sequence[CaseRun], objective: Objective | None = None) -> tuple[float | None, Interval | None]:
    if not (weights := case_weights(case_runs).values()):
        return None, None
    mean, interval = 100 * sum(e for e, _ in weights) / sum(graded for _, graded in weights), score_interval([*weights])
    if not objective:
        return mean, interval
    results = defaultdict(list)
    for one in case_runs:
        if one.run.scores:
            results[one.case.key].append(result_of(one.case, one.run.output or "", one.run.scores))
    return _estimate(_statistic(objective, results), list(results), interval, 0) if results else (None, None)


def compared(before: Sequence[CaseRun], after: Sequence[CaseRun], objective: Objective | None) -> Audit | None:
    """Two specs on the same cases, paired by their places. None when no pair was graded."""
    if not (shares := paired_shares(before, after)):
        return None
    total = sum(weight for _, _, weight in shares)
    mean = Audit(
        before=100 * sum(share * weight for share, _, weight in shares) / total,
        after=100 * sum(share * weight for _, share, weight in shares) / total,
        interval=gain_interval(shares),
        cases=len(shares),
        cases_needed=cases_needed(shares),
        before_interval=score_interval([(share * weight, weight) for share, _, weight in shares]),
        after_interval=score_interval([(share * weight, weight) for _, share, weight in shares]),
    )
    return _by_objective(mean, objective, *_paired_results(before, after)) if objective else mean


def confusion(case_runs: Iterable[CaseRun]) -> Confusion:
    table: dict[str, Counter[str]] = defaultdict(Counter)
    for one in case_runs:
        if one.run.scores:
            table[one.case.right_answer][one.case.answer(one.run.output or "") or ""] += 1
    return {label: dict(answers.most_common()) for label, answers in sorted(table.items())}


def paired_scores(before: Verdict, after: Verdict) -> tuple[float, float]:
    """A score that only one side has is filled in against the change: as 1 before, or as 0 after."""
    return 1.0 if before.score is None else before.score, after.score or 0.0


def paired_shares(before: Sequence[CaseRun], after: Sequence[CaseRun]) -> list[tuple[float, float, float]]:
    """For each case: its mean score before and after, and its weight. The runs are paired by their places."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for old, new in zip(before, after, strict=True):
        verdicts = zip(old.case.assertions, old.run.assertions, new.run.assertions, strict=True)
        for assertion, was, now in () if old.stopped or new.stopped else verdicts:
            if was.score is not None or now.score is not None:
                for place, share in enumerate((*paired_scores(was, now), 1)):
                    sums[old.case.key][place] += assertion.weight * share
    weights = {case_run.case.key: case_run.case.weight for case_run in before}
    return [(was / total, now / total, weights[key]) for key, (was, now, total) in sums.items()]


def case_changes(before: Sequence[CaseRun], after: Sequence[CaseRun]) -> list[CaseChange]:
    """Each case that was graded on either side, with the score of each run. The runs are paired by their places."""
    scores: dict[int | str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for old, new in zip(before, after, strict=True):
        for was, now, _ in paired_shares([old], [new]):
            scores[old.case.id][0].append(was)
            scores[old.case.id][1].append(now)
    return [CaseChange.of(case, *sides) for case, sides in scores.items()]


def paired_changes(before: Sequence[CaseRun], after: Sequence[CaseRun], objective: Objective | None) -> list[float]:
    """Each case's change, where 1 is a case of average weight going from wrong to right. An objective sets weights."""
    if objective:
        weighted = {c.key: c for c in reweighted(list({one.case.key: one.case for one in before}.values()), objective)}
        before = [replace(one, case=weighted[one.case.key]) for one in before]
    shares = paired_shares(before, after)
    total = sum(weight for _, _, weight in shares)
    return [(new - old) * weight * len(shares) / total for old, new, weight in shares]


def case_weights(case_runs: Sequence[CaseRun]) -> dict[str, tuple[float, float]]:
    """Each case's earned and graded weight, summed over its repeats."""
    weights: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
    for case_run in case_runs:
        for assertion, verdict in zip(case_run.case.assertions, case_run.run.assertions, strict=True):
            if verdict.score is not None:
                passed, graded = weights[case_run.case.key]
                weights[case_run.case.key] = passed + assertion.weight * verdict.score, graded + assertion.weight
    return dict(weights)


def _paired_results(before: Sequence[CaseRun], after: Sequence[CaseRun]) -> tuple[Results, Results]:
    """An output that only one side has is filled in against the change: as right before, or as empty after."""
    first, last = defaultdict(list), defaultdict(list)
    for old, new in zip(before, after, strict=True):
        verdicts = list(zip(old.run.assertions, new.run.assertions, strict=True))
        if not old.stopped and not new.stopped and any((was.score, now.score) != (None, None) for was, now in verdicts):
            was, now = zip(
                *(paired_scores(*pair) if old is not new else (pair[0].score or 0,) * 2 for pair in verdicts),
                strict=True,
            )
            lost = old.run.output is None and not old.run.failure
            first[old.case.key].append(
                result_of(old.case, old.case.right_answer if lost else old.run.output or "", was)
            )
            last[new.case.key].append(result_of(new.case, new.run.output or "", now))
    return first, last


def _by_objective(mean: Audit, objective: Objective, first: Results, last: Results) -> Audit:
    old, new, keys = _statistic(objective, first), _statistic(objective, last), list(first)
    before, before_interval = _estimate(old, keys, mean.before_interval or (0, 100), 0)
    after, after_interval = _estimate(new, keys, mean.after_interval or (0, 100), 0)
    gain, (low, high) = _estimate(lambda keys: new(keys) - old(keys), keys, mean.interval, -100)
    return Audit(
        objective=objective.name,
        before=before,
        after=after,
        interval=(low, high),
        cases=mean.cases,
        # Twice the cases at which the interval would just leave 0 tell the gain about four times in five.
        cases_needed=math.ceil(2 * mean.cases * max(1, (high - low) / 2 / abs(gain)) ** 2)
        if abs(gain) > 1e-9
        else None,
        before_interval=before_interval,
        after_interval=after_interval,
    )


def _statistic(objective: Objective, results: Results) -> Callable[[Sequence[str]], float]:
    return lambda keys: 100 * objective([result for key in keys for result in results[key]])


def _estimate(
    statistic: Callable[[Sequence[str]], float], keys: Sequence[str], of_mean: Interval, least: float
) -> tuple[float, Interval]:
    value = statistic(keys)
    try:
        return value, widened(value, jackknife_margin(statistic, keys), of_mean, least)
    except Undefined:  # it hangs on a single case
        return value, (least, 100.0)
