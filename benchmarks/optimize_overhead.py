"""What `nightforge.optimize` adds to its model calls, imports included.

    python benchmarks/optimize_overhead.py [EXAMPLES ...]

The app and the proposer are simulated and take no time. Each size runs in a new process, with no Prefect server.
"""

import json
import resource
import subprocess
import sys
import time

RULES = 8


def one_call(size: int) -> None:
    import nightforge

    examples = [{"question": f"Question {n} on topic {n % RULES}", "answer": f"rule{n % RULES}"} for n in range(size)]

    def propose(briefing: dict) -> dict:
        """Every other edit mends one topic."""
        tried = len(briefing["tried"])
        return {"section": "SYSTEM_PROMPT", "op": "add", "text": f"Note {tried}." if tried % 2 else f"rule{tried // 2}"}

    result = nightforge.optimize(
        "Answer.",
        examples,
        lambda output, expected: expected in output,
        run=lambda prompt, example: {"output": prompt, "cost_usd": 0.0},
        proposer=propose,
        seed=0,
        progress=False,
    )
    print(json.dumps({"calls": result.calls, "edits": len(result.edits), "outcome": result.outcome}))


def main(sizes: list[int]) -> None:
    for size in sizes:
        start, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        printed = subprocess.check_output([sys.executable, __file__, "--child", str(size)])
        seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        times = {"seconds": round(seconds, 1), "cpu_seconds": round(cpu, 1)}
        print(json.dumps({"examples": size, **times, **json.loads(printed)}))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        one_call(int(sys.argv[2]))
    else:
        main(list(map(int, sys.argv[1:])) or [30, 3000])
