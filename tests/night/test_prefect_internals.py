"""What Nightforge needs of Prefect beyond its documented interface. Run these before widening its pinned range."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass

import httpx
from prefect import get_run_logger, settings
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from workspace import eventually

from nightforge.flows.connection import ConnectedFlow, _wait_until_recorded, connected_flow, subflow
from nightforge.flows.running import this_run
from nightforge.stores.prefect_server import QUIET_AND_COMPLETE
from nightforge.tasks import finished_task_runs, night_task

BEGINS = """
import asyncio, sqlite3, sys
from prefect.server.database import provide_database_interface
from sqlalchemy import text
from nightforge.stores.prefect_server import _queue_writers

async def main():
    async with provide_database_interface().session_context(begin_transaction=True) as session:
        await session.execute(text("SELECT 1"))
        try:
            sqlite3.connect(sys.argv[1], timeout=0).execute("BEGIN IMMEDIATE").connection.close()
            print("free")
        except sqlite3.OperationalError:
            print("held")

asyncio.run(main())
_queue_writers()
asyncio.run(main())
"""


@dataclass
class Argument:
    """Prefect's search for futures would read the field."""

    reads: int = 0

    def __getattribute__(self, name):
        if name == "reads":
            vars(self)["reads"] += 1
        return object.__getattribute__(self, name)


@night_task("echo")
async def echo(value):
    return id(value)


@subflow(name="inner")
async def inner(number, private):
    argument = Argument()
    assert await echo(argument) == id(argument) and vars(argument)["reads"] == 0
    return this_run()


@connected_flow(name="outer")
def outer(agent, note):
    get_run_logger().info("A line of the flow's own")
    return this_run(), asyncio.run(inner(7, object()))


def test_the_overrides_of_flow_and_task_are_used_and_the_workers_drain(project, prefect, monkeypatch):
    key = "sk-ant-" + "x7Qp" * 8
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    renamed = outer.with_options(name="renamed")
    runs = renamed("agents/bot", f"Use {key}")
    assert isinstance(renamed, ConnectedFlow)
    stored, inside = (prefect.read_flow_run(run).parameters for run in runs)
    assert stored["agent"] == "agents/bot" and key not in stored["note"] and inside == {"number": 7}

    EventsWorker.drain_all()
    _wait_until_recorded()
    (task,) = prefect.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [runs[1]]}))
    assert task.id == finished_task_runs["last"] and task.state.is_completed()
    APILogWorker.drain_all()
    ours = LogFilter(flow_run_id={"any_": list(runs)})
    eventually(lambda: any("A line of" in log.message for log in prefect.read_logs(ours)))
    assert [log.message for log in prefect.read_logs(ours) if log.task_run_id == task.id] == []


def test_a_transaction_of_the_server_takes_the_write_lock_as_it_begins(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", BEGINS, tmp_path / "prefect.db"], capture_output=True, text=True)
    assert done.stdout.split() == ["free", "held"], done.stderr


def test_prefect_knows_each_setting():
    assert [name for name in QUIET_AND_COMPLETE if not hasattr(settings, name)] == ["DO_NOT_TRACK"]


def test_a_temporary_server_has_no_pages(prefect_server):
    assert httpx.get(prefect_server.url, auth=tuple(prefect_server.password.split(":"))).status_code == 404
