"""GEPA's side: `gepa.optimize` with its default adapter and settings."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import gepa
import openai
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter, EvaluationResult
from setting import TIMEOUT_SECONDS, Optimised, Prompt, Setting, Spent

from nightforge.models import Reply


class _Stderr:
    def log(self, message: str) -> None:
        print(message, file=sys.stderr)


class _LocalAdapter(DefaultAdapter):
    """The default adapter, with each batch of cases run together on the local model."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(self._reply, self._grade)
        self._setting = setting
        self._replies: dict[str, Reply] = {}
        self.spent = Spent()

    def evaluate(self, batch: Any, candidate: Any, capture_traces: bool = False) -> Any:
        texts = [data["input"] for data in batch]
        self._replies = dict(zip(texts, self._setting.answer(Prompt(candidate["system"]), texts), strict=True))
        return super().evaluate(batch, candidate, capture_traces)

    def _reply(self, messages: Sequence[Any]) -> str:
        reply = self._replies[messages[-1]["content"]]
        self.spent.add(reply.usage.input_tokens, reply.usage.output_tokens)
        return reply.text

    def _grade(self, data: Any, response: str) -> EvaluationResult:
        task = self._setting.task
        score, feedback = task.score(response, data["answer"])
        if self._replies[data["input"]].truncated:  # Nightforge's proposer reads the limit in the spec.
            feedback += f" The reply was cut off at the limit of {task.max_tokens} tokens."
        return EvaluationResult(score, feedback)


def optimise(setting: Setting) -> Optimised:
    """GEPA checks its budget between iterations, so it may finish the last one beyond `setting.calls`."""
    proposer, adapter, reflections = setting.proposer, _LocalAdapter(setting), Spent()
    key = os.environ[proposer.api_key_env] if proposer.api_key_env else "none"
    client = openai.OpenAI(base_url=proposer.base_url, api_key=key, timeout=TIMEOUT_SECONDS)

    def reflect(prompt: Any) -> str:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        reply = client.chat.completions.create(model=proposer.model, messages=messages)
        reflections.add(reply.usage.prompt_tokens, reply.usage.completion_tokens)
        return reply.choices[0].message.content or ""

    cases = [{"input": case.text, "answer": case.expected, "additional_context": {}} for case in setting.task.training]
    half = len(cases) // 2
    result = gepa.optimize(
        {"system": setting.task.prompt},
        trainset=cases[half:],
        valset=cases[:half],
        adapter=adapter,
        reflection_lm=reflect,
        stop_callbacks=lambda state: adapter.spent.calls + reflections.calls >= setting.calls,
        logger=_Stderr(),
        seed=setting.seed,
    )
    best = Prompt(result.best_candidate["system"])
    reported = {
        "accepted": result.num_candidates - 1,
        "score_before": 100 * result.val_aggregate_scores[0],
        "score_after": 100 * result.val_aggregate_scores[result.best_idx],
    }
    return Optimised(best, best, reflections.calls, adapter.spent, reflections, reported)
