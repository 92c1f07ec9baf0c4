"""What the reason for which a model stopped means, in any provider's words."""

from dataclasses import replace

from nightforge.environment import scrub
from nightforge.errors import AgentFailed, Transient
from nightforge.models import Reply
from nightforge.text import one_line

_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_BROKEN = {"error", "failed", "schema_enforcement_failed", "insufficient_system_resource", "aborted", "abort"}
_FILTERED = {"content_filter", "safety", "prohibited_content", "recitation", "guardrail_intervened"}


def ended(model: str, reply: Reply, reason: str | None, refusal: str | None = None) -> Reply:
    """The reply with `truncated` and `failure` set. Raises Transient if the provider says that it is no good."""
    reason = (reason or "").partition(":")[0].lower()
    if reason in _BROKEN:
        error = Transient(f"{model} ended its reply with {reason}", maybe_billed=True)
        error.usage = reply.usage
        raise error
    failure, empty = None, not reply.text.strip() and not reply.tool_calls
    if refusal or reason == "refusal":
        failure = "the model refused" + (f": {one_line(scrub(refusal))}" if refusal else "")
    elif reason in _FILTERED:
        failure = "the provider's content filter stopped the reply"
    elif empty and reason in _CUT_OFF:
        failure = "the model spent all its tokens on thinking"
    elif empty and (reply.reasoning or reason == "reasoning_deadline_exceeded"):
        failure = "the model thought, and gave no answer"
    return replace(reply, truncated=reason in _CUT_OFF, failure=failure)


def require_answer(reply: Reply, cost_usd: float | None) -> None:
    """Raise AgentFailed, with this cost, for a reply that holds no answer."""
    if reply.failure:
        failure = AgentFailed(reply.failure, maybe_billed=True)
        failure.usage, failure.cost_usd = reply.usage, cost_usd
        raise failure
