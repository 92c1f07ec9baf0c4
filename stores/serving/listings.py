"""What the history can vouch for about a spec."""

from __future__ import annotations

from nightforge.serving import Audited, Listing
from nightforge.spec.document import Spec
from nightforge.stores.history import History


def listing(history: History, spec: Spec, commit: str | None = None) -> Listing:
    return Listing(
        agent_id=spec.agent_id,
        description=spec.config.description or "",
        capabilities=spec.config.capabilities,
        commit=commit,
        audited=_audited(history, spec),
    )


def _audited(history: History, spec: Spec) -> Audited | None:
    """The latest audit of this very spec. An edit by hand leaves it without one, and a revert brings the old back."""
    for night in reversed(history.nights(spec.agent_id)):
        if night.result and night.ended_at and (audit := night.result.held_out):
            sides = {
                night.last_spec: (audit.after, audit.after_interval),
                night.first_spec: (audit.before, audit.before_interval),
            }
            score, interval = sides.get(spec.digest, (0.0, None))
            if interval:
                return Audited(score=score, interval=interval, cases=audit.cases, audited_at=night.ended_at)
    return None
