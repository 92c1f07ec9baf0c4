"""Keys and addresses from the environment or `.env`, and keeping the keys out of everything else."""

from __future__ import annotations

import os
import re
from pathlib import Path

from pydantic_settings import BaseSettings, SettingsConfigDict

from nightforge.files import not_utf8

MASK = "[secret]"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|AUTH_STRING)$", re.IGNORECASE)
_SHORTEST_SECRET = 8
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,200}(?=@)")
_secrets: tuple[str, ...] = ()


class Environment(BaseSettings):
    model_config = SettingsConfigDict(extra="allow", env_file_encoding="utf-8-sig", env_ignore_empty=True)

    @classmethod
    def load(cls, root: Path) -> Environment:
        """The process's variables, over `.env` in the working folder, over `.env` in the project's root."""
        try:
            environment = cls(_env_file=(root / ".env", ".env"))
        except UnicodeDecodeError as error:
            raise not_utf8(Path(".env"), error) from None
        for name, value in [*(environment.model_extra or {}).items(), *os.environ.items()]:
            if is_secret(name):
                keep_secret(value)
        return environment

    def __repr__(self) -> str:
        return "Environment()"

    def everything(self) -> dict[str, str]:
        """For a child process that is the owner's own program."""
        return {name.upper(): str(value) for name, value in (self.model_extra or {}).items()} | dict(os.environ)

    def get(self, name: str) -> str | None:
        return (os.environ.get(name) or (self.model_extra or {}).get(name.lower()) or "").strip() or None


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def keep_secret(value: str | None) -> None:
    """Have `scrub` mask this value from now on."""
    global _secrets
    if value and len(value := value.strip()) >= _SHORTEST_SECRET:
        _secrets = tuple(sorted({*_secrets, value}, key=len, reverse=True))


def scrub(text: str) -> str:
    """The text without any known key, or any password in an address."""
    return _URL_PASSWORD.sub(MASK, without_keys(text))


def without_keys(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, MASK)
    return text
