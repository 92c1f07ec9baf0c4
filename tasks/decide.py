"""decide: from evidence to a decision, with no I/O."""

from nightforge.night.decision import Attempt, Decision
from nightforge.tasks import night_task


@night_task("decide")
async def decide(attempt: Attempt, under_review: bool) -> Decision:
    """Keep the edit if it probably helps, or if it costs less and the score holds. The proof comes after the search."""
    evidence, made = attempt.evidence, attempt.made
    if attempt.proposal.error:
        return Decision("error", attempt.proposal.error)
    if not evidence or not attempt.candidate:
        return Decision("reject", attempt.refusal.reason if attempt.refusal else attempt.proposal.refusal or "")
    if attempt.every_run_failed:
        reason = f"every run failed: {made[0].problem}"
        if all(run.status == "ungraded" for run in made):
            return Decision("error", reason)
        if not evidence.kept:
            return Decision("reject", reason, fully_tested=not attempt.stopped)
    if evidence.kept:
        return Decision("keep", evidence.reason, fully_tested=True)
    if attempt.score_holds and attempt.candidate.removes_owners_text and not under_review:
        reason = "cheaper, and the score holds, but the evals may not cover the owner's text that it removes"
        return Decision("reject", reason, fully_tested=True, for_the_owner=True)
    if attempt.score_holds:
        return Decision("keep", "cheaper, and the score holds", fully_tested=True)
    if attempt.stopped:
        return Decision("reject", f"cut short by {attempt.stopped}")
    return Decision("reject", evidence.reason, fully_tested=True)
