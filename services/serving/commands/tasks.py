"""The command `tasks`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from nightforge.cli.console import Json, answer, project_here, show
from nightforge.text import dollars, one_line, printable

if TYPE_CHECKING:
    from nightforge.services.serving.storage.tasks import TaskStore

app, tasks = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(tasks, name="tasks", help="See served tasks, and decide those that wait for a person.")
Approval = Annotated[str, typer.Argument(help="The id of the approval, or of its task.")]


@contextmanager
def _tasks() -> Iterator[TaskStore]:
    from nightforge.services.serving.storage.store import open_store
    from nightforge.services.serving.storage.tasks import TaskStore

    with closing(open_store(project := project_here())) as store:
        (opened := TaskStore(project, store)).recover()
        yield opened


@tasks.command("list")
def list_(
    last: Annotated[int, typer.Option(min=1, max=10_000, help="How many to list.")] = 20, as_json: Json = False
) -> None:
    """List the latest tasks, and what waits for approval."""
    with _tasks() as store:
        latest, waiting = store.page(last)[0][::-1], store.waiting()
        latest = [task.model_copy(update={"error": store.row(task.id)["problem"] or task.error}) for task in latest]
    lines = [
        *(
            one_line(f"{t.id} | {t.agent_id} | {t.state} | {dollars(t.cost_usd)} | {t.error or t.text}", 160)
            for t in latest
        ),
        *(printable(f"Approval {w.id}: for {w.caller}, {w.agent_id} wants to {w.what}") for w in waiting),
    ]
    answer(as_json, {"tasks": latest, "waiting": waiting}, *lines or ["Nothing has been served yet."])


@tasks.command()
def allow(approval: Approval) -> None:
    """Let a waiting task do what it asked for."""
    with _tasks() as store:
        show(f"Allowed to {store.decide(approval, True).what}")


@tasks.command()
def deny(approval: Approval) -> None:
    """Refuse what a waiting task asked for."""
    with _tasks() as store:
        show(f"Not allowed to {store.decide(approval, False).what}")


@tasks.command()
def cancel(task: Annotated[str, typer.Argument(help="The task's id.")]) -> None:
    """Cancel a running task."""
    with _tasks() as store:
        store.ask_to_stop(task)
    show("It is being cancelled.")
