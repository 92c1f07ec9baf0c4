"""Questions and answers as A2A messages and tasks. What A2A has no field for travels in the metadata."""

import json
from collections.abc import Iterable
from typing import Any

from a2a import types
from a2a.types import TaskState
from google.protobuf.json_format import MessageToDict, ParseDict

from nightforge.errors import Refused
from nightforge.services.serving.messages import Answer, Question, RequestOptions, State

OURS, ARTIFACT = "nightforge", "answer"
STATES: dict[State, Any] = {
    "working": TaskState.TASK_STATE_WORKING,
    "waiting": TaskState.TASK_STATE_WORKING,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
    "unknown": TaskState.TASK_STATE_FAILED,
    "expired": TaskState.TASK_STATE_FAILED,
}
_FOREIGN: dict[Any, State] = {
    TaskState.TASK_STATE_SUBMITTED: "working",
    TaskState.TASK_STATE_WORKING: "working",
    TaskState.TASK_STATE_COMPLETED: "completed",
    TaskState.TASK_STATE_INPUT_REQUIRED: "completed",  # a question back is that turn's answer
    TaskState.TASK_STATE_CANCELED: "cancelled",
}


def to_message(question: Question) -> types.Message:
    terms = question.model_dump(include=set(RequestOptions.model_fields), exclude_none=True)
    fields = {"messageId": question.key, "role": "ROLE_USER", "parts": [{"text": question.prompt}]}
    return ParseDict(fields | {"contextId": question.context_id, "metadata": {OURS: terms}}, types.Message())


def from_message(message: types.Message, agent_id: str, context_id: str) -> Question:
    given = MessageToDict(message.metadata).get(OURS, {})
    if not isinstance(given, dict) or not message.message_id:
        raise Refused("invalid", f"The message needs a messageId, and its metadata under `{OURS}` must be an object.")
    if any(part.WhichOneof("content") not in ("text", "data") for part in message.parts):
        raise Refused("invalid", "The agent takes text and data parts, and no files.")
    terms = {name: value for name, value in given.items() if name in RequestOptions.model_fields}
    return Question.of(
        agent_id, [("user", _text(message.parts))], key=message.message_id, context_id=context_id, **terms
    )


def to_task(answer: Answer, with_text: bool = True) -> types.Task:
    task = types.Task(id=answer.id, context_id=answer.context_id or answer.id, status=status_of(answer))
    task.metadata.update(metadata_of(answer))
    if with_text and answer.state == "completed":
        task.artifacts.append(artifact(answer.text))
    return task


def status_of(answer: Answer) -> types.TaskStatus:
    status = types.TaskStatus(state=STATES[answer.state])
    if note := "It waits for its owner's approval." if answer.state == "waiting" else answer.error:
        parts = [types.Part(text=note)]
        status.message.CopyFrom(types.Message(message_id=f"{answer.id}-{answer.state}", role="ROLE_AGENT", parts=parts))
    return status


def metadata_of(answer: Answer) -> dict[str, Any]:
    return {OURS: answer.model_dump(mode="json", exclude={"text"}, exclude_none=True)}


def artifact(text: str) -> types.Artifact:
    return types.Artifact(artifact_id=ARTIFACT, parts=[types.Part(text=text)])


def from_reply(reply: types.Task | types.Message, agent_id: str) -> Answer:
    """Of any A2A agent. Raises ValueError when its metadata looks like ours and is not."""
    if isinstance(reply, types.Message):
        return Answer(
            id=reply.task_id or reply.message_id, agent_id=agent_id, state="completed", text=_text(reply.parts)
        )
    text = "\n".join(_text(artifact.parts) for artifact in reply.artifacts)
    if ours := MessageToDict(reply.metadata).get(OURS):
        return Answer.model_validate(ours).model_copy(update={"text": text})
    state, note = _FOREIGN.get(reply.status.state, "failed"), _text(reply.status.message.parts)
    last = next((_text(m.parts) for m in reversed(reply.history) if m.role == types.Role.ROLE_AGENT), "")
    said: dict[str, Any] = {"text": text or note or last} if state == "completed" else {"error": note or None}
    return Answer(id=reply.id, agent_id=agent_id, state=state, context_id=reply.context_id, **said)


def _text(parts: Iterable[types.Part]) -> str:
    return "".join(
        json.dumps(MessageToDict(p.data), ensure_ascii=False) if p.HasField("data") else p.text for p in parts
    )
