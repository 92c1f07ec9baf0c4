"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import gc
import signal
import sys

import typer

from nightforge.cli import doctor, evaluate, history, night, records, schedule, start
from nightforge.cli.console import fail, guarded_stdout
from nightforge.errors import Interrupted, NightforgeError, Unfinished
from nightforge.services.dashboard import commands as dashboard
from nightforge.services.memory import commands as memory
from nightforge.services.serving.commands import grants, peers, serve, tasks

app = typer.Typer(
    help="Improve an AI agent overnight: one edit at a time, committed only when the evals show that it helps.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (
    start,
    evaluate,
    night,
    history,
    schedule,
    dashboard,
    records,
    memory,
    serve,
    tasks,
    grants,
    peers,
    doctor,
):
    app.add_typer(group.app)


def main() -> None:
    # The SDKs make millions of long-lived objects as they load, and the usual threshold scans them over and over.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with guarded_stdout():
            app()
    except NightforgeError as error:
        fail(error)
    except BrokenPipeError:
        sys.exit(0)
    except OSError as error:
        fail(Unfinished(f"{error}. Finished work is kept: mend that, then run the same command again."))
    except SystemExit as exit_:
        if exit_.code == 130:  # Typer's answer to Ctrl-C
            fail(Interrupted())
        raise
    finally:
        gc.freeze()
