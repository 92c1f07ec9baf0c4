"""What kills and failing calls cost a night, on the arena's simulated agent.

python benchmarks/faults.py kills [COUNT]
python benchmarks/faults.py flaky [SEEDS]
"""

from __future__ import annotations

import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from statistics import mean, stdev

from bench import NIGHTFORGE, Scratch, Shape, prefect_server, scratch
from world import BASE_PROMPT

from nightforge.stores.history import History
from nightforge.stores.project import Project

BUDGET, MAX_CALLS = 1.5, 450


def kills(wanted: int = 50) -> None:
    """Kill nights with SIGKILL and resume them until they finish, checking everything after each kill."""
    rng, made = random.Random(0), 0
    with prefect_server() as env:
        for seed in count():
            with scratch(Shape(), seed, latency=0.02, env=env) as project:
                command = [*project.night, "--plateau", "0", "--budget", str(BUDGET), "--max-calls", str(MAX_CALLS)]
                while made < wanted and _killed(project, command, rng):
                    made += 1
                    _check(project)
                if not History(Project(project.root)).nights("a0")[-1].result:
                    project.time(*command)
                print(f"night {seed}: {_check(project)}; {made} kills so far", flush=True)
            if made == wanted:
                return


def _killed(project: Scratch, command: list[str], rng: random.Random) -> bool:
    """Most kills come at a random moment after the first call, the rest as a commit lands or during the start."""
    calls, landing = project.arena.calls, project.root / ".nightforge/git/landing.json"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    night = subprocess.Popen(command, cwd=project.root, env=project.env, start_new_session=True, **quiet)
    moment = rng.choices(["working", "committing", "starting"], [7, 2, 1])[0]
    reached = {"working": lambda: project.arena.calls > calls, "committing": landing.exists, "starting": lambda: True}
    while night.poll() is None and not reached[moment]():
        time.sleep(0.001)
    time.sleep(rng.uniform(0, {"working": 1.5, "committing": 0.06, "starting": 4.0}[moment]))
    if night.poll() is not None:
        _require(night.returncode == 0, f"a resumed night exited with {night.returncode}")
        return False
    os.killpg(night.pid, signal.SIGKILL)
    night.wait()
    nights = History(Project(project.root)).nights("a0")
    if nights and nights[-1].result:
        _check(project)
        return False
    return True


def _check(project: Scratch) -> str:
    steps = project.time(*NIGHTFORGE, "history", "--json").json
    arena, history = project.arena, History(Project(project.root))
    commits = project.git("log", "--reverse", "--format=%H", "--grep=Nightforge-Iteration").split()
    _require([s["commit"] for s in steps if s["commit"]] == commits, "git and the history disagree")
    _require([s["iteration"] for s in steps] == list(range(1, len(steps) + 1)), "an iteration is lost")
    _require(not project.git("status", "--porcelain"), "the tree is not clean")
    kept = [s["edit"]["text"] for s in steps if s["commit"] and not s["fate"]]
    spec = (project.root / "agents/a0/AGENT.md").read_text()
    _require([line for line in spec.splitlines() if "(note" in line] == kept, "an untested spec is in place")
    if steps:
        project.time(*NIGHTFORGE, "verify")
    bill = (3 * arena.input_tokens + 15 * arena.output_tokens) / 1e6
    _require(bill <= BUDGET and arena.calls <= MAX_CALLS, "a cap was passed")
    if not arena.calls:
        return "nothing spent"
    (ledger,) = history.select(
        """SELECT count(*) AS calls, sum(cost_usd) AS cost, count(*) FILTER (status = 'lost') AS lost,
                  count(DISTINCT night_id) AS nights, (SELECT count(*) - count(DISTINCT key) FROM runs) AS twice
           FROM calls"""
    )
    _require(ledger["calls"] >= arena.calls and ledger["cost"] >= bill - 1e-9, "a call is missing from the ledger")
    _require(ledger["nights"] == 1 and not ledger["twice"], "finished work was paid for twice")
    return f"{len(commits)} commits, {arena.calls} calls ({ledger['lost']} cut off in flight), ${bill:.2f} of ${BUDGET}"


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {fault}")


def flaky(seeds: int = 4) -> None:
    """The same worlds and budget, with none and with a fifth of the calls answered by 429 or 500."""

    def gain(share: float, seed: int) -> float:
        with scratch(Shape(), seed, flaky=share, env=env) as project:
            project.time(*project.night, "--budget", BUDGET)
            score = project.arena.world.true_score
            return score((project.root / "agents/a0/AGENT.md").read_text()) - score(BASE_PROMPT)

    with prefect_server() as env, ThreadPoolExecutor(2 * seeds) as nights:  # flaky nights mostly wait
        gains = {share: nights.map(partial(gain, share), range(seeds)) for share in (0.2, 0.0)}
        for share, results in gains.items():
            found = list(results)
            print(f"{share:.0%} failing: true gain {mean(found):+.1f} ± {stdev(found) / seeds**0.5:.1f} (simulated)")


if __name__ == "__main__":
    {"kills": kills, "flaky": flaky}[sys.argv[1]](*map(int, sys.argv[2:]))
