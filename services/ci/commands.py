"""The `ci` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightforge.cli.console import Agent, Json, answer, options_of, project_here, show
from nightforge.errors import BadInput, Unfinished
from nightforge.settings import EvalSettings

if TYPE_CHECKING:
    from nightforge.services.ci.night import CiNight

app, ci = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(ci, name="ci", help="Run nights and check pull requests on a CI runner.")
Agents = Annotated[str | None, typer.Option("--agent", help="A folder or an agent id. Default: all of the project.")]
Details = Annotated[
    bool, typer.Option("--details", envvar="NIGHTFORGE_DETAILS", help="Show training cases' prompts and outputs.")
]
MARKER, COMMENT = "<!-- nightforge check -->", "ci/comment"


@ci.command()
def init(
    agent: Agents = None,
    action: Annotated[
        str | None,
        typer.Option(help="Nightforge on GitHub, as OWNER/REPOSITORY@REF. Default: as installed."),
    ] = None,
    cron: Annotated[str, typer.Option(help="When a night starts, in five cron fields and UTC.")] = "17 1 * * *",
    budget: Annotated[
        float, typer.Option(min=0.01, max=1e6, help="Cap in US dollars for a night, and for a check.")
    ] = 5.0,
    as_json: Json = False,
) -> None:
    """Write two GitHub workflows: a night that opens a pull request, and a check that comments on pull requests."""
    from nightforge.files import shown
    from nightforge.services.ci import workflows
    from nightforge.stores.project import find_agent
    from nightforge.stores.repo import Repo

    action, project = action or workflows.installed_action(), Repo(project_here()).project
    paths, secrets = workflows.write_workflows(project, _folders(agent) or [find_agent(None)], action, cron, budget)
    steps = [
        *[f"In both, replace {action} with your copy of Nightforge on GitHub."] * (action == workflows.UNKNOWN_ACTION),
        *[f"Add these secrets to the repository: {', '.join(secrets)}"] * bool(secrets),
        "Under Settings, Actions, General, allow GitHub Actions to create pull requests.",
        "Commit both files, and push.",
    ]
    wrote = f"Wrote {' and '.join(map(shown, paths))}. Next:"
    answer(as_json, {"files": paths, "secrets": secrets, "action": action}, wrote, *(f"- {step}" for step in steps))


@ci.command()
def prepare(agent: Agent = None) -> None:
    """Before a night: fetch earlier nights' records, and the edits that wait for review."""
    show(*_night(agent).prepare())


@ci.command()
def publish(agent: Agent = None, details: Details = False) -> None:
    """After a night with --review: push its records and branches, and open or update its pull request."""
    show(*_night(agent).publish(details))


@ci.command()
@options_of(EvalSettings, without=("dask",))
def check(
    base: Annotated[str, typer.Option(help="The branch that the pull request goes into, such as origin/main.")],
    agent: Agents = None,
    details: Details = False,
    **options: Any,
) -> None:
    """Do `compare --fail-if-worse` for each spec that differs from the base's, and print the result as Markdown."""
    from nightforge.services.ci.check import check as run_check
    from nightforge.services.ci.github import add_to_summary
    from nightforge.stores.working import WorkingState

    project = project_here()
    found = run_check(project, _folders(agent), base, EvalSettings(**options))
    text, contenders = found.comment(details), [c for one in found.comparisons for c in one.contenders]
    WorkingState(project).put(COMMENT, {"body": text, "create": bool(found.comparisons or found.error)})
    add_to_summary(text)
    show(text)
    if found.error:
        raise found.error
    if any(contender.errors for contender in contenders):
        raise Unfinished("Some runs could not be made or graded. Run the check again, or raise its --budget.")
    raise typer.Exit(int(any(contender.worse for contender in contenders)))


@ci.command()
def comment() -> None:
    """Put the result of `ci check` in the pull request's one comment from Nightforge."""
    from nightforge.services.ci.github import GitHub
    from nightforge.stores.working import WorkingState

    if not (checked := WorkingState(project_here()).get(COMMENT)):
        raise BadInput("Nothing was checked in this clone. First run: nightforge ci check --base origin/main")
    GitHub().keep_comment(MARKER, **checked)


def _folders(agent: str | None) -> list[Path]:
    from nightforge.stores.project import agent_folders, find_agent

    return [find_agent(agent)] if agent else agent_folders(project_here().root)


def _night(agent: str | None) -> CiNight:
    from nightforge.services.ci.night import CiNight
    from nightforge.stores.project import find_agent

    return CiNight(find_agent(agent))
