"""Who checks payments and sends them to the chain: a service that the owner names, or x402's own code, here."""

import logging
import threading
from typing import Any

from x402.http import FacilitatorConfig, HTTPFacilitatorClientSync
from x402.mechanisms.evm.exact import ExactEvmFacilitatorScheme
from x402.mechanisms.evm.signers import FacilitatorWeb3Signer

from nightforge.errors import BadInput
from nightforge.services.addresses import checked_url
from nightforge.services.payments import FILE
from nightforge.services.payments.chain import Blockchain

WAIT_SECONDS = 15
type Facilitator = HTTPFacilitatorClientSync | ExactEvmFacilitatorScheme
"""Its `verify` and `settle` both block."""


def open_facilitator(url: str | None, chain: Blockchain) -> Facilitator:
    logging.getLogger("x402").setLevel(logging.CRITICAL)  # it logs each payer's mistake, and the node's address
    if url:
        return HTTPFacilitatorClientSync(FacilitatorConfig(checked_url(url, secret=True), WAIT_SECONDS))
    signer = _Signer(chain)
    with chain.explained():
        if not chain.web3.eth.get_balance(chain.wallet().address):
            raise BadInput(
                f"The wallet {signer.address} has nothing for gas. Fund it, or name a facilitator in {FILE}."
            )
    return ExactEvmFacilitatorScheme(signer)


class _Signer(FacilitatorWeb3Signer):
    def __init__(self, chain: Blockchain) -> None:
        super().__init__(chain.wallet().key.hex(), chain.url, WAIT_SECONDS)
        self._w3, self._sending = chain.web3, threading.Lock()

    def write_contract(self, *arguments: Any, **options: Any) -> str:
        """x402 counts a transaction that it failed to send, and the gap in the numbers would block all later ones."""
        with self._sending:
            try:
                return super().write_contract(*arguments, **options)
            except Exception:
                self._next_nonce = None
                raise
