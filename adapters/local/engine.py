"""Turns waiting requests into rows, and steps them until each has its reply."""

import sys
from collections import OrderedDict, deque
from functools import cached_property, partial

import llguidance.hf
import torch
from jinja2 import TemplateError
from llguidance import LLTokenizer

from nightforge.adapters.local.batch import SoloBatch, TreeBatch, tree_span
from nightforge.adapters.local.generation import Generation
from nightforge.adapters.local.grammar import Grammar
from nightforge.adapters.local.prefixes import PrefixCache, prefix_budget
from nightforge.adapters.local.row import BatchRow
from nightforge.adapters.local.weights import load
from nightforge.errors import CallFailed
from nightforge.models import Reply, Request

DEFAULT_MAX_TOKENS = 1024
KEPT_REPLIES = 1024


class Engine:
    """A loaded model. Only its own thread may use it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._model, self._tokenizer = load(name)
        self._config = self._model.config.get_text_config()
        self._window: int = getattr(self._config, "max_position_embeddings", None) or sys.maxsize
        self._tree_span = tree_span(self._model)
        self._prefixes = PrefixCache(partial(prefix_budget, self._model.device.type))
        self._greedy_replies: OrderedDict[str, Reply] = OrderedDict()
        ends = self._model.generation_config.eos_token_id
        self._end_tokens = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}

    def serve(self, waiting: deque[Generation]) -> None:
        """Answer requests until none is left. Those that arrive meanwhile join the running batch."""
        ready: deque[BatchRow] = deque()
        with torch.inference_mode():
            while self._prepare(waiting, ready):
                self._run_batch(waiting, ready)

    def _run_batch(self, waiting: deque[Generation], ready: deque[BatchRow]) -> None:
        rows = [ready.popleft()]
        try:
            batch = TreeBatch(self._model, self._prefixes) if self._fits_tree(rows[0]) else SoloBatch(self._model)
            batch.add(rows[0])
            while rows := [row for row in rows if not row.generation.future.done()]:
                batch.keep(rows)
                while batch.has_room and self._prepare(waiting, ready) and self._fits_tree(ready[0]):
                    rows.append(ready.popleft())
                    batch.add(rows[-1])
                for row, logits in batch.step(rows).items():
                    try:
                        if reply := row.advance(logits):
                            self._finish(row.generation, reply)
                    except CallFailed as error:
                        row.generation.settle(error)
        except Exception as error:
            for row in rows:
                failure = CallFailed(f"The local model {self._name} failed: {error}")
                failure.__cause__ = error
                row.generation.settle(failure)

    def _finish(self, generation: Generation, reply: Reply) -> None:
        """A greedy request has only one reply, so a repeat of it need not be computed."""
        if not generation.request.temperature:
            self._greedy_replies[repr(generation.request)] = reply
            if len(self._greedy_replies) > KEPT_REPLIES:
                self._greedy_replies.popitem(last=False)
        generation.settle(reply)

    def _fits_tree(self, row: BatchRow) -> bool:
        return len(row.prompt) + row.max_tokens <= self._tree_span

    def _prepare(self, waiting: deque[Generation], ready: deque[BatchRow]) -> bool:
        """See that a row is ready, if any request can give one."""
        while waiting and not ready:
            generation = waiting.popleft()
            try:
                if reply := self._greedy_replies.get(repr(generation.request)):
                    generation.settle(reply)
                else:
                    ready.append(self._row(generation))
            except Exception as error:
                generation.settle(error)
        return bool(ready)

    def _row(self, generation: Generation) -> BatchRow:
        request = generation.request
        text = self._render(request) + request.prefill
        prompt = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        if len(prompt) >= self._window:
            raise CallFailed(
                f"The request has {len(prompt)} tokens, and the context window of {self._name} holds {self._window}. "
                "Shorten the spec or the prompt, or use a model with a longer window"
            )
        max_tokens = min(request.max_tokens or DEFAULT_MAX_TOKENS, self._window - len(prompt))
        grammar = None
        if request.schema is not None:
            grammar = Grammar(self._vocabulary, request.schema, max_tokens, request.prefill)
        return BatchRow(generation, prompt, max_tokens, grammar, self._end_tokens, self._decode)

    def _render(self, request: Request) -> str:
        turns: list[dict[str, str]] = [{"role": turn.role, "content": turn.text} for turn in request.messages]
        if not request.system:
            return self._template(turns)
        try:
            return self._template([{"role": "system", "content": request.system}, *turns])
        except CallFailed:
            # Some templates refuse a system turn.
            return self._template([{**turns[0], "content": f"{request.system}\n\n{turns[0]['content']}"}, *turns[1:]])

    def _as_text(self, content: str) -> str:
        """A space inside each special token, so that no text can end its turn or start another."""
        for token in self._tokenizer.added_tokens_decoder.values():
            if token.special:
                content = content.replace(token.content, f"{token.content[0]} {token.content[1:]}")
        return content

    def _template(self, turns: list[dict[str, str]]) -> str:
        turns = [turn | {"content": self._as_text(turn["content"])} for turn in turns]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
                )
            )
        except TemplateError as error:
            raise CallFailed(f"The chat template of {self._name} refuses the request: {error}") from error

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        size = max(self._config.vocab_size, len(self._tokenizer))
        return llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=size, eos_token=sorted(self._end_tokens))
