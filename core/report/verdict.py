"""The verdict, which says what came of a night."""

from collections.abc import Collection

from nightforge.results import NightResult
from nightforge.text import count

GONE = ("reverted", "discarded")
"""The states of an edit that was taken out, or turned down, after its night."""


def verdict(night: NightResult, states: Collection[str] = ()) -> str:
    """`states` has today's state of each edit that the night kept. Without it, the night has just ended."""
    gone, all_edits = sum(state in GONE for state in states), count(len(states), "edit")
    if night.withheld and "stands" in states:
        return f"Applied without proof: edits were taken by hand that the night held back, as {_doubt(night)}."
    if night.withheld:
        label = "Worse" if night.outcome == "undone" else "Not proven"
        return f"{label}: nothing was applied. The night held back {count(night.withheld, 'edit')}, as {_doubt(night)}."
    if gone and gone == len(states):
        return f"No gain stands: the night's {all_edits} {'was' if gone == 1 else 'were'} since reverted or rejected."
    if gone:
        return f"Partly undone: {gone} of the night's {all_edits} went since, and what is left has not been measured."
    if not night.commits:
        return _nothing_kept(night)
    waits = "review" in states if states else bool(night.branch)
    return _landed(night) + " This waits for review." * waits + " This is on another branch." * ("elsewhere" in states)


def _landed(night: NightResult) -> str:
    edits, audit = count(night.commits, "edit"), night.held_out
    if audit and night.outcome == "improved":
        measure = "the score" if audit.objective == "mean" else audit.objective
        worse = audit.case_counts and audit.case_counts.worse
        return (
            f"Better: {edits} raised {measure} from {audit.before:.1f} to {audit.after:.1f} "
            f"on {count(audit.cases, 'held-out case')}{f', though {count(worse, "case")} got worse' if worse else ''}."
        )
    if not night.proof:  # it takes none to keep an edit that costs less and holds the score
        return f"Changed, with no gain confirmed: {edits} passed the night's checks."
    lack = "the held-out cases are too few to confirm it" if audit else "no held-out case confirms it"
    return f"Probably better: {edits} won a retest on fresh runs, but {lack}."


def _doubt(night: NightResult) -> str:
    """Why edits were withheld."""
    audit = night.held_out
    if audit and audit.after < audit.before - 1e-9:
        return f"the held-out score fell from {audit.before:.1f} to {audit.after:.1f}"
    if night.outcome == "undone":
        return "a check that must never get worse did, on the held-out cases"
    if night.proof and not night.proof.proven:
        return "the gain could be luck"
    return "the budget or time ran out before the last checks"


def _nothing_kept(night: NightResult) -> str:
    if night.stop_reason == "perfect_score":
        return "No change: the agent already passes every training case."
    if night.outcome == "inconclusive":
        return "No result: nothing was changed, and the night tested too little to tell whether an edit would help."
    return f"No change: no edit was kept in {count(night.iterations, 'attempt')}."
