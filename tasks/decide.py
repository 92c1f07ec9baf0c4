"""decide: from evidence to a decision, with no I/O."""

from nightforge.night.decision import Attempt, Decision
from nightforge.tasks import night_task


@night_task("decide")
async def decide(attempt: Attempt, under_review: bool) -> Decision:
    """Keep the edit if the gate accepted it: it gained beyond chance, or costs less and holds the score."""
    evidence, made = attempt.evidence, [one.run for one in attempt.runs if not one.stopped]
    if attempt.proposal.error:
        return Decision("error", attempt.proposal.error)
    if not evidence or not attempt.candidate:
        return Decision("reject", attempt.proposal.refusal or attempt.refusal or "")
    if made and all(run.status == "ungraded" for run in made):
        return Decision("error", f"every run failed: {made[0].problem}")
    if not evidence.accepted and attempt.stopped:
        return Decision("reject", f"cut short by {attempt.stopped}", offer_unproven=evidence.promising)
    if not evidence.accepted:
        return Decision("reject", evidence.reason, fully_tested=True, offer_unproven=evidence.promising)
    if evidence.only_cheaper and attempt.candidate.removes_owners_text and not under_review:
        reason = "cheaper, and the score holds, but the evals may not cover the owner's text that it removes"
        return Decision("reject", reason, fully_tested=True, offer_unproven=True)
    return Decision("commit", evidence.reason, fully_tested=True)
