"""How much of a night the audit gets, and how much its cheaper edits may lose."""

SHARE = 0.15
"""The most of the caps that it may use."""
REPEAT_SHARE = 0.05
"""Repeats narrow its interval far less than cases do, so they stop at this share of the call cap."""
MARGIN = 5.0
"""Points of loss that a night's cheaper edits, all together, need not rule out."""
ENOUGH_RUNS, MOST_REPEATS = 30, 3


def audit_repeats(cases: int, affordable_runs: float) -> int:
    """How often each spec runs each held-out case, when the whole call cap buys so many runs."""
    return max(1, min(MOST_REPEATS, int(min(ENOUGH_RUNS, REPEAT_SHARE * affordable_runs / 2)) // max(1, cases)))
