"""A listing as a signed A2A agent card, and back."""

from datetime import datetime, timedelta
from typing import Any

from a2a import types
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.utils import signing
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.json_format import MessageToDict, ParseDict

from nightforge.errors import Untrusted
from nightforge.results import now
from nightforge.services.serving.messages import Listing
from nightforge.stores.keys import as_key, as_text

EXTENSION = "urn:nightforge:card:1"
LIFETIME = timedelta(days=1)


class _Signed(Listing):
    key: str
    expires_at: datetime


def signed_card(listing: Listing, url: str, key: Ed25519PrivateKey) -> dict[str, Any]:
    """As JSON that clients of both 1.0 and 0.3 read."""
    public, about = as_text(key.public_key()), listing.description or f"The agent {listing.agent_id}."
    facts = _Signed(**dict(listing), key=public, expires_at=now() + LIFETIME).model_dump(mode="json", exclude_none=True)
    fields = {
        "name": listing.agent_id,
        "description": about,
        "version": listing.commit or "uncommitted",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version} for version in ("1.0", "0.3")
        ],
        "capabilities": {"streaming": True, "extensions": [{"uri": EXTENSION, "params": facts}]},
        "securitySchemes": {"grant": {"httpAuthSecurityScheme": {"scheme": "Bearer", "bearerFormat": "JWT"}}},
        "securityRequirements": [{"schemes": {"grant": {}}}],
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [
            {"id": name, "name": name, "description": about, "tags": [name]}
            for name in listing.capabilities or [listing.agent_id]
        ],
    }
    header: Any = {"kid": public, "alg": "EdDSA", "typ": "JOSE"}
    sign = signing.create_agent_card_signer(key, header)  # type: ignore[arg-type]
    return agent_card_to_dict(sign(ParseDict(fields, types.AgentCard())))


def read_card(card: types.AgentCard, key: str | None, where: str) -> tuple[Listing, str]:
    """The listing and its key. Without a pinned key, the card's own is taken."""
    params = next((e.params for e in card.capabilities.extensions if e.uri == EXTENSION), None)
    try:
        facts = _Signed.model_validate(MessageToDict(params) if params else {})
        public: Any = as_key(key or facts.key)
        signing.create_signature_verifier(lambda *_: public, ["EdDSA"])(card)
    except ValueError, signing.SignatureVerificationError:
        raise Untrusted(
            f"The card at {where} is not signed {'with the pinned key' if key else 'by Nightforge'}."
        ) from None
    if facts.expires_at.timestamp() < now().timestamp():
        raise Untrusted(f"The card at {where} expired on {facts.expires_at:%Y-%m-%d}. Check both machines' clocks.")
    return Listing.model_validate(dict(facts)), key or facts.key
