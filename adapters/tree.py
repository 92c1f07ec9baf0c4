"""Starting a program so that it ends together with all that it started."""

from __future__ import annotations

import asyncio
import os
import signal
from asyncio.subprocess import Process
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from nightforge.errors import BadInput


async def start(argv: Sequence[str], **options: Any) -> Process:
    try:
        return await asyncio.create_subprocess_exec(*argv, start_new_session=True, **options)
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise BadInput(f"Cannot run {argv[0]}: {error.strerror}. Check the command.") from None


async def end(process: Process) -> None:
    """Coding agents give each shell command a session of its own, which the group alone would miss."""
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True) if process.returncode is None else ():
            with suppress(psutil.Error):
                child.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(TimeoutError):  # a daemon that left the tree may still hold a pipe, which `wait` waits for
        await asyncio.wait_for(process.wait(), 2)
