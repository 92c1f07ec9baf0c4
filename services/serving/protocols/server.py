"""Putting the routes together."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from nightforge.errors import NightforgeError, Refused
from nightforge.services.payments import load_terms
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.protocols.a2a import A2ARoutes
from nightforge.services.serving.protocols.authenticator import Authenticator, failure, refusal
from nightforge.services.serving.protocols.chat import ChatRoutes
from nightforge.services.web import Listener, bearer


def create_server(
    dispatcher: Dispatcher,
    listener: Listener,
    url: str,
    also_serving: Callable[[Any], AbstractAsyncContextManager[Any]] = nullcontext,
) -> uvicorn.Server:
    """`also_serving` is given the whole app, to pass it requests from elsewhere while the server runs."""
    authenticator = Authenticator(dispatcher)
    if (terms := load_terms(dispatcher.project)) and terms.sell:
        from nightforge.services.payments.seller import Seller

        dispatcher.seller = Seller(dispatcher, terms, url)
    logging.getLogger("a2a").setLevel(logging.CRITICAL)  # it logs each caller's mistake with a traceback

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with dispatcher, dispatcher.seller or nullcontext(), also_serving(server.config.app):
            yield

    async def redeem(request: Request) -> Response:
        authenticator.count_public(request)
        grant = authenticator.grants.redeem(bearer(request) or "")
        return JSONResponse({"token": authenticator.grants.token(grant)} | grant.model_dump(mode="json"))

    routes = [
        *ChatRoutes(authenticator).routes,
        *A2ARoutes(authenticator, url).routes,
        Route("/invitations/redeem", redeem, methods=["POST"]),
    ]
    handlers = dict.fromkeys((NightforgeError, HTTPException, ClientDisconnect), _explain)
    server = listener.server(Starlette(routes=routes, lifespan=lifespan, exception_handlers=handlers), dispatcher.drain)
    return server


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, Refused):
        return refusal(error)
    if isinstance(error, HTTPException):
        return JSONResponse(
            failure("not_found", f"{error.detail}. The chat API is under /v1, and A2A at /agents/ID."),
            error.status_code,
        )
    if isinstance(error, NightforgeError):
        logging.getLogger("nightforge.serving").warning("%s", error)
    return JSONResponse(failure("failed", "The server could not keep its records."), 500, {"x-should-retry": "false"})
