"""How fast Nightforge is, as whole processes against the arena's loopback server.

python benchmarks/speed.py [evaluation] [commands] [iterations] [scale] [fleet]
"""

import sys
from datetime import datetime
from itertools import pairwise
from statistics import mean, median

from bench import ARENA, NIGHTFORGE, UNLIMITED, Shape, prefect_server, scratch

from nightforge.stores.history import History
from nightforge.stores.project import Project

REPEATS = 3
FLOW = "from nightforge.flows import evaluate_agent as e; e('agents/a0', concurrency=64, no_cache=True)"


def evaluation() -> None:
    """Beside the bare SDK, at 200 ms a call and 64 at once."""
    with prefect_server() as env:
        for cases in (5, 1000):
            with scratch(Shape(cases=cases, held_out=0), latency=0.2, env=env) as project:
                commands = {
                    "floor": [sys.executable, ARENA / "floor.py", "agents/a0", 64],
                    "nightforge eval": [*NIGHTFORGE, "eval", "--json", "--no-cache", "--concurrency", 64],
                    "evaluate_agent": [sys.executable, "-c", FLOW],
                }
                times = {name: median(project.time(*c).seconds for _ in range(REPEATS)) for name, c in commands.items()}
            print(f"{cases} cases:", ", ".join(f"{n} {t:.1f} s ({t / times['floor']:.2f}x)" for n, t in times.items()))


def commands() -> None:
    """--help, and history with a million verdicts and a thousand iterations stored."""
    with scratch(Shape()) as project:
        History(Project(project.root)).execute(
            """INSERT INTO verdicts (agent_id, night_id, iteration, run_key, assertion_id, passed, reason)
               SELECT 'a0', 'n', i // 1000, md5((i // 5)::VARCHAR), 'a' || i % 200, i % 3 > 0, 'why'
               FROM range(1000000) t(i);
               INSERT INTO iterations BY NAME
               SELECT 'a0' agent_id, i iteration, 'n' night_id, now() made_at, 'reject' decision, 'no gain' reason,
                      repeat('x', 300) diff, 9 runs, 10 calls, '[]' samples
               FROM range(1, 1001) t(i)"""
        )
        for command in (["--help"], ["history", "--json"]):
            print(f"{command[0]}: {median(project.time(*NIGHTFORGE, *command).seconds for _ in range(7)):.2f} s")


def iterations() -> None:
    """The loop's own time: calls take none, and a server is running."""
    with prefect_server() as env:
        for limit in (50, 500):
            with scratch(Shape(edits=(("placebo", 1.0),)), env=env) as project:
                night = project.time(*project.night, *UNLIMITED, "--max-iterations", limit)
                steps = project.time(*NIGHTFORGE, "history", "--json").json
            gaps = [(b - a).total_seconds() for a, b in pairwise(datetime.fromisoformat(s["made_at"]) for s in steps)]
            print(
                f"{len(steps)} iterations: {night.seconds:.0f} s, {night.megabytes:.0f} MB; each {mean(gaps):.2f} s, "
                f"the first 50 {mean(gaps[:50]):.2f} s, the last 50 {mean(gaps[-50:]):.2f} s"
            )


def scale() -> None:
    with prefect_server() as env:
        for cases in (1000, 10_000):
            with scratch(Shape(cases=cases, held_out=0), latency=0.2, env=env) as project:
                command = project.time(*NIGHTFORGE, "eval", "--json", "--concurrency", 64)
                flow = project.time(sys.executable, "-c", FLOW)
            both = {"nightforge eval": command, "evaluate_agent": flow}
            print(f"{cases} cases:", ", ".join(f"{n} {t.seconds:.1f} s, {t.megabytes:.0f} MB" for n, t in both.items()))


def fleet() -> None:
    """At 2 s a call. Under one cap the agents do equal work; without one, some edits take far more runs than others."""
    limits = {"200 calls": ["--max-calls", 200], "5 iterations": ["--max-iterations", 5]}
    with prefect_server() as env:
        for name, limit in limits.items():
            times = []
            for agents in (1, 20):
                with scratch(Shape(), latency=2.0, agents=agents, env=env) as project:
                    options = ["--proposer-command", project.arena.proposer_command, *limit, "--seed", 0]
                    done = project.time(*NIGHTFORGE, "orchestrate", "--json", *UNLIMITED, *options)
                times.append(done.seconds)
                most = max(night["calls"] for night in done.json["agents"])
                print(
                    f"{name}, {agents} agents: {done.seconds:.0f} s ({done.seconds / times[0]:.2f}x), "
                    f"{done.megabytes:.0f} MB, at most {most} calls each"
                )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (evaluation, commands, iterations, scale, fleet)}
    for name in sys.argv[1:] or parts:
        parts[name]()
