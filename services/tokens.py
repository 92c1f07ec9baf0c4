"""JWTs under a project's key, and secrets that are stored only as their hash."""

import secrets
import time
from contextlib import suppress
from hashlib import sha256
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from nightforge.errors import Refused
from nightforge.stores.keys import as_key, signing_key
from nightforge.stores.project import Project

_SEAL = "seal"


class Signer:
    """Signs and reads the JWTs of one audience, and refuses those of any other."""

    def __init__(self, project: Project, audience: str, noun: str = "token") -> None:
        key, self._audience, self._noun = signing_key(project), audience, noun
        self.public_key = key.public_key()
        self._key, self._verifying_key = jwt.Key.load(key, "EdDSA"), jwt.Key.load(self.public_key, "EdDSA")

    def sign(self, expires_at: float, **claims: Any) -> str:
        return jwt.encode(claims | {"aud": self._audience, "exp": int(expires_at)}, self._key, "EdDSA")

    def read(self, token: str) -> dict[str, Any]:
        try:
            return jwt.decode(token, self._verifying_key, ["EdDSA"], {"require": ["exp"]}, audience=self._audience)
        except jwt.ExpiredSignatureError:
            raise Refused("expired", f"The {self._noun} has expired.") from None
        except jwt.InvalidTokenError:
            raise Refused("unauthenticated", f"The {self._noun} is not one of this server's.") from None


def seal(key: Ed25519PrivateKey, facts: dict[str, Any]) -> str:
    """Facts as a compact JWS, which never expires and grants no access."""
    return jwt.encode(facts | {"aud": _SEAL}, jwt.Key.load(key, "EdDSA"), "EdDSA")


def unseal(key: str, sealed: str) -> dict[str, Any] | None:
    """None unless the holder of this key sealed it."""
    with suppress(jwt.PyJWTError):
        return jwt.decode(sealed, jwt.Key.load(as_key(key), "EdDSA"), ["EdDSA"], audience=_SEAL)
    return None


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def hashed(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def after(seconds: float) -> float:
    return time.time() + seconds
