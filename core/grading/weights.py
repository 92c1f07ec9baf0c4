"""Weights under which a mean of scores, which the search can test, moves as the objective does."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from nightforge.cases import Case
from nightforge.grading.objective import MACRO_F1, Objective, Undefined, result_of

MOST_KINDS, MOST_VALUES = 200, 20
"""Kinds of case that an objective is tried on, and values of a variable that can make a kind."""


def reweighted(cases: Sequence[Case], objective: Objective) -> tuple[Case, ...]:
    """The cases, each weighted by how far the objective drops when it alone goes from right to wrong.

    The total weight stays the same. Where the drops say nothing, the written weights stand.
    """
    try:
        drops = _macro_f1_drops(cases) if objective.name == MACRO_F1 else _measured_drops(cases, objective)
    except Undefined:  # it cannot read made-up outputs
        return tuple(cases)
    if not (least := min((drop for drop in drops if drop > 1e-12), default=0)):
        return tuple(cases)
    drops = [max(drop, least) for drop in drops]
    scale = sum(case.weight for case in cases) / sum(drops)
    return tuple(
        replace(
            case, assertions=tuple(replace(a, weight=a.weight * drop * scale / case.weight) for a in case.assertions)
        )
        for case, drop in zip(cases, drops, strict=True)
    )


def _macro_f1_drops(cases: Sequence[Case]) -> list[float]:
    sizes = Counter(case.right_answer for case in cases)
    return [1 / (2 * sizes[case.right_answer] - 1) for case in cases]


def _measured_drops(cases: Sequence[Case], objective: Objective) -> list[float]:
    """One case is tried for each kind, so the time is linear in the number of cases."""
    if not cases:
        return []
    right = [result_of(c, c.expected_output, [1.0] * len(c.assertions), c.right_answer) for c in cases]
    common = [label for label, _ in Counter(case.right_answer for case in cases).most_common(2)]
    # One blank answer is there throughout. An objective might otherwise count the first as a whole new class.
    usual = next(case for case in cases if case.right_answer == common[0])
    blank = result_of(usual, "", [0.0] * len(usual.assertions), "")
    best = objective([*right, blank])

    def drop(place: int, answer: str) -> float:
        wrong = result_of(cases[place], answer, [0.0] * len(cases[place].assertions), answer)
        return best - objective([*right[:place], wrong, *right[place + 1 :], blank])

    drops = [0.0] * len(cases)
    for places in _kinds(cases):
        other = next((label for label in common if label != cases[places[0]].right_answer), "")
        found = lost if (lost := drop(places[0], "")) > 1e-12 else drop(places[0], other)  # it may count only errors
        for place in places:
            drops[place] = found
    return drops


def _kinds(cases: Sequence[Case]) -> list[list[int]]:
    """The places of the cases that are alike, by the finest division that has few enough kinds."""
    values = defaultdict(set)
    for name, value in (item for case in cases for item in case.variables.items()):
        values[name].add(repr(value))
    names = [name for name in values if len(values[name]) <= MOST_VALUES]
    labels = [(case.right_answer, case.weight) for case in cases]
    groups = [(case.weight, *(repr(case.variables.get(name)) for name in names)) for case in cases]
    divisions: list[Sequence[Hashable]] = [range(len(cases)), list(zip(labels, groups, strict=True)), labels, groups]
    kinds = defaultdict(list)
    for place, kind in enumerate(next((keys for keys in divisions if len(set(keys)) <= MOST_KINDS), ())):
        kinds[kind].append(place)
    return list(kinds.values())
