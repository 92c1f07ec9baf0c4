"""Running a user's command so that nothing of it outlives its time."""

import asyncio
import os
import signal
from asyncio.subprocess import Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil

from nightforge.environment import scrub
from nightforge.errors import AgentFailed, BadInput, Transient
from nightforge.files import MEGABYTE
from nightforge.text import one_line

MAX_OUTPUT = 10 * MEGABYTE


@dataclass(frozen=True)
class ProcessResult:
    """A finished command's exit status and output."""

    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        return f"exited with {self.status}: {one_line(scrub(self.stderr or self.stdout)[-300:])}"


async def run_process(
    command: str | Sequence[str],
    stdin: str,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> ProcessResult:
    """A string goes to the shell as the owner wrote it. Text from cases and models travels on stdin alone."""
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
    # Files rather than pipes: a child left in the background would hold a pipe open.
    with TemporaryFile() as given, TemporaryFile() as out, TemporaryFile() as err:
        given.write(stdin.encode())
        given.seek(0)
        process = await start_process(argv, stdin=given, stdout=out, stderr=err, cwd=cwd, env=env)
        try:
            async with asyncio.timeout(timeout):
                while process.returncode is None and out.tell() + err.tell() <= MAX_OUTPUT:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), 0.1)
        except TimeoutError:
            raise Transient(f"the command ran past its time-out of {timeout:g} s", maybe_billed=True) from None
        finally:
            await end_process(process)
        if out.tell() + err.tell() > MAX_OUTPUT:
            raise AgentFailed(f"the command printed more than {MAX_OUTPUT // MEGABYTE} MB")
        out.seek(0)
        err.seek(0)
        return ProcessResult(
            await process.wait(), out.read().decode(errors="replace"), err.read().decode(errors="replace")
        )


async def start_process(argv: Sequence[str], **options: Any) -> Process:
    """In a session of its own, so that it can be ended together with all that it starts."""
    try:
        return await asyncio.create_subprocess_exec(*argv, start_new_session=True, **options)
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise BadInput(f"Cannot run {argv[0]}: {error.strerror}. Check the command.") from None


async def end_process(process: Process) -> None:
    """Coding agents give each shell command a session of its own, which the group alone would miss."""
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True) if process.returncode is None else ():
            with suppress(psutil.Error):
                child.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(TimeoutError):  # a daemon that left the tree may still hold a pipe, which `wait` waits for
        await asyncio.wait_for(process.wait(), 2)
