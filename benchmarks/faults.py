"""What kills and failing calls cost a night, on the arena's simulated agent.

python benchmarks/faults.py kills [COUNT]
python benchmarks/faults.py flaky [SEEDS]
"""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from statistics import mean, stdev

from bench import NIGHTFORGE, Scratch, Shape, prefect_server, scratch
from world import BASE_PROMPT

from nightforge.stores.history import History
from nightforge.stores.night_state import NightStore
from nightforge.stores.project import Project

BUDGET, MAX_CALLS, SPEC = 1.5, 450, "agents/a0/AGENT.md"
MOMENTS = ("start", "call", "call", "commit", "call", "audit", "audit", "landing", "landing", "checkout")
"""What each of a night's kills waits for."""
LATEST = {"start": 3.0, "call": 1.0, "commit": 0.03, "audit": 0.3, "landing": 0.2, "checkout": 0.03}
"""The kill comes up to this many seconds later."""


def kills(wanted: int = 50) -> None:
    """Kill nights with SIGKILL and resume them until they finish, checking everything after each kill."""
    rng, made = random.Random(0), Counter[str]()
    with prefect_server() as env:
        for seed in count():
            with scratch(Shape(), seed, latency=0.02, env=env) as project:
                command = [*project.night, "--plateau", "0", "--budget", str(BUDGET), "--max-calls", str(MAX_CALLS)]
                store, finished = NightStore(History(Project(project.root)), "a0"), False
                for moment in MOMENTS[: wanted - made.total()]:
                    if _killed(project, store, command, moment, rng.uniform(0, LATEST[moment])):
                        made[_phase(store)] += 1
                    _check(project, store)
                    if finished := any(night.result for night in store.history.nights("a0")):
                        break
                if not finished:
                    project.time(*command)
                result = store.history.nights("a0")[0].result
                ended = f"{result.outcome}{'' if result.held_out else ', with no room left for the audit'}"
                print(f"night {seed}: {ended}; {_check(project, store)}; kills so far: {dict(made)}", flush=True)
            if made.total() == wanted:
                break
    _require(made["audit"] and made["landing"], "no kill fell in the audit, or none in the landing")


def _phase(store: NightStore) -> str:
    if not (state := store.load()):
        return "report" if store.history.nights("a0") else "start"
    return "landing" if state.audit else "audit" if state.stop_reason else "search"


def _killed(project: Scratch, store: NightStore, command: list[str], moment: str, delay: float) -> bool:
    """False if the night finished first."""
    calls, get, saved = project.arena.calls, store.history.working.get, store.load()
    live, commits = get("live/a0"), saved.commits if saved else []

    def night_has(field: str) -> object:
        return (get("night/a0") or {}).get(field)

    stale = night_has("saved_at")
    reached = {
        "start": lambda: True,
        "call": lambda: project.arena.calls > calls,
        "commit": lambda: (night_has("commits") or []) != commits or night_has("stop_reason"),
        "audit": lambda: get("live/a0") != live and night_has("stop_reason"),
        "landing": lambda: night_has("audit") and night_has("saved_at") != stale,
        "checkout": lambda: night_has("landing") and night_has("saved_at") != stale,
    }[moment]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    night = subprocess.Popen(command, cwd=project.root, env=project.env, start_new_session=True, **quiet)
    while night.poll() is None and not reached():
        time.sleep(0.005)
    time.sleep(delay)
    if night.poll() is not None:
        _require(night.returncode == 0, f"a resumed night exited with {night.returncode}")
        return False
    os.killpg(night.pid, signal.SIGKILL)
    night.wait()
    return True


def _require_audited(project: Scratch, store: NightStore) -> None:
    """An edit on the user's branch or in their files needs a stored audit that passed."""
    state, results = store.load(), [night.result for night in store.history.nights("a0") if night.result]
    audit = state.audit if state else results[0].held_out if results else None
    edited = project.git("log", "--grep=Nightforge-Iteration") or "(note" in (project.root / SPEC).read_text()
    _require(not edited or (audit and audit.passed), "the user's branch holds an unaudited edit")


def _check(project: Scratch, store: NightStore) -> str:
    _require_audited(project, store)  # as the kill left it, and again once a reader has tidied up
    steps = project.time(*NIGHTFORGE, "history", "--json").json
    _require_audited(project, store)
    arena, history = project.arena, store.history
    commits = project.git("log", "--reverse", "--format=%H", "--grep=Nightforge-Iteration").split()
    _require([s["commit"] for s in steps if s["commit"] and not s["fate"]] == commits, "git and the history disagree")
    held = project.git("rev-list", "--all").split()
    _require(all(s["commit"] in held for s in steps if s["commit"]), "a commit is lost")
    _require([s["iteration"] for s in steps] == list(range(1, len(steps) + 1)), "an iteration is lost")
    _require(not project.git("status", "--porcelain"), "the tree is not clean")
    kept = [s["edit"]["text"] for s in steps if s["commit"] and not s["fate"]]
    spec = (project.root / SPEC).read_text()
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
            return score((project.root / SPEC).read_text()) - score(BASE_PROMPT)

    with prefect_server() as env, ThreadPoolExecutor(2 * seeds) as nights:  # flaky nights mostly wait
        gains = {share: nights.map(partial(gain, share), range(seeds)) for share in (0.2, 0.0)}
        for share, results in gains.items():
            found = list(results)
            print(f"{share:.0%} failing: true gain {mean(found):+.1f} ± {stdev(found) / seeds**0.5:.1f} (simulated)")


if __name__ == "__main__":
    {"kills": kills, "flaky": flaky}[sys.argv[1]](*map(int, sys.argv[2:]))
