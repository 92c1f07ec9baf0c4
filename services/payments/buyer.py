"""Paying another agent for one request. Its authorisation is on disk before it is sent, and every retry reuses it."""

import asyncio
import logging
import re
import time
from contextlib import suppress

from x402.http import utils
from x402.mechanisms.evm.exact import ExactEvmClientScheme
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.schemas import PaymentRequired, PaymentRequirements

from nightforge.adapters.client import Charge, MeteredClient, Service
from nightforge.errors import CallFailed, NightforgeError, PriceAsked, Refused, Transient
from nightforge.files import digest
from nightforge.services.addresses import checked_url
from nightforge.services.payments import FILE
from nightforge.services.payments.authorization import SignedPayment, in_dollars
from nightforge.services.payments.chain import VOID, Blockchain
from nightforge.services.payments.journal import look_up_purchases, open_journal
from nightforge.services.payments.terms import LONGEST_SECONDS, PaymentTerms
from nightforge.services.serving.messages import Answer, Question
from nightforge.services.serving.peering import Consent
from nightforge.services.serving.remote.client import RemoteAgent
from nightforge.services.serving.storage.grants import DAY
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite
from nightforge.text import dollars, one_line

log = logging.getLogger("nightforge.serving")


class Buyer:
    """Asks one question of an agent that has named its price."""

    def __init__(
        self, project: Project, terms: PaymentTerms, remote: RemoteAgent, question: Question, asked: PriceAsked
    ) -> None:
        assert terms.buy
        self._project, self._terms, self._buy, self._remote = project, terms, terms.buy, remote
        self._question, self._request = question, digest(remote.url, question.key, question.digest)
        if remote.url.lower().startswith("http:"):  # on the way, somebody could name another payee
            checked_url(remote.url, secret=True)
        self._asked = self._read(asked)
        self._offer = self._acceptable_offer()
        self._payment: SignedPayment | None = None

    async def ask(self, approved: Consent) -> Answer:
        """Within the question's own budget."""
        await asyncio.to_thread(self._prepare)
        if not self._payment:
            if (budget := self._question.budget_usd) is not None and self._usd > budget:
                raise Refused("over_budget", f"The price is {dollars(self._usd)}, and the budget {dollars(budget)}.")
            await self._approve(approved, " To approve it, give --pay.")
        try:
            return await self._send()
        except BaseException:
            if self._payment:
                log.warning("The payment may have been taken. To pay no more, ask with: --key %s", self._question.key)
            raise

    async def ask_metered(self, client: MeteredClient, service: Service, approved: Consent | None) -> Answer:
        """The attempt that signs is charged the price, whatever comes of it, and those after it nothing."""

        async def attempt() -> tuple[Answer, Charge]:
            due = owed()
            try:
                return await self._send(), Charge(due, {})
            except NightforgeError as error:
                failure = error if isinstance(error, Transient) else CallFailed(str(error))
                failure.cost_usd = due if self._payment else 0.0
                raise failure from None

        def owed() -> float:
            return 0.0 if self._payment else self._usd

        await asyncio.to_thread(self._prepare)
        if self._usd <= client.meter.money_left:  # or else the meter refuses, and nobody need be asked
            await self._approve(approved, "")
        return await client.call(service, "agent", owed, attempt)

    def _read(self, asked: PriceAsked) -> PaymentRequired:
        try:
            return PaymentRequired.model_validate_json(utils.safe_base64_decode(asked.terms))
        except ValueError:
            raise Refused(asked.code, f"{self._remote.url} asks for payment, but not in x402 version 2.") from None

    def _acceptable_offer(self) -> PaymentRequirements:
        """The cheapest that is one plain transfer of the owner's token."""
        wanted = ("exact", "eip3009", self._terms.network, (self._terms.token or "").lower())
        offers = [
            one
            for one in self._asked.accepts
            if (one.scheme, one.extra.get("assetTransferMethod", "eip3009"), one.network, one.asset.lower()) == wanted
            and re.fullmatch("[0-9]{1,70}", one.amount)
        ]
        if not offers:
            taken = ", ".join(f"{one.asset} on {one.network} ({one.scheme})" for one in self._asked.accepts)
            why = f"{self._remote.url} takes no exact payment in the token of {FILE}. It takes: {one_line(taken)}"
            raise Refused("payment_required", why)
        return min(offers, key=lambda one: int(one.amount))

    def _prepare(self) -> None:
        """Find the price, and this request's authorisation if it has one."""
        self._chain = Blockchain(self._project, self._terms)
        self._wallet, self._decimals = self._chain.wallet(), self._chain.decimals()
        self._usd = in_dollars(self._offer.amount, self._decimals)
        with open_journal(self._project) as journal:
            look_up_purchases(journal, self._chain, self._request)
            self._payment = self._signed_before(journal)[0]
            if not self._payment and self._usd > self._left_today(journal):
                look_up_purchases(journal, self._chain)
                self._require_budget(journal)

    async def _approve(self, approved: Consent | None, hint: str) -> None:
        what = f"pay {dollars(self._usd)} to {self._remote.url}"
        if self._usd > self._buy.approval_above_usd and not (approved and await approved(what, self._usd)):
            raise Refused("forbidden", f"It takes approval to {what}, and none was given.{hint}")

    def _sign(self) -> SignedPayment:
        seconds = min(max(1, self._offer.max_timeout_seconds), LONGEST_SECONDS)
        try:
            offer = self._offer.model_copy(update={"max_timeout_seconds": seconds}, deep=True)
            signed = ExactEvmClientScheme(EthAccountSigner(self._wallet)).create_payment_payload(offer)
            payment = SignedPayment.of(signed, self._offer, self._decimals)
        except Exception as error:
            raise Refused("invalid", one_line(f"The terms of {self._remote.url} cannot be signed: {error}")) from None
        if self._chain.balance(payment) < int(offer.amount):
            raise Refused("over_budget", f"The wallet {self._wallet.address} holds less than {dollars(self._usd)}.")
        payment.first_block = self._chain.height()
        with open_journal(self._project) as journal, journal.transaction():
            if earlier := self._signed_before(journal)[0]:
                return earlier
            self._require_budget(journal)
            facts = {"request": self._request, "url": self._remote.url, "made_at": time.time(), "usd": self._usd}
            journal.insert("purchases", **facts, signed=payment.model_dump_json())
        return payment

    async def _send(self) -> Answer:
        self._payment = payment = self._payment or await asyncio.to_thread(self._sign)
        echoed = {"resource": self._asked.resource, "extensions": self._asked.extensions}
        header = utils.encode_payment_signature_header(payment.payload.model_copy(update=echoed))
        try:
            answer = await self._remote.attempt(self._question, header)
        except PriceAsked as again:
            why = one_line(self._read(again).error or "it gave no reason.")
            raise Refused(again.code, f"{self._remote.url} refused the payment: {why}") from None
        record = payment.record(await asyncio.to_thread(self._transaction))
        return answer.model_copy(update={"payment": record, "cost_usd": payment.usd})

    def _transaction(self) -> str | None:
        """As the chain has it, not as the seller says. An answer is not lost because the node is down."""
        with suppress(NightforgeError), open_journal(self._project) as journal:
            look_up_purchases(journal, self._chain, self._request)
            return self._signed_before(journal)[1]
        return None

    def _signed_before(self, journal: Sqlite) -> tuple[SignedPayment | None, str | None]:
        """This request's authorisation, unless it is void, and its transaction."""
        query = "SELECT signed, settled_in FROM purchases WHERE request = ? AND settled_in IS NOT ?"
        for row in journal.run(query, self._request, VOID):
            return SignedPayment.model_validate_json(row["signed"]), row["settled_in"]
        return None, None

    def _left_today(self, journal: Sqlite) -> float:
        query = "SELECT total(usd) AS usd FROM purchases WHERE made_at > ? AND settled_in IS NOT ?"
        return round(self._buy.daily_budget_usd - float(journal.run(query, time.time() - DAY, VOID)[0]["usd"]), 10)

    def _require_budget(self, journal: Sqlite) -> None:
        if self._usd > (left := self._left_today(journal)):
            why = f"The price is {dollars(self._usd)}, and daily_budget_usd in {FILE} has {dollars(max(0, left))} left."
            raise Refused("over_budget", why)
