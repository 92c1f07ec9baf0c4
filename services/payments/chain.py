"""The chain, through the node that the owner names. It alone says whether a payment was made."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from eth_abi.exceptions import DecodingError
from eth_account import Account
from eth_account.signers.local import LocalAccount
from hexbytes import HexBytes
from web3 import HTTPProvider, Web3
from web3.exceptions import ContractLogicError, Web3Exception
from web3.middleware import ExtraDataToPOAMiddleware
from web3.types import LogReceipt

from nightforge.environment import Environment, keep_secret, scrub
from nightforge.errors import BadInput, Unfinished
from nightforge.files import read_text, shown
from nightforge.services.addresses import checked_url
from nightforge.services.payments import FILE
from nightforge.services.payments.authorization import SignedPayment
from nightforge.services.payments.terms import PaymentTerms
from nightforge.stores.project import Project
from nightforge.text import one_line

RPC_URL, WALLET_KEY = "NIGHTFORGE_RPC_URL", "NIGHTFORGE_WALLET_PRIVATE_KEY"
RPC_SECONDS, BLOCKS_A_QUERY = 15, 500
VOID = "void"
_USED = Web3.keccak(text="AuthorizationUsed(address,bytes32)")
_TRANSFER = Web3.keccak(text="Transfer(address,address,uint256)")


class Blockchain:
    """Reads the owner's network. Every method blocks."""

    def __init__(self, project: Project, terms: PaymentTerms) -> None:
        self._root, self._terms, self._environment = project.root, terms, Environment.load(project.root)
        self.network = terms.network
        if not (url := self._environment.get(RPC_URL)):
            raise BadInput(f"Set {RPC_URL}, in the environment or .env, to the address of a node of {terms.network}.")
        keep_secret("".join(re.split("[/?]", url.rstrip("/"), maxsplit=3)[3:]))  # where providers put their keys
        self.url = checked_url(url, secret=False)
        provider = HTTPProvider(self.url, {"timeout": RPC_SECONDS}, exception_retry_configuration=None)
        provider.global_ccip_read_enabled = False  # or a payer's contract could make this machine fetch any address
        self.web3 = Web3(provider, middleware=[ExtraDataToPOAMiddleware])
        with self.explained():
            if (network := f"eip155:{self.web3.eth.chain_id}") != terms.network:
                raise BadInput(f"{RPC_URL} is a node of {network}, but {FILE} names {terms.network}. Change one.")

    def wallet(self) -> LocalAccount:
        if self._terms.wallet_file:
            path = self._root / self._terms.wallet_file.expanduser()
            key, problem = read_text(path).strip("\ufeff \t\r\n"), f"{shown(path)} must hold"
        else:
            key, problem = self._environment.get(WALLET_KEY) or "", f"Give wallet_file in {FILE}, or {WALLET_KEY}, with"
        keep_secret(key := re.sub("^0[xX]", "", key))
        with suppress(ValueError):  # given text, the library would pad a key that lost a digit into another wallet's
            account: LocalAccount = Account.from_key(bytes.fromhex(key))
            return account
        raise BadInput(f"{problem} the wallet's private key, as 64 hexadecimal digits.")

    def read(self, contract: str, function: str, returns: str, *arguments: object, block: Any = "latest") -> Any:
        """Call a function that changes nothing, such as `balanceOf(address)`."""
        call: Any = {"to": Web3.to_checksum_address(contract), "data": self.encoded(function, *arguments)}
        with self.explained(), suppress(ContractLogicError, DecodingError):
            return self.web3.codec.decode([returns], self.web3.eth.call(call, block))[0]
        raise BadInput(f"{contract} on {self.network} does not answer {function}. Check its address in {FILE}.")

    def encoded(self, function: str, *arguments: object) -> bytes:
        types = re.findall(r"\w+", function)[1:]
        return Web3.keccak(text=function)[:4] + self.web3.codec.encode(types, arguments)

    def decimals(self) -> int:
        return int(self.read(self._terms.token or "", "decimals()", "uint8"))

    def balance(self, payment: SignedPayment) -> int:
        return int(self.read(payment.offer.asset, "balanceOf(address)", "uint256", payment.transfer.payer))

    def height(self) -> int:
        with self.explained():
            return self.web3.eth.block_number

    def outcome(self, payment: SignedPayment) -> str | None:
        """The transaction that made the payment, VOID if none ever can, or None while one still may."""
        transfer, token = payment.transfer, Web3.to_checksum_address(payment.offer.asset)
        if payment.offer.network != self.network:
            raise Unfinished(f"The payment is on {payment.offer.network}. Name that network in {FILE} to finish it.")
        with self.explained():
            head, state = self.web3.eth.get_block("latest"), "authorizationState(address,bytes32)"
            end, nonce = int(transfer.valid_before), HexBytes(transfer.nonce)
            if self.read(token, state, "bool", transfer.payer, nonce, block=head["number"]):
                topics: Any = [_USED.to_0x_hex(), _word(transfer.payer).to_0x_hex(), transfer.nonce]
                for first in range(payment.first_block, head["number"] + 1, BLOCKS_A_QUERY):
                    last = min(first + BLOCKS_A_QUERY - 1, head["number"])
                    among: Any = {"address": token, "topics": topics, "fromBlock": first, "toBlock": last}
                    for use in self.web3.eth.get_logs(among):
                        return use["transactionHash"].to_0x_hex() if self._pays(use, payment) else VOID
                    if self.web3.eth.get_block(last)["timestamp"] >= end:
                        break
            return VOID if head["timestamp"] >= end else None

    def _pays(self, use: LogReceipt, payment: SignedPayment) -> bool:
        """A payer can spend the nonce on another transfer. Among several uses, each one's transfer comes after it."""
        receipt, transfer = self.web3.eth.get_transaction_receipt(use["transactionHash"]), payment.transfer
        logs = [log for log in receipt["logs"] if log["address"] == use["address"]]
        if sum(log["topics"][:1] == [_USED] for log in logs) > 1:
            logs = [log for log in logs if log["logIndex"] > use["logIndex"]][:1]
        wanted = [_TRANSFER, _word(transfer.payer), _word(transfer.to)], int(transfer.value)
        return any((list(log["topics"]), int.from_bytes(log["data"])) == wanted for log in logs)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, Web3Exception) as error:
            raise Unfinished(f"The node at {RPC_URL} failed: {one_line(scrub(str(error)))}") from None


def _word(address: str) -> HexBytes:
    return HexBytes(HexBytes(address).rjust(32, b"\0"))
