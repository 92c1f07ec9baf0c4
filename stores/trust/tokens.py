"""JWTs under a project's key, and secrets that are stored only as their hash."""

from __future__ import annotations

import secrets
import time
from hashlib import sha256
from typing import Any

import jwt

from nightforge.errors import Refused
from nightforge.stores.project import Project
from nightforge.stores.trust.keys import signing_key


class Signer:
    """A token made for one audience is refused by any other."""

    def __init__(self, project: Project, audience: str) -> None:
        self._key, self._audience = signing_key(project), audience
        self.public_key = self._key.public_key()

    def sign(self, expires_at: float, **claims: Any) -> str:
        return jwt.encode(claims | {"aud": self._audience, "exp": int(expires_at)}, self._key, "EdDSA")

    def read(self, token: str) -> dict[str, Any]:
        try:
            return jwt.decode(token, self.public_key, ["EdDSA"], {"require": ["exp"]}, audience=self._audience)
        except jwt.ExpiredSignatureError:
            raise Refused("expired", "The token has expired.") from None
        except jwt.InvalidTokenError:
            raise Refused("unauthenticated", "The token is not one of this server's.") from None


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def hashed(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def after(seconds: float) -> float:
    return time.time() + seconds
