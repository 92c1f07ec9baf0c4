"""What a served agent is asked and answers, and how one is chosen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf

from nightforge.errors import NightforgeError, Refused, Unfinished
from nightforge.files import MEGABYTE, digest
from nightforge.models import Message, ToolCall
from nightforge.scoring.caller import CallerOptions
from nightforge.stores.spec_scores import Audited
from nightforge.validation import invalid_as
from nightforge.verse import MAX_DEPTH

MAX_REQUEST, MAX_TURNS = MEGABYTE, 2000
REPLY_TOKENS = 4096
"""For a spec without `max_tokens`."""
PAYMENT_HEADER = "payment-signature"
invalid_request = partial(Refused, "invalid")
_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}

State = Literal["working", "waiting", "completed", "failed", "cancelled", "unknown", "expired"]
Label = Annotated[str, Field(min_length=1, max_length=255)]
Effort = Annotated[Label, BeforeValidator(lambda name: _EFFORTS.get(str(name).lower(), str(name).lower()))]


class TextPart(BaseModel):
    """A piece of text in a message's content."""

    type: Literal["text"]
    text: str


class Turn(BaseModel):
    """A message of text, as the chat API has it."""

    role: Literal["system", "developer", "user", "assistant"]
    content: list[TextPart] | str | None = None

    @property
    def text(self) -> str:
        return text_of(self.content)


def text_of(content: Sequence[object] | str | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in content or () if isinstance(part, TextPart))


class RequestOptions(BaseModel):
    """A request's limits and origin, which travel with it from agent to agent."""

    model_config = ConfigDict(allow_inf_nan=False)

    effort: Effort | None = None
    budget_usd: float | None = Field(None, ge=0)
    max_tokens: int | None = Field(None, ge=1)
    depth: int = Field(0, ge=0, le=MAX_DEPTH)
    evaluation: bool = False
    """Then no tool with side effects runs, and no episode is recorded."""
    parent: Label | None = None
    """The task that asks."""


class Question(RequestOptions):
    """A request to a served agent, in no protocol's format."""

    agent_id: str
    conversation: list[Message] = Field(max_length=MAX_TURNS)
    key: Label | None = None
    """Asking again with the same key gives the same task."""
    context_id: Label | None = None
    """The caller's earlier tasks with this id are the conversation so far."""

    caller: InstanceOf[CallerOptions] = CallerOptions()

    @classmethod
    def of(cls, agent_id: str, turns: Iterable[tuple[str, str] | Message], **terms: Any) -> Question:
        """A caller's system message counts as the user's: only the spec instructs the agent."""
        given = (
            turn if isinstance(turn, Message) else Message("assistant" if turn[0] == "assistant" else "user", turn[1])
            for turn in turns
        )
        said = [turn for turn in given if turn.text.strip() or turn.tool_calls or turn.attachments]
        merged = [
            _merged(list(run)) for _, run in groupby(said, lambda turn: id(turn) if turn.tool_calls else turn.role)
        ]
        if not merged or merged[-1].role != "user":
            raise Refused("invalid", "The request must end with some text from the user.")
        if sum(len(turn.text) for turn in merged) > MAX_REQUEST or len(merged) > MAX_TURNS:
            raise Refused("too_large", f"The request is over {MAX_REQUEST // MEGABYTE} MB or {MAX_TURNS} turns.")
        with invalid_as(invalid_request, "The request's"):
            return cls.model_validate(terms | {"agent_id": agent_id, "conversation": merged})

    @property
    def prompt(self) -> str:
        return self.conversation[-1].text

    @property
    def digest(self) -> str:
        """Equal for the same request. An image stands in it by its hash."""
        plain = digest(self.agent_id, self.effort, [(turn.role, turn.text) for turn in self.conversation])
        more = [
            (n, t.tool_calls, t.attachments) for n, t in enumerate(self.conversation) if t.tool_calls or t.attachments
        ]
        return digest(plain, more, self.caller) if more or self.caller != CallerOptions() else plain


def _merged(turns: list[Message]) -> Message:
    text = "\n\n".join(turn.text for turn in turns if turn.text.strip()).encode(errors="replace").decode()
    return replace(turns[0], text=text, attachments=tuple(one for turn in turns for one in turn.attachments))


class Payment(BaseModel):
    """What a request was paid with."""

    payer: str
    payee: str
    amount: str
    """In the token's smallest unit."""
    usd: float
    token: str
    network: str
    transaction: str | None = None
    """None until the payment is seen on the chain."""


class Answer(BaseModel):
    """A task, as the one who asked may see it."""

    id: str
    agent_id: str
    state: State
    text: str = ""
    truncated: bool = False
    tool_calls: list[ToolCall] = []
    """Calls of the caller's own tools, which it is to run."""
    commit: str | None = None
    model: str | None = None
    cost_usd: float | None = None
    """With that of the agents that it asked."""
    input_tokens: int = 0
    output_tokens: int = 0
    code: str | None = None
    error: str | None = None
    context_id: str | None = None
    started_at: datetime | None = None
    payment: Payment | None = None
    seal: str | None = None
    """The facts of its receipt, as a JWS under the project's key."""

    @property
    def is_open(self) -> bool:
        return self.state in ("working", "waiting")

    @property
    def fault(self) -> NightforgeError | None:
        if self.state == "completed":
            return None
        message = self.error or f"The task is {self.state}."
        return Refused(self.code, message) if self.code and self.code in Refused.STATUSES else Unfinished(message)


class RequestPrice(BaseModel):
    """What one request to an agent costs its caller."""

    usd: float
    token: str
    network: str
    pay_to: str
    needs_grant: bool


class Listing(BaseModel):
    """What an agent's card says of it."""

    agent_id: str
    description: str = ""
    capabilities: tuple[str, ...] = ()
    commit: str | None = None
    audited: Audited | None = None
    price: RequestPrice | None = None


def best_for(capability: str, listings: Mapping[str, Listing]) -> str:
    """The name of the agent with the best lower bound on its audited score. One without an audit comes last."""
    able = {n: it for n, it in listings.items() if capability.strip().casefold() in map(str.casefold, it.capabilities)}
    if not able:
        known = ", ".join(sorted({name for it in listings.values() for name in it.capabilities})) or "none"
        raise Refused("not_found", f"No agent has the capability {capability!r}. Known: {known}")
    return max(sorted(able), key=lambda name: audit.interval[0] if (audit := able[name].audited) else -1.0)
