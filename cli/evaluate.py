"""The commands `test`, `eval`, `compare` and `judge`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightforge.cli.console import Agent, Json, answer, flows, options_of, tell
from nightforge.settings import CallSettings, EvalSettings, JudgeSettings
from nightforge.text import clipped, count, one_line

if TYPE_CHECKING:
    from nightforge.results import Evaluation
    from nightforge.scoring.evaluation import Evaluator

app = typer.Typer()
MOST_FAILURES = 20


@app.command()
@options_of(CallSettings, without=("concurrency", "judge", "judge_each", "dask"))
def test(
    agent: Agent = None,
    text: Annotated[str | None, typer.Option(help="The prompt. Default: the first training case's.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Send the agent one prompt and print its answer."""
    import asyncio

    from nightforge.scoring.agent import LoadedAgent
    from nightforge.scoring.evaluation import try_once

    loaded = LoadedAgent(agent, CallSettings(**options))
    tell(*loaded.warnings)
    run = asyncio.run(try_once(loaded, text))
    answer(as_json, run.model_dump(include={"output", "cost_usd", "seconds", "tool_calls"}), run.output or "")


@app.command("eval")
@options_of(EvalSettings)
def evaluate(
    agent: Agent = None,
    as_json: Json = False,
    fail_under: Annotated[float | None, typer.Option(min=0, max=100, help="Exit with 1 below this score.")] = None,
    junit: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a JUnit XML file.")] = None,
    **options: Any,
) -> None:
    """Score the agent on its evals."""
    import asyncio

    from nightforge.report import confusion, wording
    from nightforge.scoring.evaluation import Evaluator

    evaluator = Evaluator(agent, EvalSettings(**options))
    tell(*evaluator.agent.warnings)
    if options["dask"]:
        result = flows().evaluate_agent(str(evaluator.agent.folder), **options)
    else:
        result = asyncio.run(_with_status(evaluator) if sys.stderr.isatty() else evaluator.evaluate())
    table = confusion.lines(result.confusion) if result.confusion else []
    answer(as_json, result, *([] if as_json else _failures(evaluator, result)), *table, wording.score_line(result))
    if junit:
        from nightforge.report.junit import render

        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(render(result, evaluator.cases))
    if result.errors:
        problem = next(run.problem for run in result.cases if run.status == "ungraded")
        tell(
            f"{result.errors} of {len(result.cases)} runs are ungraded, and left out of the score. The first: {problem}"
        )
        raise typer.Exit(3)
    if fail_under is not None and (result.score or 0) < fail_under - 1e-9:
        tell(f"The score is under {fail_under:g}.")
        raise typer.Exit(1)


@app.command()
@options_of(EvalSettings, without=("dask",))
def compare(
    agent: Agent = None,
    models: Annotated[list[str] | None, typer.Option(help="Models, separated by commas.")] = None,
    commits: Annotated[list[str] | None, typer.Option(help="Commits or branches, separated by commas.")] = None,
    prompts: Annotated[
        list[str] | None, typer.Option(help="Prompts of the agent's promptfoo project, separated by commas.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="Where to write the plot, an SVG.")] = None,
    fail_if_worse: Annotated[
        bool,
        typer.Option("--fail-if-worse", help="Exit with 1 if one is worse beyond noise, or breaks a guard."),
    ] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score the spec on several models or prompts, or at several commits, against the first."""
    import asyncio

    from nightforge.files import shown
    from nightforge.report import comparison
    from nightforge.scoring import compare as comparing
    from nightforge.stores.project import locate

    def names(written: list[str] | None) -> list[str]:
        return [name.strip() for part in written or () for name in part.split(",") if name.strip()]

    result = asyncio.run(
        comparing.compare(agent, names(models), names(commits), EvalSettings(**options), names(prompts), fail_if_worse)
    )
    path = plot.resolve() if plot else locate(agent)[1].state("reports") / f"{result.agent_id}-comparison.svg"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(comparison.plot(result), "utf-8")
    answer(as_json, result.model_dump() | {"plot": path}, *comparison.lines(result))
    tell(f"As a plot: {shown(path)}")
    if errors := sum(contender.errors for contender in result.contenders):
        tell(f"{errors} runs are ungraded or were not made. None of them counts toward a gain.")
        raise typer.Exit(3)
    if fail_if_worse and (worse := [contender.name for contender in result.contenders if contender.worse]):
        tell(f"Worse than {result.contenders[0].name}: {', '.join(worse)}")
        raise typer.Exit(1)


@app.command()
@options_of(JudgeSettings, without=("dask",))
def judge(
    agent: Agent = None,
    as_json: Json = False,
    fail_under: Annotated[float | None, typer.Option(min=0, max=100, help="Exit with 1 below this agreement.")] = None,
    **options: Any,
) -> None:
    """Check the judge against your labels, and find assertions that are vague or flip."""
    import asyncio

    from nightforge.scoring.agent import LoadedAgent
    from nightforge.scoring.judge_check import check_judge

    settings = JudgeSettings(**options)
    check = asyncio.run(check_judge(LoadedAgent(agent, settings), settings))
    answer(as_json, check, *check.lines())
    if fail_under is not None and (check.agreement or 0) < fail_under:
        raise typer.Exit(1)


async def _with_status(evaluator: Evaluator) -> Evaluation:
    import asyncio

    from rich.console import Console

    work = asyncio.create_task(evaluator.evaluate())
    with Console(stderr=True).status("evaluating") as spinner:
        while (await asyncio.wait([work], timeout=0.2))[1]:
            spinner.update(f"evaluating {len(evaluator.cases)} cases | {evaluator.meter.calls} calls")
    return work.result()


def _failures(evaluator: Evaluator, result: Evaluation) -> Iterator[str]:
    """The runs that scored least, each with what was expected of it and what it answered."""
    from nightforge.report.wording import shortfall

    assertions = {assertion.id: assertion for case in evaluator.cases for assertion in case.assertions}
    failed = [(run, verdicts) for run in result.cases if (verdicts := [v for v in run.assertions if v.passed is False])]
    for run, verdicts in sorted(failed, key=lambda pair: min(v.score or 0 for v in pair[1]))[:MOST_FAILURES]:
        for verdict in verdicts:
            yield f"FAIL case {run.id}: {shortfall(assertions[verdict.id].statement, verdict, run.error, 300)}"
        output = one_line(clipped(run.output or "", 400), 400) or "(empty)"
        yield f"  No output: {one_line(run.error, 400)}" if run.error else f"  Output: {output}"
    if len(failed) > MOST_FAILURES:
        yield f"... and {count(len(failed) - MOST_FAILURES, 'more failing run')}; --json has them all."
