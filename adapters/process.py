"""Running a user's command so that nothing of it outlives its time."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from nightforge.adapters import tree
from nightforge.environment import scrub
from nightforge.errors import AgentFailed, Transient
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
        process = await tree.start(argv, stdin=given, stdout=out, stderr=err, cwd=cwd, env=env)
        try:
            async with asyncio.timeout(timeout):
                while process.returncode is None and out.tell() + err.tell() <= MAX_OUTPUT:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), 0.1)
        except TimeoutError:
            raise Transient(f"the command ran past its time-out of {timeout:g} s", maybe_billed=True) from None
        finally:
            await tree.end(process)
        if out.tell() + err.tell() > MAX_OUTPUT:
            raise AgentFailed(f"the command printed more than {MAX_OUTPUT // MEGABYTE} MB")
        out.seek(0)
        err.seek(0)
        return ProcessResult(
            await process.wait(), out.read().decode(errors="replace"), err.read().decode(errors="replace")
        )
