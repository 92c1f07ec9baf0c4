"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import signal
import sys
from importlib import import_module

import typer

from nightforge.cli.console import fail, guarded_stdout
from nightforge.errors import Interrupted, NightforgeError, Unfinished

COMMAND_MODULES = (
    "cli.start",
    "cli.evaluate",
    "cli.night",
    "cli.history",
    "cli.up",
    "cli.schedule",
    "services.ci.commands",
    "services.dashboard.commands",
    "cli.records",
    "services.memory.commands",
    "services.serving.commands.serve",
    "services.serving.commands.tasks",
    "services.serving.commands.grants",
    "services.serving.commands.peers",
    "services.payments.commands",
    "services.packs.commands",
    "services.chat.commands",
    "cli.doctor",
)


def create_app(wanted: str | None = None) -> typer.Typer:
    """The commands in the order of `--help`, up to the wanted one. So scoring and nights import no service."""
    app = typer.Typer(
        help="Improve an AI agent overnight: one edit at a time, committed only when the evals show that it helps.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in COMMAND_MODULES:
        group = import_module(f"nightforge.{module}").app
        app.add_typer(group)
        if any(wanted == (command.name or command.callback.__name__) for command in group.registered_commands):
            break
    return app


def main() -> None:
    # The SDKs make millions of long-lived objects as they load, and the usual threshold scans them over and over.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with guarded_stdout():
            create_app(*sys.argv[1:2])()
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
