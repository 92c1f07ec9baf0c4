"""The commands `memory` and `suggest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightforge.cli.console import Agent, Json, answer, options_of, tell
from nightforge.errors import BadInput
from nightforge.settings import SuggestSettings
from nightforge.text import count, one_line

if TYPE_CHECKING:
    from nightforge.services.memory.api import Memory, SearchResult

app, memory = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(memory, name="memory", help="Record production tasks, and search them and references/.")
Comment = Annotated[str, typer.Option(help="Why it got that rating.")]


def _open(agent: str | None) -> Memory:
    from nightforge.services.memory.api import Memory

    return Memory(agent)


@memory.command()
def add(
    text: Annotated[str, typer.Option(help="What the agent was asked to do.")],
    agent: Agent = None,
    decision: Annotated[list[str] | None, typer.Option(help="What it decided. May be repeated.")] = None,
    outcome: Annotated[str, typer.Option(help="What came of it.")] = "",
    rating: Annotated[int | None, typer.Option(help="From 1, bad, to 5, good.")] = None,
    comment: Comment = "",
    shared: Annotated[bool, typer.Option("--shared", help="Let the project's other agents recall it.")] = False,
    key: Annotated[str | None, typer.Option(help="A name of your own. Adding it again replaces the episode.")] = None,
    as_json: Json = False,
) -> None:
    """Record an episode."""
    episode = _open(agent).add(
        text, decisions=decision or (), outcome=outcome, rating=rating, comment=comment, shared=shared, key=key
    )
    answer(as_json, episode, f"Recorded episode {episode.id}.")


@memory.command()
def rate(
    episode: Annotated[str, typer.Argument(help="Its id or key.")],
    rating: Annotated[int, typer.Argument(help="From 1, bad, to 5, good.")],
    agent: Agent = None,
    comment: Annotated[str | None, typer.Option(help="Default: the one that it has.")] = None,
    as_json: Json = False,
) -> None:
    """Rate an episode."""
    answer(as_json, _open(agent).rate(episode, rating, comment), f"Rated episode {episode}.")


@memory.command()
def search(
    text: Annotated[str, typer.Option(help="What to look for.")],
    agent: Agent = None,
    k: Annotated[
        int | None, typer.Option("--k", help="Most results. Default: 5 episodes, or the spec's retrieval_k.")
    ] = None,
    references: Annotated[bool, typer.Option("--references", help="Search references/, not the episodes.")] = False,
    as_json: Json = False,
) -> None:
    """Search by meaning and by full text together."""
    opened = _open(agent)
    found = opened.search(text, k, references=references)
    tell(*dict.fromkeys(filter(None, [*(opened.recall.warnings() if references else ()), opened.recall.notice])))
    if references and not opened.recall.retrieves:
        tell(f"There is no document in {opened.recall.references.folder}.")
    document = {
        "agent_id": opened.agent_id,
        "mode": "hybrid" if opened.recall.embedder else "full text",
        "results": found,
    }
    answer(as_json, document, *list(map(_line, found)) or ["Nothing found."])


@memory.command("list")
def list_(
    agent: Agent = None, last: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20, as_json: Json = False
) -> None:
    """List the agent's latest episodes."""
    latest = _open(agent).episodes()[-last:]
    lines = [one_line(f"{e.id} | {e.made_at:%Y-%m-%d} | rated {e.rating or '-'} | {e.task}", 160) for e in latest]
    answer(as_json, latest, *lines or ["There are no episodes."])


@memory.command()
def forget(
    episodes: Annotated[list[str] | None, typer.Argument(help="Their ids or keys.")] = None,
    agent: Agent = None,
    everything: Annotated[bool, typer.Option("--all", help="All of the agent's own episodes.")] = False,
    as_json: Json = False,
) -> None:
    """Erase episodes."""
    if bool(episodes) == everything:
        raise BadInput("Give the ids of episodes, or --all. Find an id: nightforge memory list")
    opened = _open(agent)
    gone = opened.forget(*episodes or (episode.id for episode in opened.episodes()))
    answer(as_json, {"agent_id": opened.agent_id, "forgotten": gone}, f"Forgot {count(gone, 'episode')}.")


@memory.command()
def export(folder: Annotated[Path, typer.Argument(metavar="DIR")], agent: Agent = None, as_json: Json = False) -> None:
    """Write the agent's episodes as a folder of Markdown notes."""
    notes = _open(agent).export(folder)
    answer(as_json, {"notes": notes}, f"Wrote {count(len(notes), 'note')} in {folder}.")


@memory.command()
def rebuild(agent: Agent = None, as_json: Json = False) -> None:
    """Make the search indexes anew, from the history and references/."""
    episodes, passages = _open(agent).rebuild()
    line = f"Indexed {count(episodes, 'episode')} and {count(passages, 'passage')}."
    answer(as_json, {"episodes": episodes, "passages": passages}, line)


@app.command()
@options_of(SuggestSettings, without=("judge", "judge_each", "dask"))
def suggest(
    agent: Agent = None,
    accept: Annotated[list[str] | None, typer.Option(help="Move this draft, or `all`, into the suite.")] = None,
    reject: Annotated[list[str] | None, typer.Option(help="Drop this draft, or `all`.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Draft eval cases from badly rated episodes, or accept or reject any drafts."""
    import asyncio

    from nightforge.cli.drafts import report
    from nightforge.scoring.agent import LoadedAgent
    from nightforge.services.memory.suggest import decide_cases, draft_cases
    from nightforge.stores.changes import OWNER

    settings = SuggestSettings(**options)
    if accept or reject:
        decided = decide_cases(agent, accept or (), reject or (), OWNER)
        done = f"Accepted {count(len(decided.accepted), 'case')} and rejected {len(decided.rejected)}."
        after = (
            " Committed evals/evals.json." if decided.commit else " Commit evals/evals.json." * bool(decided.accepted)
        )
        return answer(as_json, decided, done + after)
    loaded = LoadedAgent(agent, settings)
    result = asyncio.run(draft_cases(loaded, settings))
    return report(result, loaded.folder, as_json, result)


def _line(found: SearchResult) -> str:
    episode = found.episode
    after = [episode.outcome, episode.rating and f"rated {episode.rating}"] if episode else []
    cosine = found.similarity is not None and f"{found.similarity:.2f}"
    return " | ".join(one_line(part, 200) for part in (found.source, cosine, found.text, *after) if part)
