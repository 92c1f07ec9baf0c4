"""Templates, in which everything is escaped."""

from datetime import datetime
from pathlib import Path

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from nightforge.report import wording
from nightforge.results import STORED_CHARACTERS
from nightforge.services.dashboard import charts
from nightforge.text import count, dollars, one_line, printable

HERE = Path(__file__).parent


def _when(moment: datetime) -> Markup:
    """In UTC. The page's script puts it in the reader's zone."""
    return Markup('<time datetime="{}">{}</time>').format(moment.isoformat(), f"{moment:%Y-%m-%d %H:%M %Z}")


def _points(value: float | None, sign: str = "") -> str:
    return "\u2013" if value is None else f"{value:{sign}z.1f}"


_templates = Environment(
    loader=FileSystemLoader(HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"when": _when, "points": _points, "dollars": dollars, "counted": count}
_templates.filters |= {"one_line": one_line, "printable": printable}
_templates.globals |= {"charts": charts, "wording": wording, "STORED_CHARACTERS": STORED_CHARACTERS}


def render(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    """`home` and `here` are the addresses of the project and the agent, as far as the request names them."""
    member = getattr(request.state, "member", None)
    project, agent = (
        request.path_params.get(name) if member and status == 200 else None for name in ("project", "agent")
    )
    context = {
        "member": member,
        "projects": list(request.app.state.dashboard.team.projects(member.organisation)) if member else [],
        "project": project,
        "agent": agent,
        "home": f"/projects/{project}",
        "here": f"/projects/{project}/agents/{agent}",
        "page": template,
    }
    return HTMLResponse(_templates.get_template(f"{template}.html.jinja").render(context | values), status)
