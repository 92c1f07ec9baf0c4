"""Slack, in Socket Mode."""

import asyncio
import html
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from nightforge.errors import BadInput, CallFailed, Transient
from nightforge.services.chat.messenger import Incoming, Receive

log = logging.getLogger("nightforge.chat")
CONNECT_SECONDS, WATCH_SECONDS, PREVIEW = 15, 0.5, 150
_SILENT = logging.Logger("slack", logging.CRITICAL)
"""The library's own log would have the socket's address, which is a secret."""
_REFUSED = re.compile(r"invalid_auth|not_authed|account_inactive|token_\w+|missing_scope|not_allowed_token_type")
_PASSING = re.compile(r"rate_?limited|internal_error|fatal_error|service_unavailable|request_timeout")
_LINK = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")


class SlackMessenger:
    """A Slack app's bot user."""

    platform, longest = "slack", 3000

    def __init__(self, bot_token: str, app_token: str, url: str | None = None) -> None:
        self._web = AsyncWebClient(bot_token, url or AsyncWebClient.BASE_URL, retry_handlers=[], logger=_SILENT)
        self._app_token = app_token

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self._web.timeout)) as self._web.session:
            yield

    async def name(self) -> str:
        bot = await _call(self._web.auth_test())
        return f"@{bot['user']} in {bot['team']}"

    async def listen(self, receive: Receive) -> None:
        """For one connection. The library would try a spent address for ever, so it does not reconnect by itself."""

        async def heard(_: object, request: SocketModeRequest) -> None:
            try:
                if incoming := _read(request.payload):
                    receive(incoming)
            except Exception as error:
                log.warning("An update from Slack could not be taken in: %s", type(error).__name__)
            else:
                await socket.send_socket_mode_response({"envelope_id": request.envelope_id})

        address = await _call(self._web.apps_connections_open(app_token=self._app_token), "NIGHTFORGE_SLACK_APP_TOKEN")
        socket = SocketModeClient(self._app_token, _SILENT, self._web, auto_reconnect_enabled=False)
        socket.wss_uri = address["url"]
        socket.socket_mode_request_listeners.append(heard)
        try:
            await asyncio.wait_for(socket.connect(), CONNECT_SECONDS)  # type: ignore[no-untyped-call]
            while await socket.is_connected():
                await asyncio.sleep(WATCH_SECONDS)
        except TimeoutError:
            raise Transient("Slack's socket could not be opened.") from None
        finally:
            await socket.close()  # type: ignore[no-untyped-call]

    async def send(self, chat: str, text: str, buttons: Sequence[tuple[str, str]]) -> None:
        """Slack reads no markup in a rich text's elements. `text` is what a notification shows."""
        section = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text}]}
        row = [
            {"type": "button", "text": {"type": "plain_text", "text": label}, "action_id": data}
            for label, data in buttons
        ]
        blocks = [{"type": "rich_text", "elements": [section]}, *[{"type": "actions", "elements": row}] * bool(row)]
        plain: dict[str, Any] = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        preview = html.escape(text[:PREVIEW], quote=False)
        await _call(self._web.chat_postMessage(channel=chat, text=preview, blocks=blocks, **plain))


def _read(payload: dict[str, Any]) -> Incoming | None:
    """Edits, deletions and the bot's own messages come as events too, and are passed over."""
    if payload.get("type") == "block_actions" and payload.get("channel"):
        user, chat, action = payload["user"], payload["channel"]["id"], payload["actions"][0]
        person, id_ = f"{user.get('team_id') or payload['team']['id']}/{user['id']}", f"{chat}/{action['action_ts']}"
        return Incoming(id=id_, person=person, chat=chat, is_private=chat[0] == "D", button=action["action_id"])
    event = payload.get("event", {})
    if event.get("type") != "message" or "bot_id" in event or "user" not in event:
        return None
    if event.get("subtype") not in (None, "file_share", "thread_broadcast"):
        return None
    return Incoming(
        id=f"{event['channel']}/{event['ts']}",
        person=f"{event.get('user_team') or event.get('team') or payload['team_id']}/{event['user']}",
        chat=event["channel"],
        is_private=event.get("channel_type") == "im",
        text=as_typed(event.get("text", "")),
        is_typed=not event.get("files") and not any(one.get("is_share") for one in event.get("attachments", ())),
    )


def as_typed(text: str) -> str:
    """A message without the brackets that Slack puts around links, and with the three characters that it escapes."""

    def link(found: re.Match[str]) -> str:
        target, label = found.groups()
        return target if not label else label if target.endswith(label) else f"{label} ({target})"

    return _LINK.sub(link, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


async def _call(request: Awaitable[AsyncSlackResponse], token: str = "NIGHTFORGE_SLACK_BOT_TOKEN") -> Any:
    try:
        return await request
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Transient(f"Slack is not available: {type(error).__name__}.") from None
    except SlackApiError as error:
        response = error.response
        code = str(response.get("error") or "") if isinstance(response, AsyncSlackResponse) else ""
        if _REFUSED.fullmatch(code):
            raise BadInput(f"Slack refused {token}: {code}. Check the token and its scopes.") from None
        if code and not _PASSING.fullmatch(code):
            raise CallFailed(f"Slack says {code}.") from None
        wait = response.headers.get("Retry-After", "")
        raise Transient(
            f"Slack is not available: {code or 'no reason'}.", int(wait) if wait.isdecimal() else None
        ) from None
