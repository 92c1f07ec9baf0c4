"""Holds a reply to a JSON schema, by masking the tokens that would break it."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer

from nightforge.errors import CallFailed

SHORTEST_LIMIT, LONGEST_LIMIT = 16, 300
"""Bounds, in characters, on the limit given to a free string. A small model may never close one by itself."""


class Grammar:
    """The state of one reply under one schema."""

    def __init__(self, vocabulary: LLTokenizer, schema: Mapping[str, Any], max_tokens: int, prefill: str) -> None:
        source = LLMatcher.grammar_from_json_schema(
            _with_short_strings(schema, max_tokens),
            defaults={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
        )
        self._matcher = LLMatcher(vocabulary, source, log_level=0)
        self.advance(*vocabulary.tokenize_str(prefill))

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped()

    def restrict(self, logits: torch.Tensor) -> torch.Tensor:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        return logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)

    def advance(self, *tokens: int) -> None:
        self._matcher.consume_tokens(list(tokens))
        if self._matcher.is_error():
            raise CallFailed(f"The reply cannot follow its JSON schema: {self._matcher.get_error().splitlines()[0]}")


def _with_short_strings(schema: Mapping[str, Any], max_tokens: int) -> dict[str, Any]:
    """A copy in which the free strings share the reply's room, at a cautious two characters a token."""
    free: list[dict[str, Any]] = []

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "string" and not node.keys() & {"maxLength", "enum", "const", "pattern", "format"}:
            free.append(node)
        return node

    copy: dict[str, Any] = json.loads(json.dumps(dict(schema)), object_hook=note)
    for node in free:
        node["maxLength"] = max(
            min(2 * max_tokens // len(free), LONGEST_LIMIT), SHORTEST_LIMIT, node.get("minLength", 0)
        )
    return copy
