"""How a night and its iterations are put into words, wherever they are shown."""

from nightforge.results import Audit, Evaluation, FleetResult, Iteration, NightResult, Verdict
from nightforge.text import count, dollars, one_line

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


def headline(night: NightResult) -> str:
    if not (audit := night.held_out):
        return "Held-out gain: not measured."
    gain = f"Held-out gain{_in(audit.objective)}"
    if not night.commits and not night.withheld:
        return f"{gain}: none. The unchanged spec scores {audit.after:.1f} on {count(audit.cases, 'case')}."
    return "The edits were withheld. " * bool(night.withheld) + held_out_gain(audit)


def held_out_gain(audit: Audit) -> str:
    low, high = audit.interval
    return (
        f"Held-out gain{_in(audit.objective)}: {audit.after - audit.before:+.1f} points "
        f"(95% interval {low:+.1f} to {high:+.1f}), "
        f"from {audit.before:.1f} to {audit.after:.1f} on {count(audit.cases, 'case')}."
    )


def summary(night: NightResult) -> list[str]:
    """The held-out gain, the training estimate, the bill, and what the owner should know."""
    training = (
        f"Training score, an estimate: {night.score_before:.1f} to {night.score_after:.1f}."
        + f" It is not {night.objective}, but a mean that weighs each case by its effect on that."
        * (night.objective != "mean")
        if night.score_before is not None
        else None
    )
    work = (
        f"{count(night.commits, 'edit')} kept{f' and {night.withheld} withheld' * bool(night.withheld)} "
        f"in {count(night.iterations, 'iteration')}; {count(night.calls, 'call')}, "
        f"cost {dollars(night.cost_usd)}. The night ended because {STOPS.get(night.stop_reason, night.stop_reason)}."
    )
    failed = night.failed_runs and f"{count(night.failed_runs, 'run')} failed by the agent's own doing, and scored 0."
    ungraded = night.ungraded_runs and f"{count(night.ungraded_runs, 'run')} could not be graded, and helped no edit."
    return [line for line in (headline(night), training, work, failed, ungraded, *night.notes) if line]


def evidence(step: Iteration) -> str:
    if step.gain is None or not step.runs:
        return step.reason
    return f"{step.reason} (about {step.gain:+.1f} points, {count(step.runs, 'run')})"


def odds(step: Iteration) -> str:
    if step.odds is None or step.odds_needed is None:
        return ""
    reached = "over a million" if step.odds > 1e6 else f"{step.odds:,.0f}" if step.odds >= 10 else f"{step.odds:.2f}"
    return f", with odds of {reached} where {step.odds_needed:,.0f} were needed"


def step_line(step: Iteration) -> str:
    decision = f"commit {step.commit[:7]}" if step.commit else "keep" if step.decision == "commit" else step.decision
    parts = [f"#{step.iteration} {decision}", step.edit.summary if step.edit else "", evidence(step)]
    return one_line(" | ".join(filter(None, parts)), 400)


def shortfall(statement: str, verdict: Verdict) -> str:
    """An assertion that did not get full credit, with any partial credit and the reason."""
    return f"{statement}{f', scored {verdict.score:.3g}' if verdict.score else ''} ({verdict.reason})"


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
