"""A2A 1.0 and 0.3 over JSON-RPC: the SDK speaks the protocol, and the dispatcher keeps the tasks."""

import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from nightforge.errors import NightforgeError, Refused
from nightforge.files import digest
from nightforge.services.serving.messages import PAYMENT_HEADER, Answer
from nightforge.services.serving.protocols.authenticator import Authenticator, read_body, refusal
from nightforge.services.serving.remote import wire
from nightforge.services.serving.remote.cards import signed_card
from nightforge.services.serving.remote.client import CARD
from nightforge.services.serving.served_task import Asker
from nightforge.services.serving.storage.grants import no_grant

CARD_SECONDS, PAGE, LARGEST_PAGE = 2.0, 50, 100


class A2ARoutes:
    """The routes of the agents' cards and of A2A calls."""

    def __init__(self, authenticator: Authenticator, url: str) -> None:
        self._authenticator, self._dispatcher, self._url = authenticator, authenticator.dispatcher, url
        self._rpc = JsonRpcDispatcher(_Handler(authenticator), _Contexts(), enable_v0_3_compat=True)
        self._cards: dict[str, tuple[object, dict[str, Any]]] = {}
        self.routes = [
            Route(CARD, self._card),
            Route("/agents/{agent}" + CARD, self._card),
            Route("/agents/{agent}", self._call, methods=["POST"]),
        ]

    async def _card(self, request: Request) -> Response:
        """At the root, that of the first agent."""
        self._authenticator.count_public(request)
        agent_id = request.path_params.get("agent") or next(iter(self._dispatcher.agents))
        commit, _ = await self._dispatcher.served(agent_id).current()
        if self._cards.get(agent_id, [None])[0] != (version := (commit, time.monotonic() // CARD_SECONDS)):
            card = signed_card(
                await self._dispatcher.listing(agent_id), f"{self._url}/agents/{agent_id}", self._dispatcher.key
            )
            self._cards[agent_id] = version, card
        return JSONResponse(self._cards[agent_id][1])

    async def _call(self, request: Request) -> Response:
        """A2A has no errors for access and limits, so those refusals are HTTP's."""
        request.state.grant = grant = self._authenticator.grant(request, may_pay=True)
        if request.path_params["agent"] not in grant.agents:
            grant.require("ask", request.path_params["agent"])
        unread = [{"type": "http.request", "body": await read_body(request)}]

        async def receive() -> Any:
            return unread.pop() if unread else await request.receive()

        response = await self._rpc.handle_requests(Request(request.scope, receive))
        if answer := getattr(request.state, "answer", None):
            response.headers.update(self._authenticator.payment_headers(answer))
        return refusal(refused) if (refused := getattr(request.state, "refused", None)) else response


class _Contexts(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["request"] = request
        return context


class _Handler(RequestHandler):
    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator, self._dispatcher = authenticator, authenticator.dispatcher

    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        with _translated(context):
            id_, state = await self._submit(params, context, streams=False), context.state["request"].state
            can_poll = params.configuration.return_immediately and not state.grant.visitor
            state.answer = self._dispatcher.get(id_) if can_poll else await self._dispatcher.ended(id_)
            return wire.to_task(state.answer)

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any]:
        with _translated(context):
            async for event in self._events(self._dispatcher.get(await self._submit(params, context, streams=True))):
                yield event

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any]:
        with _translated(context):
            if not (answer := self._dispatcher.get(params.id, _asker(context))).is_open:
                raise errors.UnsupportedOperationError("The task has ended.")
            async for event in self._events(answer):
                yield event

    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        with _translated(context):
            return wire.to_task(self._dispatcher.get(params.id, _asker(context)))

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with _translated(context, conflict=errors.TaskNotCancelableError):
            return wire.to_task(await self._dispatcher.cancel(params.id, _asker(context)))

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        size, token = params.page_size or PAGE, params.page_token or "0"
        if not (1 <= size <= LARGEST_PAGE and token.isdecimal() and len(token) < 10):
            raise errors.InvalidParamsError(f"pageSize must be from 1 to {LARGEST_PAGE}, and pageToken one of ours.")
        wanted = {"agent_id": [context.state["request"].path_params["agent"]]}
        wanted |= {"context_id": [params.context_id]} if params.context_id else {}
        wanted |= {"state": [n for n, state in wire.STATES.items() if state == params.status]} if params.status else {}
        with _translated(context):
            since = params.status_timestamp_after.seconds
            answers, total = await self._dispatcher.page(_asker(context), size, int(token), since, **wanted)
        following = str(int(token) + size) if int(token) + size < total else ""
        tasks = [wire.to_task(answer, params.include_artifacts) for answer in answers]
        return types.ListTasksResponse(tasks=tasks, next_page_token=following, page_size=size, total_size=total)

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _submit(self, params: types.SendMessageRequest, context: ServerCallContext, streams: bool) -> str:
        request, message = context.state["request"], params.message
        self._authenticator.count_task(request.state.grant)
        if message.task_id:
            raise errors.UnsupportedOperationError("A task takes one message. Go on with its contextId alone.")
        context_id = message.context_id or digest(message.message_id)
        question = wire.from_message(message, request.path_params["agent"], context_id)
        asker = Asker(request.state.grant, streams, payment=request.headers.get(PAYMENT_HEADER))
        return await self._dispatcher.submit(question, asker)

    async def _events(self, begun: Answer) -> AsyncGenerator[Any]:
        yield wire.to_task(begun)
        if begun.is_open:
            ids, more = {"task_id": begun.id, "context_id": begun.context_id or begun.id}, False
            async for piece in self._dispatcher.pieces(begun.id):
                yield types.TaskArtifactUpdateEvent(**ids, artifact=wire.artifact(piece), append=more)  # type: ignore[arg-type]
                more = True
            answer = await self._dispatcher.ended(begun.id)
            yield types.TaskStatusUpdateEvent(**ids, status=wire.status_of(answer), metadata=wire.metadata_of(answer))


def _asker(context: ServerCallContext) -> Asker:
    """For all but sending. Visitors share a grant, so they may not look at its tasks."""
    if (grant := context.state["request"].state.grant).visitor:
        raise no_grant()
    return Asker(grant)


@contextmanager
def _translated(context: ServerCallContext, conflict: type[errors.A2AError] | None = None) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        known = {"not_found": errors.TaskNotFoundError, "invalid": errors.InvalidParamsError, "conflict": conflict}
        if not (kind := known.get(error.code)):
            context.state["request"].state.refused = error
        raise (kind or errors.InvalidRequestError)(str(error)) from None
    except NightforgeError:
        raise errors.InternalError("The server could not keep its records.") from None
