"""The caller's `run` as an adapter and their metric as a check. Both are given the caller's own objects."""

import inspect
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nightforge.adapters.agents.protocol import read_answer
from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.functions import call_function
from nightforge.agent import Output, Task
from nightforge.errors import BadInput
from nightforge.grading.metrics import Metric
from nightforge.grading.records import Record
from nightforge.optimizer.examples import Examples, as_text
from nightforge.optimizer.prompts import Prompts
from nightforge.replies import split_thinking

_REPORT_KEYS = {"output", "cost_usd", "tokens", "tool_calls", "metadata", "trace"}
Outputs = defaultdict[tuple[int, str], deque[Any]]
"""What `run` returned that is not a string, by the example's index and its text, until the metric has seen it."""


class RunFunction(Adapter):
    """Calls `run(prompts, example)`. It returns its output, or a dict with that under `output` beside a report."""

    def __init__(
        self, run: Callable[..., Any], prompts: Prompts[Any], examples: Examples, outputs: Outputs, host: Host
    ) -> None:
        super().__init__(host)
        try:
            inspect.signature(run).bind(None, None)
        except TypeError as error:
            raise BadInput(f"run must be a function of (prompts, example): {error}") from None
        self._run, self._prompts, self._examples, self._outputs = run, prompts, examples, outputs

    async def run(self, task: Task) -> Output:
        number = task.case_id
        assert isinstance(number, int)
        call = partial(copy_context().run, self._run, self._prompts.of(task.spec), self._examples.rows[number])
        returned = await call_function(call, {}, self.host.timeout)
        is_report = isinstance(returned, Mapping) and {"output"} < returned.keys() <= _REPORT_KEYS
        report = returned if is_report else {"output": returned}
        output = read_answer({**report, "output": as_text(report["output"])})
        if not isinstance(report["output"], str):
            self._outputs[number, split_thinking(output.text)[1]].append(report["output"])
        if trace := report.get("trace"):
            steps = [{**step, "part": self._prompts.parts.get(step["part"], step["part"])} for step in trace]
            output = replace(output, metadata={**output.metadata, "trace": steps})
        return output


@dataclass(frozen=True)
class ExampleMetric(Metric):
    """A metric whose `example`, `expected` and `output` are the caller's objects rather than their text."""

    examples: Examples = field(kw_only=True, compare=False)
    outputs: Outputs = field(kw_only=True, compare=False)
    is_adapted: bool = field(kw_only=True)
    """Whether it was written for another library. Its adapter then reads the texts, and the example as a record."""

    @classmethod
    def around(cls, given: Any, examples: Examples, outputs: Outputs) -> ExampleMetric:
        try:
            metric = Metric.of(given)
        except ValueError as error:
            raise BadInput(f"metric {error}") from None
        return cls(**vars(metric), examples=examples, outputs=outputs, is_adapted=metric.function is not given)

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        number, text = arguments["example"]["id"], arguments["output"]
        row, waiting = self.examples.rows[number], self.outputs.get((number, text))
        output = waiting.popleft() if waiting else text
        own = {"example": row, "expected": self.examples.expected(row), "output": output}
        if self.is_adapted:
            own = {"example": Record({**arguments["example"], **row})}
        return partial(copy_context().run, super().bind({**arguments, **own}))
