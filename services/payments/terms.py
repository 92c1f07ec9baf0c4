"""The owner's network and token, and what the owner sells and buys there. Nothing in it has a default host."""

import re
from pathlib import Path
from typing import Annotated

from eth_utils.address import is_checksum_address, is_checksum_formatted_address, to_checksum_address
from pydantic import AfterValidator, ConfigDict, Field, field_validator

from nightforge.errors import BadInput
from nightforge.files import read_text, shown
from nightforge.services.serving.messages import RequestPrice
from nightforge.spec.config import Strict
from nightforge.validation import invalid_as, load_mapping

LONGEST_SECONDS = 3600
"""No authorisation is signed, or taken, that is valid for longer."""


def _checked_address(text: str) -> str:
    if not re.fullmatch(r"0x[0-9a-fA-F]{40}", text) or not int(text, 16):
        raise ValueError("must be an address: 0x and 40 hexadecimal digits, not all zero.")
    if is_checksum_formatted_address(text) and not is_checksum_address(text):
        raise ValueError("fails its checksum, so it has a typing error. Copy the address again.")
    return to_checksum_address(text)


Address = Annotated[str, AfterValidator(_checked_address)]


class _Section(Strict):
    model_config = ConfigDict(extra="forbid")


class SellTerms(_Section):
    """What callers are charged."""

    pay_to: Address
    prices_usd: dict[str, Annotated[float, Field(gt=0, le=1e6)]] = Field(min_length=1)
    facilitator: str | None = None
    """Without one, the server sends each payment to the chain itself, and its wallet pays the gas."""
    public_grant: str | None = None
    timeout_seconds: int = Field(600, ge=30, le=LONGEST_SECONDS)


class BuyTerms(_Section):
    """What may be paid to other agents."""

    daily_budget_usd: float = Field(ge=0)
    approval_above_usd: float = Field(0.0, ge=0)
    in_evaluation: bool = False


class PaymentTerms(_Section):
    """The whole of nightforge-payments.yaml."""

    network: str
    token: Address | None = None
    """One of its units counts as a US dollar."""
    wallet_file: Path | None = None
    sell: SellTerms | None = None
    buy: BuyTerms | None = None
    registry: Address | None = None

    @field_validator("network")
    @classmethod
    def _names_a_chain(cls, text: str) -> str:
        if not re.fullmatch(r"eip155:[1-9][0-9]{0,19}", text):
            raise ValueError(f"must be eip155: and the chain's id, such as eip155:8453, got {text[:40]!r}")
        return text

    @field_validator("wallet_file")
    @classmethod
    def _is_no_key(cls, path: Path) -> Path:
        if re.fullmatch(r"(0x)?[0-9a-fA-F]{64}", path.name):
            raise ValueError("is the key itself. Put the key in a file outside the project, and name that file.")
        return path

    @classmethod
    def read(cls, path: Path) -> PaymentTerms:
        text = re.sub(r"(?<=:)[ \t]+(0x\w+)", r' "\1"', read_text(path))  # YAML would read an address as a number
        with invalid_as(BadInput, f"{shown(path)}:"):
            terms = cls.model_validate(load_mapping(text, shown(path)))
        if (terms.sell or terms.buy) and not terms.token:
            raise BadInput(f"{shown(path)}: token is missing. Add the address of a dollar token, such as USDC's.")
        return terms

    def price(self, agent_id: str) -> RequestPrice | None:
        if not (self.sell and self.token and (usd := self.sell.prices_usd.get(agent_id))):
            return None
        return RequestPrice(
            usd=usd,
            token=self.token,
            network=self.network,
            pay_to=self.sell.pay_to,
            needs_grant=not self.sell.public_grant,
        )
