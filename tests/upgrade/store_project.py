"""Run by the first release: fills a project, and dies in the middle of a night.

python store_project.py FOLDER

The project is FOLDER/project. Beside it are copies as a kill at other moments leaves it, and for each a JSON file with
the calls made until then.
"""

import json
import os
import shutil
import sys
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path

from loopback import Models, obedient, rule
from workspace import Workspace

from nightforge.apps.cli import main
from nightforge.stores.repo import Repo

FOLDER = Path(sys.argv[1])
ROOT = FOLDER / "project"


def cli(*args):
    sys.argv = ["nightforge", *map(str, args)]
    with redirect_stdout(StringIO()) as out, suppress(SystemExit):
        main()
    return out.getvalue().strip()


def keep(name):
    if name != ROOT.name:
        shutil.copytree(ROOT, FOLDER / name)
    spent = {"calls": models.calls - before[0], "cost_usd": models.sonnet_bill - before[1]}
    (FOLDER / f"{name}.json").write_text(json.dumps(spent | secrets))


def run_git(repo, *args, real=Repo.run, **options):
    moves_branch = args[:3] == ("update-ref", "-m", "nightforge")
    if moves_branch:
        keep("before-commit")
    out = real(repo, *args, **options)
    if moves_branch:
        keep("after-commit")
    return out


def agent(system, prompt):
    if "gamma" in system:
        keep(ROOT.name)
        os._exit(0)
    return obedient(system, prompt)


ROOT.mkdir()
os.chdir(ROOT)
with Models() as models:
    os.environ |= models.env
    Workspace(ROOT, models, None, None)
    models.edits = [rule("Say alpha.")]
    cli("run", "--seed", 1, "--max-iterations", 1)
    secrets = {"token": cli("grant", "add", "shop"), "link": cli("team", "invite", "ada", "--role", "editor")}
    cli("schedule", "add", "--name", "stored", "--cron", "0 1 1 1 *", "--budget", 3)
    cli("memory", "add", "--text", "Refund a double charge", "--outcome", "Sent to the bank")
    cli("memory", "search", "--text", "double charge")

    before, Repo.run = (models.calls, models.sonnet_bill), run_git
    models.agent, models.edits = agent, [rule("Say beta."), rule("Say gamma.")]
    cli("orchestrate", "--seed", 1, "--max-iterations", 2)
sys.exit("The night was not cut short.")
