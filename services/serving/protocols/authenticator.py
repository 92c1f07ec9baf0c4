"""What every HTTP request passes before it reaches the dispatcher."""

import re

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse

from nightforge.attachments import MAX_BYTES
from nightforge.errors import Refused
from nightforge.files import MEGABYTE
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.messages import MAX_REQUEST, Answer, invalid_request
from nightforge.services.serving.storage.grants import Grant, Grants
from nightforge.services.web import RateLimiter, bearer, refusal_headers
from nightforge.validation import invalid_as

_IMAGE_DATA = re.compile(rb'"url":\s*"data:[^",]{0,100},[\w+/=\\]*')
READ_RATE, PUBLIC_RATE = 12_000, 1200
"""A minute: a grant's requests that start no task, and an address's requests that need no grant."""
NO_TOKEN = "none"
"""Stands for no token, since the OpenAI SDKs insist on sending one."""


class Authenticator:
    """Checks a request's grant and its rate limits."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self._rates = dispatcher, RateLimiter()
        self.grants = Grants(dispatcher.project, dispatcher.tasks.store)

    def grant(self, request: Request, may_pay: bool = False) -> Grant:
        """Where a request `may_pay`, one without a token borrows the public grant, if the owner has named one."""
        public = may_pay and self.dispatcher.seller and self.dispatcher.seller.public_grant
        if public and bearer(request) in (None, NO_TOKEN):
            self.count_public(request)
            return self.grants.lend(public, _address(request))
        grant = self.grants.check(bearer(request))
        self._rates.count(max(READ_RATE, 2 * grant.rate), "grant", grant.id)
        return grant

    def count_task(self, grant: Grant) -> None:
        self._rates.count(grant.rate, "grant", grant.id, "tasks", grant.visitor or "")

    def count_public(self, request: Request) -> None:
        self._rates.count(PUBLIC_RATE, "address", _address(request))

    def payment_headers(self, answer: Answer) -> dict[str, str]:
        seller = self.dispatcher.seller
        return seller.confirmation(answer.payment) if seller and answer.payment else {}


def _address(request: Request) -> str:
    return request.client.host if request.client else "unknown"


async def read_body(request: Request, takes_images: bool = False) -> bytes:
    """Refuses as soon as it is too long, by its header or by what arrives. Images have a limit of their own."""
    images = f", or its images are over {MAX_BYTES // MEGABYTE} MB" * takes_images
    too_large = Refused("too_large", f"The request is over {MAX_REQUEST // MEGABYTE} MB{images}.")
    limit = MAX_REQUEST + takes_images * MAX_BYTES * 4 // 3
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    if len(body) > MAX_REQUEST and len(_IMAGE_DATA.sub(b"", body)) > MAX_REQUEST:
        raise too_large
    return bytes(body)


async def read_as[M: BaseModel](model: type[M], request: Request, takes_images: bool = False) -> M:
    with invalid_as(invalid_request, "In the request,"):
        return model.model_validate_json(await read_body(request, takes_images))


def failure(code: str, message: str) -> dict[str, object]:
    """In OpenAI's form."""
    return {"error": {"message": message, "type": code, "code": code, "param": None}}


def refusal(error: Refused) -> JSONResponse:
    again = {"x-should-retry": str(bool(error.retry_after)).lower()}
    return JSONResponse(failure(error.code, str(error)), error.status, refusal_headers(error) | again)
