"""The commands `history`, `diff`, `report`, `revert`, `approve` and `reject`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightforge.cli.console import Agent, Json, answer, tell
from nightforge.text import count, dollars

if TYPE_CHECKING:
    from nightforge.stores.history import History

app = typer.Typer()
MERGED = "Nothing waited: the branch had been merged, and is now deleted."
Number = Annotated[int | None, typer.Option("--iteration", help="An iteration's number, as in the history.")]
Unproven = Annotated[bool, typer.Option("--unproven", help="Act on the branch of unproven edits.")]


def _open(agent: str | None) -> tuple[Path, str, History]:
    from nightforge.stores.project import locate
    from nightforge.stores.recovery import read_history

    folder, project, agent_id = locate(agent)
    return folder, agent_id, read_history(project, agent_id)


@app.command()
def history(agent: Agent = None, as_json: Json = False) -> None:
    """List every iteration, oldest first."""
    from nightforge.report.wording import FATES, step_line
    from nightforge.spec.document import Spec
    from nightforge.stores.eval_log import log_path
    from nightforge.stores.records_branch import BRANCH
    from nightforge.stores.standing import standing

    folder, agent_id, store = _open(agent)
    found = standing(store, Spec.load(folder))
    steps = list(map(found.up_to_date, store.iterations(agent_id)))
    fates = FATES | {"review": "waits for review", "elsewhere": "on another branch"}
    notes = {s.iteration: fates.get(s.fate or found.edits.get(s.iteration)) for s in steps}
    lines = [
        " | ".join(filter(None, [step_line(step), dollars(step.cost_usd), notes[step.iteration]])) for step in steps
    ]
    answer(as_json, steps, *lines or [f"{agent_id} has no iterations yet. Start a night: nightforge run"])
    if not steps and log_path(folder).exists():
        tell(f"If it had nights in another clone, push the branch {BRANCH} from there, and fetch it here.")


@app.command()
def diff(agent: Agent = None, iteration: Number = None, as_json: Json = False) -> None:
    """Show what the last night with commits changed, or one iteration's edit, kept or not."""
    from nightforge.stores.changes import last_change

    folder, agent_id, store = _open(agent)
    commits, text = last_change(folder, store, iteration)
    answer(as_json, {"agent_id": agent_id, "commits": commits, "diff": text}, text.rstrip("\n") or "No change.")


@app.command()
def report(
    agent: Agent = None,
    night: Annotated[str | None, typer.Option(help="A night's id. Default: the last.")] = None,
    html: Annotated[Path | None, typer.Option(dir_okay=False, help="Where to write the HTML file.")] = None,
    as_json: Json = False,
) -> None:
    """Print a night's report as Markdown, and write it as one HTML file."""
    from nightforge.files import shown
    from nightforge.report import html as page
    from nightforge.report import markdown
    from nightforge.report.verdict import verdict
    from nightforge.spec.document import Spec
    from nightforge.stores.reports import load_report

    folder, agent_id, store = _open(agent)
    loaded = load_report(store, Spec.load(folder), night)
    path = html.resolve() if html else store.project.state("reports") / f"{agent_id}-{loaded.night.night_id}.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page.render(loaded), "utf-8")
    details: dict[str, object] = {
        "steps": loaded.iterations,
        "bill": loaded.bill,
        "html": path,
        "samples": loaded.samples,
    }
    details |= {"verdict": verdict(loaded.night, loaded.states.values()), "later_night": loaded.later_night or None}
    answer(as_json, loaded.night.model_dump() | details, markdown.render(loaded).rstrip())
    tell(f"As a page: {shown(path)}")


@app.command()
def revert(agent: Agent = None, iteration: Number = None, as_json: Json = False) -> None:
    """Undo the last accepted edit, or one iteration's, in a new commit."""
    from nightforge.stores import changes

    folder, agent_id, _ = _open(agent)
    edit, commit = changes.revert(folder, iteration)
    document = {"agent_id": agent_id, "iteration": edit.iteration, "reverted": edit.commit, "commit": commit}
    answer(as_json, document, f"Reverted iteration {edit.iteration} ({edit.commit[:7]}) in commit {commit[:7]}.")


@app.command()
def approve(agent: Agent = None, unproven: Unproven = False, as_json: Json = False) -> None:
    """Bring the commits that wait for review into the current branch."""
    from nightforge.stores import changes

    folder, agent_id, _ = _open(agent)
    commits = changes.approve(folder, unproven)
    said = f"Approved {count(len(commits), 'commit')}." if commits else MERGED
    answer(as_json, {"agent_id": agent_id, "commits": commits}, said)


@app.command()
def reject(agent: Agent = None, unproven: Unproven = False, as_json: Json = False) -> None:
    """Drop the commits that wait for review."""
    from nightforge.stores import changes

    folder, agent_id, _ = _open(agent)
    commits = changes.reject(folder, unproven)
    said = f"Rejected {count(len(commits), 'commit')}." if commits else f"{MERGED} To undo an edit: nightforge revert"
    answer(as_json, {"agent_id": agent_id, "commits": commits}, said)
