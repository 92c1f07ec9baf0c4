"""Ending the tasks whose answers wait for payment. Each step can be repeated, so a crash loses and doubles nothing."""

import asyncio
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from filelock import Timeout

from nightforge.environment import scrub
from nightforge.errors import NightforgeError, Unfinished
from nightforge.services.payments.authorization import SignedPayment
from nightforge.services.payments.chain import VOID, Blockchain
from nightforge.services.payments.facilitator import Facilitator
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.served_task import POLL_SECONDS
from nightforge.text import one_line

log = logging.getLogger("nightforge.serving")
SETTLED_AT_ONCE, FIRST_PAUSE, LONGEST_PAUSE = 16, 0.5, 30.0
_UNPAID = {
    "state": "failed",
    "code": "unpaid",
    "error": "The payment did not settle, so the answer is withheld. Nothing was charged.",
    "text": "",
    **dict.fromkeys(("tool_calls", "rounds", "decisions")),
}


class Settler:
    """Settles the project's sales. Of several servers one does it, and another takes over when that one stops."""

    def __init__(self, dispatcher: Dispatcher, chain: Blockchain, facilitator: Facilitator) -> None:
        self._dispatcher, self._store, self._chain = dispatcher, dispatcher.tasks.store, chain
        self._facilitator, self._threads = facilitator, ThreadPoolExecutor(SETTLED_AT_ONCE)

    async def run(self) -> None:
        """Until it is cancelled."""
        lock, busy = self._dispatcher.project.lock("settling"), set[str]()
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    with suppress(Timeout, NightforgeError):
                        if not lock.is_locked:
                            lock.acquire(timeout=0)
                        rows = self._store.run("SELECT task_id FROM sales WHERE result IS NOT NULL")
                        waiting = {row["task_id"] for row in rows}
                        for task_id in waiting - busy:
                            group.create_task(self._finish(task_id))
                        busy = waiting
                    await asyncio.sleep(POLL_SECONDS)
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)
            lock.release()

    async def _finish(self, task_id: str) -> None:
        pause = FIRST_PAUSE
        while True:
            try:
                (sale,) = self._store.run("SELECT * FROM sales WHERE task_id = ?", task_id)
                payment = SignedPayment.model_validate_json(sale["signed"])
                outcome = await asyncio.get_running_loop().run_in_executor(self._threads, self._settle, sale, payment)
                return self._end(sale, payment, outcome)
            except Exception as error:
                log.warning("Task %s waits for its payment: %s", task_id, one_line(scrub(str(error))))
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def _settle(self, sale: dict[str, Any], payment: SignedPayment) -> str:
        """Returns the transaction or VOID. Once sent, a payment may land late, so only the chain can rule it out."""
        if outcome := self._chain.outcome(payment):
            return outcome
        if not sale["sent"] and self._chain.balance(payment) < int(payment.offer.amount):
            return self._chain.outcome(payment) or VOID
        if not (verdict := self._facilitator.verify(payment.payload, payment.offer)).is_valid:
            raise Unfinished(verdict.invalid_reason)  # sending it would only burn gas
        self._store.run("UPDATE sales SET sent = 1 WHERE task_id = ?", sale["task_id"])
        self._store.sync()
        reply = self._facilitator.settle(payment.payload, payment.offer)
        if outcome := self._chain.outcome(payment):
            return outcome
        raise Unfinished(reply.error_message or reply.error_reason or "the node does not show it yet")

    def _end(self, sale: dict[str, Any], payment: SignedPayment, outcome: str) -> None:
        paid = _UNPAID if outcome == VOID else {"payment": payment.record(outcome).model_dump_json()}
        values = json.loads(sale["result"]) | paid | {"ended_at": time.time()}
        with self._store.transaction():
            self._dispatcher.store_end(self._dispatcher.tasks.row(sale["task_id"]), values)
            self._store.run(
                "UPDATE sales SET result = NULL, settled_in = ? WHERE task_id = ?", outcome, sale["task_id"]
            )
        if outcome == VOID:
            log.warning(
                "%s did not pay for task %s, so its answer was erased.", payment.transfer.payer, sale["task_id"]
            )
