"""The end of a night: undo it if the audit says so, offer what is unproven, and say plainly what it showed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from nightforge.errors import BadEdit
from nightforge.gate.intervals import gain_interval
from nightforge.night.state import Night
from nightforge.proposer.briefer import Groups
from nightforge.results import NightResult, Outcome, StillFailing, now, pareto_front
from nightforge.stores.archive import prune
from nightforge.stores.messages import describe_edit, message
from nightforge.stores.publisher import short, unproven_ref
from nightforge.text import count

FEW_PROPOSALS = 5
CAPS = {"budget": "--budget", "max_calls": "--max-calls", "until": "--until"}


def close_night(night: Night) -> NightResult:
    state, held_out = night.state, night.state.audit
    if held_out and held_out.interval[1] < 0 and not state.undone:
        state.undone = True
        body = (
            f"The held-out score fell from {held_out.before:.1f} to {held_out.after:.1f}, by more than chance explains."
        )
        reverts = " ".join(map(str, state.accepted))
        undoing = message(night.agent_id, "undo the night", body, night=state.night_id, reverts=reverts)
        night.commit(night.first, undoing, ("undo", {"iterations": state.accepted}))
    body = "Only the log changes: it gains the iterations since the last accepted edit."
    totals = {"held_out": held_out, "calls": night.meter.calls, "cost_usd": night.meter.cost_usd}
    night.commit(night.spec, message(night.agent_id, "log the night", body, night=state.night_id), ("night", totals))
    night.harness.journal.flush()
    unproven = _offer_unproven(night)
    measured = state.score_before is not None
    groups = night.ideas.briefer.groups(night.gate.counts()) if measured else Groups([], [], [])
    failed_runs, ungraded_runs = night.history.failed_and_ungraded(state.night_id)
    result = NightResult(
        agent_id=night.agent_id,
        night_id=state.night_id,
        outcome=_outcome(night),
        stop_reason=state.stop_reason or "",
        iterations=state.iterations,
        commits=len(state.commits),
        score_before=state.score_before,
        score_after=night.gate.score() if state.commits and not state.undone else state.score_before,
        held_out=held_out,
        calls=night.meter.calls,
        cost_usd=night.meter.cost_usd,
        branch=short(state.destination.ref) if state.destination.aside and state.iterations else None,
        unproven_branch=unproven,
        notes=list(_notes(night, unproven)),
        pareto=pareto_front(state.points[:1] if state.undone else state.points),
        failing=[StillFailing(cases=len(group.ids), **group.model_dump()) for group in groups.failing],
        not_run=groups.not_run,
        failed_runs=failed_runs,
        ungraded_runs=ungraded_runs,
    )
    ended = {"status": "finished", "ended_at": now(), "last_spec": night.spec.digest, "result": result}
    night.history.save(night.opening.record.model_copy(update=ended))
    night.checkpoint.clear()
    night.setup.recall.episodes.thaw()
    if days := night.spec.config.keep_outputs_days:
        prune(night.history, days, night.agent_id)
    return result


def _outcome(night: Night) -> Outcome:
    state = night.state
    if state.undone:
        return "undone"
    if state.commits:
        return "improved" if state.audit and state.audit.interval[0] > 0 else "unconfirmed"
    if state.stop_reason != "perfect_score" and (_few_proposals(night) or not state.tested or night.gate.too_small()):
        return "inconclusive"
    return "unchanged"


def _few_proposals(night: Night) -> bool:
    return night.state.stop_reason in CAPS and night.state.tested < FEW_PROPOSALS


def _offer_unproven(night: Night) -> str | None:
    """One commit for each promising edit that still fits, on a branch of their own."""
    repo, spec, ref = night.opening.repo, night.spec, unproven_ref(night.agent_id)
    tip = base = night.state.destination.base
    if not night.state.unproven or night.opening.publisher.is_checked_out(ref):
        return None
    with repo.writing():
        for edit in night.state.unproven:
            with suppress(BadEdit):
                spec = night.ideas.guards.candidate(spec, edit)
                body = f"{describe_edit(edit)}\n\nUnproven: it looked better, but the suite is too small to tell."
                tip = repo.build(
                    [tip], spec.files, message(night.agent_id, f"UNPROVEN: {edit.summary}", body, unproven="true")
                )
        if tip != base:
            repo.land(ref, tip, night.opening.publisher.clear_for(ref, base), {})
    return short(ref) if tip != base else None


def _notes(night: Night, unproven: str | None) -> Iterator[str]:
    state, suite, audit = night.state, night.setup.suite, night.state.audit
    if state.undone:
        yield "The night was worse on the held-out cases beyond doubt, so a new commit undid its edits."
    if suite.copies:
        names = ", ".join(str(case.id) for case in suite.copies[:20]) + ", ..." * (len(suite.copies) > 20)
        yield f"The audit left out the held-out cases that copy a training case: {names}. Replace them."
    if audit and audit.ungraded:
        yield f"{count(audit.ungraded, 'held-out run')} could not be graded, and counted against the gain."
    if not suite.unseen:
        yield 'Nothing was held out, so no gain is confirmed on unseen cases. Mark about a quarter "held_out": true.'
    elif not audit:
        yield "The caps left no room to score the held-out cases, so no gain is confirmed on them."
    elif state.commits and audit.interval[0] <= 0 <= audit.interval[1]:
        remedy = f" About {audit.cases_needed} would tell a gain of this size." if audit.cases_needed else ""
        yield f"The held-out set, {count(audit.cases, 'case')}, is too small to tell this change from none.{remedy}"
    if audit and audit.cases < len(suite.unseen):
        yield f"The audit scored {audit.cases} of the {len(suite.unseen)} held-out cases."
    if state.stop_reason != "perfect_score" and (needed := night.gate.too_small()):
        cases = count(len(suite.training), "training case")
        yield f"The suite, {cases}, is too small to tell whether an edit helps. About {needed} would do."
    if unproven:
        yield f"Promising but unproven edits are on the branch {unproven}. To take them: nightforge approve --unproven"
    if _few_proposals(night):
        flag = CAPS[state.stop_reason or ""]
        yield f"{flag} bought too few proposals: {count(state.tested, 'edit')} got a full test. Raise it."
    elif state.iterations and not state.tested:
        yield "No proposal could be tested. For the reasons, see: nightforge history"
    if state.destination.aside and state.iterations:
        why = f", because {state.destination.why_aside}" if state.destination.why_aside else ""
        yield f"The commits are on the branch {short(state.destination.ref)}{why}. Run nightforge approve or reject."
    if night.meter.unpriced:
        yield "A model has no known price, so the cost is unknown and --budget held only for the others."
    yield from _drift(night)


def _drift(night: Night) -> Iterator[str]:
    """Compares the first spec, case by case, with what it scored on earlier nights with this suite."""
    shares = night.history.shares_then_and_now(night.opening.record)
    if shares and (interval := gain_interval([(then, tonight, 1.0) for then, tonight in shares]))[1] < 0:
        yield (
            f"Drift: the unchanged spec scored {-interval[1]:.0f} to {-interval[0]:.0f} points worse than on earlier "
            "nights. The model behind its name may have changed."
        )
