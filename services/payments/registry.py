"""An agent's entry in an ERC-8004 identity registry. The whole entry is on the chain, as a `data:` URI."""

import base64
import json
from contextlib import suppress
from typing import Any

from web3 import Web3
from web3.exceptions import TransactionNotFound
from web3.types import TxReceipt

from nightforge.errors import BadInput, Unfinished
from nightforge.services.payments.chain import Blockchain
from nightforge.services.serving.messages import Listing
from nightforge.services.serving.remote.client import CARD
from nightforge.stores.sqlite import Sqlite

KIND = "https://eips.ethereum.org/EIPS/eip-8004#registration-v1"
_REGISTERED = Web3.keccak(text="Registered(uint256,string,address)")


class IdentityRegistry:
    """Registers the wallet's agents, each once, and keeps their entries up to date."""

    def __init__(self, chain: Blockchain, address: str, journal: Sqlite) -> None:
        self._chain, self._address, self._journal = chain, address, journal
        self._wallet, self._eth, self.name = chain.wallet(), chain.web3.eth, f"{chain.network}:{address}"

    def publish(self, listing: Listing, url: str, key: str, number: int | None, new: bool) -> tuple[int, str | None]:
        """Returns the agent's number in the registry, and the transaction unless its entry was up to date."""
        with self._chain.explained():
            owner = self._wallet.address
            if self._eth.get_transaction_count(owner, "pending") > self._eth.get_transaction_count(owner):
                raise Unfinished(f"The wallet {owner} has a transaction on its way. Run this again once it is mined.")
            number = self._known(listing.agent_id) if number is None else number
            number = self._register(listing.agent_id, new) if number is None else number
            if not self._owns(number):
                raise BadInput(f"The wallet {owner} does not own entry {number} of {self.name}. Check --id.")
            self._note(listing.agent_id, None, number)
            uri = self._entry(listing, url, key, number)
            if self._chain.read(self._address, "tokenURI(uint256)", "string", number) == uri:
                return number, None
            receipt = self._mined(self._signed("setAgentURI(uint256,string)", number, uri))
            return number, receipt["transactionHash"].to_0x_hex()

    def _entry(self, listing: Listing, url: str, key: str, number: int) -> str:
        """The score is the owner's own claim, and so no feedback: the standard takes none from an agent's owner."""
        entry = {
            "type": KIND,
            "name": listing.agent_id,
            "description": listing.description or f"The agent {listing.agent_id}.",
            "services": [{"name": "A2A", "endpoint": f"{url}/agents/{listing.agent_id}{CARD}", "version": "1.0"}],
            "x402Support": bool(listing.price),
            "active": True,
            "registrations": [{"agentId": number, "agentRegistry": self.name}],
            "nightforge": listing.model_dump(mode="json", exclude={"description"}, exclude_none=True) | {"key": key},
        }
        return "data:application/json;base64," + base64.b64encode(json.dumps(entry).encode()).decode()

    def _owns(self, number: int) -> bool:
        with suppress(BadInput):  # there is no such entry
            owner: str = self._chain.read(self._address, "ownerOf(uint256)", "address", number)
            return owner.lower() == self._wallet.address.lower()
        return False

    def _known(self, agent_id: str) -> int | None:
        """From an earlier run, even one that stopped before it learnt the number."""
        query = "SELECT * FROM registrations WHERE registry = ? AND agent_id = ?"
        for row in self._journal.run(query, self.name, agent_id):
            try:
                return (
                    int(row["number"]) if row["number"] else _number(self._eth.get_transaction_receipt(row["sent_in"]))
                )
            except TransactionNotFound:
                return None
        return None

    def _register(self, agent_id: str, new: bool) -> int:
        query = "SELECT DISTINCT number FROM registrations WHERE registry = ? AND number IS NOT NULL"
        owned = self._chain.read(self._address, "balanceOf(address)", "uint256", self._wallet.address)
        if owned > len(self._journal.run(query, self.name)) and not new:
            raise BadInput(
                f"The wallet has an entry in {self.name} that was not published from here. "
                f"If it is that of {agent_id}, give its number as --id. If not, give --new."
            )
        signed = self._signed("register()")
        self._note(agent_id, signed.hash.to_0x_hex(), None)
        if (number := _number(self._mined(signed))) is None:
            raise BadInput(f"{self.name} registered nothing. Check that it is an ERC-8004 identity registry.")
        return number

    def _note(self, agent_id: str, sent_in: str | None, number: int | None) -> None:
        row = self.name, agent_id, sent_in, None if number is None else str(number)
        self._journal.run("INSERT OR REPLACE INTO registrations VALUES (?, ?, ?, ?)", *row)

    def _signed(self, function: str, *arguments: object) -> Any:
        call: Any = {
            "from": self._wallet.address,
            "to": self._address,
            "data": self._chain.encoded(function, *arguments),
        }
        call |= {"gas": self._eth.estimate_gas(call) * 6 // 5, "gasPrice": self._eth.gas_price * 6 // 5}
        call |= {"nonce": self._eth.get_transaction_count(self._wallet.address), "chainId": self._eth.chain_id}
        return self._wallet.sign_transaction(call)

    def _mined(self, signed: Any) -> TxReceipt:
        receipt = self._eth.wait_for_transaction_receipt(self._eth.send_raw_transaction(signed.raw_transaction))
        if not receipt["status"]:
            raise Unfinished(f"The registry refused transaction {signed.hash.to_0x_hex()}.")
        return receipt


def _number(receipt: TxReceipt) -> int | None:
    return next(
        (int.from_bytes(log["topics"][1]) for log in receipt["logs"] if log["topics"][:1] == [_REGISTERED]), None
    )
