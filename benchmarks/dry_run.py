"""How close `run --dry-run` comes to the bill and duration of the night that follows.

python benchmarks/dry_run.py [FIRST_SEED]
"""

import sys
from itertools import count, product

from bench import prefect_server, scratch
from world import SHAPES

LATENCY, BUDGETS = 0.2, (1, 15)


def main() -> None:
    print("shape, budget | bill: foreseen, real | seconds: foreseen, real | stopped by")
    seeds = count(int(sys.argv[1]) if sys.argv[1:] else 2000)
    with prefect_server() as env:
        for shape, budget in product(("usual", "large", "labels"), BUDGETS):
            with scratch(SHAPES[shape], next(seeds), LATENCY, env=env) as project:
                command = [*project.night, "--budget", budget]
                project.time(*project.night, "--max-iterations", 1, "--review")  # gives it calls to go by
                project.git("update-ref", "-d", "refs/heads/nightforge/a0")
                foreseen, night = project.time(*command, "--dry-run").json, project.time(*command)
                bills = ", ".join(f"{one['cost_usd']:.2f}" for one in (foreseen, night.json))
                seconds = f"{foreseen['seconds']:.0f}, {night.seconds:.0f}"
                print(f"{shape}, {budget} | {bills} | {seconds} | {night.json['stop_reason']}", flush=True)


if __name__ == "__main__":
    main()
