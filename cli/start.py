"""The commands `demo`, `init` and `fork`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nightforge.cli.console import Agent, Json, answer, options_of, tell
from nightforge.cli.night import run_night
from nightforge.settings import SuggestSettings

app = typer.Typer()
DEMO_FOLDER = Path("nightforge-demo")
DRAFTING = ("cases", "proposer", "proposer_effort", "budget")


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
@options_of(SuggestSettings, without=[name for name in SuggestSettings.__dataclass_fields__ if name not in DRAFTING])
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
    traces: Annotated[
        list[Path] | None,
        typer.Option(help="A trace export or chat log, or a folder of them, to draft cases from. May be repeated."),
    ] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(help="The traces' score that rates an answer; NAME:low if less is better. May be repeated."),
    ] = None,
    draft: Annotated[bool, typer.Option("--draft", help="Draft cases from the prompt alone.")] = False,
    example: Annotated[
        Literal["support", "handbook"], typer.Option(help="support, or handbook: a local model with references/.")
    ] = "support",
    pack: Annotated[
        str | None,
        typer.Option(
            help="A pack's git URL or path, with #NAME@COMMIT if need be; its name in --index; or a starter: "
            "support, extraction, classification, retrieval or tool-use."
        ),
    ] = None,
    index: Annotated[str | None, typer.Option(help="The git repository that lists the pack by name.")] = None,
    key: Annotated[str | None, typer.Option(help="The public key that has to have signed the pack.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Agree to the pack's code and addresses unasked.")] = False,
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
    which_prompt: Annotated[
        str | None, typer.Option("--prompt", help="Which prompt of a promptfoo config, by number or label.")
    ] = None,
    provider: Annotated[
        str | None, typer.Option(help="Which provider of a promptfoo config, by number, label or id.")
    ] = None,
    hold_out: Annotated[
        float | None,
        typer.Option(
            min=0, max=0.9, help="The share of cases to hold out. Default: 0.25, and a third or more of a draft."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed for drawing the held-out cases.")] = 0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Start an agent in a folder, from your own prompt, evals or traces or from an example, and commit it."""
    from nightforge.cli.init_parts import Origins
    from nightforge.cli.scaffold import NewAgent, adopt, scaffold
    from nightforge.files import shown
    from nightforge.importers.draft import Choices
    from nightforge.importers.traces.formats import holds_traces

    share = Choices.share if hold_out is None else hold_out
    choices = Choices(tuple(input_column or ()), label_column, sheet, share, seed, task, which_prompt, provider)
    if not choices.share >= 0:
        raise typer.BadParameter("--hold-out must be a number.")
    if (prompt or function or command or evals or traces or draft) if pack is not None else (index or key or yes):
        raise typer.BadParameter("--index, --key and --yes need --pack, which takes no other prompt or cases.")
    origins = Origins.read(prompt or (), function, command)
    if evals and not (label_column or task or traces) and holds_traces(evals):
        tell(
            f"{shown(evals)} has an agent's own answers, so it is read as --traces. "
            "If they are all right, name their column with --label-column."
        )
        traces, evals = [evals], None
    if traces or draft:
        from nightforge.cli.drafts import init_with_draft

        if evals or input_column or label_column or sheet or task or (traces and draft):
            raise typer.BadParameter("Give one of --traces, --draft and --evals. Run init again for another.")
        settings = SuggestSettings(hold_out=hold_out, seed=seed, **options)
        return init_with_draft(folder, origins, traces or (), score or (), settings, as_json)
    if score or SuggestSettings(**options) != SuggestSettings():
        raise typer.BadParameter("--score, --cases, --proposer and --budget need --traces or --draft.")
    if choices != Choices() and not evals:
        raise typer.BadParameter("The options for columns, task, sheet and held-out cases need --evals.")
    if pack is not None:
        from nightforge.services.packs.install import install

        made: NewAgent = install(folder, pack, index, key, yes)
    else:
        made = adopt(folder, origins, evals, choices) if prompt or evals else scaffold(folder, example)
    where, lines = shlex.quote(shown(made.folder)), made.lines()
    if made.cases:
        lines += [f"Score it: nightforge eval --agent {where}", f"Improve it: nightforge run --agent {where}"]
    return answer(as_json, made, *lines)


@app.command()
def fork(folder: Annotated[Path, typer.Argument(metavar="DIR")], agent: Agent = None, as_json: Json = False) -> None:
    """Start an agent from another's spec, evals and references, and commit it."""
    from nightforge.cli.fork import fork as make
    from nightforge.files import shown

    made = make(agent, folder)
    answer(as_json, made, f"Committed {made.agent_id} in {shown(made.folder)}/.", *made.notes)
