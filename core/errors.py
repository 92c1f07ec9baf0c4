"""The errors that users see. Each says where, what, and what to do."""


class NightforgeError(Exception):
    """An error that the command line prints without a traceback."""

    exit_code = 3


class BadInput(NightforgeError):
    """A file, option or setting that the user has to mend."""

    exit_code = 2


class Unfinished(NightforgeError):
    """The work could not be finished: an outage, a refused key, an unreadable judge."""


class CallFailed(NightforgeError):
    """One call gave no usable answer. Other calls may still succeed."""


class Transient(CallFailed):
    """A failure that is worth another try."""

    def __init__(self, message: str, retry_after: float | None = None, maybe_billed: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.maybe_billed = maybe_billed


class BadEdit(NightforgeError):
    """A proposal that cannot be used. It costs no evaluation."""
