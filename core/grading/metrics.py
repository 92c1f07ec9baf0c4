"""`python` assertions: the owner's own metric, what it is given, and how its result is read."""

import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as short_repr
from types import ModuleType
from typing import Any, SupportsFloat

from nightforge.grading.conventions import adapted, mean_of_named
from nightforge.grading.records import MissingField
from nightforge.user_code import import_user_module

ARGUMENTS = ("output", "expected", "prompt", "vars", "example", "tool_calls", "context", "input")
FORMS = "a bool, a number from 0 to 1, (score, feedback), or a dict or object with `pass`, `score` and `reason`"
_LOOKUPS = {"search", "match", "fullmatch", "get"}


@dataclass(frozen=True)
class Metric:
    """An expression or a function that scores an output."""

    source: str
    function: Callable[..., Any]
    parameters: Mapping[str, str]
    """For each of the function's parameters, which of ARGUMENTS it gets."""
    threshold: float | None
    looks_up: bool
    """Whether it uses `re.search`, `dict.get` or their like, whose None means "no"."""

    @classmethod
    def load(cls, source: str, folder: Path, threshold: float | None) -> Metric:
        """From an expression, or `file.py:function` beside the suite. Raises ValueError when it cannot be called."""
        try:
            if written := named_function(source, folder):
                function = adapted(written)
                names = getattr(getattr(function, "__code__", None), "co_names", ())
            else:
                code = compile(source.strip(), "<assertion>", "eval")
                names = code.co_names

                def function(**given: Any) -> Any:
                    return eval(code, {"json": json, "math": math, "re": re, **given})

            signature = inspect.signature(function)
        except Exception as error:
            raise ValueError(f"has code that does not load: {error!r}") from None
        return cls(source, function, _parameters(signature), threshold, not _LOOKUPS.isdisjoint(names))

    @classmethod
    def of(cls, given: Any) -> Metric:
        """From a Python object. Raises ValueError when it cannot be called."""
        try:
            signature = inspect.signature(function := adapted(given))
        except TypeError as error:
            raise ValueError(f"cannot be called: {error}") from None
        names = getattr(getattr(function, "__code__", None), "co_names", ())
        source = getattr(given, "__name__", type(given).__name__)
        return cls(source, function, _parameters(signature), None, not _LOOKUPS.isdisjoint(names))

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """The call to make. The first parameter goes by position, since it may be positional-only."""
        given = {name: arguments[meant] for name, meant in self.parameters.items()}
        first = [given.pop("")] if "" in given else []
        return lambda: self.function(*first, **given)

    def read(self, result: Any) -> tuple[float, str]:
        """The score from 0 to 1 and the feedback in a result. Raises ValueError for a value of no known form."""
        passed, score, feedback = None, result, None
        if isinstance(result, re.Match) or (result is None and self.looks_up):
            score = bool(result)
        elif isinstance(result, tuple | list) and len(result) == 2 and not hasattr(result, "score"):
            score, feedback = result
        elif isinstance(result, Mapping) and any(hasattr(value, "reason") for value in result.values()):
            score, feedback = mean_of_named(result) or (None, None)
        elif (fields := _fields(result)).keys() & {"pass", "score"}:
            passed, score = fields.get("pass"), fields.get("score", fields.get("pass"))
            feedback = fields.get("reason") or fields.get("feedback") or _rationale(result)
        number = float(score) if isinstance(score, SupportsFloat) and not getattr(score, "shape", ()) else math.nan
        if not 0 <= number <= 1 or passed not in (None, True, False):
            raise ValueError(f"returned {short_repr(result)}. It must return {FORMS}")
        if self.threshold is not None:
            number = float(number >= self.threshold and passed is not False)
        elif passed is not None and number in (0, 1):
            number = float(passed)
        return number, "" if feedback is None else str(feedback)


def named_function(source: str, folder: Path) -> Any:
    """What `file.py:name` names, beside the suite or the spec. None for a text of any other form."""
    named = re.fullmatch(r"(.+\.py):(\w+)", source)
    return named and getattr(import_user_module(named[1], [folder, folder.parent]), named[2])


def cannot_run(error: Exception, output: str) -> bool:
    """Whether an exception shows a fault in the metric itself, which no other output would avoid."""
    if isinstance(error, MissingField):
        return True
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ModuleType) or error.obj is output
    return type(error) is NameError or isinstance(error, ImportError | FileNotFoundError)


def _fields(result: Any) -> dict[str, Any]:
    names = {"pass": "pass", "pass_": "pass", "passed": "pass", "score": "score"}
    names |= {"reason": "reason", "feedback": "feedback"}
    names |= {"value": "score"} if hasattr(result, "reason") and not hasattr(result, "score") else {}
    read: Callable[[str], Any] = result.get if isinstance(result, Mapping) else lambda name: getattr(result, name, None)
    return {meant: value for name, meant in names.items() if (value := read(name)) is not None}


def _rationale(result: Any) -> Any:
    """Where the model-graded scorers of autoevals give their reason."""
    metadata = getattr(result, "metadata", None)
    return metadata.get("rationale") if isinstance(metadata, Mapping) else None


def _parameters(signature: inspect.Signature) -> dict[str, str]:
    """A first parameter that is not named after an argument is the output, and stands under the name ""."""
    wanted: dict[str, str] = {}
    names_output = "output" in signature.parameters or next(iter(signature.parameters), "") != "input"
    for place, parameter in enumerate(signature.parameters.values()):
        name, kind = parameter.name, parameter.kind
        if kind is parameter.VAR_KEYWORD:
            wanted |= {name: name for name in ARGUMENTS if name not in wanted.values()}
        elif name in ARGUMENTS and kind is not parameter.POSITIONAL_ONLY and (name != "input" or names_output):
            wanted[name] = name
        elif place == 0 and kind is not parameter.KEYWORD_ONLY and "output" not in [*signature.parameters][1:]:
            wanted[""] = "output"
        elif parameter.default is parameter.empty and kind is not parameter.VAR_POSITIONAL:
            raise ValueError(f"has a function that needs `{name}`. Its parameters may be: {', '.join(ARGUMENTS)}")
    if not wanted:
        raise ValueError("has a function without parameters. Give it `output`")
    return wanted
