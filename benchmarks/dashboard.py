"""The dashboard on a large history, and a night beside ten readers.

python benchmarks/dashboard.py [pages] [readers]
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import httpx
from bench import NIGHTFORGE, UNLIMITED, Scratch, Shape, prefect_server, scratch

from nightforge.stores.history import History
from nightforge.stores.project import Project

PAGES = ("", "/health", "/decisions", "/live", "/cost", "/share")
# A real night's rows, repeated under new numbers and keys until there are a million verdicts.
GROW = """
    CREATE TEMP TABLE copies AS FROM range(1, 1000000 // (SELECT count(*) FROM verdicts) + 1) t(n);
    CREATE TEMP MACRO later(iteration, n) AS CASE WHEN iteration > 0 THEN iteration + 20 * n ELSE iteration END;
    INSERT INTO nights SELECT nights.* REPLACE (id || n AS id, started_at - to_days(n::INT) AS started_at)
        FROM copies, nights;
    INSERT INTO iterations SELECT iterations.* REPLACE (later(iteration, n) AS iteration, night_id || n AS night_id)
        FROM copies, iterations;
    INSERT INTO calls SELECT calls.* REPLACE (later(iteration, n) AS iteration, night_id || n AS night_id)
        FROM copies, calls ORDER BY n;
    INSERT INTO runs SELECT runs.* REPLACE (later(iteration, n) AS iteration, night_id || n AS night_id,
        md5(key || n) AS key, repeat(md5(random()::VARCHAR), 10) AS output) FROM copies, runs ORDER BY n;
    INSERT INTO verdicts SELECT verdicts.* REPLACE (later(iteration, n) AS iteration, night_id || n AS night_id,
        md5(run_key || n) AS run_key) FROM copies, verdicts ORDER BY n, run_key"""


@contextmanager
def signed_in(project: Scratch) -> Iterator[tuple[httpx.Client, str]]:
    """A client, and the agent's address."""
    command = [*NIGHTFORGE, "dashboard", "--port=0", "--user-rate=100000", "--org-rate=100000"]
    with subprocess.Popen(command, cwd=project.root, env=project.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(follow_redirects=True, timeout=60) as client:
                yield client, f"{client.get(server.stdout.readline().split()[-1]).url}/agents/a0"
        finally:
            server.terminate()


@contextmanager
def large_history(latency: float = 0.0) -> Iterator[Scratch]:
    with prefect_server() as env, scratch(Shape(edits=(("fix", 0.1), ("placebo", 0.9))), env=env) as project:
        project.time(*project.night, "--plateau", 0, "--max-iterations", 20)
        history = History(Project(project.root))
        history.execute(GROW)
        print(*history.select("SELECT count(*) AS verdicts, max(iteration) AS iterations FROM verdicts"))
        project.arena.latency = latency
        yield project


def pages() -> None:
    """The history's file is touched before each request, so that no answer comes from the cache."""
    with large_history() as project, signed_in(project) as (client, agent):
        row = client.get(agent.replace("/projects/", "/api/projects/") + "/health").json()["rows"][0]["id"]
        for url in (agent.partition("/agents")[0], *(agent + page for page in (*PAGES, f"/health/{row}/now"))):
            times = []
            for _ in range(15):
                os.utime(project.root / ".nightforge/history.duckdb")
                times.append(1000 * client.get(url).raise_for_status().elapsed.total_seconds())
            print(
                f"{url.partition('/agents')[2][:24] or 'fleet':24} {median(times):.0f} ms, at worst {max(times):.0f} ms"
            )


def readers() -> None:
    """Nights of 400 calls at 200 ms. Each reader follows the live events, and loads another page every two seconds."""

    def read(first: int) -> None:
        with client.stream("GET", agent.replace("/projects/", "/api/projects/") + "/events"):
            while not done.wait(2):
                first += 1
                client.get(agent + PAGES[first % len(PAGES)]).raise_for_status()

    def probe() -> None:
        """Takes the history's lock as a night does."""
        while not done.wait(0.3):
            start = time.perf_counter()
            with Project(project.root).lock("history"):
                waits.append(1000 * (time.perf_counter() - start))

    with large_history(0.2) as project, signed_in(project) as (client, agent):
        for crowd in (0, 10, 0, 10):
            done, waits = threading.Event(), []
            threads = [threading.Thread(target=probe), *(threading.Thread(target=read, args=[n]) for n in range(crowd))]
            for thread in threads:
                thread.start()
            night = project.time(*project.night, *UNLIMITED, "--max-calls", 400)
            done.set()
            for thread in threads:
                thread.join()
            print(
                f"{crowd} readers: {night.seconds:.0f} s for {night.json['iterations']} iterations; the history's lock "
                f"is free within {median(waits):.0f} ms, at worst {max(waits):.0f} ms"
            )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("pages", "readers"):
        {"pages": pages, "readers": readers}[name]()
