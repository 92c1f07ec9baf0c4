"""How a night and its iterations are put into words, wherever they are shown."""

import re
from collections.abc import Callable

from nightforge.report.cases import tally
from nightforge.report.verdict import verdict
from nightforge.results import Audit, Evaluation, FleetResult, Iteration, NightResult, Verdict
from nightforge.spec.copies import COPIES
from nightforge.spec.subject import place_of
from nightforge.text import count, dollars, one_line, words

STOPS = {
    "perfect_score": "every assertion passed",
    "budget": "the budget was spent",
    "max_calls": "the call cap was reached",
    "max_iterations": "the iteration limit was reached",
    "plateau": "nothing more helped",
    "until": "its time was up",
}
FATES: dict[str | None, str] = {
    "unaudited": "not audited",
    "withheld": "withheld as unproven",
    "reverted": "later reverted",
    "discarded": "later discarded",
}
GUARD = "a guard, which is a check that must never get worse"
_REASONS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"^no gain$": "it did not help",
    r"^better, with a chance of (\d+%)$": r"it helps, with an estimated chance of \1",
    r"^a guard got worse$": f"it broke {GUARD}",
    r"^guard (.+) got worse$": rf"it broke assertion \1, {GUARD}",
    r"^cut short by (\w+)$": lambda cap: f"its test was cut short because {STOPS.get(cap[1], cap[1])}",
    r"^refused: ": "not tested: ",
}
"""The history's terse reasons, which the proposer reads too, in words for a reviewer."""


def summary(night: NightResult) -> list[str]:
    """A night that has just ended: the verdict, the figures, and what its owner should know."""
    return [verdict(night), *figures(night), *night.notes]


def figures(night: NightResult, stands: bool = True) -> list[str]:
    """The held-out gain, the cases that changed, the training estimate, the bill, and runs that went wrong.

    `stands` is false once edits that landed have been taken out again.
    """
    lines = held_out(night.held_out, changed=bool(night.commits or night.withheld), withheld=bool(night.withheld))
    if not stands and night.held_out:
        lines[0] = f"This was measured with all of the night's edits, and no longer holds. {lines[0]}"
    if night.case_counts and night.case_counts.compared:
        unpaired = f", {night.not_compared} not compared" * bool(night.not_compared)
        lines.append(f"Training cases: {tally(night.case_counts)}{unpaired}.")
    if night.score_before is not None and stands:
        rise = f" to {night.score_after:.1f}. It runs high, since the edits were chosen on these cases"
        weighted = f" It is not {night.objective}, but a mean that weighs each case by its effect on that."
        training = f"Training score, an estimate: {night.score_before:.1f}{rise * bool(night.commits)}."
        lines.append(training + weighted * (night.objective != "mean"))
    work = (
        f"{count(night.commits, 'edit')} kept{f' and {night.withheld} withheld' * bool(night.withheld)} "
        f"in {count(night.iterations, 'iteration')}; {count(night.calls, 'call')}, "
        f"cost {dollars(night.cost_usd)}. The night ended because {STOPS.get(night.stop_reason, night.stop_reason)}."
    )
    failed = night.failed_runs and f"{count(night.failed_runs, 'run')} failed by the agent's own doing, and scored 0."
    ungraded = night.ungraded_runs and f"{count(night.ungraded_runs, 'run')} could not be graded, and helped no edit."
    return [line for line in (*lines, work, failed, ungraded) if line]


def held_out(audit: Audit | None, changed: bool, withheld: bool) -> list[str]:
    """What the held-out cases showed of a night that `changed` the spec or not. It gives only numbers."""
    if not audit:
        return ["Held-out gain: not measured."]
    if not changed:
        score = f"The unchanged spec scores {audit.after:.1f} on {count(audit.cases, 'case')}."
        return [f"Held-out gain{_in(audit.objective)}: none. {score}"]
    gain = "The edits were withheld. " * withheld + held_out_gain(audit)
    return [gain, *([f"Held-out cases: {tally(audit.case_counts)}."] if audit.case_counts else [])]


def night_in_git(audit: Audit | None, edits: int, withheld: bool) -> str:
    """A night's result, for its last commit and its last row in the log."""
    fate = f"{count(edits, 'edit')} {'withheld' if withheld else 'kept'}." if edits else "No edit was kept."
    guards = [f"{count(len(audit.broken_guards), 'guard')} broke."] if audit and audit.broken_guards else []
    return " ".join([fate, *held_out(audit, changed=bool(edits), withheld=False), *guards])


def held_out_gain(audit: Audit) -> str:
    low, high = audit.interval
    return (
        f"Held-out gain{_in(audit.objective)}: {audit.after - audit.before:+.1f} points "
        f"(95% interval {low:+.1f} to {high:+.1f}), "
        f"from {audit.before:.1f} to {audit.after:.1f} on {count(audit.cases, 'case')}."
    )


def matches_held_out(step: Iteration) -> bool:
    """Whether an edit was refused for having text of a held-out case. Such an edit is never quoted."""
    return step.reason.endswith(COPIES)


def has_estimate(step: Iteration) -> bool:
    """Whether graded runs stand behind an iteration's gain."""
    return step.gain is not None and bool(step.runs) and step.decision != "error"


def title(step: Iteration) -> str:
    """What an iteration's edit does."""
    if step.edit and matches_held_out(step):
        return f"Edit {place_of(step.edit.section)}"
    return step.edit.summary if step.edit else ""


def reason(step: Iteration) -> str:
    """Why an edit was kept or not."""
    text = step.reason
    for pattern, plainer in _REASONS.items():
        text = re.sub(pattern, plainer, text)
    return text


def evidence(step: Iteration, longest: int = 600) -> str:
    """The reason, of at most `longest` characters, with the estimated gain and the training cases that changed."""
    why = one_line(reason(step), longest)
    if not has_estimate(step):
        return why
    gain = f"about {step.gain:+z.1f} training points"
    if step.case_counts and step.case_counts.compared:
        return f"{why} ({gain}). Cases compared: {tally(step.case_counts)}"
    return f"{why} ({gain}, from {count(step.runs, 'run')})"


def step_line(step: Iteration) -> str:
    decision = f"commit {step.commit[:7]}" if step.commit else "keep" if step.decision == "commit" else step.decision
    return " | ".join(filter(None, [f"#{step.iteration} {decision}", title(step), evidence(step, 300)]))


def shortfall(statement: str, graded: Verdict, error: str | None = None, longest: int = 2000) -> str:
    """An assertion that did not get full credit, with any partial credit and the reason, each cut at `longest`.

    A reason is left out if it only repeats the statement, or the run's `error`, which the caller shows.
    """
    credit = f", scored {graded.score:.3g}" if graded.score else ""
    why = re.sub("^(not|partly) met: ", "", graded.reason)
    if graded.reason == error or statement.startswith(why):
        return one_line(statement, longest) + credit
    answered, _, expected = graded.reason.partition(", expected ")
    said_already = expected and all(word in words(statement) for word in words(expected))
    return f"{one_line(statement, longest)}{credit} ({one_line(answered if said_already else graded.reason, longest)})"


def score_line(result: Evaluation) -> str:
    score = (
        "no score"
        if result.interval is None
        else f"{result.score:.1f} (95% interval {result.interval[0]:.1f} to {result.interval[1]:.1f})"
        + f"{_in(result.objective)}, with a mean of {result.mean:.1f}," * (result.objective != "mean")
    )
    extras = [
        f"{number} {what}"
        for number, what in ((result.cached, "cached"), (result.failed, "failed"), (result.errors, "ungraded"))
        if number
    ]
    runs = count(len(result.cases), "run") + (f" ({', '.join(extras)})" if extras else "")
    return f"{result.agent_id}: {score} from {runs}; {count(result.calls, 'call')}, cost {dollars(result.cost_usd)}"


def _in(objective: str) -> str:
    return "" if objective == "mean" else f" in {objective}"


def fleet_summary(fleet: FleetResult) -> list[str]:
    return [
        *(f"{night.agent_id}: {' '.join(summary(night))}" for night in fleet.agents),
        *(f"{agent_id} could not finish: {one_line(error, 600)}" for agent_id, error in fleet.failed.items()),
        *(
            f"{agent_id} calls a changed agent, and now scores {score:.1f}."
            for agent_id, score in fleet.rescored.items()
        ),
        *fleet.notes,
        f"In all: {count(fleet.calls, 'call')}, cost {dollars(fleet.cost_usd)}.",
    ]
