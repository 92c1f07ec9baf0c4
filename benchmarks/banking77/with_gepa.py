"""GEPA's side: its default adapter and reflective proposer, which sees inputs, outputs and the right labels."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import gepa
from banking_task import Agent, Case, Task, complete
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter, EvaluationResult

from nightforge.adapters.local import LocalModel
from nightforge.models import Message, Request

VALIDATION_CASES = 24
REFLECTION_TOKENS, REFLECTION_TEMPERATURE = 256, 0.7


class _Stderr:
    def log(self, message: str) -> None:
        print(message, file=sys.stderr)


def _feedback(data: Any, response: str) -> EvaluationResult:
    if Case(data["input"], data["answer"]).passes(response):
        return EvaluationResult(1.0, f"Correct. The intent is '{data['answer']}'.")
    return EvaluationResult(0.0, f"Incorrect. The reply must be exactly '{data['answer']}', with nothing else.")


def optimise(task: Task, model_name: str, calls: int, seed: int) -> tuple[Agent, dict[str, int]]:
    """GEPA checks its budget between iterations, so it may finish the last one beyond `calls`."""
    model = LocalModel(model_name)
    spent = {"calls": 0, "proposals": 0}

    def answer(messages: Sequence[Any]) -> str:
        spent["calls"] += 1
        system, user = messages
        return Agent(system["content"]).answer(model, [Case(user["content"], "")])[0]

    def reflect(prompt: Any) -> str:
        spent["calls"] += 1
        spent["proposals"] += 1
        request = Request("", (Message("user", prompt),), REFLECTION_TOKENS, REFLECTION_TEMPERATURE)
        return complete(model, [request])[0].text

    class Batched(DefaultAdapter):
        def evaluate(self, batch: Any, candidate: Any, capture_traces: bool = False) -> Any:
            # Only for speed: the model keeps greedy replies, so the calls that follow one by one find them ready.
            Agent(candidate["system"]).answer(model, [Case(data["input"], "") for data in batch])
            return super().evaluate(batch, candidate, capture_traces)

    cases = [{"input": case.text, "answer": case.intent, "additional_context": {}} for case in task.training]
    result = gepa.optimize(
        {"system": task.start.system},
        trainset=cases[VALIDATION_CASES:],
        valset=cases[:VALIDATION_CASES],
        adapter=Batched(answer, _feedback),
        reflection_lm=reflect,
        stop_callbacks=lambda state: spent["calls"] >= calls,
        cache_evaluation=True,
        logger=_Stderr(),
        seed=seed,
    )
    return Agent(result.best_candidate["system"]), {**spent, "accepted": result.num_candidates - 1}
