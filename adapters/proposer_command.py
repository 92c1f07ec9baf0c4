"""`--proposer-command`: a briefing on stdin, one edit on stdout."""

from pydantic import BaseModel, Field, ValidationError

from nightforge.adapters.client import Charge, MeteredClient, Service
from nightforge.adapters.estimate import Estimate
from nightforge.adapters.process import ProcessResult, run_process
from nightforge.errors import BadInput, CallFailed
from nightforge.models import Reply
from nightforge.proposer.briefing import Briefing, ProposedEdit
from nightforge.replies import read_object
from nightforge.spec.edit import Edit
from nightforge.validation import invalid_as

_SERVICE = Service("the proposer command", "proposer command")
_NOT_RUNNABLE = (126, 127)


class _Bill(BaseModel):
    cost_usd: float | None = Field(None, ge=0, allow_inf_nan=False)


class CommandProposer:
    """A proposer that is the user's own program."""

    def __init__(self, command: str, client: MeteredClient, timeout: float) -> None:
        self._command, self._timeout = command, timeout
        self._client, self._estimate = client, Estimate(_SERVICE, "proposer", first=0.0)

    async def __call__(self, briefing: Briefing) -> Edit:
        async def attempt() -> tuple[ProcessResult, Charge]:
            finished = await run_process(self._command, briefing.model_dump_json(exclude={"refused"}), self._timeout)
            if finished.status in _NOT_RUNNABLE:
                raise BadInput(f"The proposer command {finished.complaint}. Check --proposer-command.")
            return finished, Charge(_cost(finished.stdout), {})

        finished = await self._estimate.call(self._client, attempt)
        if finished.status:
            raise CallFailed(f"the proposer command {finished.complaint}")
        with invalid_as(CallFailed, "the proposer command printed no edit:"):
            return ProposedEdit.model_validate(read_object(Reply(finished.stdout)))


def _cost(stdout: str) -> float:
    try:
        return _Bill.model_validate(read_object(Reply(stdout))).cost_usd or 0.0
    except CallFailed, ValidationError:
        return 0.0
