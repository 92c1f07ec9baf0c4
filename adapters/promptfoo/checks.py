"""Running one of promptfoo's assertions on an output."""

import ast
import textwrap
from collections.abc import Mapping
from typing import Any

from nightforge.adapters.promptfoo.engine import CodeFailed, CodeRunner
from nightforge.cases import Case
from nightforge.grading.promptfoo import SCRIPTS, Outcome, PromptfooCheck
from nightforge.results import Run
from nightforge.spec.promptfoo_templates import FILE, SETTINGS, as_text, parsed

REGEX_SECONDS = 10


async def prepared(engine: CodeRunner, check: PromptfooCheck, case: Case, run: Run) -> tuple[Any, Any, dict[str, Any]]:
    """The output after its transforms, the check's rendered value, and the `context` that code is given."""
    variables = {name: value for name, value in case.variables.items() if name not in ("_earlier", *SETTINGS.values())}
    variables |= run.metadata.get("vars", {}) if "prompt" in run.metadata else {}
    output = parsed(run.output or "") if run.metadata.get("structured") else run.output
    metadata = run.metadata.get("provider", {})
    context = {
        "prompt": run.metadata.get("prompt", case.prompt),
        "vars": variables,
        "test": {**case.promptfoo_test, "vars": variables},
        "config": check.config,
        "metadata": metadata,
        "providerResponse": {"output": output, "metadata": metadata, "cost": run.cost_usd},
    }
    for code in check.transforms:
        output = await engine.transform(code, output, context)
    return output, await _value(engine, check, output, context), context


async def outcome_of(engine: CodeRunner, check: PromptfooCheck, case: Case, run: Run) -> Outcome:
    """Raises CodeFailed when the check's code raises, which fails it even if it is negated."""
    output, value, context = await prepared(engine, check, case, run)
    try:
        if check.kind == "regex":
            given = {"pattern": value, "text": as_text(output)}
            return check.verdict(await engine.javascript("new RegExp(pattern).test(text)", given, REGEX_SECONDS))
        if check.kind not in SCRIPTS:
            return check.decide(as_text(output), value)
        if check.value.startswith(FILE):
            return check.read(value)
        if check.kind == "javascript":
            return check.read(await engine.javascript(value.rstrip(), {"output": output, "context": context}))
        return check.read(await engine.python_function(_as_function(value), output, context))
    except ValueError as error:
        raise CodeFailed(f"the check {error}") from None


async def _value(engine: CodeRunner, check: PromptfooCheck, output: Any, context: Mapping[str, Any]) -> Any:
    if isinstance(check.value, str) and check.value.startswith(FILE):
        return await engine.call(check.value, "get_assert", output, context)
    return check.value if isinstance(check.value, dict) else await engine.render_all(check.value, context["vars"])


def _as_function(code: str) -> str:
    """One line that is an expression is returned. Anything else has its own `return`."""
    body = code.rstrip()
    try:
        if "\n" not in body:
            ast.parse(body.strip(), mode="eval")
            body = f"return {body}"
    except SyntaxError:
        pass
    return f"def main(output, context):\n{textwrap.indent(body, '    ')}"
