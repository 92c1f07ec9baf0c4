"""`nightforge.optimize`: a night on prompts, examples and a metric that are Python objects."""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from nightforge.errors import BadInput, Interrupted, Unfinished
from nightforge.importers.draft import Choices
from nightforge.optimizer.conclusion import conclude, reworded
from nightforge.optimizer.examples import Example, Examples
from nightforge.optimizer.functions import ExampleMetric, Outputs, RunFunction
from nightforge.optimizer.prompts import Prompts
from nightforge.optimizer.proposer import FunctionProposer, OwnProposer
from nightforge.optimizer.result import OptimizeResult
from nightforge.optimizer.scratch import NewProposer, scratch_night
from nightforge.optimizer.waiting import wait_for
from nightforge.results import NightResult
from nightforge.settings import NightSettings

CALLS_PER_DOLLAR, LEAST_CALLS = 500, 300
"""The default of `max_calls` with `run`, whose calls may have no known cost."""


def optimize[P: (str, dict[str, str])](
    prompts: P,
    examples: Iterable[Example],
    metric: Any,
    *,
    run: Callable[..., Any] | None = None,
    model: str | None = None,
    proposer: str | Callable[[dict[str, Any]], Any] | OwnProposer | None = None,
    objective: str | Callable[..., Any] | None = None,
    held_out: float | Iterable[Example] = Choices.share,
    input_key: str | None = None,
    expected_key: str | None = None,
    models: Mapping[str, Mapping[str, Any]] | None = None,
    progress: bool = True,
    **options: Any,
) -> OptimizeResult[P]:
    """Improve one prompt or a dict of them, and measure the gain on examples that the search never saw.

    Args:
        prompts: A string, or strings by name. The result's `prompts` has the same form.
        examples: Dicts with any keys.
        metric: Scores an output from 0 to 1. It gets those of `output`, `expected` and `example` that it names.
        run: `run(prompts, example)` is your app, sync or async. It returns its output, or
            `{"output": ..., "cost_usd": ...}` so that `budget` covers its calls.
        model: Without `run`, the model that is sent the prompt and each input, such as "openai:gpt-5-mini".
        proposer: The model that writes edits, or a function from a briefing to an edit. Default: `model`.
        objective: What to raise in place of the mean score: "macro_f1", or a function over all results.
        held_out: The share of examples to hold out, unless some have `"held_out": True`; or a list of further ones.
        input_key: The key of each example's input, where its name does not tell.
        expected_key: The key of its right answer.
        models: Addresses and prices by model, as `models` in AGENT.md has them.
        progress: Whether to show a progress bar.
        options: Those of `nightforge run`, such as `budget` and `max_calls`. `feedback` defaults to "traces".

    After Ctrl-C it returns the best prompts so far. It does so after an error too, if an edit had been kept.
    """
    try:
        given, table = Prompts(prompts), Examples(examples, held_out, input_key, expected_key)
        if not run and (not model or len(given.texts) > 1):
            raise BadInput('Give run=, a function of (prompts, example), or for one prompt model="openai:NAME".')
        outputs: Outputs = defaultdict(deque)
        check = ExampleMetric.around(metric, table, outputs)
        if table.is_unclear and not run:
            table.require_clear("the model must not be sent it")
        elif table.is_unclear and "expected" in check.parameters.values():
            table.require_clear("the metric asks for it")
        front_matter = {"agent_id": "optimize", "framework": "python" if run else "openai-sdk", "feedback": "traces"}
        if model and model.startswith("claude") and not run:
            front_matter["framework"] = "anthropic-sdk"
        settings = _settings(options | {"proposer": proposer if isinstance(proposer, str) else None}, bool(run))
        with scratch_night(
            given.files(front_matter | {"model": model, "models": models or {}}),
            table.suite(check, objective),
            settings,
            partial(RunFunction, run, given, table, outputs) if run else None,
            _proposer(proposer),
        ) as (night, publisher):
            ended: NightResult | Exception
            try:
                ended = wait_for(night, progress)
            except Interrupted as error:
                ended = error
            except Exception as error:
                if night.spec.digest == night.first.digest:
                    raise
                ended = error
                warnings.warn(f"optimize stopped early, and returns its best so far: {error}", stacklevel=2)
            return conclude(night, publisher, ended, given, table.notes)
    except (BadInput, Unfinished) as error:
        raise type(error)(reworded(str(error))) from None


def _proposer(proposer: Any) -> NewProposer | None:
    if isinstance(proposer, OwnProposer):
        return proposer.build
    if proposer is not None and not isinstance(proposer, str) and not callable(proposer):
        raise BadInput(f"proposer must be a model's name or a function, got {type(proposer).__name__}")
    return partial(FunctionProposer, proposer) if callable(proposer) else None


def _settings(options: dict[str, Any], has_run: bool) -> NightSettings:
    known = [setting.name for setting in fields(NightSettings)]
    for name in options.keys() - set(known):
        meant = get_close_matches(name, known, 1)
        hint = f"Did you mean {meant[0]}?" if meant else f"Those of a night are: {', '.join(known)}"
        raise BadInput(f"optimize has no option {name}. {hint}")
    settings = NightSettings(**options)
    if has_run and settings.max_calls is None:
        return replace(settings, max_calls=max(LEAST_CALLS, int(CALLS_PER_DOLLAR * settings.budget)))
    return settings
