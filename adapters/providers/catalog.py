"""What differs between providers, and what a model's name says about it."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Provider:
    """A prefix of model names, such as `anthropic` in `anthropic:claude-sonnet-4-6`."""

    sdk: Literal["anthropic", "openai", "local"] | None
    default_model: str
    price_list: str = ""
    """Its id in genai-prices."""
    key_name: str | None = None
    url_name: str = ""
    """The variable that moves it to another address."""
    region_names: tuple[str, ...] = ()
    """The variables that give a cloud's region. A cloud's SDK finds credentials by itself when no key is set."""
    variables: tuple[str, ...] = ()
    """Other variables that must be set."""
    modules: tuple[str, ...] = ()
    """What the extra of the provider's name installs."""
    regional_premium: float = 1.0
    """What the listed price is multiplied by in any region but `global`."""


CATALOG = {
    "anthropic": Provider("anthropic", "claude-sonnet-4-6", "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "openai": Provider("openai", "gpt-5.4-mini", "openai", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "azure": Provider("openai", "gpt-5.4-mini", "azure", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    "bedrock": Provider(
        "anthropic",
        "global.anthropic.claude-sonnet-4-6",
        "aws",
        "AWS_BEARER_TOKEN_BEDROCK",
        "ANTHROPIC_BEDROCK_BASE_URL",
        region_names=("AWS_REGION", "AWS_DEFAULT_REGION"),
        modules=("boto3",),
    ),
    "vertex": Provider(
        "anthropic",
        "claude-sonnet-4-6",
        "google",
        "VERTEX_ACCESS_TOKEN",
        "ANTHROPIC_VERTEX_BASE_URL",
        region_names=("CLOUD_ML_REGION",),
        variables=("ANTHROPIC_VERTEX_PROJECT_ID",),
        modules=("google", "google.auth"),
        regional_premium=1.1,
    ),
    "local": Provider("local", "HuggingFaceTB/SmolLM2-1.7B-Instruct", modules=("torch", "transformers")),
}
AZURE_API_VERSION, AZURE_RESPONSES_VERSION = "2024-10-21", "2025-04-01-preview"
OPENAI_MODEL = re.compile(r"gpt-(?!oss)|o\d|chatgpt|ft:")
TEXT_ONLY = re.compile(r"(^|/)(gpt-3\.5|gpt-4(-\d{4}|-32k|$)|gpt-oss|o[13]-mini|deepseek-(chat|reasoner|r1|v3))")
"""Any other hosted model that takes no images is found out by its refusal, which is free."""
THINKS_BY_DEFAULT = re.compile(
    r"claude-[a-z]+-[5-9](?!\d)|gpt-(5\.[5-9]|[6-9]|oss|5(?!\.|-chat)|[\d.]+-pro)|(^|/)o\d|gemini-(2\.5|[3-9])"
)
"""Any other model that thinks is found out by its first reply."""
