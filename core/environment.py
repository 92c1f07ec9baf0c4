"""Keys and addresses from the environment or `.env`, and keeping the keys out of everything else."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, SettingsConfigDict

from nightforge.files import not_utf8

MASK = "[secret]"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|AUTH_STRING)$", re.IGNORECASE)
_SHORTEST_SECRET = 8
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,200}(?=@)")
_CREDENTIAL_NAME = re.compile(r"(API|ACCESS|SECRET|PRIVATE|AUTH)_?KEY$|(?<!KEY)$", re.IGNORECASE)
_WORD = r"(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,14}|\d{1,10})"
_secrets: tuple[str, ...] = ()


class Environment(BaseSettings):
    """API keys and provider addresses, from the environment or the project's `.env`."""

    model_config = SettingsConfigDict(extra="allow", env_file_encoding="utf-8-sig", env_ignore_empty=True)

    @classmethod
    def load(cls, root: Path) -> Environment:
        """The process's variables, over `.env` in the working folder, over `.env` in the project's root."""
        try:
            environment = cls(_env_file=(root / ".env", ".env"))
        except UnicodeDecodeError as error:
            raise not_utf8(Path(".env"), error) from None
        for name, value in [*(environment.model_extra or {}).items(), *os.environ.items()]:
            _keep_secrets_of(name, str(value or "").strip())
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
    """Mask this value from now on, unless it is one plain word or number: that would mask ordinary text too."""
    global _secrets
    if value and len(value := value.strip()) >= _SHORTEST_SECRET and not re.fullmatch(_WORD, value):
        _secrets = tuple(sorted({*_secrets, value}, key=len, reverse=True))


def _keep_secrets_of(name: str, value: str) -> None:
    """A `..._KEY` such as PARTITION_KEY often holds a field's name. A plain password is masked beside its name."""
    for login in _URL_PASSWORD.findall(value):
        keep_secret(login.partition(":")[2])
    if is_secret(name) and value:
        keep_secret(f"{name.upper()}={value}")
        if _CREDENTIAL_NAME.search(name) or not re.fullmatch(
            rf"{_WORD}(?:(?:[ _.:-]|(?=[A-Z][a-z])){_WORD}){{0,2}}", value
        ):
            keep_secret(value)


def scrub(text: str) -> str:
    """The text without any known key, or any password in an address."""
    return _URL_PASSWORD.sub(MASK, without_keys(text))


def scrub_all(value: Any) -> Any:
    """A JSON value with each of its texts scrubbed."""
    if isinstance(value, dict):
        return {scrub(key): scrub_all(item) for key, item in value.items()}
    return list(map(scrub_all, value)) if isinstance(value, list) else scrub(value) if isinstance(value, str) else value


def without_keys(text: str) -> str:
    """The text without any known key. This is for text that a model acts on, where a made-up password must stay."""
    for secret in _secrets:
        text = text.replace(secret, MASK)
    return text
