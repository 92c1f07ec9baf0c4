"""What memory brings and costs, with the real embedder. BANKING77 is the path of that data set's CSV.

python benchmarks/remembering.py retrieval | hints [SEEDS] | recall BANKING77 | scale BANKING77
"""

import csv
import json
import random
import subprocess
import sys
import time
from itertools import accumulate
from pathlib import Path
from statistics import mean, median, quantiles

from bench import NIGHTFORGE, Scratch, Shape, prefect_server, scratch
from world import BASE_PROMPT, TOPIC

from nightforge import Memory
from nightforge.spec.layout import set_key
from nightforge.stores.history import History
from nightforge.stores.night_state import NightStore
from nightforge.stores.project import Project

FIRST_CALLS, SECOND_CALLS = 300, 900
REWORDINGS = ("The reply mentions the {}", "Says something about the {}", "Does not leave out the {}")
WRITER = """
import sys, nightforge
memory = nightforge.Memory("agents/a0")
for n in range(100):
    memory.add(f"zzwriter {sys.argv[1]} note {n}")
    memory.add(f"zzwriter everybody note {n}", key=str(n))
    if n % 20 == 0:
        memory.search("note")
"""


def retrieval() -> None:
    """The handbook example on its local model: with no passages, as shipped, and after a night on bad settings."""
    with prefect_server() as env, scratch(Shape(), env=env) as project:
        agent = ["--agent", "agents/handbook", "--json"]
        project.time(*NIGHTFORGE, "init", "agents/handbook", "--example", "handbook")
        path = project.root / "agents/handbook/AGENT.md"
        shipped = path.read_text()
        for name, text in {"no retrieval": set_key(shipped, "retrieval_k", "0", "\n"), "as shipped": shipped}.items():
            path.write_text(text)
            print(f"{name}: {project.time(*NIGHTFORGE, 'eval', '--held-out', *agent).json['score']:.1f} held out")
        path.write_text(set_key(shipped, "similarity_threshold", "0.9", "\n"))
        project.git("commit", "-qam", "Set a bad threshold")
        night = project.time(*NIGHTFORGE, "run", "--max-iterations", 2, "--seed", 0, *agent)
        print(f"a night, {night.seconds:.0f} s and {night.json['calls']} calls:", night.json["held_out"])
        print(project.time(*NIGHTFORGE, "history", "--agent", "handbook").out)


def hints(seeds: str = "12") -> None:
    """Two simulated agents with the same weak skills. The second has other cases, and rewrites each assertion."""
    shape, pairs = Shape(cases=80, held_out=0, skills=6, weak_skills=4, assertions=3), []
    with prefect_server() as env:
        for seed in range(3000, 3000 + int(seeds)):
            with scratch(shape, seed, agents=3, env=env) as project:
                _split_suites(project)
                goal = _night(project, "a0", FIRST_CALLS)[-1][1]
                paths = [_night(project, "a1", SECOND_CALLS, goal), _night(project, "a2", SECOND_CALLS, goal, False)]
            pairs.append([next((calls for calls, gain in path if gain >= goal - 1e-9), SECOND_CALLS) for path in paths])
            print(f"seed {seed}: {goal:+.1f} in {pairs[-1][0]} calls with hints, {pairs[-1][1]} without")
    for average in (mean, median):
        helped, alone = map(average, zip(*pairs, strict=True))
        print(
            f"{average.__name__}: {helped:.0f} calls with hints, {alone:.0f} without ({helped / alone:.2f}x, simulated)"
        )


def _split_suites(project: Scratch) -> None:
    for agent in ("a0", "a1", "a2"):
        path = project.root / f"agents/{agent}/evals/evals.json"
        evals = json.loads(path.read_text())["evals"][slice(40) if agent == "a0" else slice(40, None)]
        for number, assertion in enumerate(a for case in evals for a in case["assertions"] if agent != "a0"):
            topic = TOPIC.search(assertion["text"])[1]
            assertion |= {"text": REWORDINGS[number % 3].format(topic), "type": "regex", "value": rf"\[{topic}\]"}
        path.write_text(json.dumps({"evals": evals}))
    project.git("commit", "-qam", "Split the suite")


def _night(project: Scratch, agent: str, calls: int, goal: float = 100, hinted: bool = True) -> list[tuple[int, float]]:
    """After each iteration, the calls so far and the true gain. The night is stopped once it reaches the goal."""
    score, store = project.arena.world.true_score, NightStore(History(Project(project.root)), agent)
    options = ["--agent", agent, "--plateau", "0", "--max-calls", str(calls), *["--no-hints"] * (not hinted)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    night, start = (
        subprocess.Popen([*project.night, *options], cwd=project.root, env=project.env, **quiet),
        score(BASE_PROMPT),
    )
    while night.poll() is None and not ((state := store.load()) and score(state.current[0]) - start >= goal - 1e-9):
        time.sleep(0.5)
    night.terminate()
    night.wait()
    steps = project.time(*NIGHTFORGE, "history", "--agent", agent, "--json").json
    paid = store.history.spend(steps[0]["night_id"], "iteration")
    specs = accumulate(step["edit"]["text"] if step["commit"] else "" for step in steps)
    return [
        (sum(spend.calls for n, spend in paid.items() if n <= step["iteration"]), score(spec) - start)
        for step, spec in zip(steps, specs, strict=True)
    ]


def _messages(path: str) -> list[tuple[str, str]]:
    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = [(text, intent) for text, intent in list(csv.reader(file))[1:]]
    return random.Random(0).sample(rows, len(rows))


def _memory(project: Scratch, model: str | None = None) -> Memory:
    path = project.root / "agents/a0/AGENT.md"
    path.write_text(path.read_text().replace("model:", f"embedding_model: {model}\nmodel:", bool(model)))
    return Memory(path)


def recall(banking77: str) -> None:
    """A quarter of the messages search the others. Found means that one of the first five has the same intent."""
    rows = _messages(banking77)
    queries, rest = rows[: len(rows) // 4], rows[len(rows) // 4 :]
    for stored in (rest, [row for intent in {i for _, i in rest} for row in [r for r in rest if r[1] == intent][:3]]):
        intents = dict(stored)
        for name, model in (("hybrid", None), ("full text", "none")):
            with scratch(Shape()) as project:
                memory = _memory(project, model)
                memory.add_many({"task": text} for text in intents)
                hits = [[intents[hit.text] == intent for hit in memory.search(text)] for text, intent in queries]
            found, right = mean(map(any, hits)), mean(sum(row) / 5 for row in hits)
            print(f"{len(stored)} episodes, {len(queries)} queries, {name}: found {found:.1%}, of the five {right:.1%}")


def scale(banking77: str) -> None:
    """Episodes are random pairs of messages. Each query is a new message, so it is embedded within the time."""
    texts, rng = [text for text, _ in _messages(banking77)], random.Random(0)
    queries, stored = texts[:300], texts[300:]
    with scratch(Shape()) as project:
        memory, have = _memory(project), 0
        for size in (1000, 100_000):
            start = time.perf_counter()
            memory.add_many({"task": " ".join(rng.sample(stored, 2))} for _ in range(size - have))
            written, have = time.perf_counter(), size
            memory.search("warm")
            indexed, times = time.perf_counter(), []
            for query in queries:
                before = time.perf_counter()
                memory.search(f"{query} {size}")
                times.append(1000 * (time.perf_counter() - before))
            print(
                f"{size} episodes: written in {written - start:.1f} s, indexed in {indexed - written:.0f} s; a search "
                f"takes {median(times):.0f} ms, and {quantiles(times, n=20)[-1]:.0f} ms at the 95th percentile"
            )
        start = time.perf_counter()
        writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(n)], cwd=project.root) for n in range(8)]
        codes = [writer.wait() for writer in writers]
        new = [episode.task for episode in memory.episodes() if episode.task.startswith("zzwriter")]
        print(
            f"8 writers, {time.perf_counter() - start:.0f} s, exit codes {set(codes)}: 900 episodes expected, "
            f"{len(new)} stored, {len(set(new))} distinct, {memory.recall.episodes.size() - have} indexed"
        )


if __name__ == "__main__":
    {part.__name__: part for part in (retrieval, hints, recall, scale)}[sys.argv[1]](*sys.argv[2:])
