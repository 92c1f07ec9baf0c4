"""Telegram, by long polling."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiogram import Bot, exceptions, methods, types
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import PRODUCTION, TelegramAPIServer
from aiogram.utils.token import TokenValidationError
from pydantic import ValidationError

from nightforge.errors import BadInput, CallFailed, Transient
from nightforge.services.chat.messenger import Incoming, Receive, units

log = logging.getLogger("nightforge.chat")
POLL_SECONDS = 30
_BAD_TOKEN = "NIGHTFORGE_TELEGRAM_TOKEN is not the token of a Telegram bot. Copy it again from @BotFather."


class _GetRawUpdates(methods.GetUpdates):
    """Each update is read by itself, so that one of an unknown form does not hold up the others for ever."""

    __returning__ = list[dict[str, Any]]


class _SendMessage(methods.SendMessage):
    """Its result is not read: a message that did arrive must not be sent again for a field that the library misses."""

    __returning__ = dict[str, Any]


class _GetMe(methods.GetMe):
    """The library requires fields that an older Bot API server does not have."""

    __returning__ = dict[str, Any]


class TelegramMessenger:
    """A Telegram bot."""

    platform, longest = "telegram", 4096

    def __init__(self, token: str, url: str | None = None) -> None:
        try:
            self._bot = Bot(token, AiohttpSession(api=TelegramAPIServer.from_base(url) if url else PRODUCTION))
        except TokenValidationError:
            raise BadInput(_BAD_TOKEN) from None
        self._offset: int | None = None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with self._bot.session:
            yield

    async def name(self) -> str:
        return f"@{(await self._call(_GetMe()))['username']}"

    async def listen(self, receive: Receive) -> None:
        """A request's offset confirms the updates before it. After a quiet week their ids may start lower."""
        kinds = ["message", "callback_query"]
        updates = await self._call(_GetRawUpdates(offset=self._offset, timeout=POLL_SECONDS, allowed_updates=kinds))
        self._offset = None
        for raw in updates:
            try:
                update = types.Update.model_validate(raw)
            except ValidationError:
                log.warning("Telegram's update %s could not be read, and is skipped.", raw["update_id"])
            else:
                if (incoming := self._read(update)) and receive(incoming) and update.callback_query:
                    with suppress(CallFailed):  # it only stops the button's spinner
                        await self._call(methods.AnswerCallbackQuery(callback_query_id=update.callback_query.id))
            self._offset = raw["update_id"] + 1

    async def send(self, chat: str, text: str, buttons: Sequence[tuple[str, str]]) -> None:
        """Telegram finds links, mentions and commands in any text that is not marked as preformatted."""
        row = [types.InlineKeyboardButton(text=label, callback_data=data) for label, data in buttons]
        message = _SendMessage(
            chat_id=int(chat),
            text=text,
            entities=[types.MessageEntity(type="pre", offset=0, length=units(text))],
            link_preview_options=types.LinkPreviewOptions(is_disabled=True),
            reply_markup=types.InlineKeyboardMarkup(inline_keyboard=[row]) if row else None,
        )
        await self._call(message)

    def _read(self, update: types.Update) -> Incoming | None:
        fields: dict[str, Any]
        if (press := update.callback_query) and press.message:
            sender, chat, fields = press.from_user, press.message.chat, {"id": press.id, "button": press.data or ""}
        elif (message := update.message) and message.from_user:
            sender, chat = message.from_user, message.chat
            fields = {"id": f"{self._bot.id}/{chat.id}/{message.message_id}", "text": message.text or ""}
            fields["is_typed"] = bool(message.text) and not (message.forward_origin or message.via_bot)
        else:
            return None
        return Incoming(person=str(sender.id), chat=str(chat.id), is_private=chat.type == "private", **fields)

    async def _call(self, method: methods.TelegramMethod[Any]) -> Any:
        try:
            return await self._bot(method)
        except exceptions.TelegramUnauthorizedError, exceptions.TelegramNotFound:
            raise BadInput(_BAD_TOKEN) from None
        except exceptions.TelegramConflictError:
            raise Transient("Another program or a webhook takes this bot's updates. Give each its own bot.") from None
        except (exceptions.TelegramBadRequest, exceptions.TelegramForbiddenError) as error:
            raise CallFailed(str(error)) from None
        except exceptions.TelegramRetryAfter as error:
            raise Transient("Telegram asks the bot to slow down.", error.retry_after) from None
        except exceptions.TelegramAPIError as error:
            raise Transient(f"Telegram is not available: {error}") from None
        except exceptions.ClientDecodeError:
            raise Transient("Telegram's answer could not be read.") from None
