"""A prefect.yaml for `prefect deploy --all`."""

from collections.abc import Iterable
from io import StringIO

from ruamel.yaml import YAML

from nightforge.deployments.schedules import SchedulePlan
from nightforge.stores.project import Project

HEAD = """\
# Start a process worker, which makes the pool:  prefect worker start --pool {pool} --type process
# Then, in this folder:                          prefect deploy --all
"""
HERE = "{{ $PWD }}"


def render(project: Project, plans: Iterable[SchedulePlan], pool: str) -> str:
    """It names no path of this machine: the folder is filled in when it is deployed."""
    deployments = [
        {
            "name": plan.name,
            "entrypoint": plan.entrypoint,
            "tags": plan.tags(project),
            "parameters": plan.parameters(project),
            "schedules": [{"cron": plan.cron, "timezone": plan.timezone}],
            "work_pool": {"name": pool, "job_variables": {"working_dir": HERE}},
        }
        for plan in plans
    ]
    pull = [{"prefect.deployments.steps.set_working_directory": {"directory": "."}}]
    yaml, text = YAML(), StringIO()
    yaml.version = (1, 1)  # Prefect reads YAML 1.1, in which a bare 6:00 is a number
    yaml.dump({"pull": pull, "deployments": deployments}, text)
    return HEAD.format(pool=pool) + text.getvalue().partition("---\n")[2]
