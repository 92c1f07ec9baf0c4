"""The drafting that `init` does, and how `init` and `suggest` report a draft."""

import asyncio
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import typer

from nightforge.adapters.providers.shutdowns import shutdown_date
from nightforge.adapters.providers.target import keyed_provider
from nightforge.cli.console import answer, tell
from nightforge.cli.init_parts import Origins
from nightforge.cli.scaffold import SPEC, NewAgent, adopt
from nightforge.drafting.drafter import DraftResult
from nightforge.drafting.from_traces import draft_from_traces
from nightforge.drafting.masking import Masker
from nightforge.drafting.new_cases import draft_from_prompt
from nightforge.environment import Environment, scrub
from nightforge.errors import BadInput, NightforgeError
from nightforge.files import shown
from nightforge.importers.binding import system_of
from nightforge.importers.draft import Choices, Draft, Prompt
from nightforge.importers.traces.export import Export, read_export
from nightforge.money.prices import listed
from nightforge.scoring.agent import LoadedAgent
from nightforge.settings import SuggestSettings
from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.text import count, dollars, one_line

LISTED = 20


def init_with_draft(
    folder: Path,
    origins: Origins,
    traces: Sequence[Path],
    scores: Sequence[str],
    settings: SuggestSettings,
    as_json: bool,
) -> None:
    """Commits the agent if it is new, and drafts its cases from the traces, or else from its prompt."""
    folder = folder.resolve()
    existing = Spec.load(folder) if (folder / SPEC).is_file() and not origins.locations else None
    if not (existing or origins.locations or traces):
        raise BadInput("--draft needs a prompt to draft cases for. Give --from PROMPT_FILE.")
    export = read_export(traces, scores, existing.system if existing else _own_prompt(origins)) if traces else None
    if existing:
        made = NewAgent(existing.agent_id, folder, existing.model or "", existing.source_path)
    else:
        environment = Environment.load(Project.around(folder).root)
        if not (settings.proposer or keyed_provider(environment)):
            raise BadInput("A model drafts the cases. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name a --proposer.")
        made = adopt(folder, origins, None, Choices(), _found(export, folder, bool(origins.locations), environment))
    if export:
        made.notes[:0], made.left_out = export.notes, export.left_out
    lines = [] if existing else made.lines()
    try:
        agent = LoadedAgent(folder, settings)
        work = draft_from_traces(agent, settings, export.sample) if export else draft_from_prompt(agent, settings)
        result = asyncio.run(work)
    except NightforgeError:
        if not existing:
            tell(*lines, "No case was drafted. Mend the following, then run the command again without --from.")
        raise
    counts = {"traces": export.traces, "bad": export.bad, "good": export.good} if export else {}
    document = asdict(made) | counts | dict(result) | {"notes": made.notes + result.notes}
    report(result, folder, as_json, document, lines + made.remarks() * bool(existing))


def report(result: DraftResult, folder: Path, as_json: bool, document: object, first: Sequence[str] = ()) -> None:
    """Exits with 3 if a call gave no draft."""
    source = f" from {count(result.episodes, 'badly rated episode')}" if result.episodes else ""
    held_out = f", {result.held_out} held out" if result.held_out else ""
    cost = f"{count(result.calls, 'call')}, cost {dollars(result.cost_usd)}"
    lines = [*first, f"Drafted {count(result.drafted, 'case')}{source}{held_out}; {cost}.", *result.notes]
    lines += [one_line(f"{case.id} | {case.category} | {case.prompt}", 160) for case in result.waiting[:LISTED]]
    if result.waiting:
        lines += [f"... and {len(result.waiting) - LISTED} more."] * (len(result.waiting) > LISTED)
        lines += [
            f"A model wrote these, and none counts yet. Read {shown(folder / 'evals/suggested.json')}, or the "
            "dashboard's Drafts page.",
            f"Accept some by id, or all: nightforge suggest --agent {shlex.quote(shown(folder))} --accept all",
        ]
    answer(as_json, document, *lines)
    if result.problems:
        tell(f"{count(len(result.problems), 'call')} gave no draft. The first: {result.problems[0]}")
        raise typer.Exit(3)


def _own_prompt(origins: Origins) -> str | None:
    return system_of(origins.prompt("")) or None if origins.locations else None


def _found(export: Export | None, folder: Path, has_prompt: bool, environment: Environment) -> Draft:
    """The prompt and the model that the traces were made with."""
    found = Draft("the traces")
    if export and export.system and not has_prompt:
        text = scrub(export.system) if export.system_is_shared else Masker([export.system])(export.system)
        found.prompt = Prompt(folder / "prompt.txt", text.encode(errors="replace").decode() + "\n")
        found.note("The system prompt is from the traces. For edits to land in your own file, give it as --from.")
    if export and (model := export.model.rpartition("/")[2]):
        provider = "anthropic" if model.startswith("claude") else "openai"
        if (
            environment.get(f"{provider.upper()}_API_KEY")
            and listed(provider, model, None)
            and not shutdown_date(provider, model)
        ):
            found.model = provider, model
        else:
            found.note(f"The traces' model {one_line(model, 80)} is not used. To test on it, set `model` in {SPEC}.")
    return found
