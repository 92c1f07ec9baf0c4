"""The proposer for capable models: one call that diagnoses the failures and writes a whole edit."""

import re
from typing import Any

from pydantic_core import to_json

from nightforge.errors import CallFailed
from nightforge.models import Ask, Message, Request
from nightforge.proposer.briefing import Briefing, Failing, ProposedEdit
from nightforge.proposer.instructions import instructions
from nightforge.replies import object_schema, read_object
from nightforge.spec.edit import Edit
from nightforge.validation import invalid_as

_TOO_LONG = re.compile(
    r"context[ _](length|window|size)|too (long|large|many tokens)|maximum.{0,40}(tokens|length)|answered 413"
    r"|reduce the length|must have (less than|at most) \d+ tokens|tokens.{0,30}must be <=",
    re.IGNORECASE,
)
_CLAIMS = {"runs": 6, "failing": 4, "tried": 3, "confusions": 1, "solved": 1, "holding": 1, "not_run": 1, "hints": 1}
"""The lists that may be shortened, and each one's share of a small window."""
SHRINK = 0.6


class WholeProposer:
    """A proposer that asks a capable model for a complete edit in one call."""

    def __init__(self, ask: Ask, longest: int | None = None) -> None:
        """`longest` is the most characters of a request. It shrinks when the server refuses one as too long."""
        self._ask, self._longest = ask, longest

    async def __call__(self, briefing: Briefing) -> Edit:
        answer = await self._answer(briefing)
        groups = {str(number): group.ids for number, group in enumerate(briefing.failing, 1)}
        named = answer.get("targets")
        targets = [id_ for n in (named if isinstance(named, list) else ()) for id_ in groups.get(str(n), [str(n)])]
        with invalid_as(CallFailed, "the reply is not an edit:"):
            return ProposedEdit.model_validate(answer | {"targets": targets})

    async def _answer(self, briefing: Briefing) -> dict[str, Any]:
        while True:
            request = _request(briefing, self._longest)
            try:
                reply = await self._ask(request)
            except CallFailed as error:
                if error.maybe_billed or not _TOO_LONG.search(str(error)):
                    raise
                shorter = int(SHRINK * _length(request))
                if _length(_request(briefing, shorter)) >= _length(request):
                    advice = "The spec alone fills its context window. Choose another model with --proposer."
                    raise CallFailed(f"{error} {advice}") from None
                self._longest = shorter
            else:
                return read_object(reply)


def _request(briefing: Briefing, longest: int | None) -> Request:
    """Groups go by number: a large suite has thousands of ids, which would cost tokens in and out."""
    shown = briefing.model_dump(exclude_defaults=True) | {"mode": briefing.mode}
    shown["failing"] = [{"number": number, **_group(group)} for number, group in enumerate(briefing.failing, 1)]
    shown["holding"] = [_group(group) for group in briefing.holding]
    shown |= {"retrieval": briefing.retrieval.model_dump()} if briefing.retrieval else {}
    names_cases = any(run.can_be_example for run in (*briefing.runs, *briefing.solved))
    system = instructions({*(key for key, value in shown.items() if value), *briefing.editable}, names_cases)
    if longest:
        _shorten(shown, longest - len(system))
    text = {"type": "string"}
    schema = object_schema(
        diagnosis=text,
        section=text | {"enum": briefing.editable},
        op=text | {"enum": ["add", "replace", "delete"]},
        find=text,
        text=text,
        **({"examples": {"type": "array", "items": text}} if names_cases else {}),
        targets={"type": "array", "items": {"type": "integer"}},
        subject=text,
    )
    return Request(system, (Message("user", to_json(shown).decode()),), schema=schema)


def _shorten(shown: dict[str, Any], room: int) -> None:
    """Drop the least useful entries of the lists that take most beyond their share. The first failing group stays."""
    while len(to_json(shown)) > room:
        lists = [name for name in _CLAIMS if len(shown.get(name, ())) > (name == "failing")]
        if not lists:
            return
        name = max(lists, key=lambda name: len(to_json(shown[name])) / _CLAIMS[name])
        shown[name].pop(0 if name == "tried" else -1)


def _length(request: Request) -> int:
    return len(request.system) + len(request.messages[0].text.encode())


def _group(group: Failing) -> dict[str, object]:
    """A rate that no run of this spec stands behind is shown with `runs: 0`."""
    said_twice = {"check"} if group.check == group.text else set()
    shown = group.model_dump(exclude={"ids", "passed", "runs", *said_twice}, exclude_defaults=True)
    return {"cases": len(group.ids), **shown, "passed": group.passed, "runs": group.runs}
