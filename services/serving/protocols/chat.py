"""The OpenAI-compatible routes, and those for a task's state, end and rating."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from nightforge.adapters.providers.chat_completions import written_call
from nightforge.errors import Refused
from nightforge.services.serving.messages import PAYMENT_HEADER, Answer
from nightforge.services.serving.protocols.authenticator import Authenticator, failure, read_as
from nightforge.services.serving.protocols.chat_request import ChatRequest
from nightforge.services.serving.served_task import Asker

_MODEL = {"object": "model", "created": 0, "owned_by": "nightforge"}
_STATUSES = Refused.STATUSES | {"cancelled": 409, "unknown": 409, "expired_result": 410, "no_answer": 422}


class _Rating(BaseModel):
    rating: int = Field(strict=True)
    comment: str = ""


class ChatRoutes:
    """The routes under /v1."""

    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator, self._dispatcher = authenticator, authenticator.dispatcher
        self.routes = [
            Route("/v1/chat/completions", self._complete, methods=["POST"]),
            Route("/v1/models", self._models),
            Route("/v1/models/{name}", self._model),
            Route("/v1/tasks/{id}", self._task),
            Route("/v1/tasks/{id}/cancel", self._cancel, methods=["POST"]),
            Route("/v1/tasks/{id}/rating", self._rate, methods=["POST"]),
        ]

    async def _complete(self, request: Request) -> Response:
        self._authenticator.count_task(grant := self._authenticator.grant(request, may_pay=True))
        chat = await read_as(ChatRequest, request, takes_images=True)
        agent_id = await self._dispatcher.route(chat.model or grant.agents[0], grant.agents)
        question = chat.question(agent_id, request.headers.get("idempotency-key"))
        is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
        asker = Asker(grant, bool(chat.stream), is_retry, payment=request.headers.get(PAYMENT_HEADER))
        id_ = await self._dispatcher.submit(question, asker)
        pieces = self._dispatcher.pieces(id_)
        if chat.stream and (first := await self._while_connected(request, id_, anext(pieces, None))):
            return self._stream(self._dispatcher.get(id_), first, pieces, chat)
        answer = await self._while_connected(request, id_, self._dispatcher.ended(id_))
        headers = self._headers(answer)
        if answer.state != "completed":
            status = _STATUSES.get(answer.code or "", 502)
            return JSONResponse(_failure(answer), status, headers | {"x-should-retry": "false"})
        if chat.stream:
            return self._stream(answer, "", pieces, chat)
        message: dict[str, Any] = {"role": "assistant", "content": answer.text}
        if answer.tool_calls:
            message |= {"content": answer.text or None, "tool_calls": list(map(written_call, answer.tool_calls))}
        choice = {"index": 0, "message": message, "finish_reason": _finish(answer)}
        return JSONResponse(_envelope(answer, "chat.completion", [choice]) | _usage(answer), headers=headers)

    async def _while_connected[T](self, request: Request, id_: str, work: Awaitable[T]) -> T:
        """A task whose caller has gone runs on, and is kept for their retry."""
        result, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([result, gone], return_when=asyncio.FIRST_COMPLETED)
            if gone.done():
                self._dispatcher.tasks.update(id_, abandoned=True)
                raise ClientDisconnect
            return result.result()
        finally:
            result.cancel()
            gone.cancel()

    def _stream(self, begun: Answer, first: str, rest: AsyncIterator[str], chat: ChatRequest) -> Response:
        def chunk(delta: dict[str, Any], finish: str | None = None) -> bytes:
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return _event(_envelope(begun, "chat.completion.chunk", [choice]))

        async def events() -> AsyncIterator[bytes]:
            yield chunk({"role": "assistant", "content": first})
            async for piece in rest:
                yield chunk({"content": piece})
            if (answer := await self._dispatcher.ended(begun.id)).state != "completed":
                yield _event(_failure(answer))
                return
            for index, call in enumerate(answer.tool_calls):
                yield chunk({"tool_calls": [{"index": index} | written_call(call)]})
            counted = _event(_envelope(answer, "chat.completion.chunk", []) | _usage(answer))
            wanted = bool((chat.stream_options or {}).get("include_usage"))
            yield chunk({}, _finish(answer)) + counted * wanted + b"data: [DONE]\n\n"

        unbuffered = {"cache-control": "no-store", "x-accel-buffering": "no"}
        return StreamingResponse(events(), headers=self._headers(begun) | unbuffered, media_type="text/event-stream")

    def _headers(self, answer: Answer) -> dict[str, str]:
        named = {"x-request-id": answer.id, "x-nightforge-commit": answer.commit or ""}
        return named | self._authenticator.payment_headers(answer)

    async def _models(self, request: Request) -> Response:
        names = await self._dispatcher.serving(self._authenticator.grant(request).agents)
        return JSONResponse({"object": "list", "data": [_MODEL | {"id": name} for name in names]})

    async def _model(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in await self._dispatcher.serving(
            self._authenticator.grant(request).agents
        ):
            raise Refused("not_found", "This grant has no agent of that name here.")
        return JSONResponse(_MODEL | {"id": name})

    async def _task(self, request: Request) -> Response:
        answer = self._dispatcher.get(request.path_params["id"], Asker(self._authenticator.grant(request)))
        return JSONResponse(answer.model_dump(mode="json"))

    async def _cancel(self, request: Request) -> Response:
        answer = await self._dispatcher.cancel(request.path_params["id"], Asker(self._authenticator.grant(request)))
        return JSONResponse(answer.model_dump(mode="json"))

    async def _rate(self, request: Request) -> Response:
        self._authenticator.count_task(grant := self._authenticator.grant(request))
        given = await read_as(_Rating, request)
        recorded = await self._dispatcher.rate(request.path_params["id"], given.rating, given.comment, Asker(grant))
        return JSONResponse({"recorded": recorded})


def _envelope(answer: Answer, kind: str, choices: list[Any]) -> dict[str, Any]:
    created = int(answer.started_at.timestamp()) if answer.started_at else 0
    named = {"id": answer.id, "object": kind, "created": created, "model": answer.agent_id}
    return named | {"system_fingerprint": answer.commit, "choices": choices}


def _usage(answer: Answer) -> dict[str, Any]:
    counts = {"prompt_tokens": answer.input_tokens, "completion_tokens": answer.output_tokens}
    return {"usage": counts | {"total_tokens": sum(counts.values()), "cost_usd": answer.cost_usd}}


def _finish(answer: Answer) -> str:
    return "length" if answer.truncated else "tool_calls" if answer.tool_calls else "stop"


def _failure(answer: Answer) -> dict[str, object]:
    return failure(answer.code or answer.state, answer.error or "")


def _event(data: object) -> bytes:
    return b"data: " + to_json(data) + b"\n\n"
