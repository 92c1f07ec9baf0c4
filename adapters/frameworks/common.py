"""What the framework adapters share: their packages, their model, and the errors of the SDKs under them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from nightforge.adapters.base import Host
from nightforge.adapters.providers import faults
from nightforge.adapters.providers.target import Target
from nightforge.agent import Task
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.models import Request
from nightforge.money.prices import worst_case

MAX_TOKENS = 4096
"""The limit of each reply where MODEL_CONFIG sets none."""


def require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise BadInput(f'{extra} is not installed. In a clone of Nightforge, run: pip install ".[{extra}]"')


def served(host: Host, target: Target, providers: tuple[str, ...] = ("anthropic", "openai", "azure")) -> Target:
    """Refuse a model that the framework has no client for."""
    if target.provider not in providers:
        raise BadInput(
            f"{shown(host.spec.path)}: {host.framework} cannot call {target}. "
            "Serve the model behind an OpenAI-compatible address, and name that in base_url."
        )
    return target


def request(task: Task) -> Request:
    config = task.spec.model_config
    return Request(task.system, task.messages, config.max_tokens or MAX_TOKENS, config.temperature)


def one_call(target: Target, task: Task) -> float | None:
    """The most that a run of a single model call can cost."""
    return worst_case(target.tariff, request(task)) if target.tariff else None


@contextmanager
def provider_errors(target: Target) -> Iterator[None]:
    """Turn the errors of whichever SDK the framework has loaded into Nightforge's."""
    try:
        yield
    except Exception as error:
        for sdk in filter(None, map(sys.modules.get, ("anthropic", "openai"))):
            if isinstance(error, sdk.APIStatusError):
                answer, key_name = error.response, target.key_name or "api_key_env"
                raise faults.from_status(
                    str(target), key_name, answer.status_code, answer.headers, answer.text
                ) from None
            if isinstance(error, sdk.APIConnectionError):
                while isinstance(error.__cause__, sdk.APIConnectionError):  # LangChain raises its own from the SDK's
                    error = error.__cause__
                raise faults.from_transport(str(target), error) from None
        raise
