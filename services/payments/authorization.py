"""A payer's signed permission for one transfer (EIP-3009), as x402's scheme `exact` carries it."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel
from x402.schemas import PaymentPayload, PaymentRequirements

from nightforge.services.payments.terms import Address
from nightforge.services.serving.messages import Payment

Uint = Annotated[str, Field(pattern=r"^[0-9]{1,70}$")]


class _Transfer(BaseModel, alias_generator=to_camel, serialize_by_alias=True, str_to_lower=True):
    payer: Address = Field(alias="from")
    to: Address
    value: Uint
    valid_after: Uint
    valid_before: Uint
    nonce: str = Field(pattern=r"^0x[0-9a-fA-F]{64}$")


class _Signed(BaseModel):
    authorization: _Transfer
    signature: str = Field(pattern=r"^0x[0-9a-fA-F]*$")


class SignedPayment(BaseModel):
    """An authorisation, with what is needed to find out later whether it was used."""

    signed: _Signed
    offer: PaymentRequirements
    usd: float
    first_block: int = 0
    """It was unused at this block."""

    @classmethod
    def of(cls, payload: object, offer: PaymentRequirements, decimals: int) -> Self:
        """Raises ValueError. Other fields of the payload are dropped: a facilitator could take them for the payment."""
        return cls(signed=_Signed.model_validate(payload), offer=offer, usd=in_dollars(offer.amount, decimals))

    @property
    def transfer(self) -> _Transfer:
        return self.signed.authorization

    @property
    def payload(self) -> PaymentPayload:
        return PaymentPayload(payload=self.signed.model_dump(by_alias=True), accepted=self.offer)

    def record(self, transaction: str | None) -> Payment:
        transfer, offer = self.transfer, self.offer
        return Payment(
            payer=transfer.payer,
            payee=transfer.to,
            amount=offer.amount,
            usd=self.usd,
            token=offer.asset,
            network=offer.network,
            transaction=transaction,
        )


def in_dollars(amount: str, decimals: int) -> float:
    return float(Decimal(amount).scaleb(-decimals))
