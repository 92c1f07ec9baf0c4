"""Flex processing and batches for a loopback server, which keeps the true bill of what it served.

Routes and objects follow anthropic/resources/messages/batches.py, openai/resources/batches.py and files.py, and the
types that they return. What is billed follows both providers' guides to batches, and OpenAI's to flex processing: half
the price, and nothing for a request that errored, expired, was cancelled or got a 429.
"""

import asyncio
import json
import re
from collections import Counter
from dataclasses import dataclass, field

from loopback import Models

PRICES = {"claude-sonnet-4-6": (3, 15), "gpt-5.4-mini": (0.75, 4.5), "gpt-4.1": (2, 8)}


@dataclass
class Batch:
    id: str
    path: str
    requests: dict
    input_file: str | None = None
    replies: dict = field(default_factory=dict)
    failures: dict = field(default_factory=dict)
    cancelled: bool = False
    ended: bool = False
    deleted: bool = False


def error(status, message, **fields):
    return status, {"type": "error", "error": {"message": message, **fields}}


class Tiers:
    """A mixin for an `Arena`."""

    def __init__(self, *args):
        super().__init__(*args)
        self.batches, self.files, self.bill, self.full_price, self.served = {}, {}, 0.0, 0.0, Counter()
        self.holds = lambda batch: False
        """While true of a batch, it gets no further than its first `head_start` requests."""
        self.head_start, self.cancels_slowly = 0, False
        self.fate = lambda number: "succeeded"
        """Of a batch's n-th request: succeeded, errored or expired."""
        self.flex = self.on_submit = lambda: None
        """May return an error in place of the answer. For flex, "default" is a reply at that tier."""

    async def _serve(self, reader, writer):
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
                headers = dict(line.lower().split(": ", 1) for line in lines if ": " in line)
                body = (await reader.readexactly(int(headers.get("content-length", 0)))).decode()
                status, reply = await self._answer(*first.split()[:2], body)
                kind = "application/binary" if isinstance(reply, list) else "application/json"
                data = "".join(f"{json.dumps(line)}\n" for line in (reply if isinstance(reply, list) else [reply]))
                head = f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(data)}\r\n\r\n"
                writer.write((head + data).encode())
                await writer.drain()
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    async def _answer(self, method, path, body):
        if not (found := re.fullmatch(r"/v1/(messages/batches|batches|files)(?:/([\w-]+))?(?:/(\w+))?", path)):
            tier = json.loads(body).get("service_tier") == "flex" and (self.flex() or "flex")
            return tier if isinstance(tier, tuple) else await self._model(path, body, tier or "default")
        kind, id_, action = found.groups()
        if kind == "files":
            return self._file(method, id_, body)
        if not id_:
            return self.on_submit() or await self._submit(json.loads(body))
        if not (batch := self.batches.get(id_)) or batch.deleted:
            return error(404, "No such batch")
        if action == "cancel":
            batch.cancelled = True
            return 200, self._shown(batch)
        if method == "DELETE":
            batch.deleted = batch.ended
            return (200, {"id": id_, "type": "message_batch_deleted"}) if batch.ended else error(400, "In progress")
        await self._process(batch)
        return 200, _anthropic_lines(batch) if action == "results" else self._shown(batch)

    async def _model(self, path, body, tier):
        status, reply = await self._route(path, body)
        if status == 200 and "usage" in reply:
            usage, prices = reply["usage"], PRICES[json.loads(body)["model"]]
            cost = sum(tokens * price for tokens, price in zip(usage.values(), prices, strict=False)) / 1e6
            self.bill, self.full_price = self.bill + cost / (1 if tier == "default" else 2), self.full_price + cost
            self.served[tier] += 1
            if path == "/v1/messages":
                usage["service_tier"] = "standard" if tier == "default" else tier
            else:
                reply["service_tier"] = "default" if tier == "batch" else tier
        return status, reply

    def _file(self, method, id_, body):
        if not id_:
            assert 'name="purpose"\r\n\r\nbatch' in body
            id_ = f"file-{len(self.batches)}-{len(self.files)}"
            self.files[id_] = [json.loads(line) for line in body.splitlines() if line.startswith('{"custom_id"')]
            return 200, {"id": id_, "object": "file"}
        if id_ not in self.files:
            return error(404, "No such file")
        return 200, self.files[id_] if method == "GET" else {"id": id_, "deleted": bool(self.files.pop(id_))}

    async def _submit(self, given):
        id_, file = f"batch_{len(self.batches)}", given.get("input_file_id")
        lines, path = self.files[file] if file else given["requests"], given.get("endpoint", "/v1/messages")
        requests = {line["custom_id"]: line["body" if file else "params"] for line in lines}
        assert len(requests) == len(lines) and all(re.fullmatch(r"[\w-]{1,64}", name) for name in requests)
        assert not file or {(line["method"], line["url"]) for line in lines} == {("POST", path)}
        self.batches[id_] = Batch(id_, path, requests, file)
        return 200, self._shown(self.batches[id_])

    async def _process(self, batch):
        if batch.ended:
            return
        held = self.holds(batch)
        for number, (id_, request) in enumerate(batch.requests.items()):
            waits = (held or batch.cancelled) and number >= self.head_start
            if id_ not in batch.replies and id_ not in batch.failures and not waits:
                if (fate := self.fate(number)) == "succeeded":
                    status, reply = await self._model(batch.path, json.dumps(request), "batch")
                    fate = "succeeded" if status == 200 else "errored"
                batch.replies |= {id_: reply} if fate == "succeeded" else {}
                batch.failures |= {} if fate == "succeeded" else {id_: fate}
        batch.ended = not self.cancels_slowly if batch.cancelled else not held
        if batch.ended and batch.input_file:
            done = [{"custom_id": i, "response": {"status_code": 200, "body": r}} for i, r in batch.replies.items()]
            failed = [
                {"custom_id": i, "response": None, "error": {"code": "batch_expired"}}
                for i in batch.requests.keys() - batch.replies.keys()
            ]
            self.files |= {f"{batch.id}-{n}": lines[::-1] for n, lines in (("out", done), ("error", failed)) if lines}

    def _shown(self, batch):
        done = len(batch.replies) * batch.ended
        if not batch.input_file:
            status = "ended" if batch.ended else "canceling" if batch.cancelled else "in_progress"
            return {"id": batch.id, "processing_status": status, "request_counts": {"succeeded": done}}
        return {
            "id": batch.id,
            "status": [["in_progress", "completed"], ["cancelling", "cancelled"]][batch.cancelled][batch.ended],
            "input_file_id": batch.input_file,
            "output_file_id": f"{batch.id}-out" if done else None,
            "error_file_id": f"{batch.id}-error" if batch.ended and done < len(batch.requests) else None,
            "request_counts": {"completed": done},
        }

    @property
    def keeps_nothing(self):
        return not self.files and all(batch.deleted or batch.input_file for batch in self.batches.values())


def _anthropic_lines(batch):
    results = {id_: {"type": batch.failures.get(id_, "canceled")} for id_ in batch.requests}
    results |= {id_: {"type": "succeeded", "message": reply} for id_, reply in batch.replies.items()}
    return [{"custom_id": id_, "result": result} for id_, result in reversed(results.items())]


class Discounting(Tiers, Models):
    """The scripted server, with both cheaper tiers."""
