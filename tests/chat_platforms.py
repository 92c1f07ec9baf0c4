"""Telegram's Bot API, and Slack's Web API and Socket Mode, on loopback, with the people who use them."""

import asyncio
import html
import itertools
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from workspace import eventually

OWNER, STRANGER = 1001, 2002


@dataclass
class Sent:
    chat: str
    text: str
    buttons: dict
    request: dict


class Platform:
    """`faults` spoil the next messages that the bot sends: "limit", "drop", "html" or "refuse"."""

    def __init__(self):
        self.sent, self.faults, self.tries, self.numbers, self._read = [], [], [], itertools.count(1), 0
        self.unconfirmed, self.loop = [], asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever)
        self.thread.start()
        self.call(self._start())

    async def _start(self):
        app = web.Application()
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def close(self):
        self.call(self._runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    def next(self):
        """The bot's first message that nobody has read."""
        eventually(lambda: len(self.sent) > self._read, 45, 0.01)
        self._read += 1
        return self.sent[self._read - 1]

    def ask(self, text, **options):
        self.say(text, **options)
        return self.next()

    def settle(self):
        """Wait until the bot has confirmed every update."""
        eventually(lambda: not self.unconfirmed, pause=0.01)

    def fault(self, request):
        self.tries.append(time.monotonic())
        fault = self.faults.pop(0) if self.faults else None
        if fault == "drop":
            request.transport.abort()
        if fault in ("drop", "html"):
            raise web.HTTPBadGateway(text="<h1>Bad gateway</h1>", content_type="text/html")
        return fault


class Telegram(Platform):
    name, longest = "telegram", 4096
    env = {"NIGHTFORGE_TELEGRAM_TOKEN": "77:made-up-for-the-tests"}

    def routes(self):
        self.answered_presses, self._polls = [], {}
        return [web.post("/bot{token}/{method}", self._api)]

    def _chat(self, user, group):
        return {"id": -5, "type": "group", "title": "Team"} if group else {"id": user, "type": "private"}

    def _user(self, user):
        return {"id": user, "is_bot": False, "first_name": "Somebody"}

    def say(self, text, user=OWNER, group=False, forwarded_from=None):
        message = {"message_id": next(self.numbers), "date": 1, "chat": self._chat(user, group), "text": text}
        if forwarded_from:
            message["forward_origin"] = {"type": "user", "date": 1, "sender_user": self._user(forwarded_from)}
        return self.deliver({"message": message | {"from": self._user(user)}})

    def press(self, data, user=OWNER, group=False):
        message = {"message_id": 1, "date": 1, "chat": self._chat(user, group)}
        press = {"id": str(next(self.numbers)), "from": self._user(user), "chat_instance": "1", "data": data}
        return self.deliver({"callback_query": press | {"message": message}})

    def deliver(self, update):
        self.unconfirmed.append(update | {"update_id": next(self.numbers)})
        return update

    def noise(self):
        self.deliver({"message": {"of": "an unknown form"}})
        self.deliver({"edited_message": {"message_id": 1, "date": 1, "chat": self._chat(OWNER, False), "text": "Hi"}})

    def hang_up(self):
        for request in eventually(lambda: list(self._polls.values()), pause=0.01):
            self.loop.call_soon_threadsafe(request.transport.abort)

    async def _api(self, request):
        def error(status, description, **more):
            return web.json_response(
                {"ok": False, "error_code": status, "description": description, **more}, status=status
            )

        form, result = dict(await request.post()), True
        if request.match_info["token"] not in self.env.values():
            return error(401, "Unauthorized")
        match request.match_info["method"]:
            case "getMe":
                result = {"id": 77, "is_bot": True, "first_name": "Forge", "username": "forge_bot"}
            case "getUpdates":
                while self.unconfirmed and self.unconfirmed[0]["update_id"] < int(form.get("offset", 0)):
                    self.unconfirmed.pop(0)
                self._polls[id(request)] = request
                try:
                    while not self.unconfirmed:
                        await asyncio.sleep(0.01)
                finally:
                    del self._polls[id(request)]
                result = self.unconfirmed[:100]
            case "answerCallbackQuery":
                self.answered_presses.append(form["callback_query_id"])
            case "sendMessage":
                (row,) = json.loads(form.get("reply_markup", '{"inline_keyboard": [[]]}'))["inline_keyboard"]
                buttons, fault = {one["text"]: one["callback_data"] for one in row}, self.fault(request)
                if fault == "limit":
                    return error(429, "Too Many Requests: retry after 1", parameters={"retry_after": 1})
                if fault == "refuse":
                    return error(403, "Forbidden: bot was blocked by the user")
                if not form["text"].strip() or len(form["text"].encode("utf-16-le")) > 2 * self.longest:
                    return error(400, "Bad Request: message is too long")
                if any(len(data.encode()) > 64 for data in buttons.values()):
                    return error(400, "Bad Request: BUTTON_DATA_INVALID")
                self.sent.append(Sent(form["chat_id"], form["text"], buttons, form))
                result = {"message_id": next(self.numbers), "date": 1, "chat": self._chat(int(form["chat_id"]), False)}
        return web.json_response({"ok": True, "result": result})

    def is_plain(self, sent):
        whole = {"type": "pre", "offset": 0, "length": len(sent.text.encode("utf-16-le")) // 2}
        has_no_preview = json.loads(sent.request["link_preview_options"])["is_disabled"]
        return has_no_preview and json.loads(sent.request["entities"]) == [whole] and "parse_mode" not in sent.request


class Slack(Platform):
    name, longest = "slack", 3000
    env = {"NIGHTFORGE_SLACK_BOT_TOKEN": "xoxb-made-up-1", "NIGHTFORGE_SLACK_APP_TOKEN": "xapp-made-up-2"}

    def routes(self):
        self._tickets, self._sockets, self.spoilt_tickets = set(), {}, 0
        return [web.get("/link", self._socket), web.route("*", "/{method}", self._api)]

    def say(self, text, user=OWNER, group=False, forwarded_from=None, team="T1"):
        text = re.sub(r"https://\S+", r"<\g<0>>", html.escape(text, quote=False))
        event = {"type": "message", "user": f"U{user}", "team": team, "text": text, "ts": f"{next(self.numbers)}.0"}
        event |= (
            {"channel": "C5", "channel_type": "channel"} if group else {"channel": f"D{user}", "channel_type": "im"}
        )
        if forwarded_from:
            event["attachments"] = [{"is_share": True, "author_id": f"U{forwarded_from}", "text": text}]
        return self._event(event)

    def _event(self, event):
        return self.deliver(
            {"type": "events_api", "payload": {"type": "event_callback", "team_id": "T1", "event": event}}
        )

    def press(self, data, user=OWNER, group=False):
        payload = {"type": "block_actions", "user": {"id": f"U{user}", "team_id": "T1"}, "team": {"id": "T1"}}
        payload["channel"] = {"id": "C5" if group else f"D{user}"}
        payload["actions"] = [{"type": "button", "action_id": data, "action_ts": f"{next(self.numbers)}.0"}]
        return self.deliver({"type": "interactive", "payload": payload})

    def deliver(self, update):
        self.unconfirmed.append(update | {"envelope_id": str(next(self.numbers))})
        return update

    def noise(self):
        self._event({"type": "app_home_opened", "user": f"U{OWNER}", "channel": f"D{OWNER}"})
        self._event(
            {"type": "message", "subtype": "message_changed", "channel": f"D{OWNER}", "message": {"text": "Hi"}}
        )

    def hang_up(self, politely=False):
        for socket, request in eventually(lambda: dict(self._sockets), pause=0.01).items():
            if politely:
                self.call(socket.send_json({"type": "disconnect", "reason": "refresh_requested"}))
            else:
                self.loop.call_soon_threadsafe(request.transport.abort)
            eventually(lambda socket=socket: socket not in self._sockets, pause=0.01)

    async def _socket(self, request):
        """An address opens one connection. What was not acknowledged is sent again on the next."""
        if request.query["ticket"] not in self._tickets:
            raise web.HTTPUnauthorized
        self._tickets.remove(request.query["ticket"])
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})

        async def push():
            pushed = set()
            with suppress(ConnectionError):
                while True:
                    for envelope in [one for one in self.unconfirmed if one["envelope_id"] not in pushed]:
                        pushed.add(envelope["envelope_id"])
                        await socket.send_json(envelope)
                    await asyncio.sleep(0.01)

        self._sockets[socket], pushing = request, asyncio.create_task(push())
        try:
            async for ack in socket:
                for envelope in [one for one in self.unconfirmed if one["envelope_id"] == ack.json()["envelope_id"]]:
                    self.unconfirmed.remove(envelope)
        finally:
            pushing.cancel()
            del self._sockets[socket]
        return socket

    async def _api(self, request):
        method, result = request.match_info["method"], {}
        token = self.env[f"NIGHTFORGE_SLACK_{'APP' if method == 'apps.connections.open' else 'BOT'}_TOKEN"]
        if request.headers["Authorization"] != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        match method:
            case "auth.test":
                result = {"user": "forge_bot", "team": "Shop", "team_id": "T1"}
            case "apps.connections.open":
                ticket, self.spoilt_tickets = str(next(self.numbers)), self.spoilt_tickets - 1
                self._tickets.update([ticket] * (self.spoilt_tickets < 0))
                result = {"url": f"{self.url.replace('http', 'ws')}/link?ticket={ticket}"}
            case "chat.postMessage":
                body, fault = await request.json(), self.fault(request)
                if fault == "limit":
                    limited = {"ok": False, "error": "ratelimited"}
                    return web.json_response(limited, status=429, headers={"Retry-After": "1"})
                if fault == "refuse":
                    return web.json_response({"ok": False, "error": "channel_not_found"})
                rich, *actions = body["blocks"]
                buttons = {one["text"]["text"]: one["action_id"] for row in actions for one in row["elements"]}
                self.sent.append(Sent(body["channel"], rich["elements"][0]["elements"][0]["text"], buttons, body))
                echo = {"type": "message", "bot_id": "B1", "user": "U77", "text": body["text"], "channel_type": "im"}
                self._event(echo | {"channel": body["channel"], "ts": f"{next(self.numbers)}.0"})
        return web.json_response({"ok": True, **result})

    def is_plain(self, sent):
        body = sent.request
        is_literal = body["blocks"][0]["elements"][0]["elements"] == [{"type": "text", "text": sent.text}]
        are_off = {body[name] for name in ("mrkdwn", "unfurl_links", "unfurl_media")} == {False}
        return is_literal and are_off and "<" not in body["text"]
