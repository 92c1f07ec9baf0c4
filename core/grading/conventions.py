"""How metrics written for GEPA, DSPy, pydantic-evals and DeepEval are called. Those of autoevals are called as ours."""

import inspect
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, SupportsFloat

from nightforge.grading.records import FieldedText, Record


def adapted(metric: Any) -> Any:
    """A function of Nightforge's arguments that calls another library's metric. Any other is returned as it is."""
    metric = metric() if inspect.isclass(metric) else metric
    if hasattr(metric, "measure"):
        return _deepeval(metric)
    function = metric.evaluate if hasattr(metric, "evaluate_async") else metric
    match list(inspect.signature(function).parameters):
        case ["data", "response", *_]:
            return lambda output, example: function(Record({"additional_context": example["vars"]} | example), output)
        case ["gold" | "example", "pred" | "prediction", *_]:
            return _dspy(function)
        case ["ctx"]:
            return _pydantic_evals(function)
    return metric


def mean_of_named(results: Mapping[str, Any]) -> tuple[float, str] | None:
    """The mean of an evaluator's named results, and all of them as feedback. A text among them is only feedback."""
    values = {name: getattr(result, "value", result) for name, result in results.items()}
    numbers = [float(value) for value in values.values() if isinstance(value, SupportsFloat)]
    if not numbers or not all(0 <= number <= 1 for number in numbers):
        return None
    return fmean(numbers), "; ".join(f"{n}: {getattr(results[n], 'reason', None) or v}" for n, v in values.items())


def _dspy(function: Callable[..., Any]) -> Callable[..., Any]:
    _, _, *traces = inspect.signature(function).parameters.values()
    unset = {p.name: None for p in traces if p.default is p.empty and p.name in ("trace", "pred_name", "pred_trace")}
    inspect.signature(function).bind(None, None, **unset)
    return lambda output, example: function(example, FieldedText(output), **unset)


def _pydantic_evals(function: Callable[..., Any]) -> Callable[..., Any]:
    def read(result: Any) -> Any:
        return (isinstance(result, Mapping) and mean_of_named(result)) or result

    async def read_later(result: Any) -> Any:
        return read(await result)

    def metric(output: str, expected: str, prompt: str, vars: dict[str, Any], example: Record) -> Any:
        context = Record(name=str(example["id"]), inputs=FieldedText(prompt, vars), metadata=vars, output=output)
        result = function(Record(context, expected_output=expected or None, attributes={}, metrics={}))
        return read_later(result) if inspect.isawaitable(result) else read(result)

    return metric


def _deepeval(measurer: Any) -> Callable[..., Any]:
    from deepeval.test_case import LLMTestCase, ToolCall

    def metric(output: str, expected: str, prompt: str, vars: dict[str, Any], tool_calls: list[Any]) -> Any:
        contexts = {name: vars[name] for name in ("context", "retrieval_context") if name in vars}
        case = LLMTestCase(
            input=prompt,
            actual_output=output,
            expected_output=expected or None,
            tools_called=[
                ToolCall(name=call["name"], input_parameters=call["arguments"], output=call["result"])
                for call in tool_calls
            ],
            **{name: [texts] if isinstance(texts, str) else texts for name, texts in contexts.items()},
        )
        measurer.measure(case)
        return measurer.score, measurer.reason

    return metric
