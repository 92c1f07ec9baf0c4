"""The errors that users see. Each says where, what, and what to do."""

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nightforge.models import Usage


class NightforgeError(Exception):
    """An error that the command line prints without a traceback."""

    exit_code, code = 3, "failed"


class BadInput(NightforgeError):
    """A file, option or setting that the user has to mend."""

    exit_code, code = 2, "invalid"


class Unfinished(NightforgeError):
    """The work could not be finished: an outage, a refused key, an unreadable judge."""


class Busy(Unfinished):
    """Git or the history is locked by another program. A night's tasks are retried when they meet this."""

    code = "unavailable"


class CallFailed(NightforgeError):
    """One call gave no usable answer. Other calls may still succeed."""

    def __init__(self, message: str, maybe_billed: bool = False) -> None:
        super().__init__(message)
        self.maybe_billed = maybe_billed
        self.usage: Usage | None = None
        """What the provider counted for the failed call, if it said."""
        self.cost_usd: float | None = None
        """What the failed call was booked at. None is unknown."""


class Transient(CallFailed):
    """A failure that is worth another try."""

    code = "unavailable"

    def __init__(self, message: str, retry_after: float | None = None, maybe_billed: bool = False) -> None:
        super().__init__(message, maybe_billed)
        self.retry_after = retry_after


class AgentFailed(CallFailed):
    """The model or agent was reached and gave no answer: a refusal, a content filter, a limit spent on thinking.

    From the agent under test, this fails every assertion of the run. Any other `CallFailed` leaves the run ungraded.
    """


class AgentCrashed(AgentFailed):
    """The agent's own code raised or exited with an error, and nothing in that points to an outage."""


_OUTAGE = re.compile(
    r"connect(ion)?[ _]?(error|refused|reset|abort|fail)|URLError|time[ d]*out|rate[ _]?limit|overloaded|unavailable|"
    r"InternalServer|Authentication|api[ _]key|quota|(error|status|code|http)\W{0,3}(40[1238]|429|5\d\d)\b",
    re.IGNORECASE,
)


def is_outage(error: BaseException | str) -> bool:
    """Whether an error from the owner's code says that a service behind it failed, rather than the code itself."""
    if isinstance(error, str):
        return bool(_OUTAGE.search(error))
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    said = "" if isinstance(error, ValueError | LookupError | AssertionError) else error  # those may quote the output
    return is_outage(f"{type(error).__name__} {said}") or bool(error.__cause__ and is_outage(error.__cause__))


def agent_error(message: str, cause: BaseException | str) -> CallFailed:
    """What to raise when the agent's own code fails: a crash, unless an outage caused it."""
    return (CallFailed if is_outage(cause) else AgentCrashed)(message, maybe_billed=True)


class BadEdit(NightforgeError):
    """A proposal that cannot be used. It costs no evaluation."""


class Stop(NightforgeError):
    """No more calls may be made: a cap or the deadline is reached, or somebody asked for a stop."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Interrupted(Unfinished):
    """Ctrl-C, SIGTERM, or a cancel in the Prefect UI."""

    def __init__(self, how: str = "interrupted") -> None:
        super().__init__(f"The run was {how}. Finished work is kept: the same command resumes it.")


class Missed(Unfinished):
    """A scheduled night whose time has passed."""


class Refused(NightforgeError):
    """A request that a server does not take."""

    STATUSES = {
        "invalid": 400,
        "unauthenticated": 401,
        "expired": 401,
        "revoked": 401,
        "over_budget": 402,
        "payment_required": 402,
        "unpaid": 402,
        "forbidden": 403,
        "not_found": 404,
        "conflict": 409,
        "too_large": 413,
        "rate_limited": 429,
        "busy": 503,
    }

    def __init__(self, code: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.code, self.status, self.retry_after = code, self.STATUSES[code], retry_after
        self.exit_code = 3 if code in ("rate_limited", "busy") else 2


class PriceAsked(Refused):
    """A request that has to be paid for. `terms` is x402's header, which says how."""

    HEADER = "payment-required"

    def __init__(self, message: str, terms: str) -> None:
        super().__init__("payment_required", message)
        self.terms = terms


class Untrusted(NightforgeError):
    """A peer's card or answer that its pinned key did not sign."""

    exit_code, code = 1, "untrusted"


def require_extra(what: str, extra: str, *modules: str) -> None:
    """Refuse unless these modules of an optional extra are installed."""
    if not all(map(find_spec, modules)):
        raise BadInput(f'{what} needs the extra `{extra}`. In a clone of Nightforge, run: pip install ".[{extra}]"')
