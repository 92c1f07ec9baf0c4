"""One reply in the making: picks each next token, and knows when the reply has ended."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field

import torch

from nightforge.adapters.local.generation import Generation
from nightforge.adapters.local.grammar import Grammar
from nightforge.models import Reply, Usage


@dataclass(eq=False)
class BatchRow:
    """One request in a batch: its prompt and the tokens written so far."""

    generation: Generation
    prompt: list[int]
    max_tokens: int
    grammar: Grammar | None
    end_tokens: Set[int]
    decode: Callable[[list[int]], str]
    written: list[int] = field(default_factory=list)
    reused: int = 0
    """How many tokens of the prompt were computed for an earlier request."""

    def advance(self, logits: torch.Tensor) -> Reply | None:
        """Write one token. Returns the reply if that ended it."""
        request = self.generation.request
        token = self._pick(logits)
        self.written.append(token)
        ended = token in self.end_tokens
        if self.grammar and not ended:
            self.grammar.advance(token)
        text = self._text(self.written[:-1] if ended else self.written)
        stops = [text.index(stop) for stop in request.stop if stop and stop in text]
        whole = ended or bool(stops) or (self.grammar is not None and self.grammar.complete)
        if not whole and len(self.written) < self.max_tokens:
            return None
        usage = Usage(len(self.prompt), len(self.written), cache_read_tokens=self.reused)
        return Reply(request.prefill + text[: min(stops, default=None)], usage, truncated=not whole)

    def _pick(self, logits: torch.Tensor) -> int:
        if self.grammar:
            logits = self.grammar.restrict(logits)
        if temperature := self.generation.request.temperature:
            return int(torch.multinomial(torch.softmax(logits / temperature, dim=-1), 1))
        return int(logits.argmax())

    def _text(self, tokens: list[int]) -> str:
        if not self.generation.request.prefill:
            return self.decode(tokens)
        # Some tokenizers drop the space that starts a text, so a continuation is decoded behind what it continues.
        lead = self.prompt[-4:]
        return self.decode(lead + tokens)[len(self.decode(lead)) :]
