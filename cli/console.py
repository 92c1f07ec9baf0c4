"""What all commands share: options, and where their text goes. Results go to stdout, everything else to stderr."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import Field
from importlib import import_module
from io import TextIOWrapper
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TextIO

import typer

from nightforge.errors import NightforgeError
from nightforge.settings import CallSettings, expand_signature
from nightforge.text import printable

if TYPE_CHECKING:
    from nightforge.stores.project import Project

_results: list[TextIO] = [sys.stdout]
Agent = Annotated[str | None, typer.Option("--agent", help="A folder or an agent id. Default: the only agent.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
Host = Annotated[str, typer.Option(help="0.0.0.0 opens it to other machines, as a container needs.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def options_of[F: Callable[..., Any]](settings: type[CallSettings], without: Iterable[str] = ()) -> Callable[[F], F]:
    def annotate(hint: Any, setting: Field[Any]) -> Any:
        return Annotated[hint, typer.Option("--" + setting.name.replace("_", "-"), help=setting.metadata["help"])]

    return expand_signature(settings, annotate, without)


def project_here() -> Project:
    from nightforge.stores.project import Project

    return Project.of(".")


def flows() -> Any:
    """`nightforge.flows`, loaded so that Prefect's own lines go to its UI and not to the terminal."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    return import_module("nightforge.flows")


@contextmanager
def guarded_stdout() -> Iterator[None]:
    """With --json, whatever an agent's own code prints goes to stderr. No text is too foreign for the terminal."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _results[:] = [sys.stdout]
    with redirect_stdout(sys.stderr if "--json" in sys.argv else sys.stdout):
        yield


def show(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)


def tell(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def answer(as_json: bool, document: object, *lines: str) -> None:
    """Print a result as JSON or as these lines."""
    if as_json:
        from pydantic_core import to_json

        print(to_json(document, inf_nan_mode="null", ensure_ascii=True).decode(), file=_results[-1])
    else:
        show(*lines)


def fail(error: NightforgeError) -> NoReturn:
    tell(str(error))
    if "--json" in sys.argv:
        print(json.dumps({"error": str(error), "code": error.code}))
    sys.exit(error.exit_code)


@contextmanager
def progress(first_status: str, name_agents: bool = False) -> Iterator[None]:
    """Lines as they come. In a terminal, a live status for each agent stands below them."""
    from rich.console import Console
    from rich.text import Text

    console, statuses = Console(stderr=True, highlight=False, soft_wrap=True), dict[str, str]()
    spinner = console.status(first_status)

    class _Display(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            agent_id = getattr(record, "agent_id", "")
            line = printable(f"{agent_id}: {record.getMessage()}" if name_agents and agent_id else record.getMessage())
            if record.levelno > logging.DEBUG:
                console.print(Text(line, "green" if " keep " in line[: len(agent_id) + 20] else ""))
            elif console.is_terminal:
                statuses[agent_id] = line
                spinner.update(Text("\n".join(statuses.values())))

    logger, display = logging.getLogger("nightforge.progress"), _Display()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(display)
    if console.is_terminal:
        spinner.start()
    try:
        yield
    finally:
        spinner.stop()
        logger.removeHandler(display)
