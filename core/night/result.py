"""What a night showed: its outcome, its totals, and what its owner should know."""

from collections.abc import Iterator
from typing import NamedTuple

from nightforge.gate.intervals import gain_interval
from nightforge.night.night import Night
from nightforge.proposer.briefer import Groups
from nightforge.report.cases import ranked
from nightforge.results import CaseCounts, NightResult, Outcome, StillFailing, pareto_front
from nightforge.scoring.scores import confusion
from nightforge.stores.publisher import review_ref, short
from nightforge.text import count, listed

FEW_PROPOSALS, FEW_CASES, ENOUGH_CASES = 5, 12, 24
MANY_AUDITS, MOST_COPIES = 10, 20
CAPS = {"budget": "--budget", "max_calls": "--max-calls", "until": "--until"}


def night_result(night: Night, unproven: str | None) -> NightResult:
    """The result of a night that has landed. `unproven` is the branch of its unproven edits."""
    state, landing, suite = night.state, night.state.landing, night.agent.suite
    assert landing
    withheld = len(state.commits) if landing.fate else 0
    landed = len(state.landed_unaudited) + len(state.commits) - withheld
    measured = state.score_before is not None
    groups = night.source.briefer.all_groups(night.search.counts()) if measured and not withheld else Groups([], [], [])
    failed_runs, ungraded_runs = night.history.failed_and_ungraded(state.night_id)
    steps = night.history.iterations(night.agent_id, min([*state.edits, state.last_number - state.iterations + 1]) - 1)
    commits = {step.iteration: step.commit for step in steps}
    early = state.points if state.landed_unaudited else []
    points = [
        point.model_copy(update={"commit": commits.get(point.iteration)})
        for point in [*early, *night.points()[bool(early) :]]
    ]
    in_review = landed and landing.ref.startswith(review_ref(night.agent_id)) and landing.ref != night.publisher.branch
    branch = short(landing.ref) if in_review and not withheld else None
    changes, notes = night.case_changes.of_night(), list(_notes(night, branch, unproven and short(unproven)))
    return NightResult(
        agent_id=night.agent_id,
        night_id=state.night_id,
        outcome=_outcome(night, landed, withheld),
        stop_reason=state.stop_reason or "",
        iterations=state.iterations,
        commits=landed,
        withheld=withheld,
        proof=state.proof,
        carried=[
            step.iteration for step in steps if step.iteration in night.search.kept and step.night_id != state.night_id
        ],
        score_before=state.score_before,
        score_after=points[-1].score if landed else state.score_before,
        held_out=state.audit,
        objective=suite.objective_name,
        confusion=state.confusion or confusion(night.latest().values()) if suite.classifies else None,
        calls=night.meter.calls,
        cost_usd=night.meter.cost_usd,
        branch=branch,
        unproven_branch=unproven and short(unproven),
        notes=[" ".join(note).strip() for note in notes],
        public_notes=[note.public for note in notes if note.public],
        training_cases=len(suite.training),
        case_counts=CaseCounts.of(changes, night.search.record.deterministic) if night.search.kept else None,
        changed_cases=[*ranked(changes, "worse"), *ranked(changes, "better")],
        pareto=pareto_front(points[:1] if withheld else points),
        failing=[StillFailing(cases=len(group.ids), **group.model_dump()) for group in groups.failing],
        not_run=groups.not_run,
        failed_runs=failed_runs,
        ungraded_runs=ungraded_runs,
    )


def _outcome(night: Night, landed: int, withheld: int) -> Outcome:
    state = night.state
    if withheld:
        return "undone" if state.audit and not state.audit.passed else "inconclusive"
    if landed:
        return "improved" if state.audit and state.audit.passed and state.audit.interval[0] > 0 else "unconfirmed"
    if state.stop_reason != "perfect_score" and (_few_proposals(night) or not state.tested or _too_small(night)):
        return "inconclusive"
    return "unchanged"


def _too_small(night: Night) -> bool:
    """A few cases can prove a gain only by repeats, and those of a deterministic agent are all the same."""
    return night.search.record.deterministic and len(night.cases) < FEW_CASES


def _few_proposals(night: Night) -> bool:
    return night.state.stop_reason in CAPS and night.state.tested < FEW_PROPOSALS


class Note(NamedTuple):
    """Something that the owner should know."""

    public: str
    """What any reader of the repository may see."""
    private: str = ""
    """What follows it for the owner: a command, a side branch, or something of a held-out case."""


def _notes(night: Night, branch: str | None, unproven: str | None) -> Iterator[Note]:
    state, suite = night.state, night.agent.suite
    yield from _why_withheld(night)
    yield from _on_held_out_cases(night)
    if _too_small(night) and not (state.proof.proven if state.proof else state.stop_reason == "perfect_score"):
        cases = count(len(suite.training), "training case")
        yield Note(f"The suite, {cases}, is too small to tell whether an edit helps. About {ENOUGH_CASES} would do.")
    if unproven:
        yield Note("", f"Unproven edits are on the branch {unproven}. To take them: nightforge approve --unproven")
    if _few_proposals(night):
        flag = CAPS[state.stop_reason or ""]
        yield Note(f"{flag} bought too few proposals: {count(state.tested, 'edit')} got a full test. Raise it.")
    elif state.iterations and not state.tested:
        yield Note("No proposal could be tested.", "For the reasons, see: nightforge history")
    if branch and state.landing:
        why = state.landing.why_aside and f", because {state.landing.why_aside}"
        yield Note("", f"The commits are on the branch {branch}{why}. Run nightforge approve or reject.")
    if night.meter.unpriced:
        yield Note("A model has no known price, so the cost is unknown and --budget held only for the others.")
    yield from map(Note, filter(None, [night.harness.tiers.summary(), *_drift(night)]))


def _why_withheld(night: Night) -> Iterator[Note]:
    state, audit = night.state, night.state.audit
    if audit and not audit.passed:
        measure = audit.objective if night.agent.suite.objective else "score"
        fell = f"The held-out {measure} fell from {audit.before:.1f} to {audit.after:.1f}"
        why = "A guard broke on the held-out cases" if audit.broken_guards else fell
        which = f"What broke: {'; '.join(audit.broken_guards)}" * bool(audit.broken_guards)
        yield Note(f"{why}, so the night's edits stayed off your branch." if state.commits else f"{why}.", which)
        if early := state.landed_unaudited:
            yield Note(
                f"{count(len(early), 'edit')} had been committed before the upgrade.", "Undo each: nightforge revert"
            )
    if not state.guards_cleared:
        yield Note("The caps left no room to check the guards, so the night's edits stayed off your branch.")
    elif state.proof and not state.proof.proven and (not audit or audit.passed):
        yield Note(
            "The best spec is unproven: on fresh runs it did not beat the first clearly enough to rule out luck. "
            "The next night goes on from its edits and their runs."
        )


def _on_held_out_cases(night: Night) -> Iterator[Note]:
    state, suite, audit = night.state, night.agent.suite, night.state.audit
    uses = 1 + sum(
        bool(n.result and n.result.held_out and n.result.proof) for n in night.earlier if n.suite == state.suite
    )
    if audit and state.proof and uses >= MANY_AUDITS:
        yield Note(
            f"These held-out cases have now judged {uses} nights' edits, so they flatter a little. Add new ones."
        )
    if copies := suite.copies:
        names = listed([str(case.id) for case in copies], MOST_COPIES)
        left_out = f"The audit left out {count(len(copies), 'held-out case')}, as not unseen."
        yield Note(left_out, f"Replace these, which copy a training case: {names}.")
    if audit and audit.ungraded:
        yield Note(f"{count(audit.ungraded, 'held-out run')} could not be graded, and counted against the gain.")
    if not suite.unseen:
        remedy = 'Mark about a quarter "held_out": true.'
        yield Note(f"Nothing was held out, so no gain is confirmed on unseen cases. {remedy}")
    elif not audit:
        yield Note("The caps left no room to score the held-out cases, so no gain is confirmed on them.")
    elif state.commits and audit.passed and audit.interval[0] <= 0 <= audit.interval[1]:
        remedy = f" About {audit.cases_needed} would tell a gain of this size." if audit.cases_needed else ""
        cases = count(audit.cases, "case")
        yield Note(f"The held-out set, {cases}, is too small to tell this change from none.{remedy}")
    if audit and audit.cases < len(suite.unseen):
        yield Note(f"The audit scored {audit.cases} of the {len(suite.unseen)} held-out cases.")


def _drift(night: Night) -> Iterator[str]:
    """Compares the first spec, case by case, with what it scored on earlier nights with this suite."""
    shares = night.history.shares_then_and_now(night.record)
    if shares and (interval := gain_interval([(then, tonight, 1.0) for then, tonight in shares]))[1] < 0:
        yield (
            f"Drift: the unchanged spec scored {-interval[1]:.0f} to {-interval[0]:.0f} points worse than on earlier "
            "nights. The model behind its name may have changed."
        )
