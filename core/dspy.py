"""Nightforge as a DSPy optimiser. Needs the extra `dspy`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import dspy
from dspy import lm15
from dspy.teleprompt import Teleprompter
from dspy.utils.exceptions import ContextWindowExceededError, LMError
from dspy.utils.usage_tracker import track_usage

from nightforge.adapters.client import Charge, MeteredClient, Service
from nightforge.adapters.functions import call_function
from nightforge.environment import scrub
from nightforge.errors import AgentCrashed, BadInput, CallFailed, is_outage
from nightforge.models import Reply, Request, Usage
from nightforge.money import prices
from nightforge.optimizer.api import optimize
from nightforge.optimizer.examples import as_text
from nightforge.optimizer.proposer import OwnProposer
from nightforge.optimizer.result import OptimizeResult
from nightforge.proposer.whole import WholeProposer
from nightforge.spec.config import Price
from nightforge.text import one_line

PROPOSER_TOKENS = 8000
"""The least limit on a proposer's reply. A program's own is often set for a short answer."""


class Nightforge(Teleprompter):  # type: ignore[misc]
    """Improves the instructions of each predictor in a DSPy program.

    `metric(gold, pred)` is a DSPy metric. `proposer` is a `dspy.LM`, by default the program's, or what `optimize`
    takes. The other keywords are those of `nightforge.optimize`.
    """

    def __init__(self, metric: Callable[..., Any], *, proposer: Any = None, **options: Any) -> None:
        self.metric, self.proposer, self.options = metric, proposer, options
        self.result: OptimizeResult[dict[str, str]] | None = None
        """Of the last `compile`. Its `outcome` says whether the gain is proven."""

    def compile(self, student: Any, *, trainset: Iterable[Any], valset: Iterable[Any] | None = None) -> Any:
        """An improved copy of the program. `valset` is held out for the audit; without it, a share of `trainset` is."""
        predictors = dict(student.named_predictors())
        if not predictors:
            raise BadInput("The program has no predictor to improve. DSPy hides those of a compiled submodule.")
        lm = next(iter(predictors.values())).lm or dspy.settings.lm
        if not isinstance(lm, dspy.BaseLM):
            raise BadInput('The program has no LM. Call dspy.configure(lm=dspy.LM("openai/NAME")) first.')
        training = _rows(trainset, "trainset")
        seen = {row["input"] for row in training}
        unseen = [row for row in _rows(valset or (), "valset") if row["input"] not in seen]
        price_list = _PriceList(self.options.get("models") or {})
        proposer = self.proposer or (None if self.options.get("proposer_command") else lm)
        if isinstance(proposer, dspy.BaseLM):
            proposer = OwnProposer(partial(_proposer, proposer, price_list))
        options: dict[str, Any] = self.options | ({"held_out": unseen} if unseen else {})
        self.result = optimize(
            {name: predictor.signature.instructions for name, predictor in predictors.items()},
            training,
            _read_score,
            run=_Program(student, self.metric, price_list).run,
            proposer=proposer,
            input_key="input",
            expected_key="expected",
            **options,
        )
        improved = _with_instructions(student, self.result.prompts.items())
        improved._compiled = True
        return improved


class _PriceList:
    """Prices by DSPy's name for a model: the caller's, else those that Nightforge knows."""

    def __init__(self, models: Mapping[str, Mapping[str, Any]]) -> None:
        self._models, self.tariff = models, lru_cache(self._tariff)

    def _tariff(self, model: str) -> prices.Tariff | None:
        if price := self._models.get(model, {}).get("price"):
            return prices.FlatTariff(Price.model_validate(price))
        provider, _, name = model.partition("/") if "/" in model else ("openai", "", model)
        return prices.listed(provider, name, None)

    def cost(self, tracker: Any) -> float | None:
        """Of the calls that a usage tracker saw. A reply from DSPy's cache is free, and is not among them."""
        total = 0.0
        for model, calls in tracker.usage_data.items():
            if not (tariff := self.tariff(model)):
                return None
            for used in calls:
                cache = used.get("prompt_tokens_details") or {}
                counts = used.get("prompt_tokens"), used.get("completion_tokens")
                counts_cached = cache.get("cached_tokens"), cache.get("cache_creation_tokens")
                total += tariff(Usage(*(tokens or 0 for tokens in (*counts, *counts_cached))))
        return total


class _Scored:
    """A prediction's text, and what the metric returned or raised."""

    def __init__(self, text: str, score: Any) -> None:
        self.text, self.score = text, score

    def __str__(self) -> str:
        return self.text


def _read_score(output: Any) -> Any:
    if isinstance(output.score, Exception):
        raise output.score
    return output.score


class _Program:
    """Runs a program with other instructions. The metric is part of the run, so the budget covers its LM calls too."""

    def __init__(self, student: Any, metric: Callable[..., Any], price_list: _PriceList) -> None:
        self._copy, self._price_list = lru_cache(16)(partial(_with_instructions, student)), price_list
        further = [*inspect.signature(metric).parameters.values()][2:]
        needed = [p.name for p in further if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._metric = partial(metric, **dict.fromkeys(needed))  # `trace` and its like are None, as in dspy.Evaluate

    def run(self, prompts: Mapping[str, str], row: Mapping[str, Any]) -> dict[str, Any]:
        program, example = self._copy(tuple(prompts.items())), row["example"]
        trace: list[tuple[Any, Any, Any]] = []
        with track_usage() as tracker:
            try:
                with dspy.context(trace=trace):
                    prediction = program(**example.inputs())
            except Exception as error:
                raise _failure(error, self._price_list.cost(tracker)) from None
            try:
                with dspy.context(trace=[]):
                    score = self._metric(example, prediction)
            except Exception as error:
                score = _failure(error, None) if isinstance(error, LMError) else error
        names = {id(predictor): name for name, predictor in program.named_predictors()}
        steps = [
            {"part": names[id(predictor)], "input": as_text(inputs), "output": _fields(outputs)}
            for predictor, inputs, outputs in trace
            if id(predictor) in names
        ]
        return {
            "output": _Scored(_answer(prediction, example), score),
            "cost_usd": self._price_list.cost(tracker),
            "trace": steps,
        }


def _failure(error: Exception, cost: float | None) -> CallFailed:
    """A program that fails scores 0, as in DSPy, unless its LM could not be reached."""
    outage = not isinstance(error, ContextWindowExceededError) and (isinstance(error, LMError) or is_outage(error))
    failure = (CallFailed if outage else AgentCrashed)(one_line(scrub(f"the agent raised {error!r}")))
    failure.cost_usd = cost
    return failure


def _proposer(lm: Any, price_list: _PriceList, client: MeteredClient) -> WholeProposer:
    tariff, limit = price_list.tariff(lm.model), max(PROPOSER_TOKENS, lm.kwargs.get("max_tokens") or 0)

    def complete(request: Request) -> tuple[Reply, Charge]:
        messages = tuple(lm15.Message.user(message.text) for message in request.messages)
        with track_usage() as tracker:
            try:
                asked = lm15.Request(lm.model, messages, request.system, config=lm15.Config(max_tokens=limit))
                response = lm(asked, cache=False)
            except LMError as error:
                raise CallFailed(one_line(scrub(repr(error)))) from None
        reply = Reply(response.text or "", truncated=response.finish_reason == "length")
        return reply, Charge(price_list.cost(tracker), {})

    async def ask(request: Request) -> Reply:
        worst = prices.worst_case(tariff, replace(request, max_tokens=limit)) if tariff else None
        call = partial(copy_context().run, complete, request)
        attempt = partial(call_function, call, {}, client.pool.settings.timeout)
        reply: Reply = await client.call(Service(lm.model, lm.model), "proposer", lambda: worst, attempt)
        return reply

    return WholeProposer(ask)


def _with_instructions(student: Any, instructions: Iterable[tuple[str, str]]) -> Any:
    program = student.deepcopy()
    predictors = dict(program.named_predictors())
    for name, text in instructions:
        predictors[name].signature = predictors[name].signature.with_instructions(text)
    return program


def _rows(examples: Iterable[Any], name: str) -> list[dict[str, Any]]:
    rows = []
    for number, example in enumerate(examples):
        try:
            rows.append({"input": _fields(example.inputs()), "expected": _fields(example.labels()), "example": example})
        except AttributeError, ValueError:
            raise BadInput(f'{name}[{number}] must be a dspy.Example(...).with_inputs("NAME").') from None
    return rows


def _answer(prediction: Any, example: Any) -> str:
    """The fields that the example has labels for, if any. The trace has the others, such as the reasoning."""
    fields = prediction.items() if isinstance(prediction, dspy.Example) else ()
    labelled = {name: value for name, value in fields if name in example.labels()}
    return _fields(dspy.Example(labelled) if labelled else prediction)


def _fields(value: Any) -> str:
    """An example or a prediction as text: its one field's value, or all its fields as JSON."""
    if not isinstance(value, dspy.Example):
        return as_text(value)
    return as_text(value.values()[0] if len(value.keys()) == 1 else dict(value.items()))
