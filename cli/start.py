"""The commands `demo`, `init` and `fork`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from nightforge.cli.console import Agent, Json, answer, tell
from nightforge.cli.night import run_night

app = typer.Typer()
DEMO_FOLDER = Path("nightforge-demo")


@app.command()
def demo(
    as_json: Json = False,
    max_iterations: Annotated[int, typer.Option(help="Most edits to try.")] = 3,
    seed: Annotated[int | None, typer.Option(help="Seed for the night. Default: a new one.")] = None,
) -> None:
    """Improve an example agent with a real local model, in the new folder nightforge-demo."""
    from nightforge.cli.scaffold import scaffold_demo

    folder = scaffold_demo(DEMO_FOLDER)
    tell(f"A local model is both agent and proposer, in {DEMO_FOLDER}/. The first run downloads it (3.4 GB).")
    run_night(folder, as_json, {"max_iterations": max_iterations, "seed": seed})
    tell(f"See what changed: cd {DEMO_FOLDER} && git log -p, or: nightforge report")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    prompt: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            help="A prompt file, SKILL.md, FILE.py:NAME or FILE.yaml:a.b. Accepted edits land in it. May be repeated.",
        ),
    ] = None,
    function: Annotated[
        str | None, typer.Option(help="FILE.py:NAME of the function or graph that runs your app.")
    ] = None,
    command: Annotated[str | None, typer.Option(help="The command that runs your app, as a subprocess agent.")] = None,
    evals: Annotated[
        Path | None,
        typer.Option(help="A skill's evals.json, promptfoo tests, or a labelled CSV, JSONL, Parquet or xlsx."),
    ] = None,
    example: Annotated[
        Literal["support", "handbook"], typer.Option(help="support, or handbook: a local model with references/.")
    ] = "support",
    input_column: Annotated[
        list[str] | None, typer.Option(help="The column with the input, when that is not clear. May be repeated.")
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(help="The column with the right answer, or a field in it: a.b.")
    ] = None,
    task: Annotated[
        Literal["label", "number", "answer", "json", "text", "exact"] | None,
        typer.Option(help="What the right answers are: label, number, answer, json, text or exact. Default: detected."),
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet, by name or number.")] = None,
    hold_out: Annotated[float, typer.Option(min=0, max=0.9, help="The share of cases to hold out.")] = 0.25,
    seed: Annotated[int, typer.Option(help="Seed for drawing the held-out cases.")] = 0,
    as_json: Json = False,
) -> None:
    """Start an agent in a folder, from your own prompt and evals or from an example, and commit it."""
    from nightforge.cli.init_parts import Origins
    from nightforge.cli.scaffold import adopt, scaffold
    from nightforge.files import shown
    from nightforge.importers.draft import Choices
    from nightforge.text import count

    choices = Choices(tuple(input_column or ()), label_column, sheet, hold_out, seed, task)
    if not hold_out >= 0:
        raise typer.BadParameter("--hold-out must be a number.")
    if choices != Choices() and not evals:
        raise typer.BadParameter("The options for columns, task, sheet and held-out cases need --evals.")
    origins = Origins.read(prompt or (), function, command)
    made = adopt(folder, origins, evals, choices) if prompt or evals else scaffold(folder, example)
    where = shlex.quote(shown(made.folder))
    lines = [f"Committed {made.agent_id} in {shown(made.folder)}/{made.model and f', on the model {made.model}'}."]
    lines += [f"Accepted edits land in {shown(made.source)}."] if made.source else []
    lines += [f"Accepted edits of {name} land in {location}." for name, location in made.parts.items()]
    lines += [f"It has {count(made.cases, 'case')}, {made.held_out} held out."] if made.cases else []
    lines += [*made.notes, *(f"Left out: {what}" for what in made.left_out)]
    if made.cases:
        lines += [f"Score it: nightforge eval --agent {where}", f"Improve it: nightforge run --agent {where}"]
    answer(as_json, made, *lines)


@app.command()
def fork(folder: Annotated[Path, typer.Argument(metavar="DIR")], agent: Agent = None, as_json: Json = False) -> None:
    """Start an agent from another's spec, evals and references, and commit it."""
    from nightforge.cli.fork import fork as make
    from nightforge.files import shown

    made = make(agent, folder)
    answer(as_json, made, f"Committed {made.agent_id} in {shown(made.folder)}/.", *made.notes)
