"""Putting the dashboard together, and running it."""

import gzip
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nightforge.environment import scrub
from nightforge.errors import BadInput, NightforgeError, Refused
from nightforge.services.dashboard import agent_api, metrics, output_routes, pages, public, team_api
from nightforge.services.dashboard.access import DashboardState, Viewer
from nightforge.services.dashboard.address import announced
from nightforge.services.dashboard.rendering import HERE, render
from nightforge.services.dashboard.team import HOME, OWNER
from nightforge.services.web import Listener, refusal_headers

MAX_BODY = 64_000
ROUTERS = (agent_api.router, team_api.router, metrics.router, output_routes.router, pages.router, public.router)
HEADERS = {
    # Plotly writes its styles into the page.
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "referrer-policy": "same-origin",  # under no-referrer, a form would not say which address it came from
    "x-content-type-options": "nosniff",
    "x-robots-tag": "noindex",
}


def create_app(state: DashboardState) -> FastAPI:
    """FastAPI's own documentation pages are off: they load scripts from elsewhere."""
    app = FastAPI(title="Nightforge", version=version("nightforge"), openapi_url=None, max_body_size=MAX_BODY)
    app.state.dashboard = state
    for router in ROUTERS:
        app.include_router(router)

    @app.get("/openapi.json", include_in_schema=False)
    def schema(_: Viewer) -> dict[str, Any]:
        return app.openapi()

    @app.get("/static/plotly.js", include_in_schema=False)
    def plotly(request: Request) -> Response:
        packed = "gzip" in request.headers.get("accept-encoding", "")
        headers = {"cache-control": "max-age=86400", "vary": "accept-encoding"}
        return Response(
            _plotly(packed), 200, headers | ({"content-encoding": "gzip"} if packed else {}), "text/javascript"
        )

    app.mount("/static", StaticFiles(directory=HERE / "static", follow_symlink=True))  # `nf` installs links
    app.add_middleware(_without_trailing_slash)
    app.add_middleware(_with_headers)
    for kind in (NightforgeError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    return app


@contextmanager
def running(state: DashboardState, listener: Listener) -> Iterator[str]:
    """Serve in a thread. Gives the owner's sign-in link, which ends with the server."""
    server, (id_, secret) = listener.server(create_app(state)), state.credentials.issue("link", HOME, OWNER)
    thread = threading.Thread(target=server.run, args=([listener.socket],), daemon=True)
    with closing(state.team.store), announced(state.team.home, listener.url):
        thread.start()
        try:
            yield f"{listener.url}/sign-in/{secret}"
        finally:
            state.closing.set()
            server.should_exit = True
            thread.join()
            state.credentials.revoke(id_)


@cache
def _plotly(packed: bool) -> bytes:
    script = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))).read_bytes()
    return gzip.compress(script, 3) if packed else script


def _without_trailing_slash(app: ASGIApp) -> ASGIApp:
    """FastAPI would redirect such an address, and behind a proxy that can lead from HTTPS to HTTP."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["path"] = scope["path"].rstrip("/") or "/"
        await app(scope, receive, send)

    return wrapped


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                ours = HEADERS | ({} if scope["path"].startswith("/static/") else {"cache-control": "no-store"})
                message["headers"] = [*message["headers"], *((k.encode(), v.encode()) for k, v in ours.items())]
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        status, text = 422, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
    elif isinstance(error, HTTPException):
        status, text = error.status_code, error.detail
    else:
        status = error.status if isinstance(error, Refused) else 400 if isinstance(error, BadInput) else 409
        text = scrub(str(error))
    if request.url.path.startswith(("/api/", "/metrics", "/openapi")):
        response: Response = JSONResponse({"error": text}, status)
    else:
        response = render(request, "error", status, text=text, code=status)
    response.headers.update(refusal_headers(error) if isinstance(error, Refused) else {})
    return response
