"""The pages that show stored outputs, each with its twin in the JSON API: Assertions, Marks and Compare."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from nightforge.grading.labels import Label
from nightforge.report import cases
from nightforge.services.dashboard.access import Editor, TheAgent
from nightforge.services.dashboard.pages import AGENT
from nightforge.services.dashboard.rendering import render
from nightforge.services.dashboard.views import health, marks, side_by_side

router = APIRouter()
Page = Annotated[int, Query(ge=1, lt=2**31)]
Search = Annotated[str, Query(max_length=500, description="Words that the assertion must hold, in any letter case.")]
SpecId = Annotated[str | None, Query(max_length=100, description="The `id` of one of the `choices`.")]


class VerdictLabel(BaseModel):
    """A person's correction of one of the judge's verdicts."""

    run: str
    assertion_id: str
    passed: bool
    """What the verdict should have been."""


@router.get(f"/api{AGENT}/health")
def read_health(view: TheAgent, show: health.RowFilter = "all", search: Search = "", page: Page = 1) -> health.Health:
    return health.health(view, show, search, page)


@router.get(f"{AGENT}/health", include_in_schema=False)
def health_page(
    request: Request, view: TheAgent, show: health.RowFilter = "all", search: Search = "", page: Page = 1
) -> HTMLResponse:
    return render(request, "health", health=health.health(view, show, search, page), show=show, search=search)


@router.get(f"/api{AGENT}/health/{{row}}/{{column}}")
def read_outputs(view: TheAgent, row: str, column: str, page: Page = 1) -> list[health.GradedOutput]:
    """Fifty to a page, failures first."""
    return health.outputs(view, row, column, page)[0]


@router.get(f"{AGENT}/health/{{row}}/{{column}}", include_in_schema=False)
def outputs_page(request: Request, view: TheAgent, row: str, column: str, page: Page = 1) -> HTMLResponse:
    outputs, paging = health.outputs(view, row, column, page)
    return render(request, "outputs", outputs=outputs, paging=paging, column=column)


@router.get(f"/api{AGENT}/labels")
def read_marks(view: TheAgent, page: Page = 1) -> marks.Marks:
    return marks.marks(view, page)


@router.get(f"{AGENT}/labels", include_in_schema=False)
def marks_page(request: Request, view: TheAgent, page: Page = 1) -> HTMLResponse:
    return render(request, "marks", found=marks.marks(view, page))


@router.post(f"/api{AGENT}/labels")
def mark_verdict(view: TheAgent, _: Editor, marking: VerdictLabel) -> Label:
    return health.label(view, marking.run, marking.assertion_id, marking.passed)


@router.delete(f"/api{AGENT}/labels/{{mark}}", status_code=204)
def remove_mark(view: TheAgent, _: Editor, mark: str) -> None:
    marks.remove_mark(view, mark)


@router.get(f"/api{AGENT}/compare")
def read_comparison(
    view: TheAgent, before: SpecId = None, after: SpecId = None, show: side_by_side.Kind | None = None, page: Page = 1
) -> side_by_side.SideBySide:
    """Two specs' stored outputs, case by case. By default, the last finished night's first spec and its best."""
    return side_by_side.side_by_side(view, before, after, show, page)


@router.get(f"{AGENT}/compare", include_in_schema=False)
def comparison_page(
    request: Request,
    view: TheAgent,
    before: SpecId = None,
    after: SpecId = None,
    show: side_by_side.Kind | None = None,
    page: Page = 1,
) -> HTMLResponse:
    found = side_by_side.side_by_side(view, before, after, show, page)
    return render(request, "compare", found=found, show=show, cases=cases)
