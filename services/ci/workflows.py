"""The two GitHub workflows of a project."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import distribution
from pathlib import Path

from cronsim import CronSim, CronSimError
from jinja2 import Environment, PackageLoader

from nightforge.adapters.providers.catalog import CATALOG
from nightforge.adapters.providers.target import Target
from nightforge.errors import BadInput
from nightforge.files import read_text, shown
from nightforge.scoring.agent import LoadedAgent
from nightforge.settings import CallSettings
from nightforge.stores.project import Project

NAMES = ("nightforge-night.yml", "nightforge-check.yml")
UNKNOWN_ACTION = "YOUR_ORG/nightforge@main"
"""No account's name has an underscore, so this cannot run a stranger's code."""
_EXTRAS = {"langchain", "langgraph", "autogen", "acp", "local", "bedrock", "vertex"}


def write_workflows(
    project: Project, folders: Sequence[Path], action: str, cron: str, budget: float
) -> tuple[list[Path], list[str]]:
    """Returns the files, and the secrets that they need. A file that differs from what would be written is refused."""
    if not re.fullmatch(r"[\w.-]+/[\w./-]+@[\w./-]+|\./[\w./-]*", action):
        raise BadInput(f"--action must be OWNER/REPOSITORY@REF, or a folder such as ./tools/nightforge, got {action!r}")
    try:
        CronSim(cron := " ".join(cron.split()), datetime.now(UTC))
    except CronSimError:
        cron = ""
    if cron.count(" ") != 4:
        raise BadInput("--cron must have five fields, such as '17 1 * * *'.")
    agents = [LoadedAgent(folder, CallSettings()) for folder in folders]
    targets = {target for agent in agents for target in _models(agent)}
    secrets = sorted({name for target in targets for name in _variables(target) if re.fullmatch(r"\w+", name)})
    used = {target.provider for target in targets} | {agent.spec.config.framework for agent in agents}
    extras = sorted(used & _EXTRAS | {"mcp" for agent in agents if agent.toolbox.uses_mcp})
    templates = Environment(
        "<%",
        "%>",
        "<<",
        ">>",
        loader=PackageLoader("nightforge.services.ci"),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    values = {"action": action, "cron": json.dumps(cron), "budget": f"{budget:g}", "extras": ",".join(extras)}
    ids = json.dumps([agent.spec.agent_id for agent in agents], ensure_ascii=False)
    texts = {
        project.root / ".github" / "workflows" / name: templates.get_template(f"{name}.jinja").render(
            values, agents=ids, secrets=secrets
        )
        for name in NAMES
    }
    if edited := next(
        (path for path, text in texts.items() if path.exists() and read_text(path).splitlines() != text.splitlines()),
        None,
    ):
        raise BadInput(f"{shown(edited)} exists. Edit it, or delete it to have it written anew.")
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return list(texts), secrets


def installed_action() -> str:
    """The repository and commit on GitHub from which pip installed Nightforge, if it did."""
    origin = json.loads(distribution("nightforge").read_text("direct_url.json") or "{}")
    repository = re.search(r"[/@]github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?$", origin.get("url", ""))
    return (
        f"{repository[1]}@{origin['vcs_info']['commit_id']}" if repository and "vcs_info" in origin else UNKNOWN_ACTION
    )


def _models(agent: LoadedAgent) -> Iterator[Target]:
    """The agent's, its judges' and the default proposer's."""
    cases = (*agent.suite.training, *agent.suite.held_out)
    yield agent.helper_target(None)
    yield from map(agent.target, agent.listed_models())
    yield from (judge for case in cases for one in case.assertions if one.judged for judge in agent.judges(one))


def _variables(target: Target) -> list[str]:
    about = CATALOG[target.provider]
    return [*filter(None, [target.key_name]), *about.region_names[:1], *about.variables]
