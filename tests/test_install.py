"""The package as users get it: built, installed elsewhere, and run with no Prefect server."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from loopback import rule

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SOURCES = ("core", "adapters", "agents", "cli", "services", "deployments", "flows", "stores", "tasks")


def test_a_wheel_runs_a_night_beside_the_users_own_flows_and_every_task_run_is_kept(project, models, tmp_path_factory):
    source, site, home = (tmp_path_factory.mktemp(name) for name in ("source", "site", "home"))
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, source], check=True)
    (project.root / "flows").mkdir()
    for name in ("flows/__init__.py", "tasks.py"):
        (project.root / name).write_text("raise SystemExit('the user\\'s own module was imported')")
    project.commit()

    models.edits = [rule("Say alpha.")]
    script = (
        "from nightforge import flows; print(flows.__file__);"
        "print(flows.improve_agent('agents/bot', max_iterations=1).model_dump_json())"
    )
    env = os.environ | {"PYTHONPATH": str(site), "PREFECT_HOME": str(home)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True)
    where, night = done.stdout.splitlines()
    assert where.startswith(str(site)) and json.loads(night)["commits"] == 1 and done.stderr == ""
    assert all(
        (site / "nightforge" / name).exists() for name in ("agents/demo/evals/evals.json", "report/report.html.jinja")
    )
    starters = site / "nightforge/services/packs/starters"
    assert len([*starters.glob("*/evals/evals.json"), *starters.glob("*/references/*"), *starters.glob("*/*.py")]) == 9
    query = "SELECT name, state_type FROM task_run WHERE name LIKE 'eval%' OR name LIKE 'preflight%'"
    with sqlite3.connect(home / "prefect.db") as database:
        tasks = database.execute(query).fetchall()
    cases = sum(1 + int((re.findall(r"and-(\d+)-more", name) or [0])[0]) for name, _ in tasks)
    assert (cases, {state for _, state in tasks}) == (len(models.requests["agent"]), {"COMPLETED"})
