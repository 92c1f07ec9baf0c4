"""The audit: the night's first and last spec on the held-out cases, after every edit has been chosen."""

from __future__ import annotations

import random

from nightforge.errors import Unfinished
from nightforge.gate.intervals import cases_needed, gain_interval, score_interval
from nightforge.night.state import Night
from nightforge.results import Audit
from nightforge.scoring.evaluation import Work, paired_shares


async def audit(night: Night, work: Work) -> Audit | None:
    """None when nothing is held out, or the caps leave no room for a single pair of runs."""
    held_out, changed = night.setup.suite.unseen, night.spec.digest != night.first.digest
    pairs = night.allowance.open_audit() // 2
    cases = random.Random(night.state.seed).sample(held_out, min(len(held_out), pairs))
    if not cases:
        return None
    repeats = 1 if night.deterministic or not changed else min(night.allowance.repeats, pairs // len(cases))
    before = await night.harness.plan(night.first, cases * repeats)
    after = await night.harness.plan(night.spec, cases * repeats) if changed else before
    # In pairs, so that a cap that ends the audit early leaves whole pairs.
    jobs = [job for pair in zip(before, after, strict=True) for job in dict.fromkeys(pair)]
    await work(night.harness, jobs)
    if again := [job for job in jobs if job.run.status == "ungraded" and not job.stopped]:
        await work(night.harness, again)
    shares = paired_shares(before, after)
    if not shares:
        if problem := next((job.run.problem for job in jobs if job.run.problem and not job.stopped), None):
            raise Unfinished(f"The held-out cases could not be scored: {problem}")
        return None
    total = sum(weight for _, _, weight in shares)
    return Audit(
        before=100 * sum(share * weight for share, _, weight in shares) / total,
        after=100 * sum(share * weight for _, share, weight in shares) / total,
        interval=gain_interval(shares) if changed else (0.0, 0.0),
        cases=len(shares),
        ungraded=sum(job.run.status == "ungraded" and not job.stopped for job in jobs),
        cases_needed=cases_needed(shares) if changed else None,
        before_interval=score_interval([(share * weight, weight) for share, _, weight in shares]),
        after_interval=score_interval([(share * weight, weight) for _, share, weight in shares]),
    )
