"""Charging for served requests: a payment is checked before its task starts, and settled once there is an answer."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

from x402.http import PAYMENT_RESPONSE_HEADER, utils
from x402.schemas import PaymentPayload, PaymentRequired, PaymentRequirements, ResourceInfo, SettleResponse

from nightforge.environment import scrub
from nightforge.errors import BadInput, PriceAsked, Refused
from nightforge.files import digest
from nightforge.services.payments import FILE
from nightforge.services.payments.authorization import SignedPayment
from nightforge.services.payments.chain import Blockchain
from nightforge.services.payments.facilitator import open_facilitator
from nightforge.services.payments.settler import Settler
from nightforge.services.payments.terms import PaymentTerms
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.messages import Payment, Question
from nightforge.services.serving.served_task import Asker
from nightforge.services.serving.storage.grants import Grants, no_grant
from nightforge.services.serving.storage.tasks import OPEN, SETTLING
from nightforge.stores.project import agent_folders, id_of
from nightforge.text import dollars, one_line

log = logging.getLogger("nightforge.serving")
CHECKS_AT_ONCE, CLOCK_SECONDS = 16, 300
type Start = Callable[[Question, Asker], Awaitable[str]]


class Seller:
    """Admits paid requests to a dispatcher. Within `async with`, it settles their payments."""

    def __init__(self, dispatcher: Dispatcher, terms: PaymentTerms, url: str) -> None:
        assert terms.sell and terms.token
        self.terms, self._sell, self.public_grant = terms, terms.sell, terms.sell.public_grant
        self._dispatcher, self._store, self._url = dispatcher, dispatcher.tasks.store, url
        known = {*dispatcher.agents, *map(id_of, agent_folders(dispatcher.project.root))}
        if unknown := sorted(self._sell.prices_usd.keys() - known):
            raise BadInput(f"{FILE}: sell.prices_usd names {unknown[0]!r}, which is no agent's id here. Correct it.")
        self._chain = chain = Blockchain(dispatcher.project, terms)
        self._decimals = chain.decimals()
        domain = {name: chain.read(terms.token, f"{name}()", "string") for name in ("name", "version")}
        self._offers = {name: self._offer(terms.token, usd, domain) for name, usd in self._sell.prices_usd.items()}
        self._facilitator = open_facilitator(self._sell.facilitator, chain)
        self._settler, self._threads = Settler(dispatcher, chain, self._facilitator), ThreadPoolExecutor(CHECKS_AT_ONCE)

    async def __aenter__(self) -> None:
        self._settling = asyncio.create_task(self._settler.run())

    async def __aexit__(self, *_: object) -> None:
        self._settling.cancel()
        await asyncio.wait([self._settling])
        self._threads.shutdown(wait=False, cancel_futures=True)

    def summary(self) -> list[str]:
        prices, name = self._sell.prices_usd, self.public_grant
        lines = [f"{id_} costs {dollars(prices[id_])} a request" for id_ in self._dispatcher.agents if id_ in prices]
        grants = Grants(self._dispatcher.project, self._store).listed()
        if name and not any(grant.name == name and grant.standing == "active" for grant in grants):
            lines.append(f"Callers without a token are refused until you run: nightforge grant add {name}")
        return lines

    async def sell(self, question: Question, asker: Asker, start: Start) -> str:
        """Start a task once its payment is checked, or find the one that this request started before."""
        visitor, tasks = asker.grant and asker.grant.visitor, self._dispatcher.tasks
        if not (asker.grant and (offer := self._offers.get(question.agent_id))):
            if visitor:
                raise no_grant()
            return await start(question, asker)
        if not visitor and (earlier := tasks.repeated(question, asker.grant_id, asker.is_retry)):
            return earlier
        refusal = partial(self._refusal, question.agent_id)
        payment = self._read(asker.payment, offer, refusal)
        request = digest(
            asker.grant_id, question.key, question.context_id, question.digest, payment.signed.model_dump()
        )
        if earlier := self._task_paid_by(payment, request, refusal):
            return earlier
        try:
            funds = await self._check(payment, refusal)
        except PriceAsked:  # the same request may have been sent twice, and settled meanwhile
            if earlier := self._task_paid_by(payment, request, refusal):
                return earlier
            raise
        # The price is all that the caller spends, so its budget does not limit the agent.
        fields: dict[str, Any] = {"key": question.key or request, "budget_usd": None}
        if visitor:  # visitors share a grant, but not their keys and conversations
            own, context = f"{payment.transfer.payer}:", question.context_id
            if not question.key and (earlier := tasks.repeated(question, asker.grant_id, asker.is_retry, own)):
                return earlier
            fields |= {"key": own + fields["key"], "context_id": context and own + context.removeprefix(own)}
        claim = partial(self._claim, payment, request, funds, refusal)
        return await start(question.model_copy(update=fields), replace(asker, claim=claim))

    def hold(self, task_id: str, result: dict[str, Any]) -> None:
        """Keep a task's result where no caller can read it, and no crash can lose it."""
        with self._store.transaction():
            self._store.run("UPDATE sales SET result = ? WHERE task_id = ?", json.dumps(result), task_id)
            self._dispatcher.tasks.update(task_id, process=SETTLING)

    def confirmation(self, payment: Payment) -> dict[str, str]:
        settled = SettleResponse(success=True, **payment.model_dump(include={"payer", "transaction", "network"}))
        return {PAYMENT_RESPONSE_HEADER: utils.encode_payment_response_header(settled)}

    def _offer(self, token: str, usd: float, domain: dict[str, str]) -> PaymentRequirements:
        if (amount := Decimal(str(usd)).scaleb(self._decimals)) != int(amount):
            raise BadInput(f"{FILE}: the price {usd} has more than the token's {self._decimals} decimals. Round it.")
        return PaymentRequirements(
            scheme="exact",
            network=self.terms.network,
            asset=token,
            amount=str(int(amount)),
            pay_to=self._sell.pay_to,
            max_timeout_seconds=self._sell.timeout_seconds,
            extra=domain,
        )

    def _refusal(self, agent_id: str, why: str) -> PriceAsked:
        resource = ResourceInfo(url=f"{self._url}/agents/{agent_id}")
        terms = PaymentRequired(error=why, resource=resource, accepts=[self._offers[agent_id]])
        message = f"A request to {agent_id} costs {dollars(self._sell.prices_usd[agent_id])}, paid with x402. {why}"
        return PriceAsked(message, utils.encode_payment_required_header(terms))

    def _read(self, header: str | None, offer: PaymentRequirements, refusal: Callable[[str], Refused]) -> SignedPayment:
        if not header:
            raise refusal("Send a payment in the header PAYMENT-SIGNATURE.")
        try:
            given = PaymentPayload.model_validate_json(utils.safe_base64_decode(header))
            return SignedPayment.of(given.payload, offer, self._decimals)
        except ValueError:
            raise refusal("The payment is not an EIP-3009 authorisation in x402 version 2.") from None

    def _task_paid_by(self, payment: SignedPayment, request: str, refusal: Callable[[str], Refused]) -> str | None:
        query = "SELECT task_id, request FROM sales WHERE payer = ? AND nonce = ?"
        rows = self._store.run(query, payment.transfer.payer, payment.transfer.nonce)
        if rows and rows[0]["request"] != request:
            raise refusal("The payment was used for another request.")
        return rows[0]["task_id"] if rows else None

    async def _check(self, payment: SignedPayment, refusal: Callable[[str], Refused]) -> int:
        """Returns the payer's funds. The signature is checked against our own offer, and so for our token."""
        transfer, offer = payment.transfer, payment.offer
        if (transfer.to, int(transfer.value)) != (offer.pay_to, int(offer.amount)):
            raise refusal("The payment is for another payee or amount.")
        least, most = offer.max_timeout_seconds // 2, offer.max_timeout_seconds + CLOCK_SECONDS
        if not least <= int(transfer.valid_before) - int(time.time()) <= most:
            raise refusal(f"The payment must stay valid for between {least} and {most} seconds from now.")

        def fault() -> tuple[int, str | None]:
            payment.first_block, funds = self._chain.height(), self._chain.balance(payment)
            if funds < int(offer.amount):
                return funds, "insufficient funds"
            verdict = self._facilitator.verify(payment.payload, offer)
            return funds, None if verdict.is_valid else verdict.invalid_reason or "no reason given"

        try:
            funds, why = await asyncio.get_running_loop().run_in_executor(self._threads, fault)
        except Exception as error:
            log.warning("A payment could not be checked: %s", one_line(scrub(str(error))))
            raise Refused("busy", "The payment cannot be checked now, and was not taken. Try again.", 1) from None
        if why:
            raise refusal(f"The payment is not valid: {one_line(why, 100)}.")
        return funds

    def _claim(
        self, payment: SignedPayment, request: str, funds: int, refusal: Callable[[str], Refused], task_id: str
    ) -> None:
        """Runs in the transaction that stores the task, so one authorisation starts one task, even across servers."""
        payer, nonce = payment.transfer.payer, payment.transfer.nonce
        if self._task_paid_by(payment, request, refusal):
            raise refusal("The payment was used already.")
        query = f"""SELECT signed ->> '$.offer.amount' AS amount FROM tasks INDEXED BY tasks_unfiled
                    CROSS JOIN sales ON task_id = id WHERE {OPEN} AND payer = ?"""
        if sum(int(row["amount"]) for row in self._store.run(query, payer)) + int(payment.offer.amount) > funds:
            raise Refused("busy", "The payer's funds do not cover this request beside its running ones.", 2)
        self._store.insert(
            "sales", payer=payer, nonce=nonce, task_id=task_id, request=request, signed=payment.model_dump_json()
        )
